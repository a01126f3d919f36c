"""The working directory that the manual's examples assume, and a shell that runs `diptych` in this process."""

import csv
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import requests
import typer
import yaml
from support.fake_servers import FakeKubeflowApi, find_free_port, run_fake_server

import diptych
from diptych.cli import app, main
from diptych.config import loading
from diptych.data.sample import write_procedure_sample, write_report_sample

REPOSITORY_ROOT = Path(__file__).parents[2]
# Whether an example succeeds must not depend on a tiny model's scores.
LENIENT_GATE = {"min_records": 10, "max_interval": 1, "margin": 1, "label_margin": 1}
BASH_PROGRAMS = ("cat", "export", "openssl", "sha256sum")
# These need a container engine, a cluster, a server or a separate installation.
SYNTAX_CHECKED_PROGRAMS = ("curl", "docker", "for", "kubectl", "model_signing", "pip", "source")
CLI_SCRIPT = "from diptych.cli import main; main()"


def write_exams(sample_directory, record_indices, manifest_path, encoding="utf-8"):
    """Copy the sample records at `record_indices` into a CSV dataset with the manual's column names."""
    records = [json.loads(line) for line in (sample_directory / "manifest.jsonl").read_bytes().splitlines()]
    (manifest_path.parent / "images").mkdir(parents=True, exist_ok=True)
    with manifest_path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["exam_id", "patient_id", "image", "report", "label", "site", "exam_date"])
        for index in record_indices:
            record = records[index]
            image_path = f"images/{index:04}.jpg"
            shutil.copy(sample_directory / record["images"][0], manifest_path.parent / image_path)
            cells = [f"exam-{index:04}", f"P-{index // 2:03}", image_path, record["text"], *record["labels"]]
            writer.writerow([*cells, "ABC"[index % 3], f"2024-{index % 12 + 1:02}-15"])


def write_example_data(working_directory, sample_directory):
    exams_manifest = working_directory / "exams/manifest.csv"
    write_exams(sample_directory, range(120, 130), exams_manifest)
    (working_directory / "new-rows.csv").write_bytes(exams_manifest.read_bytes().partition(b"\n")[2])
    write_exams(sample_directory, range(120), exams_manifest)
    write_exams(sample_directory, range(130, 160), working_directory / "new-site/manifest.csv")
    write_exams(sample_directory, range(130, 160), working_directory / "new-site/from-excel.csv", "gb18030")
    recipes_directory = write_procedure_sample(working_directory / "recipes", records=28, size=48)
    for step in (1, 2):
        shutil.copy(recipes_directory / f"images/recipe-0000_{step}.jpg", working_directory / f"{step}.jpg")


