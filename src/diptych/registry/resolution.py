"""Resolving a model reference (NAME, NAME@alias or NAME/VERSION) to a version that the event log records."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mlflow import MlflowException
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from diptych.errors import InputError, IntegrityError
from diptych.registry.aliases import (
    CHALLENGER_ALIAS,
    CHAMPION_ALIAS,
    get_aliases,
    read_state_and_alias,
    warn_on_alias_drift,
)
from diptych.registry.model_state import DIGEST_TAG, ModelState
from diptych.registry.model_version import SNAPSHOT_PATH, ModelVersion
from diptych.registry.purge_log import PurgeChanges
from diptych.tracking.artifact_store import open_artifact_repository
from diptych.tracking.client import get_client
from diptych.tracking.pagination import iter_search_results
from diptych.utils.paths import get_home_directory

if TYPE_CHECKING:
    from diptych.data.snapshot import Snapshot

logger = logging.getLogger(__name__)

_MODEL_REFERENCE_PATTERN = re.compile(r"(?:models:/)?(?P<name>[^@/]+)(?:@(?P<alias>[\w-]+)|/v?(?P<number>[0-9]{1,9}))?")


def resolve_version(model: str) -> ModelVersion:
    """Return the version that a model reference names, without downloading any file."""
    return get_version(*resolve_version_number(model))


def resolve_version_number(model: str, *, warn: bool = True) -> tuple[ModelState, int]:
    """Return the state of the model that a reference names, and the version number.

    Args:
        model: NAME for the champion, NAME@alias or NAME/VERSION. An explicit VERSION is not checked for existence.
        warn: Log a warning if the champion is requested and its alias has drifted from the log.

    Raises:
        InputError: The reference is malformed, or there is no such model, alias or champion.
    """
    reference = _MODEL_REFERENCE_PATTERN.fullmatch(model)
    if not reference:
        raise InputError(f"{model!r} names no model. Write NAME, NAME@alias or NAME/VERSION.")
    state = ModelState.read_registered(reference["name"])
    if reference["number"]:
        return state, int(reference["number"])
    alias = reference["alias"] or CHAMPION_ALIAS
    if alias != CHAMPION_ALIAS:
        aliases = get_aliases(state.name)
        if alias not in aliases:
            raise InputError(f"{state.name} has no alias {alias!r}. It has: {', '.join(sorted(aliases)) or 'none'}.")
        return state, aliases[alias]
    if warn:
        state, alias_version = read_state_and_alias(state)
        warn_on_alias_drift(state, alias_version)
    if state.champion is None:
        hint = _build_champion_hint(state)
        raise InputError(f"{state.name} has no champion: no version of it is in production. {hint}")
    return state, state.champion


def get_version(state: ModelState, number: int) -> ModelVersion:
    """Look up a version's storage location in MLflow, and return `open_version` of it."""
    return open_version(state, number, get_storage_location(state.name, number))


def get_serving_version(state: ModelState, number: int) -> ModelVersion:
    """Return `get_version` for inference, with a warning if the version is retired."""
    warn_if_retired(state, number)
    return get_version(state, number)


def warn_if_retired(state: ModelState, number: int) -> None:
    """Log a warning if the version is retired."""
    if number in state.retired:
        logger.warning("%s/%s is retired, and must not be used in production.", state.name, number)


def open_version(state: ModelState, number: int, location: str | None) -> ModelVersion:
    """Return the version whose files are at `location`, which is None if MLflow does not have the version.

    Raises:
        InputError: Neither the log nor MLflow has the version.
        IntegrityError: Only one of them has it.
    """
    name = state.name
    if number not in state.versions:
        if location:
            raise IntegrityError(f"{name}/{number} is in MLflow but not in the log: Diptych did not register it.")
        raise InputError(f"{name} has no version {number}. Its newest is {max(state.versions)}.")
    if location is None:
        raise IntegrityError(f"{name}/{number} was deleted from MLflow. Restore it from a backup, or use another.")
    digest = state.versions[number].digest
    purge_changes = PurgeChanges.from_log(state.log, digest)
    repository = open_artifact_repository(location)
    open_version_parents = partial(open_parents, state, number)
    if isinstance(repository, LocalArtifactRepository):
        return ModelVersion(
            name, number, digest, Path(repository.artifact_dir), None, purge_changes, open_version_parents
        )
    if not re.fullmatch("[0-9a-f]{64}", digest):  # It becomes a directory name.
        raise IntegrityError(f"The log of {name} gives version {number} an invalid SHA-256 digest.")
    root = get_home_directory() / "versions" / digest
    return ModelVersion(name, number, digest, root, repository, purge_changes, open_version_parents)


