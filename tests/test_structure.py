"""The layering of packages, the cost of imports, and the generated files."""

import ast
import runpy
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from diptych.utils.layers import LAYERS, get_layer_index

ROOT = Path(__file__).parent.parent
SOURCES = [*ROOT.glob("src/diptych/**/*.py"), *ROOT.glob("components/*.py"), *ROOT.glob("pipelines/*.py")]


def get_module_name(path):
    parts = [
        part for part in path.relative_to(ROOT).with_suffix("").parts if part not in ("src", "diptych", "__init__")
    ]
    return ".".join(["diptych", *parts])


def iter_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_follow_the_layer_order():
    assert {path.parent.name for path in ROOT.glob("src/diptych/*/__init__.py")} | {"components", "pipelines"} == set(
        LAYERS
    )
    # The top-level module declares the public API for type checkers.
    for path in set(SOURCES) - {ROOT / "src/diptych/__init__.py"}:
        layer_index = get_layer_index(get_module_name(path).removeprefix("diptych.").partition(".")[0])
        for package, *rest in iter_imports(path):
            assert package != "diptych" or not rest or get_layer_index(rest[0]) <= layer_index, (
                f"{path} imports {rest[0]}"
            )
            assert package not in ("kfp", "mlflow") or layer_index > get_layer_index("training"), (
                f"{path} imports {package}"
            )


def test_there_is_no_import_cycle_even_inside_functions():
    modules = {get_module_name(path): path for path in SOURCES if path.name != "__init__.py"}
    dependencies = {
        module: {".".join(prefix) for parts in iter_imports(path) for prefix in (parts, parts[:-1])} & modules.keys()
        for module, path in modules.items()
    }
    assert "diptych.tracking.client" in dependencies["diptych.tracking.run_locks"]
    TopologicalSorter(dependencies).prepare()


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("diptych.cli", {"torch", "mlflow", "kfp", "pandas", "numpy", "pydantic"}),
        (
            "diptych.training.steps.train, diptych.training.steps.classifier",
            {"great_expectations", "gensim", "mlflow", "kfp"},
        ),
    ],
)
def test_an_import_does_not_load_heavy_dependencies(modules, absent):
    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not absent & set(loaded.split())


@pytest.mark.parametrize("page", ["configuration", "api"])
def test_a_generated_page_is_up_to_date(page, capsys):
    runpy.run_path(str(ROOT / f"docs/write_{page}.py"))
    assert capsys.readouterr().out == (ROOT / f"docs/{page}.md").read_text("utf-8"), "run `make docs`"


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {get_module_name(path.with_name("__init__.py")) for path in SOURCES}
