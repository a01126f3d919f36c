"""The validate step, and the decision that follows it on a cluster: whether any step needs computing."""

import logging
from typing import Any

from mlflow.entities import Dataset, DatasetInput

from diptych.errors import InputError
from diptych.execution.artifacts import Artifact, create_artifact_directory, save_dataset
from diptych.execution.executor import is_every_output_reusable
from diptych.execution.locations import check_storage_drivers, get_pod_locations
from diptych.execution.pod import is_kubeflow_pod
from diptych.execution.run_guard import ensure_runs_are_closed
from diptych.execution.ui_artifacts import ReportArtifacts, write_input_error, write_validation_artifacts
from diptych.registry.pseudonym_secret import claim_group_secret
from diptych.tracking import client
from diptych.tracking.pipeline_runs import VALIDATION_METRIC_PREFIX, PipelineRunContext, log_step_result
from diptych.tracking.step_cache import OUTPUT_DIRECTORY
from diptych.tracking.step_runs import StepRun, track_step
from diptych.training.result import StepResult

logger = logging.getLogger(__name__)

_MAX_MLFLOW_DIGEST_LENGTH = 36

dataframes_by_job_id: dict[str, Any] = {}
"""The input of each in-process run that was given a DataFrame, which cannot be a KFP parameter."""


def run_validate_step(
    context: PipelineRunContext,
    data: str,
    dataset: Artifact,
    validation: Artifact,
    artifacts: ReportArtifacts,
    *,
    on_cluster: bool,
) -> str:
    """Validate `data`, and write the output artifacts. The report is logged even if the data is invalid.

    Returns:
        "changed". On a cluster, also "unchanged" if every cacheable step can be reused, or "invalid". An exception
        would make Kubeflow retry the task and discard its artifacts.

    Raises:
        InputError: The data is invalid, and `on_cluster` is false.
    """
    try:
        with track_step(context, "validate") as step:
            if on_cluster:
                check_storage_drivers(get_pod_locations(context.config, data))
            ensure_runs_are_closed(context)
            _validate_data(context, step, data, dataset, validation, artifacts)
            if on_cluster and is_every_output_reusable(context.config, step.parent.info.experiment_id, dataset):
                return "unchanged"
            return "changed"
    except InputError as error:
        if not on_cluster:
            raise
        write_input_error(artifacts, error)
        return "invalid"


def _validate_data(
    context: PipelineRunContext,
    step: StepRun,
    data: str,
    dataset: Artifact,
    validation: Artifact,
    artifacts: ReportArtifacts,
) -> None:
    from diptych.data.validation.rules import describe_issues
    from diptych.registry.champion_validation import validate_against_champion

    source = dataframes_by_job_id.get(context.job_id, data)
    result = validate_against_champion(source, context.config.data, context.name)
    directory = create_artifact_directory(validation)
    result.write_artifacts(directory)
    validation.metadata["run_id"] = step.run_id
    mlflow = client.get_client()
    mlflow.log_artifacts(step.run_id, validation.path, OUTPUT_DIRECTORY)

    summary = result.build_summary(private=False)
    counts = {key: summary[key] for key in ("records", "images", "errors", "warnings")}
    counts |= {"skipped": len(result.skipped), "withdrawn": len(result.withdrawn)}
    metrics = counts | summary["splits"]
    metadata = {"kind": summary["kind"], "digest": summary["digest"]}
    log_step_result(step.run_id, StepResult(params=metadata, metrics=metrics))
    parent_metrics = {VALIDATION_METRIC_PREFIX + name: value for name, value in metrics.items()}
    log_step_result(step.parent.info.run_id, StepResult(metrics=parent_metrics))
    step.log_summary(metadata | counts | {"splits": summary["splits"]})
    # MLflow's own digest would skip list columns and all rows after the first 10,000.
    digest = summary["digest"][:_MAX_MLFLOW_DIGEST_LENGTH]
    mlflow_dataset = Dataset(context.name, digest, "diptych", client.strip_credentials(data))
    mlflow.log_inputs(step.parent.info.run_id, [DatasetInput(mlflow_dataset)])
    public_issues = describe_issues(result.issues, private=False)
    write_validation_artifacts(artifacts, directory, metrics, public_issues)

    result.raise_for_errors()
    if any(record.group for record in result.dataset.records):
        claim_group_secret()
    if result.issues:  # Kubeflow's web interface shows a pod's log.
        logger.info("%s", public_issues if is_kubeflow_pod() else result.describe())
    save_dataset(result.dataset, dataset, context.job_id)
    dataset.metadata.update(metadata)
