"""MLflow aliases. The event log is the source of truth, and the `champion` alias mirrors it for MLflow clients."""

import logging
import time
from datetime import UTC, datetime

from mlflow import MlflowException

from diptych.registry.events import AliasSyncEvent
from diptych.registry.mlflow_pages import sync_status_tags
from diptych.registry.model_state import ModelState
from diptych.tracking.client import get_client

logger = logging.getLogger(__name__)

CHAMPION_ALIAS = "champion"
CHALLENGER_ALIAS = "challenger"
# A process that has not updated the alias this long after appending its transition is assumed to have crashed.
_GRACE_SECONDS = 5.0
_POLL_INTERVAL_SECONDS = 0.1
_MAX_ATTEMPTS = 3


def get_aliases(name: str) -> dict[str, int]:
    """Return the version of each alias of the model `name`."""
    try:
        return {alias: int(version) for alias, version in get_client().get_registered_model(name).aliases.items()}
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return {}


def set_alias(name: str, alias: str, version: int | None) -> None:
    """Point `alias` to `version`, or delete it if `version` is None."""
    # MLflow's upsert is not atomic: one of two concurrent inserts fails, and its retry is an update.
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        try:
            if version is None:
                get_client().delete_registered_model_alias(name, alias)
            else:
                get_client().set_registered_model_alias(name, alias, str(version))
            return
        except MlflowException:
            if attempt == _MAX_ATTEMPTS:
                raise


def remove_aliases(name: str, version: int, keep: str | None = None) -> list[str]:
    """Delete every alias but `keep` that points to `version`, and return them as NAME@alias."""
    aliases = sorted(alias for alias, number in get_aliases(name).items() if number == version and alias != keep)
    for alias in aliases:
        set_alias(name, alias, None)
    return [f"{name}@{alias}" for alias in aliases]


def read_state_and_alias(state: ModelState) -> tuple[ModelState, int | None]:
    """Return a state and the champion alias's version that were current at the same time.

    `state` is read again while the two disagree, so that a concurrent promotion is not reported as drift.
    """
    while True:
        alias_version = get_aliases(state.name).get(CHAMPION_ALIAS)
        if alias_version == state.champion:
            return state, alias_version
        previous_head = state.log.head
        state = ModelState.read(state.name)
        if state.log.head == previous_head:
            return state, alias_version


def describe_alias_drift(state: ModelState, alias_version: int | None) -> str | None:
    """Return a warning if the champion alias matches neither the log nor a pending transition."""
    pending = state.pending_transition
    if alias_version == state.champion or (pending and alias_version == pending.alias_version):
        return None
    change = "was removed" if alias_version is None else f"was moved to version {alias_version}"
    expected = "no version is" if state.champion is None else f"version {state.champion} is"
    return (
        f"The alias {state.name}@champion {change} outside Diptych. By the promotion log, {expected} in production: "
        "Diptych uses the log, but plain MLflow clients follow the alias. Find out who moved it, then promote "
        f"the right version: `diptych promote {state.name} {state.champion or 'VERSION'} --repair-alias`."
    )


def warn_on_alias_drift(state: ModelState, alias_version: int | None) -> str | None:
    """Log and return the result of `describe_alias_drift`."""
    if warning := describe_alias_drift(state, alias_version):
        logger.warning(warning)
    return warning


def reconcile_alias(name: str) -> tuple[ModelState, int | None]:
    """Wait for a pending transition, or complete it if its process crashed. Then return `read_state_and_alias`."""
    while True:
        state, alias_version = read_state_and_alias(ModelState.read_registered(name))
        pending = state.pending_transition
        if pending is None or describe_alias_drift(state, alias_version):
            return state, alias_version
        age = datetime.now(UTC) - datetime.fromisoformat(pending.timestamp)
        if abs(age.total_seconds()) < _GRACE_SECONDS:  # The age is negative if the writer's clock is ahead.
            time.sleep(_POLL_INTERVAL_SECONDS)
        else:
            sync_alias(name)


def sync_alias(name: str) -> None:
    """Point the champion alias to the log's champion and append an `AliasSyncEvent`. Retry after a conflict."""
    state = ModelState.read(name)
    while True:
        set_alias(name, CHAMPION_ALIAS, state.champion)
        synced_number = state.champion_event_number
        state = ModelState.read(name)
        if state.champion_event_number != synced_number:
            continue
        if state.pending_transition is None or state.log.append(AliasSyncEvent(transition_number=synced_number)):
            break
    sync_status_tags(name)
