"""Invalid data, a refused promotion and terminated runs."""

import fsspec
import pytest
from cluster.harness import get_component_name, list_files
from cluster.kubectl import wait_until

import diptych
from diptych.tracking.pipeline_runs import CAUSE_TAG


def test_invalid_data_fails_once_and_shows_its_cause(model):
    data_url = model.upload_dataset("invalid", 40)
    fsspec.url_to_fs(data_url)[0].rm(list_files(f"{data_url}/images")[0])
    run = model.start_submit(data_url).wait_for_end()

    assert (run.state, run.process.returncode) == ("FAILED", 2)
    assert [get_component_name(pod) for pod in run.list_pods()] == ["validate", "reject", "close"]
    assert run.list_step_statuses() == [("validate", "FAILED")]
    mlflow_run = run.get_mlflow_run()
    assert mlflow_run.info.status == "FAILED"
    (webhook_call,) = run.list_webhook_calls()
    pod_log = run.read_log(*run.list_pods("reject"))
    for message in (run.stdout + run.stderr, pod_log, mlflow_run.data.tags[CAUSE_TAG], webhook_call["text"]):
        assert "manifest.jsonl, row 1" in message


def test_refused_promotion_is_a_named_task(model, data_url, scheduled_runs):
    run = model.start_submit(data_url, "--promote", "--set=gate.min_records=100000").wait_for_end()

    assert (run.state, run.process.returncode) == ("SUCCEEDED", 3)
    assert len(run.list_pods("report_refusal")) == 1
    assert run.read_artifact("close", "outcome").startswith("# Promotion refused")
    assert run.get_mlflow_run().info.status == "FINISHED"
    assert [call["event"] for call in run.list_webhook_calls()] == ["refused"]
    assert diptych.audit(model.name)["version"] == 1


@pytest.mark.parametrize("pod_phase", ["Running", "Pending"])
def test_terminated_run_is_closed_and_leaves_no_staged_text(model, data_url, pod_phase):
    # With --no-wait, nothing outside the cluster can close the run. Another seed prevents reuse.
    options = ["--no-wait", "--set=seed=101"]
    if pod_phase == "Running":
        run = model.start_submit(data_url, *options, "--set=cluster.gpu_pod.gpus=0")
        run.wait_while_running(lambda: run.list_pods("features"), "the features pod")
        run.wait_while_running(lambda: ("features", "RUNNING") in run.list_step_statuses(), "the features step")
    else:
        run = model.start_submit(data_url, *options, "--set=cluster.gpu_pod.gpu_type=example.com/absent")
        run.wait_for_unschedulable_pod()
    assert run.list_staged_files()

    model.cluster.kubeflow.terminate_run(run.run_id)
    assert run.wait_for_end().state == "FAILED"

    wait_until(lambda: run.get_mlflow_run().info.status != "RUNNING", "the end of the MLflow run", 180)
    wait_until(lambda: not run.list_staged_files(), "the deletion of the staged files", 60)
    assert run.get_mlflow_run().info.status == "KILLED"
    assert "RUNNING" not in {status for _, status in run.list_step_statuses()}
    assert run.list_pods("train") == []
