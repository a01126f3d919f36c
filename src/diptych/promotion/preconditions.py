"""The preconditions of a change of champion, other than the gate and approvals."""

from diptych.errors import RefusedError
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import get_version, open_fresh_copy, require_retrieval_version
from diptych.registry.withdrawals import WithdrawalLog


def check_expected_champion(state: ModelState, expected_champion: int | None) -> None:
    """Raise RefusedError unless `expected_champion` is the champion. 0 stands for no champion, and None for any."""
    if expected_champion not in (None, state.champion or 0):
        raise RefusedError(
            f"The champion of {state.name} has changed from {expected_champion or 'none'} to "
            f"{state.champion or 'none'}. Check `diptych history {state.name}` first."
        )


def check_not_retired(state: ModelState, version: int) -> None:
    """Raise RefusedError if `version` is retired."""
    if version in state.retired:
        raise RefusedError(f"{state.name}/{version} is retired, and can never return to production.")


def check_not_rolled_back(state: ModelState, version: int) -> None:
    """Raise RefusedError if `version` was rolled back, or would restore weights that were."""
    duplicates = state.find_versions_with_same_weights(version)
    restored_versions = {version} if state.champion in duplicates else {version, *duplicates}
    rollbacks = (transition for transition in state.transitions if transition.action == "rollback")
    rolled_back = restored_versions.intersection(transition.from_version for transition in rollbacks)
    if rolled_back:
        clause = "" if version in rolled_back else f" has the weights of version {min(rolled_back)}, which"
        raise RefusedError(
            f"{state.name}/{version}{clause} was rolled back. "
            f"Only `diptych promote {state.name} {version}` undoes that."
        )


def describe_retired_weights(state: ModelState, version: int) -> str | None:
    """Return why `version` has retired weights or index segments. Those that the champion has do not count."""
    duplicates = state.find_versions_with_same_weights(version)
    retired_duplicates = duplicates & state.retired.keys()
    if retired_duplicates and state.champion not in duplicates:
        return f"{state.name}/{version} has the weights of version {min(retired_duplicates)}, which is retired."
    served_segments = [state.champion, *state.list_parents(state.champion)] if state.champion else []
    if retired_parents := state.retired.keys() & set(state.list_parents(version)).difference(served_segments):
        return f"{state.name}/{version} includes the records of version {min(retired_parents)}, which is retired."
    classifier = state.versions[version].classifier
    champion_classifier = state.versions[state.champion].classifier if state.champion else None
    if classifier is None or classifier == champion_classifier:
        return None
    if classifier.version in ModelState.read(classifier.name).retired:
        return f"{state.name}/{version} uses the classifier {classifier.name}/{classifier.version}, which is retired."
    return None


def list_rollback_targets(state: ModelState) -> tuple[list[int], dict[int, str]]:
    """Return the earlier champions that a rollback may restore, oldest first, and why it skips each other one."""
    promoted_versions = filter(None, (promotion.to_version for promotion in state.active_promotions))
    candidates = [number for number in promoted_versions if number != state.champion and number not in state.retired]
    skipped = {number: cause for number in candidates if (cause := describe_retired_weights(state, number))}
    for number in set(candidates) - state.approvals.authorized_champions:
        skipped[number] = f"{state.name}/{number} was promoted in violation of the approval policy."
    return [number for number in candidates if number not in skipped], skipped


def load_verified_version(state: ModelState, number: int) -> ModelVersion:
    """Return a retrieval version. Raises IntegrityError if its stored files differ from what was registered."""
    version = require_retrieval_version(get_version(state, number))
    with open_fresh_copy(version) as fresh_copy:
        fresh_copy.download_and_verify()
    return version


def count_withdrawn_fitted_records(version: ModelVersion) -> int:
    """Count the withdrawn records in the version's train and val splits."""
    withdrawals = WithdrawalLog.read()
    if not withdrawals.events:
        return 0
    frame = version.snapshot.frame
    fitted_ids = set(frame["id"][frame["split"] != "test"])
    return len(withdrawals.find_withdrawn_ids(version.name, version.snapshot) & fitted_ids)
