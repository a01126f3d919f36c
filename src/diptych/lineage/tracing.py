"""Which versions used a record, a group or an image."""

import mimetypes
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from diptych.data.pseudonyms import check_comparable
from diptych.data.readers.cells import parse_text
from diptych.errors import InputError
from diptych.lineage.purge.erasure import collect_error
from diptych.lineage.results import FeedbackUsage, TraceResult, WithdrawalSummary
from diptych.lineage.usages import (
    Usage,
    create_subjects,
    find_incomparable_keys,
    find_usages,
    list_feedback_stores,
    read_catalog,
    summarize_usages,
)
from diptych.registry.event_log import validate_text
from diptych.registry.record_matching import Subject
from diptych.registry.withdrawals import WithdrawalLog


def trace(subject: str | Path) -> TraceResult:
    """List every version of every model that was trained, tested or evaluated on a subject, or that indexes it.

    Args:
        subject: A record id, a group, an image file or an image's SHA-256. Copies of a record under other ids are
            matched by content.

    Raises:
        InputError: The registry is empty. Or nothing matches, and either `subject` names a missing image file or some
            groups cannot be searched with the current group secret.
    """
    subject = validate_text(str(subject), "id")
    image_hash = None
    if _is_file(subject):
        from diptych.data.images.decoding import reference_image_file

        image_hash = reference_image_file(subject).sha256
    result = trace_identifier(subject, image_hash)
    if not result["versions"] and not image_hash and _has_image_extension(subject):
        raise InputError(f"There is no file {subject}, and no record or group has that name.")
    return result


def trace_identifier(identifier: str, image_hash: str | None = None) -> TraceResult:
    """Trace a record id, a group or an image's SHA-256, and also `image_hash`. Unlike `trace`, it opens no file."""
    identifier = validate_text(identifier, "id")
    catalog = read_catalog()
    catalog.add_evaluations()
    subjects = create_subjects(parse_text(identifier))
    if re.fullmatch("[0-9a-fA-F]{64}", identifier):
        image_hash = identifier.lower()
    if image_hash:
        subjects["image"] = Subject(image=image_hash)
    usages = find_usages(catalog, subjects)
    summary = summarize_usages(catalog, usages)
    if not summary["versions"]:
        # An empty result would wrongly suggest that the subject was never used.
        check_comparable(find_incomparable_keys(catalog))
    resolved_subjects = [usages[kind].subject if kind in usages else subjects[kind] for kind in subjects]
    feedback = list(_find_feedback(catalog.states, resolved_subjects, summary["unsearched"]))
    return {
        "id": identifier,
        **summary,
        "feedback": feedback,
        "withdrawn": _find_matching_withdrawals(subjects, usages),
    }


def _find_feedback(names: Iterable[str], subjects: list[Subject], errors: list[str]) -> Iterator[FeedbackUsage]:
    """Yield the feedback stores that match a subject, and append to `errors` those that cannot be read."""
    for name in names:
        for store in list_feedback_stores(name):
            with collect_error(errors, f"the feedback on {name}"):
                if matches := store.match_subjects(store.read(), dict(enumerate(subjects))):
                    yield {"name": name, "location": store.location, "items": len(matches)}


def _find_matching_withdrawals(subjects: dict[str, Subject], usages: dict[str, Usage]) -> list[WithdrawalSummary]:
    """Return the withdrawals that have the same identifier as the traced subject, or cover one of its records."""
    keys = set(subjects["group"].group_keys)
    matches = [match for usage in usages.values() for match in usage.matches]
    return [
        {"kind": event.kind, "at": event.timestamp, "by": event.user, "reason": event.reason}
        for event, withdrawn_subject in WithdrawalLog.read().subjects
        if keys & {*withdrawn_subject.id_keys, *withdrawn_subject.group_keys}
        or event.record == subjects["record"].record_id
        or any(match.row_indices & withdrawn_subject.match(match.snapshot.name, match.table) for match in matches)
    ]


def _has_image_extension(subject: str) -> bool:
    media_type = mimetypes.guess_type(subject)[0] or ""
    return media_type.startswith(("image/", "application/dicom"))


def _is_file(subject: str) -> bool:
    # Path.is_file raises OSError for a name that is too long.
    return os.path.isfile(subject) or subject.startswith(("s3://", "gs://", "az://"))  # noqa: PTH113
