"""The functions of the top-level package, as Python, type checkers and the command line see them."""

import ast
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import diptych
from diptych.cli import app
from diptych.retrieval.retriever import Retriever


def test_type_checking_imports_match_the_runtime_functions():
    module = ast.parse(Path(diptych.__file__).read_bytes())
    (block,) = (node for node in module.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    static_modules = {alias.name: node.module for node in block.body for alias in node.names}
    assert static_modules.keys() == set(diptych.__all__) == diptych._PUBLIC_FUNCTIONS.keys()
    assert static_modules == {name: getattr(diptych, name).__module__ for name in diptych.__all__}


def test_dir_lists_the_public_functions_and_no_import():
    assert set(dir(diptych)) == {*diptych.__all__, "__version__"}
    # A subpackage with a function's name would shadow that function once it is imported.
    assert not set(diptych.__all__) & {path.stem for path in Path(diptych.__file__).parent.iterdir()}
    assert all(inspect.isfunction(getattr(diptych, name)) for name in diptych.__all__)


def test_an_unknown_attribute_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'rnu'"):
        _ = diptych.rnu


def test_every_command_has_a_function():
    commands = set(typer.main.get_command(app).commands)
    retriever_methods = {"search", "match"}
    interactive_commands = {"demo", "serve", "ui"}
    assert commands == (set(diptych.__all__) - {"load"}) | retriever_methods | interactive_commands
    assert retriever_methods <= vars(Retriever).keys()


def test_import_disables_telemetry_but_keeps_log_levels_and_loads_no_submodule():
    script = "import diptych, json, os, sys; dir(diptych); print(json.dumps([dict(os.environ), list(sys.modules)]))"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "GX_", "HF_"))}
    variables, modules = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert variables["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert variables["GX_ANALYTICS_ENABLED"] == "false"
    assert variables["HF_HUB_DISABLE_TELEMETRY"] == "1"
    assert not {"MLFLOW_LOGGING_LEVEL", "HF_HUB_VERBOSITY"} & variables.keys()
    assert not [name for name in modules if name.startswith("diptych.")]
