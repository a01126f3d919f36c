import time

import pytest

from diptych.tracking import client, pipeline_runs, step_runs
from diptych.tracking.step_runs import track_step
from diptych.training.result import StepResult


def test_any_label_is_a_valid_metric_name(context):
    labels = ["甲状腺", "TI-RADS (4)", "TI-RADS [4]", "../up", "a//b", "x" * 300]
    with track_step(context, "classifier") as step:
        pipeline_runs.log_step_result(
            step.run_id, StepResult(metrics={f"ap/{label}": index for index, label in enumerate(labels)})
        )
    logged = client.get_client().get_run(step.run_id).data.metrics
    assert sorted(logged.values()) == list(range(6))
    assert logged["ap/甲状腺"] == 0


def test_system_metrics_are_logged_and_excluded_from_step_metrics(context, monkeypatch):
    monkeypatch.setattr(step_runs, "_SYSTEM_METRICS_DELAY_SECONDS", 0)
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.01")
    with track_step(context, "train") as step:
        pipeline_runs.log_step_result(step.run_id, StepResult(metrics={"epochs": 2}))
        for _ in range(3000):
            if len(client.get_client().get_run(step.run_id).data.metrics) > 1:
                break
            time.sleep(0.02)
    run = client.get_client().get_run(step.run_id)
    assert "system/cpu_utilization_percentage" in run.data.metrics
    assert step_runs.read_step_metrics(run) == {"epochs": 2}


def test_unexpected_error_is_recorded_by_location_without_its_message(context):
    with pytest.raises(KeyError), track_step(context, "train"):
        {}["the left lobe has a nodule"]
    pipeline_runs.close_run(context.name, context.job_id, "The pipeline ended as FAILED.")
    cause = str(pipeline_runs.read_recorded_failure(context.name, context.job_id))
    assert cause.startswith("train: KeyError at test_pipeline_runs.py, line") and "nodule" not in cause


def test_retried_run_finishes_without_the_earlier_failure(context, monkeypatch):
    monkeypatch.setenv("MLFLOW_RUN_ID", "set-by-kubeflows-plugin")
    preempted = track_step(context, "train")
    first = preempted.__enter__()
    pipeline_runs.close_run(context.name, context.job_id, "The pod was evicted.")
    assert client.get_client().get_run(first.run_id).info.status == "KILLED"
    with track_step(context, "train"):
        pass
    pipeline_runs.close_run(context.name, context.job_id, None)
    (parent,) = pipeline_runs.find_runs(context.name, context.job_id)
    assert (parent.info.status, pipeline_runs.read_recorded_failure(context.name, context.job_id)) == ("FINISHED", None)
