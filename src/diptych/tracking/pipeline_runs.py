"""The parent MLflow run of a pipeline run. The first step opens it, and the exit handler closes it."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mlflow.entities import Metric, Param, Run, RunTag

from diptych.config import Config
from diptych.errors import DiptychError
from diptych.tracking import client
from diptych.tracking.failures import INTERRUPTED_EXIT_CODE, rebuild_failure
from diptych.tracking.provenance import get_code_provenance
from diptych.training.result import StepResult
from diptych.utils.documents import DocumentFormat
from diptych.utils.files import hash_json

JOB_TAG = "diptych.job"
STEP_TAG = "diptych.step"
PARENT_TAG = "mlflow.parentRunId"
REUSED_TAG = "diptych.reused_from"
CAUSE_TAG = "diptych.cause"
EXIT_CODE_TAG = "diptych.exit_code"
IMAGE_TAG = "diptych.image"
# Tags of the parent run.
KUBEFLOW_RUN_TAG = "diptych.kfp_run_id"
WORKFLOW_TAG = "diptych.workflow"
REQUESTER_TAG = "diptych.requested_by"
VERSION_TAG = "version"
CREATED_TAG = "diptych.created"
GATE_TAG = "diptych.gate"
GATE_REASONS_TAG = "diptych.gate_reasons"
PROMOTION_TAG = "diptych.promotion"
REFUSAL_TAG = "diptych.refusal"

VALIDATION_METRIC_PREFIX = "validation/"
"""The key prefix of the data validation counts and the validation split scores on the parent run."""

_CODE_FORMAT = DocumentFormat("code.json")
MAX_TAG_LENGTH = 5000
_MAX_KEY_LENGTH = 200
_STOPPED_STEP_CAUSE = "The step's process was stopped before it could finish."


@dataclass(frozen=True)
class PipelineRunContext:
    """The values that all steps of one pipeline run share.

    Attributes:
        job_id: KFP's id of the pipeline run. The parent MLflow run has it as a tag.
        name: The name of the registered model and of its MLflow experiment.
        tags: Additional tags of the parent run.
    """

    job_id: str
    name: str
    config: Config
    tags: Mapping[str, str] = field(default_factory=dict)


def find_runs(name: str, job_id: str) -> list[Run]:
    """Return the parent runs of `job_id`, oldest first.

    There are several if MLflow's client retried the creation after a lost response. Steps use the oldest.
    """
    mlflow = client.get_client()
    experiment = mlflow.get_experiment_by_name(name)
    if experiment is None:
        return []
    filter_string = f"tags.`{JOB_TAG}` = '{job_id}'"
    return list(mlflow.search_runs([experiment.experiment_id], filter_string, order_by=["start_time ASC"]))


def open_run(context: PipelineRunContext) -> Run:
    """Return the parent run. The first call creates it, and logs the config and the code provenance."""
    mlflow = client.wait_for_client()
    if existing_runs := find_runs(context.name, context.job_id):
        run = existing_runs[0]
        if run.info.status != "RUNNING":  # Kubeflow retries a failed run under the same job id.
            mlflow.update_run(run.info.run_id, status="RUNNING")
        return run

    provenance = get_code_provenance()
    tags = {
        JOB_TAG: context.job_id,
        "mlflow.user": client.get_current_user(),
        "mlflow.source.git.commit": provenance["commit"] or "",
        **context.tags,
    }
    run_name = f"{context.name}-{context.job_id[:8]}"
    mlflow.create_run(client.get_or_create_experiment(context.name), tags=tags, run_name=run_name)
    run = find_runs(context.name, context.job_id)[0]
    config = context.config.model_dump(mode="json")
    log_step_result(run.info.run_id, StepResult(params=_flatten_config(config)))
    mlflow.log_dict(run.info.run_id, config, "config.json")
    log_document(run.info.run_id, _CODE_FORMAT, provenance)
    return run


def list_step_runs(parent: Run) -> list[Run]:
    """Return every attempt at every step, oldest first."""
    filter_string = f"tags.`{PARENT_TAG}` = '{parent.info.run_id}'"
    runs = client.get_client().search_runs([parent.info.experiment_id], filter_string, order_by=["start_time ASC"])
    return list(runs)


def get_latest_step_runs(parent: Run) -> dict[str, Run]:
    """Return the latest attempt at each step, by step name."""
    return {run.data.tags[STEP_TAG]: run for run in list_step_runs(parent) if STEP_TAG in run.data.tags}


def close_run(name: str, job_id: str, failure: str | None, status: str = "FAILED") -> None:
    """Terminate the parent run of `job_id`, and any of its step runs that are still RUNNING.

    Args:
        failure: None on success. Otherwise, the cause to record if no step recorded one.
        status: The MLflow status of a run that did not succeed.
    """
    mlflow = client.get_client()
    for parent in find_runs(name, job_id):
        if parent.info.status != "RUNNING":
            continue
        stop_cause = failure if status == "KILLED" else None
        for child in list_step_runs(parent):
            if child.info.status == "RUNNING":
                end_run(child.info.run_id, "KILLED", stop_cause or _STOPPED_STEP_CAUSE)
        if failure is not None:
            _end_failed_parent(parent, failure, status)
            continue
        if CAUSE_TAG in parent.data.tags:  # From an earlier attempt.
            mlflow.delete_tag(parent.info.run_id, CAUSE_TAG)
        mlflow.set_terminated(parent.info.run_id)


def set_run_tags(run_id: str, tags: Mapping[str, object]) -> None:
    """Set `tags` on a run in one request."""
    client.get_client().log_batch(
        run_id, tags=[RunTag(key, str(value)[:MAX_TAG_LENGTH]) for key, value in tags.items()]
    )


def end_run(run_id: str, status: str, cause: str, exit_code: int = 1) -> None:
    """Terminate an unsuccessful run, and record its cause and exit code as tags."""
    set_run_tags(run_id, {EXIT_CODE_TAG: exit_code, CAUSE_TAG: cause})
    client.get_client().set_terminated(run_id, status)


def read_recorded_failure(name: str, job_id: str) -> DiptychError | None:
    """Return the error that ended a pipeline run in another process, with its exit code, or None."""
    runs = find_runs(name, job_id)
    tags = runs[0].data.tags if runs else {}
    if CAUSE_TAG not in tags:
        return None
    return rebuild_failure(tags[CAUSE_TAG], int(tags[EXIT_CODE_TAG]))


def log_step_result(run_id: str, result: StepResult) -> None:
    """Log params and metrics in one batch. Each curve becomes the metric `epoch/NAME`, with one value per epoch."""
    timestamp = int(time.time() * 1000)
    metrics = [Metric(_sanitize_key(name), value, timestamp, 0) for name, value in result.metrics.items()]
    for name, curve in result.curves.items():
        key = _sanitize_key(f"epoch/{name}")
        metrics += [Metric(key, value, timestamp, epoch) for epoch, value in enumerate(curve, 1)]
    params = [
        Param(_sanitize_key(name), value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in result.params.items()
    ]
    client.get_client().log_batch(run_id, metrics=metrics, params=params)


def log_document(run_id: str, document_format: DocumentFormat, document: Mapping[str, Any]) -> None:
    """Log `document` as an artifact of a run. Unlike `DocumentFormat.write`, this accepts NaN metrics."""
    client.get_client().log_dict(run_id, {"format": document_format.version, **document}, document_format.file_name)


def _end_failed_parent(parent: Run, failure: str, status: str) -> None:
    """Terminate `parent` with the cause and exit code of its last unfinished step, if there is one."""
    unfinished_runs = [run for run in get_latest_step_runs(parent).values() if run.info.status != "FINISHED"]
    if not unfinished_runs:
        end_run(parent.info.run_id, status, failure)
        return
    tags = unfinished_runs[-1].data.tags
    exit_code = int(tags.get(EXIT_CODE_TAG, 1))
    cause = f"{tags[STEP_TAG]}: {tags.get(CAUSE_TAG, failure)}"
    end_run(parent.info.run_id, "KILLED" if exit_code == INTERRUPTED_EXIT_CODE else status, cause, exit_code)


def _flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten one level, to keys such as `train.epochs`. Deeper keys can be user labels, so they stay in the value."""
    params = {}
    for section, values in config.items():
        if isinstance(values, dict):
            params.update({f"{section}.{key}": value for key, value in values.items()})
        else:
            params[section] = values
    return params


def _sanitize_key(name: str) -> str:
    """Return a valid MLflow key. Names can contain user labels, so a hash suffix keeps altered names distinct."""
    if re.fullmatch(r"\w[\w. -]*(/\w[\w. -]*)*", name) and len(name) <= _MAX_KEY_LENGTH:
        return name
    return re.sub(r"\W", "_", name)[:_MAX_KEY_LENGTH] + "-" + hash_json(name)[:6]
