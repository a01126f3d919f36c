import logging
import os
import subprocess
import sys

import pytest

from diptych.errors import DiptychError
from diptych.execution.task import initialize_task

COMPONENT_SOURCE = """
def log_message() -> None:
    import logging
    from diptych.execution.task import initialize_task

    initialize_task("job-1", "model", "{}")
    logging.getLogger("diptych.example").info("logged by the step")
"""


def test_task_in_its_own_process_logs_once_to_stderr(tmp_path):
    component_path = tmp_path / "component.py"
    component_path.write_text(COMPONENT_SOURCE)
    executor_input = f'{{"outputs": {{"outputFile": "{tmp_path}/output.json"}}}}'
    command = [sys.executable, "-m", "kfp.dsl.executor_main", "--component_module_path", component_path]
    command += ["--function_to_execute", "log_message", "--executor_input", executor_input]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stderr.splitlines().count("logged by the step") == 1
    assert "logged by the step" not in process.stdout


def test_task_in_the_callers_process_installs_no_handler(monkeypatch):
    logger = logging.getLogger("diptych")
    monkeypatch.setattr(logger, "handlers", [])
    assert initialize_task("job-1", "model", '{"seed": 3}').config.seed == 3
    assert logger.handlers == []
    assert logger.propagate


def test_settings_of_kubeflows_mlflow_plugin_are_replaced(monkeypatch):
    plugin_variables = {"MLFLOW_TRACKING_URI": "http://other", "MLFLOW_TRACKING_TOKEN": "t", "MLFLOW_WORKSPACE": "w"}
    aliases = {"DIPTYCH_MLFLOW_TRACKING_URI": "http://mlflow:5000", "DIPTYCH_MLFLOW_TRACKING_USERNAME": "retrainer"}
    monkeypatch.setattr(os, "environ", plugin_variables | aliases)
    initialize_task("job-1", "model", "{}")
    assert os.environ == aliases | {
        "MLFLOW_TRACKING_URI": "http://mlflow:5000",
        "MLFLOW_TRACKING_USERNAME": "retrainer",
    }


def test_run_is_attributed_to_the_first_requester(monkeypatch):
    monkeypatch.setenv("DIPTYCH_REQUESTED_BY", "operator,server")
    assert initialize_task("job-1", "model", "{}").tags == {"diptych.requested_by": "operator"}


def test_unresolved_job_id_placeholder_is_rejected():
    with pytest.raises(DiptychError, match="job id placeholder"):
        initialize_task("{{$.pipeline_job_uuid}}", "model", "{}")
