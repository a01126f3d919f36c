"""Copying MLflow runs into a version's metadata, and comparing the runs with that copy later."""

import math
import tempfile
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Run

from diptych.registry.events import PurgeStartEvent
from diptych.registry.purge_log import describe_purge_entry, find_purged_targets
from diptych.registry.version_metadata import PipelineRunMetadata, StepMetadata, VersionMetadata
from diptych.registry.withdrawals import WithdrawalLog
from diptych.tracking.artifact_store import open_artifact_repository
from diptych.tracking.client import get_client
from diptych.tracking.step_cache import OUTPUT_DIRECTORY
from diptych.utils.files import hash_directory

# MLflow samples these in a background thread, which may log once more after a version has copied the run.
_SYSTEM_METRIC_PREFIX = "system/"


def capture_step_metadata(run_id: str, reused_from: str | None, output_hashes: dict[str, str]) -> StepMetadata:
    """Copy the params, metrics and tags of the run that computed a step's outputs: `reused_from`, or else `run_id`."""
    run = get_client().get_run(reused_from or run_id)
    return StepMetadata(
        run_id=run_id,
        reused_from=reused_from or None,
        params=dict(sorted(run.data.params.items())),
        metrics=_get_metrics(run),
        tags={name: value for name, value in sorted(run.data.tags.items()) if name.startswith("diptych.")},
        outputs=output_hashes,
    )


def capture_pipeline_run_metadata(run: Run) -> PipelineRunMetadata:
    """Copy the params of a pipeline's run, and hash its artifacts."""
    params = dict(sorted(run.data.params.items()))
    return PipelineRunMetadata(params=params, files=_hash_artifacts(run.info.artifact_uri))


def verify_runs(metadata: VersionMetadata) -> Iterator[tuple[bool, str]]:
    """Compare the MLflow runs with a version's copy of them.

    Yields:
        A flag that is True for an error and False for a note, and the message.
    """
    for change in _find_pipeline_run_changes(metadata):
        yield True, f"the pipeline run {metadata.run_id} {change}"
    purges = find_purged_targets(WithdrawalLog.read().log, "step_output")
    for name, step in metadata.steps.items():
        yield from _verify_step_run(name, step, purges.get(step.source_run_id))


def _find_pipeline_run_changes(metadata: VersionMetadata) -> Iterator[str]:
    run = _get_active_run(metadata.run_id)
    if run is None:
        yield "was deleted"
        return
    # The run receives the evaluation's metrics after registration, so an interrupted run may lack some.
    # Its validation metrics are copies, and are verified in the train step's run.
    metrics = {name: value for name, value in _get_metrics(run).items() if not name.startswith("validation/")}
    yield from _describe_changes("metrics", _select_keys(metadata.metrics, metrics), metrics)
    if expected := metadata.pipeline_run:
        actual = capture_pipeline_run_metadata(run)
        yield from _describe_changes("params", expected.params, actual.params)
        # Users may attach further artifacts.
        yield from _describe_changes("files", expected.files, _select_keys(actual.files, expected.files))


def _verify_step_run(name: str, step: StepMetadata, purge: PurgeStartEvent | None) -> Iterator[tuple[bool, str]]:
    if step.reused_from and _get_active_run(step.run_id) is None:
        yield True, f"the {name} run {step.run_id}, which reused {step.reused_from}, was deleted"
    subject = f"the {name} run {step.source_run_id}"
    run = _get_active_run(step.source_run_id)
    if run is None:
        yield True, f"{subject} was deleted. The version keeps a copy of its settings, metrics and output hashes"
        return
    changes = [
        *_describe_changes("params", step.params, run.data.params),
        *_describe_changes("metrics", step.metrics, _get_metrics(run)),
        *_describe_changes("tags", step.tags, _select_keys(run.data.tags, step.tags)),  # Tags may be added later.
    ]
    for change in changes:
        yield True, f"{subject} {change}"

    actual_hashes = _hash_artifacts(f"{run.info.artifact_uri}/{OUTPUT_DIRECTORY}")
    expected_hashes = step.outputs
    if purge:
        expected_hashes = _select_keys(expected_hashes, actual_hashes)
        remainder = ", but files remain. Run `diptych purge` again" if expected_hashes else ""
        yield False, f"the {name} run's output was purged {describe_purge_entry(purge)}{remainder}"
    for path in find_differing_keys(expected_hashes, actual_hashes):
        if path not in actual_hashes:
            change = "is missing"
        else:
            change = "was changed" if path in expected_hashes else "was added"
        yield True, f"the {name} run's {path} {change}"


def _get_metrics(run: Run) -> dict[str, float | None]:
    metrics = sorted(run.data.metrics.items())
    return {
        name: value if math.isfinite(value) else None
        for name, value in metrics
        if not name.startswith(_SYSTEM_METRIC_PREFIX)
    }


def _select_keys(values: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in keys}


def _describe_changes(field: str, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> Iterator[str]:
    if keys := find_differing_keys(expected, actual):
        yield f"has changed {field}: {', '.join(keys)}"


def find_differing_keys(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> list[str]:
    """Return the sorted keys whose values differ, or that only one mapping has."""
    return sorted(key for key in expected.keys() | actual.keys() if expected.get(key) != actual.get(key))


def _get_active_run(run_id: str) -> Run | None:
    try:
        run = get_client().get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return run if run.info.lifecycle_stage == "active" else None


def _hash_artifacts(location: str) -> dict[str, str]:
    repository = open_artifact_repository(location)
    if not repository.list_artifacts():
        return {}
    with tempfile.TemporaryDirectory(prefix="diptych-") as directory:
        return hash_directory(Path(repository.download_artifacts("", directory)))
