"""Promotion and rollback.

Each uses optimistic concurrency: it reads the log, checks its preconditions and appends one event. If another writer
appended first, it retries.
"""

import logging
from typing import Any

from diptych.errors import BadDataError, InputError, RefusedError
from diptych.promotion.approval import AwaitingApprovalError
from diptych.promotion.preconditions import (
    check_expected_champion,
    check_not_retired,
    check_not_rolled_back,
    count_withdrawn_fitted_records,
    describe_retired_weights,
    list_rollback_targets,
    load_verified_version,
)
from diptych.registry.aliases import (
    describe_alias_drift,
    reconcile_alias,
    sync_alias,
)
from diptych.registry.event_log import validate_text
from diptych.registry.events import AliasRepairEvent, TransitionAction, TransitionEvent
from diptych.registry.model_state import ModelState
from diptych.registry.resolution import get_version

logger = logging.getLogger(__name__)


def promote(
    name: str,
    version: int,
    *,
    reason: str = "",
    override: bool = False,
    repair_alias: bool = False,
    unattended: bool = False,
    expected_champion: int | None = None,
) -> dict[str, Any]:
    """Make a version the champion. If it has no gate result against the current champion, the gate runs first.

    Args:
        name: The model.
        version: The version to promote.
        reason: Free text for the log. Required with `override`.
        override: Promote although the gate refuses, or the weights are retired or were fitted on withdrawn records.
            It does not replace approvals.
        repair_alias: Proceed although the champion alias was changed outside Diptych, and reset it.
        unattended: For schedules: refuse weights that an operator has rolled back.
        expected_champion: Refuse unless this version is the champion. 0 stands for no champion.

    Returns:
        `name`, `version`, the `previous` champion, `promoted`, `changed`, `override` and `alias_repaired`.

    Raises:
        RefusedError: A precondition does not hold. The message says which.
        AwaitingApprovalError: A RefusedError. Only the approvals that the model's policy requires are missing.
        IntegrityError: The version's stored files differ from what was registered.
    """
    from diptych.promotion.gate import describe_gate_result

    version = int(version)
    reason = validate_text(reason, "reason")
    if override and not reason:
        raise InputError("An override needs a reason. Give it with --reason.")
    challenger = load_verified_version(ModelState.read_registered(name), version)
    while True:
        state, alias_version = _load_state_for_transition(name, repair_alias)
        check_expected_champion(state, expected_champion)
        check_not_retired(state, version)
        if version == state.champion:
            if alias_version != version:
                if not state.log.append(AliasRepairEvent(alias_version=alias_version, version=version, reason=reason)):
                    continue
                sync_alias(name)
            return _build_transition_report(state, alias_version, version, None)
        if unattended:
            check_not_rolled_back(state, version)
        retired_weights = describe_retired_weights(state, version)
        if retired_weights and not override:
            raise RefusedError(
                f"{retired_weights} Retrain on other data, or add --override --reason TEXT if that was not at fault."
            )
        withdrawn_count = count_withdrawn_fitted_records(challenger)
        if withdrawn_count and not override:
            raise RefusedError(
                f"{name}/{version} was fitted on {withdrawn_count} withdrawn records. Retrain, which excludes "
                "them. To promote it anyway, add --override --reason TEXT."
            )
        gate_result = state.get_current_gate_result(version)
        if gate_result is None and not override:
            _refresh_gate_result(state, version, unattended)
            continue
        if gate_result and not gate_result.passed and not override:
            raise RefusedError(
                f"{describe_gate_result(name, gate_result)}\nTo promote it anyway, add --override --reason TEXT."
            )
        is_override = not (gate_result and gate_result.passed) or bool(retired_weights or withdrawn_count)
        approval_status = state.approvals.get_status(version, override=is_override)
        if approval_status.missing:
            raise AwaitingApprovalError(name, version, approval_status)
        transition = append_transition(
            state,
            alias_version,
            "promote",
            version,
            reason,
            gate_result_number=gate_result.number if gate_result else None,
            override=is_override,
            withdrawn_count=withdrawn_count,
        )
        if transition:
            return _build_transition_report(state, alias_version, version, transition)


