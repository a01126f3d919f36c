"""Idempotent registration: retries and concurrent calls with the same content produce exactly one version."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowException

from diptych.errors import IntegrityError
from diptych.registry.aliases import CHALLENGER_ALIAS, set_alias
from diptych.registry.event_log import append_event
from diptych.registry.events import DiscardEvent, RegisterEvent, UploadEvent, VersionContent
from diptych.registry.model_state import DIGEST_TAG, ModelState
from diptych.registry.model_version import (
    CHECKSUMS_FORMAT,
    INDEX_SNAPSHOT_PATH,
    SIGNATURE_PATH,
    SNAPSHOT_PATH,
    write_checksums,
)
from diptych.registry.resolution import get_version
from diptych.registry.version_metadata import VERSION_METADATA_FORMAT
from diptych.tracking.artifact_store import open_artifact_repository
from diptych.tracking.client import get_client
from diptych.utils.files import hash_file, hash_json

logger = logging.getLogger(__name__)


def publish_version(
    name: str, key: str, run_id: str, write_files: Callable[[Path], None], appended_to: int | None = None
) -> dict[str, Any]:
    """Register a version unless an intact one has the same `key`, and point the challenger alias to it.

    Args:
        name: The model.
        key: The idempotency key: a hash of the inputs that determine the version's files.
        run_id: The MLflow run that produced the version.
        write_files: Writes the version into an empty directory. It is called only if an upload is needed.
        appended_to: The version whose weights, training evidence and index the files extend.

    Returns:
        The `version` number, and whether this call `created` it.
    """
    state = ModelState.read(name)
    existing = next((event for event in reversed(state.versions.values()) if event.key == key), None)
    if existing and (existing.version in state.retired or _is_intact(state, existing.version)):
        number = existing.version
        created = False
    else:
        after_number = existing.number if existing else 0
        if not _find_first_upload(state, key, after_number):
            _upload_files(name, key, run_id, write_files, state.versions[appended_to] if appended_to else None)
        upload = _find_first_upload(ModelState.read(name), key, after_number)
        assert upload
        number, created = _register_upload(name, upload)
    if number in state.retired:
        logger.warning("this run reproduced %s/%s, which is retired and stays retired.", name, number)
    else:
        set_alias(name, CHALLENGER_ALIAS, number)
    return {"version": number, "created": created}


def _is_intact(state: ModelState, number: int) -> bool:
    try:
        return not get_version(state, number).find_integrity_errors()
    except IntegrityError:
        return False


def _find_first_upload(state: ModelState, key: str, after_number: int) -> UploadEvent | None:
    """Return the first upload of `key` after the entry `after_number`, so that all callers register the same one."""
    discarded_ids = {event.model_id for event in state.log.filter_events(DiscardEvent)}
    for upload in state.log.filter_events(UploadEvent):
        if upload.key == key and upload.number > after_number and upload.model_id not in discarded_ids:
            return upload
    return None


def _upload_files(
    name: str, key: str, run_id: str, write_files: Callable[[Path], None], parent: RegisterEvent | None
) -> None:
    """Store the files as a logged model, because `mlflow gc` deletes the artifacts of a deleted run."""
    client = get_client()
    with tempfile.TemporaryDirectory(prefix="diptych-") as temporary_directory:
        directory = Path(temporary_directory)
        write_files(directory)
        content = _build_version_content(directory, key, write_checksums(directory))
        if parent:
            hashes = {SNAPSHOT_PATH: parent.hashes[SNAPSHOT_PATH], **content.hashes}
            inherited_fields = {"appended_to": parent.version, "weights": parent.weights, "hashes": hashes}
            content = content.model_copy(update=inherited_fields)
        experiment_id = client.get_run(run_id).info.experiment_id
        logged_model = client.create_logged_model(experiment_id, name.replace(".", "-"), run_id)
        repository = open_artifact_repository(logged_model.artifact_location)
        try:
            repository.log_artifacts(temporary_directory)
        except BaseException:
            with suppress(Exception):  # On a full disk, each retry would otherwise leave another partial upload.
                repository.delete_artifacts()
                client.delete_logged_model(logged_model.model_id)
            raise
    client.finalize_logged_model(logged_model.model_id, "READY")
    append_event(name, UploadEvent(**content.model_dump(), model_id=logged_model.model_id, run_id=run_id))


def _build_version_content(directory: Path, key: str, digest: str) -> VersionContent:
    metadata = VERSION_METADATA_FORMAT.read(directory)
    checksums = CHECKSUMS_FORMAT.read(directory)["files"]
    paths = [path for path in (SIGNATURE_PATH, SNAPSHOT_PATH, INDEX_SNAPSHOT_PATH) if (directory / path).exists()]
    return VersionContent(
        key=key,
        digest=digest,
        kind=metadata["kind"],
        classifier=metadata.get("classifier"),
        hashes={path: hash_file(directory / path) for path in paths},
        weights=hash_json({path: checksum for path, checksum in checksums.items() if path.startswith("model/")}),
    )


def _register_upload(name: str, upload: UploadEvent) -> tuple[int, bool]:
    """Return the upload's version number, and whether this call appended its `RegisterEvent`."""
    client = get_client()
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    content = upload.model_dump(include=set(VersionContent.model_fields))
    created = False
    while True:
        state = ModelState.read(name)
        if registration := next((event for event in state.versions.values() if event.digest == upload.digest), None):
            break
        # MLflow numbers from 1 again after a model is deleted, but the log must never reuse a number.
        if unused_numbers := _find_versions_by_digest(name, upload.digest) - state.versions.keys():
            created = state.log.append(RegisterEvent(version=min(unused_numbers), **content)) is not None
        else:
            _create_mlflow_version(name, upload)
    for duplicate in _find_versions_by_digest(name, upload.digest) - {registration.version}:
        with suppress(MlflowException):  # A concurrent call may delete it first.
            client.delete_model_version(name, str(duplicate))
    return registration.version, created


def _create_mlflow_version(name: str, upload: UploadEvent) -> None:
    client = get_client()
    existing_numbers = _find_versions_by_digest(name, upload.digest)
    source = client.get_logged_model(upload.model_id).artifact_location
    try:
        client.create_model_version(name, source, upload.run_id, {DIGEST_TAG: upload.digest}, model_id=upload.model_id)
    except MlflowException:
        if _find_versions_by_digest(name, upload.digest) <= existing_numbers:  # Otherwise only the response was lost.
            raise


def _find_versions_by_digest(name: str, digest: str) -> set[int]:
    matches = get_client().search_model_versions(f"name = '{name}' and tags.`{DIGEST_TAG}` = '{digest}'")
    return {int(match.version) for match in matches}