@pytest.fixture(scope="session")
def manual_root(tmp_path_factory, tiny_config_file):
    """Holds `work` (the data, and a home with exams/1 and recipes/1), its `backup`, and tiny `presets`."""
    root = tmp_path_factory.mktemp("manual")
    working_directory = root / "work"
    write_example_data(working_directory, write_report_sample(root / "sample", records=160, size=48))

    (root / "presets").mkdir()
    for preset in loading._PRESET_DIRECTORY.glob("*.yaml"):
        config = loading.resolve_config(preset.stem, tiny_config_file, {"gate": LENIENT_GATE})
        (root / "presets" / preset.name).write_text(config.model_dump_json(exclude_unset=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "_PRESET_DIRECTORY", root / "presets")
        patch.setenv("DIPTYCH_HOME", str(working_directory / ".diptych"))
        diptych.run(working_directory / "exams")
        diptych.run(working_directory / "recipes", overrides=["train.epochs=1"])
        diptych.promote("recipes", 1, override=True, reason="too few records for the gate")
    shutil.copytree(working_directory, root / "backup")
    return root


def restore_backup(backup_directory, working_directory):
    """Restore in place, because a version stores the absolute path of its data."""
    shutil.rmtree(working_directory / ".diptych/artifacts")
    shutil.copytree(
        backup_directory, working_directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("mlflow.db*")
    )
    with (
        closing(sqlite3.connect(backup_directory / ".diptych/mlflow.db")) as source,
        closing(sqlite3.connect(working_directory / ".diptych/mlflow.db")) as target,
    ):
        source.backup(target)


@pytest.fixture
def shell(manual_root, monkeypatch, capsys):
    working_directory = manual_root / "work"
    restore_backup(manual_root / "backup", working_directory)
    monkeypatch.chdir(working_directory)
    monkeypatch.delenv("DIPTYCH_HOME")
    monkeypatch.setattr(loading, "_PRESET_DIRECTORY", manual_root / "presets")
    with run_fake_server(FakeKubeflowApi()) as endpoint, ExitStack() as exit_stack:
        example = yaml.safe_load((REPOSITORY_ROOT / "pipelines/cluster.example.yaml").read_bytes())
        cluster_config = {"cluster": example["cluster"] | {"endpoint": endpoint}}
        (working_directory / "cluster.yaml").write_text(json.dumps(cluster_config))
        yield Shell(monkeypatch, capsys, exit_stack)


class Shell:
    def __init__(self, monkeypatch, capsys, exit_stack):
        self.monkeypatch = monkeypatch
        self.capsys = capsys
        self.exit_stack = exit_stack
        self.serve_arguments = None

    def run_command(self, command_line):
        """Return the command's standard output, or None if it has none or is only checked for syntax."""
        program = command_line.split()[0]
        if program == "diptych":
            return self._run_diptych(command_line)
        if program == "export":
            name = re.match(r"export (\w+)=", command_line)[1]
            return self.monkeypatch.setenv(name, run_bash(f'{command_line}\nprintf %s "${name}"'))
        if program == "curl" and "localhost:8000" in command_line:
            return self._run_curl(command_line)
        if program in BASH_PROGRAMS:
            return run_bash(command_line)
        if program == "make":
            run_bash(command_line.replace("make", f"make --dry-run -C '{REPOSITORY_ROOT}'", 1))
        elif program == "python":
            assert (REPOSITORY_ROOT / expand_arguments(command_line)[0]).exists()
        elif command_line.startswith("mlflow models serve"):
            from mlflow.models.cli import commands

            commands.commands["serve"].make_context("serve", expand_arguments(command_line)[2:])
        else:
            assert program in SYNTAX_CHECKED_PROGRAMS, f"{__file__} has no check for the program {program!r}"
            subprocess.run(["bash", "-n", "-c", command_line], check=True)
        return None

    def _run_diptych(self, command_line):
        command_line, _, redirect_path = command_line.partition(" > ")
        arguments = expand_arguments(command_line)
        subcommand = arguments[0]
        if subcommand == "serve":
            self.serve_arguments = arguments
        if subcommand in ("serve", "ui", "demo") or (subcommand != "schedule" and "s3://" in command_line):
            return validate_cli_arguments(arguments)
        self.capsys.readouterr()
        self.monkeypatch.setattr(sys, "argv", ["diptych", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = self.capsys.readouterr()
        assert not exit_info.value.code, f"{command_line}\n{stdout}{stderr}"
        if redirect_path:
            Path(redirect_path).write_text(stdout)
        return stdout

    def _run_curl(self, command_line):
        """Start the page's last `diptych serve` command on a free port, and send the request there."""
        port = find_free_port()
        server = subprocess.Popen([sys.executable, "-c", CLI_SCRIPT, *self.serve_arguments, f"--port={port}"])
        self.exit_stack.enter_context(server)
        self.exit_stack.callback(server.kill)
        while not is_server_healthy(port):
            assert server.poll() is None
            time.sleep(0.2)
        return run_bash(command_line.replace("localhost:8000", f"--fail-with-body localhost:{port}"))


def is_server_healthy(port):
    try:
        return requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok
    except requests.ConnectionError:
        return False


def run_bash(script):
    process = subprocess.run(["bash", "-euc", script], capture_output=True, text=True)
    assert process.returncode == 0, f"{script}\n{process.stdout}{process.stderr}"
    return process.stdout


def expand_arguments(command_line):
    """Return the arguments that bash would pass to the program."""
    return run_bash(f"printf '%s\\0' {command_line}").split("\0")[1:-1]


def validate_cli_arguments(arguments):
    """Parse the arguments of a `diptych` command without running it."""
    cli = typer.main.get_command(app)
    cli.commands[arguments[0]].callback = None
    cli.main(arguments, standalone_mode=False)
