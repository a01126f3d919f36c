"""Search of every registered snapshot for a record, a group or an image. `trace` and `withdraw` share it."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
from mlflow import MlflowException

from diptych.data.pseudonyms import compute_group_keys, uses_current_secret
from diptych.data.readers.cells import strip_float_suffix
from diptych.errors import InputError
from diptych.lineage.results import RecordUsage, Role, UsageSummary, VersionUsage
from diptych.registry.events import EvaluationEvent
from diptych.registry.feedback_store import FeedbackStore
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import INDEX_SNAPSHOT_PATH, SNAPSHOT_PATH
from diptych.registry.record_matching import ContentHashes, RecordRow, RecordTable, Subject
from diptych.registry.snapshot_search import SnapshotCatalog, SnapshotRef
from diptych.tracking.client import get_client, strip_credentials

_SPLIT_ROLES: dict[str | None, Role] = {"train": "trained", "val": "validated", "test": "tested"}
_ROLES: tuple[Role, ...] = (*_SPLIT_ROLES.values(), "indexed", "evaluated")


class SnapshotMatch(NamedTuple):
    snapshot: SnapshotRef
    table: RecordTable
    row_indices: set[int]


@dataclass
class Usage:
    """The occurrences of one subject in the registry."""

    subject: Subject
    """The subject, with the record ids and content hashes that its identifiers resolved to."""
    sources: list[SnapshotRef]
    """The snapshots that those content hashes came from."""
    matches: list[SnapshotMatch] = field(default_factory=list)

    @property
    def members(self) -> dict[str, set[str]]:
        """The ids of all matched records by model, copies included."""
        members: dict[str, set[str]] = defaultdict(set)
        for snapshot, table, row_indices in self.matches:
            members[snapshot.name].update(table.rows[index].id for index in row_indices)
        return dict(members)

    def collect_content_hashes(self) -> ContentHashes:
        """Return the hashes of all matched records, copies included."""
        subject_hashes = self.subject.content
        all_hashes = subject_hashes
        for match in self.matches:
            match_hashes = ContentHashes.from_rows(match.table, match.row_indices, self.subject.is_group)
            templates = match_hashes.templates - subject_hashes.images - subject_hashes.texts
            all_hashes |= replace(match_hashes, templates=templates)
        return all_hashes


@dataclass
class _RowMatch:
    row: RecordRow
    subject_kinds: list[str] = field(default_factory=list)


def read_catalog() -> SnapshotCatalog:
    """Fetch the snapshots of every version. Raises InputError if the registry is empty."""
    catalog = SnapshotCatalog.read()
    if not (catalog.states or catalog.errors):
        tracking_uri = strip_credentials(get_client().tracking_uri)
        raise InputError(f"No model is registered in {tracking_uri}. Check DIPTYCH_HOME or MLFLOW_TRACKING_URI.")
    return catalog


def list_feedback_stores(name: str) -> list[FeedbackStore]:
    """Return the feedback stores of the model `name`. A model that was deleted from MLflow has none on record."""
    try:
        return FeedbackStore.list_registered(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return []


def create_subjects(identifier: str, model: str | None = None) -> dict[str, Subject]:
    """Return both interpretations of an identifier, by kind: as a record id and as a group."""
    group_keys = compute_group_keys(identifier) | compute_group_keys(strip_float_suffix(identifier))
    return {
        "record": Subject(model=model, record_id=identifier),
        "group": Subject(is_group=True, model=model, group_keys=group_keys),
    }


def find_usages(catalog: SnapshotCatalog, subjects: dict[str, Subject]) -> dict[str, Usage]:
    """Find the subjects by their identifiers, then their copies by content. Omit a subject that no version has."""
    usages = {}
    resolutions = catalog.resolve_subjects(list(subjects.values()))
    for kind, (resolved_subject, sources) in zip(subjects, resolutions, strict=True):
        if sources:
            # An image query matches only that image, not the other content of its records.
            usages[kind] = Usage(subjects[kind] if resolved_subject.image else resolved_subject, sources)
    if usages:
        for snapshot, table in catalog.read_tables([usage.subject for usage in usages.values()]):
            for usage in usages.values():
                if row_indices := usage.subject.match(snapshot.name, table):
                    usage.matches.append(SnapshotMatch(snapshot, table, row_indices))
    return usages


def find_incomparable_keys(catalog: SnapshotCatalog) -> set[str]:
    """Return one group key from each snapshot whose groups were hashed with another secret."""
    keys = (key for path in catalog.files.values() for key in _sample_group_keys(path))
    return {key for key in keys if key and not uses_current_secret(key)}


def summarize_usages(catalog: SnapshotCatalog, usages: dict[str, Usage]) -> UsageSummary:
    """Return the versions that contain any of the subjects, and the reasons why that list may be incomplete."""
    row_matches = _group_matches_by_snapshot(usages)
    versions = []
    for name, state in catalog.states.items():
        matched_evaluations = [
            event for event in state.log.filter_events(EvaluationEvent) if (name, event.snapshot) in row_matches
        ]
        index_matches: dict[int, list[_RowMatch]] = {}
        for number, register_event in state.versions.items():
            training_hash = register_event.hashes.get(SNAPSHOT_PATH, "")
            index_hash = register_event.hashes.get(INDEX_SNAPSHOT_PATH, training_hash)
            index_matches[number] = row_matches.get((name, index_hash), [])
            if inherited_matches := index_matches.get(register_event.appended_to or 0):
                replaced_ids = _read_record_ids(catalog, index_hash)
                kept_matches = [match for match in inherited_matches if match.row.id not in replaced_ids]
                index_matches[number] = kept_matches + index_matches[number]
            evaluations = [event for event in matched_evaluations if event.version == number]
            evaluation_matches = [match for event in evaluations for match in row_matches[name, event.snapshot]]
            records = _summarize_records(
                row_matches.get((name, training_hash), []), index_matches[number], evaluation_matches
            )
            if records:
                versions.append(_summarize_version(state, number, records, evaluations))
    return {"versions": versions, "unsearched": _list_search_warnings(catalog, usages.get("group"))}


def _read_record_ids(catalog: SnapshotCatalog, snapshot_hash: str) -> set[str]:
    """Return the ids in a snapshot, or none if it is damaged."""
    path = next((path for snapshot, path in catalog.files.items() if snapshot.sha256 == snapshot_hash), None)
    return set(pq.ParquetFile(path).read(["id"], use_threads=False)["id"].to_pylist()) if path else set()


def _group_matches_by_snapshot(usages: dict[str, Usage]) -> dict[tuple[str, str], list[_RowMatch]]:
    """Return the matched rows by model name and snapshot hash. A row that several subjects match occurs once."""
    matches_by_id: dict[tuple[str, str], dict[str, _RowMatch]] = defaultdict(dict)
    for kind, usage in usages.items():
        for snapshot, table, row_indices in usage.matches:
            for index in sorted(row_indices):
                row = table.rows[index]
                match = matches_by_id[snapshot.name, snapshot.sha256].setdefault(row.id, _RowMatch(row))
                match.subject_kinds.append(kind)
    return {key: list(matches.values()) for key, matches in matches_by_id.items()}


def _summarize_records(
    training_matches: list[_RowMatch], index_matches: list[_RowMatch], evaluation_matches: list[_RowMatch]
) -> list[RecordUsage]:
    records: dict[str, RecordUsage] = {}

    def add_role(match: _RowMatch, role: Role) -> None:
        record = records.setdefault(match.row.id, {"id": match.row.id, "matched_by": match.subject_kinds, "roles": []})
        if role not in record["roles"]:
            record["roles"].append(role)

    for match in training_matches:
        add_role(match, _SPLIT_ROLES[match.row.split])
    for match in index_matches:
        add_role(match, "indexed")
    for match in evaluation_matches:
        add_role(match, "evaluated")
    return list(records.values())


def _summarize_version(
    state: ModelState, number: int, records: list[RecordUsage], evaluations: list[EvaluationEvent]
) -> VersionUsage:
    roles = {role for record in records for role in record["roles"]}
    classifier = state.versions[number].classifier if roles & {"trained", "validated"} else None
    return {
        "name": state.name,
        "version": number,
        "status": state.get_status(number),
        "roles": [role for role in _ROLES if role in roles],
        "records": records,
        "classifier": f"{classifier.name}/{classifier.version}" if classifier else None,
        "production": state.get_production_periods(number),
        "evaluations": [{"run_id": event.run_id, "at": event.timestamp, "by": event.user} for event in evaluations],
    }


def _list_search_warnings(catalog: SnapshotCatalog, group_usage: Usage | None) -> list[str]:
    messages = set(catalog.errors)
    has_incomparable_keys = False
    for snapshot, path in catalog.files.items():
        keys = _sample_group_keys(path)
        is_incomparable = any(key and not uses_current_secret(key) for key in keys)
        has_incomparable_keys |= is_incomparable
        if (is_incomparable or None in keys) and group_usage and snapshot.name in group_usage.subject.members:
            messages.add(
                f"{snapshot.name} has versions with records that have no group. Such a record is found only if "
                "another version assigns it, or a copy of it, to this group."
            )
    warnings = sorted(messages)
    if has_incomparable_keys:
        warnings.append("Some versions hashed their groups with another secret.")
    return warnings


def _sample_group_keys(snapshot_path: Path) -> list[str | None]:
    """Return a snapshot's first group key, followed by None if any record has no group."""
    column = pq.ParquetFile(snapshot_path).read(["group_key"], use_threads=False)["group_key"]
    keys = column.drop_null()[:1].to_pylist()
    if column.null_count:
        keys.append(None)
    return keys
