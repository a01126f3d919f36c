"""The record of an evaluation after registration: an MLflow run, a log entry, and a snapshot of the scored records.

The snapshot is an artifact of the log's logged model, so `trace` still finds its records after the run is deleted.
"""

import logging
import math
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from diptych.errors import InputError, IntegrityError
from diptych.evaluation.summary import METRICS_FORMAT
from diptych.registry.actor import get_actor
from diptych.registry.event_log import EventLog, append_event
from diptych.registry.events import EvaluationEvent
from diptych.registry.model_version import ModelVersion
from diptych.registry.pseudonym_secret import claim_group_secret
from diptych.tracking.artifact_store import list_file_sizes, open_artifact_repository
from diptych.tracking.client import get_client, get_or_create_experiment, strip_credentials
from diptych.tracking.pipeline_runs import log_document, log_step_result
from diptych.training.result import StepResult
from diptych.utils.files import hash_file, write_atomically
from diptych.utils.paths import get_home_directory

if TYPE_CHECKING:
    from diptych.data.dataset import Dataset

logger = logging.getLogger(__name__)

SNAPSHOT_DIRECTORY = "evaluations"


def record_evaluation(version: ModelVersion, dataset: "Dataset", summary: Mapping[str, Any]) -> str | None:
    """Record that `version` was scored on the records of `dataset`, with the `EvaluationSummary` `summary`.

    Returns:
        The id of the new MLflow run. None, after a warning, if this user cannot write to the registry: an auditor
        with read access can still evaluate.
    """
    try:
        return _write_evaluation(version, dataset, summary)
    except (InputError, MlflowException, OSError) as error:
        logger.warning("this evaluation is not recorded, so `audit` and `trace` will not show it. %s", error)
        return None


def fetch_evaluation_snapshot(log: EventLog, sha256: str) -> Path:
    """Return the local path of an evaluation's snapshot. Raises IntegrityError if it is missing or changed."""
    file_name = f"{sha256}.parquet"
    local_path = get_home_directory() / SNAPSHOT_DIRECTORY / file_name
    if local_path.is_file() and hash_file(local_path) == sha256:
        return local_path
    repository = _open_log_artifacts(log)
    artifact_path = f"{SNAPSHOT_DIRECTORY}/{file_name}"
    if re.fullmatch("[0-9a-f]{64}", sha256) and artifact_path in list_file_sizes(repository, SNAPSHOT_DIRECTORY):
        with tempfile.TemporaryDirectory(prefix="diptych-") as directory:
            downloaded_path = Path(repository.download_artifacts(artifact_path, directory))
            if hash_file(downloaded_path) == sha256:
                with write_atomically(local_path) as temporary_path:
                    temporary_path.write_bytes(downloaded_path.read_bytes())
                return local_path
    raise IntegrityError(f"The snapshot {sha256} of an evaluation of {log.name} is missing or changed.")


def _write_evaluation(version: ModelVersion, dataset: "Dataset", summary: Mapping[str, Any]) -> str:
    assert version.number
    log = EventLog.read(version.name)
    log.check_writable()
    dataset = dataset.with_keyed_digest()
    snapshot_hash = _upload_snapshot(log, dataset)
    metric = summary["headline"]
    key = f"reranked_{metric}" if summary["reranked"] else metric
    value, low, high = (
        float(number) if math.isfinite(number) else None
        for number in (summary["metrics"][key], *summary["intervals"][key])
    )
    source = strip_credentials(dataset.source)

    client = get_client()
    run_id = client.create_run(
        get_or_create_experiment(version.name),
        tags={"mlflow.user": get_actor(), "version": str(version.number)},
        run_name=f"evaluation of {version}",
    ).info.run_id
    status = "FAILED"
    try:
        params = {"model": str(version), "data": source, "data_digest": dataset.digest, "records": len(dataset.records)}
        log_step_result(run_id, StepResult(params=params, metrics=summary["metrics"]))
        log_document(run_id, METRICS_FORMAT, summary)
        event = EvaluationEvent(
            version=version.number,
            run_id=run_id,
            source=source,
            data=dataset.digest,
            snapshot=snapshot_hash,
            records=len(dataset.records),
            metric=metric,
            value=value,
            interval=(low, high),
        )
        append_event(version.name, event)
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)
    return run_id


def _upload_snapshot(log: EventLog, dataset: "Dataset") -> str:
    """Store the snapshot of `dataset` under its SHA-256, and return that."""
    from diptych.data.snapshot import Snapshot

    if any(record.group for record in dataset.records):
        claim_group_secret()
    with tempfile.TemporaryDirectory(prefix="diptych-") as directory:
        path = Path(directory, "snapshot.parquet")
        Snapshot.from_dataset(dataset).save(path)
        sha256 = hash_file(path)
        _open_log_artifacts(log).log_artifact(str(path.rename(path.with_stem(sha256))), SNAPSHOT_DIRECTORY)
    return sha256


def _open_log_artifacts(log: EventLog) -> ArtifactRepository:
    return open_artifact_repository(get_client().get_logged_model(log.get_or_create_logged_model()).artifact_location)