def rollback(
    name: str,
    *,
    to: int | None = None,
    reason: str = "",
    repair_alias: bool = False,
    expected_champion: int | None = None,
) -> dict[str, Any]:
    """Restore the previous champion. A second rollback restores the one before that.

    A rollback must not block during an incident, so it needs no approval and can restore a version that was fitted on
    withdrawn records: the log records their count. Versions with retired weights are skipped.

    Args:
        name: The model.
        to: An earlier champion to restore instead.
        reason: Free text for the log.
        repair_alias: Proceed although the champion alias was changed outside Diptych, and reset it.
        expected_champion: Refuse unless this version is the champion. 0 stands for no champion.

    Returns:
        The same keys as `promote`.

    Raises:
        RefusedError: There is no such earlier champion, or another writer changed the champion concurrently.
        IntegrityError: The target's stored files differ from what was registered.
    """
    reason = validate_text(reason, "reason")
    state, alias_version = _load_state_for_transition(name, repair_alias)
    check_expected_champion(state, expected_champion)
    targets, skipped = list_rollback_targets(state)
    if to is not None and to in skipped:
        raise RefusedError(f"{skipped[to]} Only `diptych promote {name} {to} --override --reason TEXT` restores it.")
    if not targets:
        summary = f"{name} has no earlier champion to roll back to."
        raise RefusedError(" ".join([summary, *skipped.values(), f"See `diptych history {name}`."]))
    if to is not None and to not in targets:
        raise RefusedError(f"{name} can roll back to version {' or '.join(map(str, targets))}, and not to {to}.")
    target = to or targets[-1]
    expected_event_number = state.champion_event_number
    withdrawn_count = count_withdrawn_fitted_records(load_verified_version(state, target))
    if to is None:
        for cause in skipped.values():
            logger.info("%s A rollback skips it.", cause)
    while True:
        transition = append_transition(
            state, alias_version, "rollback", target, reason, withdrawn_count=withdrawn_count
        )
        if transition:
            return _build_transition_report(state, alias_version, target, transition)
        state, alias_version = _load_state_for_transition(name, repair_alias)
        # Two operators who react to one incident must not roll back two versions.
        if state.champion_event_number != expected_event_number or target not in list_rollback_targets(state)[0]:
            raise RefusedError(f"Another writer changed {name} concurrently. Check `diptych history {name}` first.")


def _load_state_for_transition(name: str, repair_alias: bool) -> tuple[ModelState, int | None]:
    """Return the result of `reconcile_alias`. Raises RefusedError if the alias has drifted, unless `repair_alias`."""
    state, alias_version = reconcile_alias(name)
    drift = describe_alias_drift(state, alias_version)
    if drift and not repair_alias:
        raise RefusedError(drift)
    return state, alias_version


def _refresh_gate_result(state: ModelState, version: int, unattended: bool) -> None:
    """Run the gate for a version that has no current result. Raises RefusedError if its data cannot be read."""
    from diptych.promotion.gate import rerun_gate

    name = state.name
    if state.get_gate_results(version):
        cause = "Its gate result is invalid: the champion or the gate has changed"
    else:
        cause = "It has no gate result"
    logger.info("Running the gate for %s/%s. %s.", name, version, cause)
    try:
        rerun_gate(state, get_version(state, version))
    except InputError as error:
        # An unattended refusal goes to MLflow and the webhook, so it must quote no path or cell.
        detail = error.public if unattended and isinstance(error, BadDataError) else str(error)
        raise RefusedError(
            f"{name}/{version} is not promoted. {cause}, and the gate cannot run. {detail}\n"
            f"To evaluate it on other data, run `diptych gate {name} {version} DATA`."
        ) from error


def append_transition(
    state: ModelState,
    alias_version: int | None,
    action: TransitionAction,
    to_version: int | None,
    reason: str,
    *,
    gate_result_number: int | None = None,
    override: bool = False,
    withdrawn_count: int = 0,
) -> TransitionEvent | None:
    """Append the transition, which commits it, then update the alias. Return None after a write conflict."""
    event = TransitionEvent(
        action=action,
        from_version=state.champion,
        to_version=to_version,
        reason=reason,
        alias_version=alias_version,
        digest=state.versions[to_version].digest if to_version else None,
        gate_result_number=gate_result_number,
        override=override,
        withdrawn_count=withdrawn_count,
    )
    transition = state.log.append(event)
    if transition is None:
        return None
    sync_alias(state.name)
    if withdrawn_count:
        logger.warning(
            "%s/%s was fitted on %s withdrawn records. Searches exclude them.",
            state.name,
            to_version,
            withdrawn_count,
        )
    return transition


def _build_transition_report(
    state: ModelState, alias_version: int | None, version: int, transition: TransitionEvent | None
) -> dict[str, Any]:
    """`transition` is None if `version` was the champion already."""
    return {
        "name": state.name,
        "version": version,
        "previous": transition.from_version if transition else version,
        "promoted": True,
        "changed": transition is not None,
        "override": transition is not None and transition.override,
        "alias_repaired": alias_version != state.champion,
    }
