"""Adding a record or a group to the withdrawal log."""

import os
from dataclasses import asdict
from typing import Any

from diptych.data.leakage import is_serial_number
from diptych.data.pseudonyms import check_comparable, compute_group_key
from diptych.data.readers.cells import parse_text, strip_float_suffix
from diptych.errors import InputError
from diptych.lineage.redaction import redact_subject
from diptych.lineage.results import SubjectKind, WithdrawalKind, WithdrawResult
from diptych.lineage.usages import (
    Usage,
    create_subjects,
    find_incomparable_keys,
    find_usages,
    read_catalog,
    summarize_usages,
)
from diptych.registry.event_log import validate_text
from diptych.registry.events import WithdrawEvent
from diptych.registry.model_state import ModelState
from diptych.registry.pseudonym_secret import check_group_secret
from diptych.registry.record_matching import Subject
from diptych.registry.snapshot_search import SnapshotCatalog
from diptych.registry.withdrawals import WithdrawalLog, add_withdrawal

_MAX_SERIAL_NUMBER = 9999


def withdraw(
    subject: str, *, kind: SubjectKind | None = None, reason: str = "", name: str | None = None, force: bool = False
) -> WithdrawResult:
    """Permanently exclude a record or a group from runs, indexes and searches, and return the versions that used it.

    Args:
        subject: A record id or a group.
        kind: Which of the two `subject` is. Required if it is both.
        reason: Free text for the log. Unless `subject` is a known record id, it is redacted from the text.
        name: The model in which to look up `subject`. Copies of its content are withdrawn in every model.
        force: Withdraw `subject` although no version has it, or although it may be unrelated groups in several models.

    Raises:
        InputError: `subject` is ambiguous, or unknown without `force`.
    """
    subject = parse_text(validate_text(subject, "id"))
    reason = validate_text(reason, "reason")
    if not subject:
        raise InputError("subject is empty. Pass the record id or the group to withdraw.")
    if kind not in (None, "record", "group"):
        raise InputError(f'kind must be "record", "group" or None, not {kind!r}.')
    if name is not None:
        name = ModelState.read_registered(name).name
    catalog = read_catalog()
    subjects = create_subjects(subject, name)
    usages = find_usages(catalog, subjects)
    # Evaluation datasets can reuse an id for an unrelated record, so they are searched only as a fallback.
    if not usages:
        catalog.add_evaluations()
        usages = find_usages(catalog, subjects)
    selected_kind = _select_kind(subject, kind, usages)
    usage = usages.get(selected_kind)

    if usage and selected_kind == "group" and not force:
        _check_single_group(catalog, subject, usage)

    identity: dict[str, Any]
    if usage and selected_kind == "record":
        _check_single_record(catalog, subject, usage)
        identity = {"record": subject}
    else:
        # Only a known record id is safe to log in plaintext. Any other subject may be a patient number.
        _check_secret_matches_registry(catalog)
        identity = _pseudonymize_subject(subject, selected_kind, subjects["group"])
        reason = redact_subject(reason, subject)
    if usage is None and not force:
        search_errors = "".join(f"\nNot searched: {error}" for error in sorted(catalog.errors))
        raise InputError(
            f"No version of {name or 'any model'} has a record or a group {subject!r}, so nothing was withdrawn. Check "
            "the spelling. To exclude it from future data anyway, add --force (force=True in Python), which cannot "
            f"be undone.{search_errors}"
        )

    matches = _serialize_usage(usage or Usage(Subject(), sources=[]))
    event = add_withdrawal(WithdrawEvent(kind=selected_kind, **identity, model=name, **matches, reason=reason))
    summary = summarize_usages(catalog, {selected_kind: usage} if usage else {})
    return {"id": subject, "kind": selected_kind, "at": event.timestamp, "by": event.user, **summary}


def _select_kind(subject: str, requested_kind: SubjectKind | None, usages: dict[str, Usage]) -> WithdrawalKind:
    if not usages:
        # Path.is_file raises OSError for a name that is too long.
        if os.path.isfile(subject):  # noqa: PTH113
            raise InputError(f"{subject} is a file. Find its records with `diptych trace`, and withdraw those by id.")
        return requested_kind or "either"
    if requested_kind:
        if requested_kind not in usages:
            actual_kind = "a group" if "group" in usages else "a record id"
            raise InputError(
                f"{subject!r} is {actual_kind}, and no version has it as a {requested_kind}. Omit --{requested_kind}."
            )
        return requested_kind
    if "group" not in usages:
        return "record"
    if "record" in usages and not _is_covered(usages["record"], usages["group"]):
        raise InputError(f"{subject!r} is both a record id and a group. Select one with --record or --group.")
    return "group"


def _check_single_record(catalog: SnapshotCatalog, record_id: str, usage: Usage) -> None:
    """Raise InputError if `record_id` names unrelated records in several models."""
    first_name, *other_names = sorted(usage.subject.members)
    if other_names:
        first_usage = find_usages(catalog, {"record": Subject(model=first_name, record_id=record_id)})["record"]
        if not _is_covered(usage, first_usage):
            raise InputError(
                f"{record_id!r} is the id of different records in the models {first_name}, {', '.join(other_names)}, "
                "so nothing was withdrawn. Select a model with --name MODEL (name= in Python)."
            )


def _check_single_group(catalog: SnapshotCatalog, group: str, usage: Usage) -> None:
    """Raise InputError if `group` is a serial number that several models use for records with no content in common."""
    first_name, *other_names = sorted(usage.subject.members)
    if other_names and is_serial_number(group, _MAX_SERIAL_NUMBER):
        first_usage = find_usages(catalog, {"group": create_subjects(group, first_name)["group"]})["group"]
        if not all(first_usage.members.get(name, set()) & set(usage.subject.members[name]) for name in other_names):
            raise InputError(
                f"The group {group!r} has different records in the models {first_name}, {', '.join(other_names)}, so "
                "nothing was withdrawn. Select a model with --name MODEL, or add --force if it is one patient in all."
            )


def _is_covered(usage: Usage, covering_usage: Usage) -> bool:
    """Return whether `covering_usage` matches every record that the identifier of `usage` names."""
    covered_ids = covering_usage.members
    return all(set(ids) <= covered_ids.get(name, set()) for name, ids in usage.subject.members.items())


def _check_secret_matches_registry(catalog: SnapshotCatalog) -> None:
    """Raise InputError if keys under the current group secret would not match the registry's."""
    WithdrawalLog.read().check_keys()
    if not check_group_secret():
        check_comparable(find_incomparable_keys(catalog))


def _pseudonymize_subject(subject: str, kind: WithdrawalKind, group_subject: Subject) -> dict[str, Any]:
    """Return the fields of a `WithdrawEvent` that identify `subject` by keyed hashes."""
    if kind == "record":
        return {"key": compute_group_key(subject), "group_keys": []}
    return {"key": compute_group_key(strip_float_suffix(subject)), "group_keys": sorted(group_subject.group_keys)}


def _serialize_usage(usage: Usage) -> dict[str, Any]:
    return {
        "members": {name: sorted(ids) for name, ids in usage.members.items()},
        "content": {key: sorted(hashes) for key, hashes in asdict(usage.collect_content_hashes()).items()},
        "sources": [snapshot._asdict() for snapshot in usage.sources],
    }
