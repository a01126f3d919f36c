import os
import sys
from pathlib import Path

import pytest
import requests
from support.fake_servers import find_free_port
from support.service_processes import build_health_check

from diptych.config import Config
from diptych.tracking.pipeline_runs import PipelineRunContext
from diptych.tracking.step_runs import track_step

pytestmark = pytest.mark.services


def test_ui_serves_runs_and_artifacts_of_home(home, service_manager):
    with track_step(PipelineRunContext("job", "example", Config()), "validate") as step:
        step.log_summary({"records": 3})
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    working_directory = service_manager.create_directory()
    command = [Path(sys.executable).with_name("diptych"), "ui", f"--port={port}"]
    health_check = build_health_check(f"{url}/health")
    server = service_manager.start_service(command, health_check, working_directory, dict(os.environ))
    response = requests.get(f"{url}/get-artifact", params={"run_id": step.run_id, "path": "result.json"})
    assert response.json()["result"] == {"records": 3}
    assert "MLflow" in requests.get(url).text
    assert list(working_directory.iterdir()) == [server.log_path]
