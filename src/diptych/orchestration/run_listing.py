"""A model's pipeline runs, whether in progress, failed or finished. No artifact is downloaded, so polling is cheap."""

from typing import Any

from mlflow.entities import Run

from diptych.tracking import client, pipeline_runs

# Runs of release 0.1.0 have these results only as boolean params of a step: tag -> (step, param, value by param value).
_TAG_SOURCES = {
    pipeline_runs.CREATED_TAG: ("register", "created", {"true": "True", "false": "False"}),
    pipeline_runs.GATE_TAG: ("gate", "passed", {"true": "passed", "false": "failed"}),
    pipeline_runs.PROMOTION_TAG: ("promote", "promoted", {"true": "promoted", "false": "refused"}),
}


def list_runs(name: str, limit: int = 20) -> list[dict[str, Any]]:
    """Return the latest `limit` runs of the model `name`, newest first.

    Returns:
        For each run: `run_id`, `experiment_id`, `kubeflow_run`, `user`, MLflow's `status`, `start` and `end` in
        milliseconds, `dataset`, `version`, `created`, `gate`, `gate_reasons`, `refusal`, `cause`, `steps`, and an
        `outcome`: "running", "failed", "stopped", "promoted", "refused", "awaiting approval", "registered" or
        "finished". A value that the run has not reached is None.
    """
    mlflow = client.get_client()
    experiment = mlflow.get_experiment_by_name(client.validate_model_name(name))
    if experiment is None:
        return []
    filter_string = f"tags.`{pipeline_runs.JOB_TAG}` != ''"
    return [
        _describe_run(run) for run in mlflow.search_runs([experiment.experiment_id], filter_string, max_results=limit)
    ]


def _describe_run(run: Run) -> dict[str, Any]:
    step_runs = pipeline_runs.get_latest_step_runs(run)
    tags = _derive_tags(step_runs) | run.data.tags
    version = tags.get(pipeline_runs.VERSION_TAG)
    return {
        **_describe_status(run),
        "experiment_id": run.info.experiment_id,
        "kubeflow_run": tags.get(pipeline_runs.KUBEFLOW_RUN_TAG),
        "user": tags.get(pipeline_runs.REQUESTER_TAG) or tags.get("mlflow.user"),
        "outcome": _get_outcome(run.info.status, tags),
        "dataset": _describe_dataset(run),
        "version": int(version) if version else None,
        "created": {"True": True, "False": False}.get(tags.get(pipeline_runs.CREATED_TAG)),
        "gate": tags.get(pipeline_runs.GATE_TAG),
        "gate_reasons": tags.get(pipeline_runs.GATE_REASONS_TAG, "").splitlines(),
        "refusal": tags.get(pipeline_runs.REFUSAL_TAG) or None,
        "cause": tags.get(pipeline_runs.CAUSE_TAG),
        "steps": [
            {"name": name, **_describe_status(step), "reused": pipeline_runs.REUSED_TAG in step.data.tags}
            for name, step in step_runs.items()
        ],
    }


def _describe_status(run: Run) -> dict[str, Any]:
    info = run.info
    return {"run_id": info.run_id, "status": info.status, "start": info.start_time, "end": info.end_time}


def _derive_tags(step_runs: dict[str, Run]) -> dict[str, str]:
    return {
        tag: values[step_runs[step_name].data.params[param]]
        for tag, (step_name, param, values) in _TAG_SOURCES.items()
        if step_name in step_runs and param in step_runs[step_name].data.params
    }


def _get_outcome(status: str, tags: dict[str, str]) -> str:
    if status != "FINISHED":
        return {"FAILED": "failed", "KILLED": "stopped"}.get(status, "running")
    return tags.get(pipeline_runs.PROMOTION_TAG) or ("registered" if pipeline_runs.VERSION_TAG in tags else "finished")


def _describe_dataset(run: Run) -> dict[str, Any] | None:
    if not (run.inputs and run.inputs.dataset_inputs):
        return None
    dataset = run.inputs.dataset_inputs[0].dataset
    record_count = run.data.metrics.get(f"{pipeline_runs.VALIDATION_METRIC_PREFIX}records")
    return {
        "source": dataset.source,
        "digest": dataset.digest,
        "records": None if record_count is None else int(record_count),
    }
