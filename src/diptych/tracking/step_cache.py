"""The step cache: outputs are stored as MLflow artifacts, and looked up by a content-based key."""

import logging
import shutil
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mlflow import MlflowException
from mlflow.entities import Run

from diptych.tracking import client
from diptych.tracking.artifact_store import list_file_sizes, open_artifact_repository
from diptych.tracking.pipeline_runs import REUSED_TAG, log_step_result
from diptych.tracking.step_runs import STEP_SUMMARY_FORMAT, StepRun, read_step_summary
from diptych.training.result import StepResult
from diptych.utils.files import hash_directory, hash_json

logger = logging.getLogger(__name__)

OUTPUT_DIRECTORY = "output"
CLEANED_TAG = "diptych.cleaned"
# These are params because MLflow params, unlike tags, are immutable.
_DIGEST_PARAM = "output_digest"
_KEY_PARAM = "reuse_key"
# Metrics with these prefixes count computation and do not describe the output, so they are 0 on a cache hit.
_WORK_METRIC_PREFIXES = ("encoded", "cache_hits")


@dataclass(frozen=True)
class CacheEntry:
    """A step's result, and the digest of its output directory."""

    result: StepResult
    digest: str


def compute_directory_digest(directory: Path) -> str:
    """Hash the relative paths and contents of all files in `directory`."""
    return hash_json(hash_directory(directory))


def store_output(step: StepRun, key: str, output_directory: Path, result: StepResult) -> CacheEntry:
    """Upload `output_directory` and `result` to the step's run, under the cache key `key`."""
    mlflow = client.get_client()
    digest = compute_directory_digest(output_directory)
    try:
        mlflow.log_artifacts(step.run_id, str(output_directory), OUTPUT_DIRECTORY)
    except OSError:  # On a full disk, a partial copy would use space that the next attempt needs.
        open_artifact_repository(mlflow.get_run(step.run_id).info.artifact_uri).delete_artifacts(OUTPUT_DIRECTORY)
        raise
    step.log_summary(asdict(result))
    log_step_result(step.run_id, replace(result, params=result.params | {_KEY_PARAM: key, _DIGEST_PARAM: digest}))
    return CacheEntry(result, digest)


def restore_output(step: StepRun, key: str, output_directory: Path) -> CacheEntry | None:
    """Fill `output_directory` from the latest intact run with the cache key `key`, and set `step.reused_from`.

    Returns:
        None on a cache miss.
    """
    hit = fetch_output(step.parent.info.experiment_id, key, output_directory)
    if hit is None:
        return None
    source_run_id, entry = hit
    result = entry.result
    client.get_client().set_tag(step.run_id, REUSED_TAG, source_run_id)
    result.metrics.update({name: 0 for name in result.metrics if name.startswith(_WORK_METRIC_PREFIXES)})
    log_step_result(step.run_id, replace(result, params=result.params | {_DIGEST_PARAM: entry.digest}))
    step.reused_from = source_run_id
    return entry


def fetch_output(experiment_id: str, key: str, output_directory: Path) -> tuple[str, CacheEntry] | None:
    """Fill `output_directory` from the latest intact run with the cache key `key`, and log nothing.

    Returns:
        That run's id and its entry, or None on a cache miss.
    """
    filter_string = f"params.{_KEY_PARAM} = '{key}' AND attributes.status = 'FINISHED'"
    for run in client.get_client().search_runs([experiment_id], filter_string, order_by=["start_time DESC"]):
        if CLEANED_TAG in run.data.tags:
            continue
        if result := _download_output(run, output_directory):
            return run.info.run_id, CacheEntry(result, run.data.params[_DIGEST_PARAM])
        logger.warning(
            "%s: the output of run %s is missing or altered, so it is not reused", run.info.run_name, run.info.run_id
        )
    return None


def get_output_size(run: Run) -> int:
    """Return the size in bytes of a step run's stored output."""
    return sum(list_file_sizes(open_artifact_repository(run.info.artifact_uri), OUTPUT_DIRECTORY).values())


def delete_output(run: Run) -> None:
    """Delete a step run's stored output, and exclude the run from reuse."""
    # MLflow cannot tag a deleted run. If that run is restored, `_download_output` finds no output in it.
    if run.info.lifecycle_stage == "active":
        client.get_client().set_tag(run.info.run_id, CLEANED_TAG, "true")
    open_artifact_repository(run.info.artifact_uri).delete_artifacts(OUTPUT_DIRECTORY)


def _download_output(run: Run, output_directory: Path) -> StepResult | None:
    """Replace `output_directory` with the output of `run`. Return None if it is missing or has another digest."""
    mlflow = client.get_client()
    # A server backed by S3 returns HTTP 5xx for a missing file, which the client retries for minutes.
    stored_paths = {artifact.path for artifact in mlflow.list_artifacts(run.info.run_id)}
    if not {OUTPUT_DIRECTORY, STEP_SUMMARY_FORMAT.file_name} <= stored_paths:
        return None
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        try:
            download = Path(mlflow.download_artifacts(run.info.run_id, OUTPUT_DIRECTORY, temporary_directory))
            result = StepResult(**read_step_summary(run))
        except (MlflowException, OSError, ValueError):
            return None
        if compute_directory_digest(download) != run.data.params[_DIGEST_PARAM]:
            return None
        shutil.rmtree(output_directory, ignore_errors=True)
        download.rename(output_directory)
    return result
