"""The public function `feedback`: summarizing the stored relevance judgments, and exporting them as a dataset."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

from diptych.data.dataset import hash_text, serialize_record
from diptych.data.images.decoding import read_image_bytes
from diptych.data.records import Record
from diptych.data.storage import is_remote
from diptych.errors import InputError
from diptych.registry.feedback_store import Feedback, FeedbackStore, Judgment, parse_request_version
from diptych.registry.loading import build_retriever
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import resolve_version
from diptych.registry.withdrawals import WithdrawalLog
from diptych.utils.files import hash_json, write_atomically

_Pair = tuple[Record, Judgment]
"""A query, and the judgment of a record in the other modality."""


class VersionFeedback(TypedDict):
    """The feedback on the searches that one version answered."""

    version: int
    requests: int
    judgments: int
    relevant: int


class FeedbackExport(TypedDict):
    """An exported dataset."""

    out: str
    records: int
    unavailable: int
    """Relevant pairs that were omitted, because the version's dataset no longer has the judged content."""


class FeedbackResult(TypedDict):
    """The stored feedback on a model, excluding judgments of withdrawn records."""

    name: str
    locations: list[str]
    versions: list[VersionFeedback]
    withdrawn: int
    """The number of judgments that were omitted."""
    export: FeedbackExport | None


def feedback(model: str, out: str | PathLike[str] | None = None) -> FeedbackResult:
    """Summarize the judgments that `serve --feedback` collected, and export the relevant pairs as a dataset.

    Args:
        model: NAME for the champion, NAME@alias or NAME/VERSION. The feedback on all versions of NAME is read. This
            version's dataset supplies the judged records' content.
        out: A new or empty directory for `manifest.jsonl`, `images/` and `judgments.jsonl`.

    Raises:
        InputError: No server has collected feedback on the model, or `out` is not empty.
    """
    output_directory = None if out is None else _resolve_output_directory(out)
    version = resolve_version(model)
    stores = FeedbackStore.list_registered(version.name)
    if not stores:
        raise InputError(f"{version.name} has no feedback. Collect it with `diptych serve --feedback DIRECTORY`.")
    withdrawals = WithdrawalLog.read()
    read_results = [store.read_permitted(withdrawals) for store in stores]
    entries = [entry for permitted, _ in read_results for entry in permitted if entry.judgments]
    return {
        "name": version.name,
        "locations": [store.location for store in stores],
        "versions": _summarize_versions(entries),
        "withdrawn": sum(withdrawn_count for _, withdrawn_count in read_results),
        "export": _export_dataset(version, entries, output_directory) if output_directory else None,
    }


def _resolve_output_directory(out: str | PathLike[str]) -> Path:
    if is_remote(str(out)):
        raise InputError(f"{out} is a URL. Export to a local directory, and upload that.")
    directory = Path(out).expanduser().resolve()
    # Writing into an earlier export would keep the images of records that were withdrawn since.
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise InputError(f"{out} exists and is not an empty directory. Export to a new one.")
    return directory


def _summarize_versions(entries: Sequence[Feedback]) -> list[VersionFeedback]:
    entries_by_version = defaultdict(list)
    for entry in entries:
        entries_by_version[parse_request_version(entry.request_id)].append(entry)
    return [
        {
            "version": number,
            "requests": len(version_entries),
            "judgments": sum(len(entry.judgments) for entry in version_entries),
            "relevant": sum(judgment.relevant for entry in version_entries for judgment in entry.judgments),
        }
        for number, version_entries in sorted(entries_by_version.items())
    ]


def _export_dataset(version: ModelVersion, entries: Sequence[Feedback], output_directory: Path) -> FeedbackExport:
    pairs = _select_relevant_pairs(entries)
    records = _build_records(version, pairs)
    with write_atomically(output_directory) as directory:
        (directory / "images").mkdir(parents=True)
        for image in {image.sha256: image for record in records for image in record.images}.values():
            (directory / "images" / image.sha256).write_bytes(read_image_bytes(image))
        _write_json_lines(directory / "manifest.jsonl", map(_build_manifest_row, records))
        _write_json_lines(directory / "judgments.jsonl", _build_judgment_rows(entries))
    return {"out": str(output_directory), "records": len(records), "unavailable": len(pairs) - len(records)}


def _select_relevant_pairs(entries: Sequence[Feedback]) -> dict[str, _Pair]:
    """Return the text-image pairs whose latest judgment is relevant, by the id of their exported record."""
    pairs = [
        (entry.query, judgment)
        for entry in entries
        if entry.query and entry.target == ("texts" if entry.query.images else "images")
        for judgment in entry.judgments
    ]
    latest_pairs = {}
    for query, judgment in sorted(pairs, key=lambda pair: pair[1].at):
        digest = hash_json([hash_text(query), [image.sha256 for image in query.images], judgment.row["id"]])
        latest_pairs[f"feedback-{digest[:16]}"] = query, judgment
    return {pair_id: pair for pair_id, pair in sorted(latest_pairs.items()) if pair[1].relevant}


def _build_records(version: ModelVersion, pairs: Mapping[str, _Pair]) -> list[Record]:
    """Join each query with the other modality of its judged record. Pairs whose record is unavailable are omitted."""
    from diptych.models.inputs import get_steps
    from diptych.retrieval.content_store import ContentUnavailableError

    retriever = build_retriever(version)
    frame = version.index_snapshot.frame
    indexed_hashes = dict(zip(frame["id"], frame["record_sha256"], strict=True))
    records = []
    for pair_id, (query, judgment) in pairs.items():
        record_id = judgment.row["id"]
        if indexed_hashes.get(record_id) != judgment.row["record_sha256"]:
            continue
        try:
            judged = retriever.get_record(record_id)
        except ContentUnavailableError:
            continue
        text, images = (judged, query.images) if query.images else (query, judged.images)
        if not (text.passages and images):
            continue
        if version.retrieval_metadata.kind == "procedure":
            record = Record(pair_id, images, steps=tuple(get_steps(text)), title=text.title)
        else:
            record = Record(pair_id, images, "\n".join(text.passages), title=text.title)
        # The judged record's group keeps the pair in that record's split, and subject to its withdrawal.
        group = judged.group or query.group
        records.append(replace(record, labels=judged.labels, group=group, metadata=judged.metadata))
    return records


def _build_manifest_row(record: Record) -> dict[str, Any]:
    row = serialize_record(record, [f"images/{image.sha256}" for image in record.images])
    return row.pop("metadata", {}) | row


def _build_judgment_rows(entries: Sequence[Feedback]) -> list[dict[str, Any]]:
    rows = [
        {
            "at": judgment.at,
            "request_id": entry.request_id,
            "version": parse_request_version(entry.request_id),
            "query_id": entry.query_row["id"] if entry.query_row else None,
            "id": judgment.row["id"],
            "relevant": judgment.relevant,
        }
        for entry in entries
        for judgment in entry.judgments
    ]
    return sorted(rows, key=lambda row: (row["at"], row["id"]))


def _write_json_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