def open_parents(state: ModelState, number: int) -> list[ModelVersion]:
    """Return the chain of versions that a version was appended to, oldest first.

    Raises:
        IntegrityError: One of them was deleted from MLflow.
    """
    parent_number = state.versions[number].appended_to
    if parent_number is None:
        return []
    locations = list_storage_locations(state.name).get(state.name, {})
    parents = []
    for event in reversed(state.versions.values()):
        if event.version == parent_number:
            try:
                parents.append(open_version(state, event.version, locations.get(event.version)))
            except IntegrityError as error:
                raise IntegrityError(f"{state.name}/{number} needs the files of its parent, and {error}") from None
            parent_number = event.appended_to
    return parents[::-1]


@contextmanager
def open_fresh_copy(version: ModelVersion) -> Iterator[ModelVersion]:
    """Yield `version` with an empty download cache, so that every read comes from the store."""
    if version.remote is None:
        yield version
        return
    with tempfile.TemporaryDirectory(prefix="diptych-") as directory:

        def open_fresh_parents() -> list[ModelVersion]:
            return [
                replace(parent, root=Path(directory, str(parent.number))) if parent.remote else parent
                for parent in version.parents
            ]

        yield replace(version, root=Path(directory, "version"), open_parents=open_fresh_parents)


def get_storage_location(name: str, number: int) -> str | None:
    """Return a version's artifact URI, or None if MLflow has no such version."""
    try:
        return get_client().get_model_version_download_uri(name, str(number))
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        return None


def list_storage_locations(name: str | None = None) -> dict[str, dict[int, str]]:
    """Return the artifact URI of every version that Diptych registered, by model name and version number.

    If `name` is given, only that model is listed.

    MLflow loads all of a model's versions to look up one, so calling `get_storage_location` for each is quadratic.
    """
    locations: dict[str, dict[int, str]] = {}
    filter_string = f"tags.`{DIGEST_TAG}` != ''" + (f" and name = '{name}'" if name else "")
    for model_version in iter_search_results(get_client().search_model_versions, filter_string):
        locations.setdefault(model_version.name, {})[int(model_version.version)] = model_version.source
    return locations


def require_retrieval_version(version: ModelVersion) -> ModelVersion:
    """Return `version`. Raises InputError if it is a classifier."""
    if SNAPSHOT_PATH not in version.checksums:
        raise version.build_classifier_error()
    return version


def load_champion_snapshot(name: str) -> "Snapshot | None":
    """Return the champion's training snapshot, or None if there is no champion or its snapshot is damaged."""
    state = ModelState.read(name)
    if state.champion is None:
        return None
    try:
        return get_version(state, state.champion).snapshot
    except IntegrityError as error:  # A damaged champion must not stop the run that would replace it.
        logger.warning("%s", error)
        return None


def _build_champion_hint(state: ModelState) -> str:
    """Return the remedy for the error that a model has no champion."""
    name = state.name
    newest = max(state.versions.keys() - state.retired.keys(), default=None)
    if newest is None:
        return "Every version is retired. Train another with `diptych run DATA`."
    is_challenger = get_aliases(name).get(CHALLENGER_ALIAS) == newest
    reference = f"{name}@{CHALLENGER_ALIAS}" if is_challenger else f"{name}/{newest}"
    return (
        f"For its newest version, write {reference} in place of {name}. To put that into production, run "
        f"`diptych promote {name} {newest}`."
    )
