import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from support.fault_injection import FaultInjectedProcess

import diptych
from diptych.errors import DiptychError
from diptych.execution import executor
from diptych.execution.specs import STEP_SPECS
from diptych.tracking.client import get_client

STEPS = list(STEP_SPECS)


def list_run_statuses():
    experiment_id = get_client().get_experiment_by_name("scans").experiment_id
    return [(run.info.run_name, run.info.status) for run in get_client().search_runs([experiment_id])]


def assert_one_intact_version():
    assert len(get_client().search_model_versions("name = 'scans'")) == 1
    assert diptych.verify("scans/1")["problems"] == []
    assert "RUNNING" not in {status for _, status in list_run_statuses()}


def test_rerun_completes_after_sigkill_at_every_step(first_run, home, tiny_config_file, monkeypatch):
    monkeypatch.setenv("DIPTYCH_GROUP_SECRET", (first_run.home / "group.secret").read_text())
    command = ["run", first_run.data, "--config", tiny_config_file, "--promote", "--json"]
    train_index = STEPS.index("train")
    for fault_point in [*STEPS[:train_index], "checkpoint", *STEPS[train_index:]]:
        killed = FaultInjectedProcess(*command, fault_point=fault_point, signal_number=signal.SIGKILL).wait()
        assert killed.exit_code == -signal.SIGKILL, killed.stderr
        assert ("model: resuming after epoch 2" in killed.stderr) == (fault_point == "train")
        assert len(list(home.glob("runs/*"))) == 1  # Each command deletes the previous run's directory.
    assert FaultInjectedProcess("history", "scans").wait().exit_code == 0
    assert not list(home.glob("runs/*"))
    assert {name for name, status in list_run_statuses() if status == "KILLED"} > set(STEPS)

    summary = FaultInjectedProcess(*command).wait().parse_json()
    assert (summary["version"], summary["promoted"], summary["metrics"]) == (1, True, first_run.summary["metrics"])
    assert len(diptych.history("scans")["promotions"]) == 1
    assert_one_intact_version()


def test_sigint_closes_the_run_and_rerun_resumes_from_checkpoint(first_run, rerun_pipeline, home, tiny_config_file):
    command = ["run", first_run.data, "--config", tiny_config_file, "--set=train.epochs=3", "--json"]
    stopped = FaultInjectedProcess(*command, fault_point="checkpoint", signal_number=signal.SIGINT).wait()
    assert (stopped.exit_code, stopped.stdout) == (130, "")
    assert "Traceback" not in stopped.stderr and not list(home.glob("runs/*"))
    assert sorted(name[:5] for name, status in list_run_statuses() if status != "FINISHED") == ["scans", "train"]
    resumed = FaultInjectedProcess(*command).wait()
    assert "model: resuming after epoch 2" in resumed.stderr and resumed.parse_json()["version"] == 2


def test_concurrent_runs_share_step_outputs_and_one_version(first_run, home, tiny_config_file):
    processes = [FaultInjectedProcess("run", first_run.data, "--config", tiny_config_file, "--json") for _ in range(2)]
    summaries = [process.wait().parse_json() for process in processes]
    assert sorted((summary["version"], summary["created"]) for summary in summaries) == [(1, False), (1, True)]
    assert sum(step["reused"] for summary in summaries for step in summary["steps"]) == 6
    assert_one_intact_version()


def test_corrupted_cache_gives_the_same_model(rerun_pipeline, home):
    entries = sorted(path for path in (home / "cache").rglob("*") if path.is_file() and path.stat().st_size)
    # In rotation, a file is deleted, corrupted or truncated.
    for index, path in enumerate(entries):
        content = path.read_bytes()
        path.unlink()
        if index % 3:
            middle = len(content) // 2
            tail = bytes(byte ^ 0x55 for byte in content[middle:]) if index % 3 == 1 else b""
            path.write_bytes(content[:middle] + tail)
    result = diptych.reproduce("scans")
    assert len(entries) > 6 and result["differences"] == []


def test_image_changed_during_a_run_fails_it_and_the_next_run_succeeds(
    first_run, rerun_pipeline, home, tmp_path, monkeypatch
):
    data = shutil.copytree(first_run.data, tmp_path / "scans")
    image = data / first_run.records[0]["images"][0]
    original_launch = executor.launch_step
    image.write_bytes(image.read_bytes() + b"first edit")

    def edit_image_and_launch(*arguments):
        image.write_bytes(image.read_bytes() + b"later edit")
        return original_launch(*arguments)

    with monkeypatch.context() as patch, pytest.raises(DiptychError, match=f"{image.name}.*changed"):
        patch.setattr(executor, "launch_step", edit_image_and_launch)
        rerun_pipeline(data=data)
    assert ("features", "FAILED") in list_run_statuses()
    assert_one_intact_version()
    assert rerun_pipeline(data=data, overrides=["train.epochs=1"])["version"] == 2


_GROWING_DISK_SCRIPT = """
import json, os, subprocess, sys, diptych, diptych.errors
home = os.environ["DIPTYCH_HOME"]
outcomes = []
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "none", home], check=True)
while not outcomes or isinstance(outcomes[-1], str):
    subprocess.run(["mount", "-o", f"remount,size={int(500 * 1.8 ** len(outcomes))}k", home], check=True)
    try:
        outcomes.append(diptych.run(sys.argv[1], config=sys.argv[2]))
    except diptych.errors.DiptychError as error:
        outcomes.append(str(error))
    assert len(outcomes) < 10, outcomes
subprocess.run(["cp", "-a", home, sys.argv[3]], check=True)
print(json.dumps(outcomes))
"""


def test_full_disk_is_reported_and_rerun_completes_with_more_space(
    first_run, home, tiny_config_file, tmp_path, monkeypatch
):
    if not shutil.which("unshare") or subprocess.call(["unshare", "-rm", "true"]):
        pytest.skip("A small disk needs a mount namespace, which this machine does not allow.")
    home.mkdir()
    monkeypatch.delenv("DIPTYCH_CACHE")
    arguments = [_GROWING_DISK_SCRIPT, first_run.data, tiny_config_file, tmp_path / "copy"]
    process = subprocess.run(["unshare", "-rm", sys.executable, "-c", *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    *failures, summary = json.loads(process.stdout)
    assert len(failures) > 2 and [failure for failure in failures if "is full" not in failure] == []
    assert summary["metrics"] == first_run.summary["metrics"] and "Traceback" not in process.stderr
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path / "copy"))
    assert_one_intact_version()


def test_encoder_download_failure_is_reported_before_any_step(first_run, home, tmp_path):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        hub_variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed_socket.getsockname()[1]}",
            "HF_HOME": str(tmp_path / "hub"),
        }
        command = [sys.executable, "-c", "import diptych.cli as c; c.main()", "run", first_run.data, "--preset=small"]
        process = subprocess.run(command, env=os.environ | hub_variables, capture_output=True, text=True)
    assert process.returncode == 1 and "HF_ENDPOINT" in process.stderr and "Traceback" not in process.stderr
    assert "validate" not in process.stderr
