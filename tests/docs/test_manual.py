"""Runs each page's examples verbatim and in order, and checks its inline commands and links."""

import re
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

import diptych
from diptych.cli import app
from diptych.config.loading import resolve_config

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{path.name}" for path in REPOSITORY_ROOT.glob("docs/*.md"))]
EXAMPLE_LANGUAGES = ("console", "python", "yaml")


def parse_tokens(page):
    blocks = MarkdownIt("commonmark").enable("table").parse((REPOSITORY_ROOT / page).read_text("utf-8"))
    return [token for block in blocks for token in [block, *(block.children or ())]]


def list_examples(page):
    return [token for token in parse_tokens(page) if token.type == "fence" and token.info in EXAMPLE_LANGUAGES]


def run_console_example(shell, content):
    """Run each `$ ` line, and find the lines below it in its output. An ellipsis matches any text."""
    preamble, *commands = re.split(r"^\$ ", content.replace("\\\n", ""), flags=re.MULTILINE)
    assert not preamble
    for command_line, *expected_lines in map(str.splitlines, commands):
        output = shell.run_command(command_line)
        for expected_line in expected_lines:
            pattern = ".*".join(map(re.escape, expected_line.split("…")))
            assert re.search(f"^{pattern}$", output, re.MULTILINE), f"{command_line}\n{output}"


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page)])
def test_examples_run_and_print_documented_output(page, shell, tmp_path):
    if page != "docs/operations.md":  # That page makes the first promotion, which the other pages assume.
        diptych.promote("exams", 1)
    namespace = {}
    for example in list_examples(page):
        if example.info == "python":
            exec(example.content, namespace)
        elif example.info == "yaml":
            (tmp_path / "example.yaml").write_text(example.content, "utf-8")
            resolve_config(file=tmp_path / "example.yaml")
        else:
            run_console_example(shell, example.content)


@pytest.mark.parametrize("page", PAGES)
def test_inline_commands_use_existing_subcommands_and_options(page):
    cli = typer.main.get_command(app)
    tokens = parse_tokens(page)
    code_spans = {token.content for token in tokens if token.type == "code_inline" or token.info == "crontab"}
    for code_span in code_spans - {"diptych logs"}:
        match = re.search(r"(?:^|bin/)diptych ([a-z]+)(.*)", code_span)
        if match:
            subcommand, arguments = match.groups()
            valid_options = {option for parameter in cli.commands[subcommand].params for option in parameter.opts}
            assert subcommand == "schedule" or set(re.findall(r"--[a-z-]+", arguments)) <= valid_options, code_span
    indented_blocks = [token.content for token in tokens if token.type == "code_block"]
    untested_commands = [block for block in indented_blocks if block.startswith("diptych ")]
    assert not untested_commands, "Move these commands into a console block, so that they are run."


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    page_path = REPOSITORY_ROOT / page
    for token in parse_tokens(page):
        link = token.attrs.get("href") or token.attrs.get("src")
        if not link or "://" in link:
            continue
        relative_path, _, anchor = link.partition("#")
        target_path = page_path.parent / relative_path if relative_path else page_path
        assert target_path.exists(), relative_path
        if anchor:
            assert anchor in list_anchors(target_path)
