"""Setting a model's approval policy, and approving a version."""

from typing import Any

from diptych.errors import InputError, RefusedError
from diptych.promotion.preconditions import check_expected_champion, check_not_retired, load_verified_version
from diptych.registry.actor import get_actor, normalize_user
from diptych.registry.approval_state import ApprovalPolicy, ApprovalStatus
from diptych.registry.event_log import validate_text
from diptych.registry.events import ApprovalEvent, PolicyEvent
from diptych.registry.mlflow_pages import sync_status_tags
from diptych.registry.model_state import ModelState

# Weakening a policy needs the same number of approvers, so a mistyped count could block promotion permanently.
_MAX_APPROVALS = 5


class AwaitingApprovalError(RefusedError):
    """A promotion meets every precondition except the required approvals."""

    def __init__(self, name: str, version: int, status: ApprovalStatus) -> None:
        super().__init__(
            f"{name}/{version} is awaiting approval: it has {len(status.events)} of {status.required} required "
            f"approvals against the current champion. A user other than {', '.join(status.authors + status.approvers)} "
            f"must run `diptych approve {name} {version} --reason TEXT`."
        )
        self.required = status.required
        self.approvers = status.approvers


def policy(
    name: str, *, approvals: int | None = None, exempt_reindex: bool | None = None, reason: str = ""
) -> dict[str, Any]:
    """Return a model's approval policy, after requesting a change if an option is given.

    A stricter policy applies immediately. A weaker one applies once the current number of approvers has requested it
    too. Requesting the current policy cancels those requests.

    Args:
        name: The model.
        approvals: The number of users, other than a version's authors, who must approve its promotion.
        exempt_reindex: Require no approval for a version that has the champion's weights and passes the gate.
        reason: Free text for the log.

    Returns:
        `name`, the `approvals` and `exempt_reindex` in effect, whether this call `changed` them, and in `pending` each
        requested weaker policy with `requested_by` and the number of `missing` requests.
    """
    reason = validate_text(reason, "reason")
    if approvals is not None and (type(approvals) is not int or not 0 <= approvals <= _MAX_APPROVALS):
        raise InputError(f"approvals must be an integer from 0 to {_MAX_APPROVALS}, and is {approvals!r}.")
    state = ModelState.read_registered(name)
    if any(event.kind == "classifier" for event in state.versions.values()):
        raise InputError(f"{name} is a classifier, which is never promoted. Name its retrieval model.")
    previous = state.approvals.policy
    while approvals is not None or exempt_reindex is not None:
        previous = state.approvals.policy
        requested = _merge_policy(previous, approvals, exempt_reindex)
        if requested == previous and not state.approvals.policy_requests:
            break
        is_appended = state.log.append(PolicyEvent(**requested._asdict(), reason=reason))
        state = ModelState.read(name)
        if is_appended:
            sync_status_tags(name)
            break
    current = state.approvals.policy
    pending = [
        {
            **requested._asdict(),
            "requested_by": [event.user for event in requests.values()],
            "missing": current.approvals + 1 - len(requests),
        }
        for requested, requests in state.approvals.policy_requests.items()
    ]
    return {"name": name, **current._asdict(), "changed": current != previous, "pending": pending}


def approve(name: str, version: int, *, reason: str, expected_champion: int | None = None) -> dict[str, Any]:
    """Approve a version's promotion. The approval is valid for its digest, until the champion changes.

    Args:
        name: The model.
        version: The version to approve.
        reason: Free text for the log, such as what was reviewed.
        expected_champion: Refuse unless this version is the champion. 0 stands for no champion.

    Returns:
        `name`, `version`, `digest`, `champion`, the latest `gate` outcome, `authors`, `approvers`, the `required` and
        the `missing` number of approvals, and `changed`, which is False if this user had approved it already.

    Raises:
        RefusedError: The user is an author of the version, or it is retired or is the champion.
        IntegrityError: The version's stored files differ from what was registered.
    """
    version = int(version)
    reason = validate_text(reason, "reason")
    if not reason:
        raise InputError("An approval needs a reason. Give it with --reason.")
    state = ModelState.read_registered(name)
    if expected_champion is None:
        expected_champion = state.champion or 0
    digest = load_verified_version(state, version).digest
    user = get_actor()
    is_changed = False
    while True:
        check_expected_champion(state, expected_champion)
        check_not_retired(state, version)
        if version == state.champion:
            raise RefusedError(f"{name}/{version} is the champion already.")
        status = state.approvals.get_status(version)
        if normalize_user(user) in map(normalize_user, status.authors):
            raise RefusedError(f"{user} is an author of {name}/{version}, so another user must approve it.")
        if normalize_user(user) in map(normalize_user, status.approvers):
            break
        event = ApprovalEvent(
            version=version,
            digest=digest,
            champion=state.champion,
            champion_event_number=state.champion_event_number,
            reason=reason,
        )
        if state.log.append(event):
            is_changed = True
            state = ModelState(state.log)  # Not read again: the champion may change immediately afterwards.
        else:
            state = ModelState.read(name)
    sync_status_tags(name)
    return {
        "name": name,
        "version": version,
        "digest": digest,
        "champion": state.champion,
        "gate": state.get_gate_outcome(version),
        "authors": status.authors,
        "approvers": status.approvers,
        "required": status.required,
        "missing": status.missing,
        "changed": is_changed,
    }


def _merge_policy(current: ApprovalPolicy, approvals: int | None, exempt_reindex: bool | None) -> ApprovalPolicy:
    """Return `current` with the values that are not None."""
    if approvals is None:
        approvals = current.approvals
    if exempt_reindex and not approvals:
        raise InputError("exempt_reindex needs a policy that requires approvals. Add --approvals N.")
    if exempt_reindex is None:
        exempt_reindex = current.exempt_reindex
    return ApprovalPolicy(approvals, bool(exempt_reindex and approvals))
