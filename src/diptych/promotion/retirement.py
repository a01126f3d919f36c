"""Permanently excluding a version, and its classifier, from production."""

from typing import Any

from diptych.errors import InputError, RefusedError
from diptych.promotion.transitions import append_transition
from diptych.registry.aliases import (
    CHAMPION_ALIAS,
    describe_alias_drift,
    reconcile_alias,
    remove_aliases,
    warn_on_alias_drift,
)
from diptych.registry.event_log import validate_text
from diptych.registry.events import RetireEvent
from diptych.registry.mlflow_pages import sync_status_tags
from diptych.registry.model_state import ModelState


def retire(
    name: str, version: int, *, reason: str = "", vacate: bool = False, same_weights: bool = False
) -> dict[str, Any]:
    """Exclude a version from production permanently, and delete its aliases. The call is idempotent.

    Its classifier is retired too, unless a version that is not retired uses it.

    Args:
        name: The model.
        version: The version to retire.
        reason: Free text for the log.
        vacate: Allow retiring the champion, which leaves the model without one.
        same_weights: Also retire every version with the same weights, such as its reindexes.

    Returns:
        `name`, `version`, `retired` (when, by whom and why), `champion`, `same_weights` (the versions with its weights
        that are not retired), `also_retired`, `classifier` and `removed_aliases`.

    Raises:
        RefusedError: `version` is the champion, and `vacate` is False or the alias was changed outside Diptych.
    """
    version = int(version)
    reason = validate_text(reason, "reason")
    also_retired = _retire_duplicates(name, version, reason, vacate) if same_weights else []
    retirement = None
    while retirement is None:
        state, alias_version = reconcile_alias(name)
        if version not in state.versions:
            raise InputError(f"{name} has no version {version}. Its newest is {max(state.versions)}.")
        if version != state.champion:
            retirement = state.retired.get(version) or state.log.append(RetireEvent(version=version, reason=reason))
        elif not vacate:
            raise RefusedError(
                f"{name}/{version} is in production. Roll back or promote another version first, or add --vacate "
                "to leave the model without a champion."
            )
        elif drift := describe_alias_drift(state, alias_version):
            raise RefusedError(drift)
        else:
            append_transition(state, alias_version, "retire", None, reason)
    warn_on_alias_drift(state, alias_version)
    is_classifier = state.versions[version].kind == "classifier"
    # A retrieval model's champion alias can point here only through drift, which must stay visible.
    removed_aliases = remove_aliases(name, version, keep=None if is_classifier else CHAMPION_ALIAS)
    classifier = _retire_classifier(ModelState.read(name), version)
    if classifier and classifier["retired"]:
        removed_aliases += remove_aliases(classifier["name"], classifier["version"])
        sync_status_tags(classifier["name"])
    sync_status_tags(name)
    return {
        "name": name,
        "version": version,
        "retired": {"at": retirement.timestamp, "by": retirement.user, "reason": retirement.reason},
        "champion": state.champion,
        "same_weights": sorted(state.find_versions_with_same_weights(version) - state.retired.keys()),
        "classifier": classifier,
        "removed_aliases": removed_aliases + [alias for result in also_retired for alias in result["removed_aliases"]],
        "also_retired": [result["version"] for result in also_retired],
    }


def _retire_duplicates(name: str, version: int, reason: str, vacate: bool) -> list[dict[str, Any]]:
    """Retire the other versions with the weights of `version`, and return their results."""
    state = ModelState.read_registered(name)
    if version not in state.versions:
        return []
    duplicates = state.find_versions_with_same_weights(version) - state.retired.keys()
    if state.champion in {version, *duplicates} and not vacate:
        raise RefusedError(
            f"{name}/{state.champion} is in production with these weights, so nothing was retired. Promote a retrained "
            "version first, or add --vacate to leave the model without a champion."
        )
    return [retire(name, number, reason=reason, vacate=vacate) for number in sorted(duplicates)]


def _retire_classifier(state: ModelState, version: int) -> dict[str, Any] | None:
    """Retire the classifier of the retired `version` unless it is still in use, and return its status."""
    classifier = state.versions[version].classifier
    if classifier is None:
        return None
    used_by = sorted(
        number
        for number, event in state.versions.items()
        if event.classifier == classifier and number not in state.retired
    )
    retirement = RetireEvent(version=classifier.version, reason=f"retired with {state.name}/{version}")
    classifier_state = ModelState.read(classifier.name)
    while not used_by and classifier.version not in classifier_state.retired:
        classifier_state.log.append(retirement)
        classifier_state = ModelState.read(classifier.name)
    is_retired = classifier.version in classifier_state.retired
    return {"name": classifier.name, "version": classifier.version, "retired": is_retired, "used_by": used_by}
