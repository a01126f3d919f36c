"""Searches the snapshots of every registered version for a subject's records."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from diptych.errors import InputError, IntegrityError
from diptych.registry.evaluations import SNAPSHOT_DIRECTORY, fetch_evaluation_snapshot
from diptych.registry.events import EvaluationEvent
from diptych.registry.model_state import ModelState, list_model_names
from diptych.registry.model_version import INDEX_SNAPSHOT_PATH, SNAPSHOT_PATH
from diptych.registry.record_matching import PHASH_COLUMN, SNAPSHOT_COLUMNS, ContentHashes, RecordTable, Subject
from diptych.registry.resolution import get_version, list_storage_locations, open_version

_DOWNLOAD_THREAD_COUNT = 8
# Enough rows to show that a text is a template. Half of a snapshot can share one.
_MAX_ROWS_PER_TEXT = 64


class SnapshotRef(NamedTuple):
    """The location and the expected hash of one snapshot file of a version, or of one of its evaluations."""

    name: str
    version: int
    path: str
    sha256: str


@dataclass
class SnapshotCatalog:
    """The verified snapshot files of the registry's versions."""

    states: dict[str, ModelState] = field(default_factory=dict)
    files: dict[SnapshotRef, Path] = field(default_factory=dict)
    """Oldest version first. A snapshot that versions of one model share appears once."""
    errors: list[str] = field(default_factory=list)
    """Why a model or a snapshot could not be read."""

    @classmethod
    def read(cls, registered_before: str | None = None) -> Self:
        """Fetch the snapshots of all versions, or of those registered before an ISO timestamp."""
        catalog = cls()
        locations = list_storage_locations()
        # A model whose log was deleted still has versions, and one whose versions were deleted still has a log.
        for name in sorted({*list_model_names(), *locations}):
            try:
                state = ModelState.read(name)
            except IntegrityError as error:
                catalog.errors.append(str(error))
                continue
            catalog.states[name] = state
            refs_by_hash = defaultdict(list)
            for number, event in state.versions.items():
                if registered_before is None or event.timestamp <= registered_before:
                    for path in sorted({SNAPSHOT_PATH, INDEX_SNAPSHOT_PATH} & event.hashes.keys()):
                        refs_by_hash[event.hashes[path]].append(SnapshotRef(name, number, path, event.hashes[path]))
            with ThreadPoolExecutor(_DOWNLOAD_THREAD_COUNT) as pool:
                for files in pool.map(
                    partial(catalog._fetch_first_intact, locations.get(name, {})), refs_by_hash.values()
                ):
                    catalog.files |= files
        return catalog

    def add_evaluations(self) -> None:
        """Fetch the snapshots of the data that versions were evaluated on after their registration."""
        for name, state in self.states.items():
            known_hashes = {ref.sha256 for ref in self.files if ref.name == name}
            versions_by_hash = {event.snapshot: event.version for event in state.log.filter_events(EvaluationEvent)}
            for sha256, number in versions_by_hash.items():
                if sha256 not in known_hashes:
                    ref = SnapshotRef(name, number, SNAPSHOT_DIRECTORY, sha256)
                    try:
                        self.files[ref] = fetch_evaluation_snapshot(state.log, sha256)
                    except IntegrityError as error:
                        self.errors.append(str(error))

    def read_tables(self, subjects: Collection[Subject]) -> Iterator[tuple[SnapshotRef, RecordTable]]:
        """Yield each snapshot, reduced to the rows on which a match of `subjects` depends."""
        ids = {subject.record_id for subject in subjects}.union(
            *(members for subject in subjects for members in subject.members.values())
        )
        group_keys = {key for subject in subjects for key in subject.group_keys}
        images = {subject.image for subject in subjects}.union(*(subject.content.images for subject in subjects))
        texts = {text for subject in subjects for text in subject.content.texts - subject.content.templates}
        for ref, path in self.files.items():
            # Filtered in Arrow: Python objects for every row of hundreds of versions would take minutes.
            table = _read_columns(path)
            indices = _find_rows(table, "id", ids) | _find_rows(table, "group_key", group_keys)
            indices |= _find_rows(table, "image_sha256s", images) | _find_rows(table, "text_sha256", texts)
            if indices:
                indices |= _find_sharing_rows(table, "group_key", indices)
                same_text = _sample_rows_by_text(table, _find_sharing_rows(table, "text_sha256", indices))
                indices |= _find_sharing_rows(table, "image_sha256s", indices)
                indices |= same_text | _find_sharing_rows(table, "group_key", indices)
            yield ref, RecordTable.from_columns(_take_rows(table, indices).to_pydict())

    def resolve_subjects(self, subjects: Sequence[Subject]) -> list[tuple[Subject, list[SnapshotRef]]]:
        """Add to each subject the members and the content that its identifiers match.

        Returns:
            Each subject with its source snapshots: per model, the first and the last in which it was identified.
        """
        contents = [ContentHashes() for _ in subjects]
        members = [{name: set(ids) for name, ids in subject.members.items()} for subject in subjects]
        sources: list[dict[str, list[SnapshotRef]]] = [defaultdict(list) for _ in subjects]
        for ref, table in self.read_tables(subjects):
            for subject_index, subject in enumerate(subjects):
                if indices := subject.match_identifiers(ref.name, table):
                    contents[subject_index] |= ContentHashes.from_rows(table, indices, subject.is_group)
                    members[subject_index].setdefault(ref.name, set()).update(table.rows[index].id for index in indices)
                    sources[subject_index][ref.name][1:] = [ref]
        results = []
        for subject, content, member_ids, refs_by_model in zip(subjects, contents, members, sources, strict=True):
            refs = [ref for model_refs in refs_by_model.values() for ref in model_refs]
            resolved = replace(subject, members=member_ids, content=content, load_sources=partial(load_tables, refs))
            results.append((resolved, refs))
        return results

    def _fetch_first_intact(self, locations: dict[int, str], refs: list[SnapshotRef]) -> dict[SnapshotRef, Path]:
        """Fetch one of several copies of a snapshot. Return an empty dictionary if all are damaged."""
        for ref in refs:
            try:
                version = open_version(self.states[ref.name], ref.version, locations.get(ref.version))
                return {ref: version.fetch_file_with_hash(ref.path, ref.sha256)}
            except IntegrityError as error:
                self.errors.append(str(error))
        return {}


def load_tables(refs: Collection[SnapshotRef]) -> list[RecordTable]:
    """Load whole snapshots, without those that were deleted or damaged since."""
    return list(filter(None, map(_load_table, refs)))


@lru_cache(maxsize=4)
def _load_table(ref: SnapshotRef) -> RecordTable | None:
    try:
        state = ModelState.read_registered(ref.name)
        if ref.path == SNAPSHOT_DIRECTORY:
            path = fetch_evaluation_snapshot(state.log, ref.sha256)
        else:
            path = get_version(state, ref.version).fetch_file_with_hash(ref.path, ref.sha256)
    except (InputError, IntegrityError):
        return None
    return RecordTable.from_columns(_read_columns(path).to_pydict())


def _read_columns(path: Path) -> pa.Table:
    # Arrow omits a column that the file lacks.
    return pq.ParquetFile(path).read([*SNAPSHOT_COLUMNS, PHASH_COLUMN], use_threads=False)


def _find_rows(table: pa.Table, column: str, values: Collection[str | None]) -> set[int]:
    array = table[column].combine_chunks()
    value_set = pa.array(list(filter(None, values)), pa.string())
    if pa.types.is_list(array.type):
        return set(array.value_parent_indices().filter(pc.is_in(array.flatten(), value_set)).to_pylist())
    return set(pc.indices_nonzero(pc.is_in(array, value_set)).to_pylist())


def _find_sharing_rows(table: pa.Table, column: str, indices: set[int]) -> set[int]:
    """Return the rows that share a value of `column` with any of the rows at `indices`."""
    array = _take_rows(table.select([column]), indices)[column].combine_chunks()
    return _find_rows(table, column, (array.flatten() if pa.types.is_list(array.type) else array).to_pylist())


def _sample_rows_by_text(table: pa.Table, indices: set[int]) -> set[int]:
    texts = _take_rows(table.select(["text_sha256"]), indices)["text_sha256"].to_pylist()
    indices_by_text = defaultdict(list)
    for index, text in zip(sorted(indices), texts, strict=True):
        indices_by_text[text].append(index)
    return {index for same_text in indices_by_text.values() for index in same_text[:_MAX_ROWS_PER_TEXT]}


def _take_rows(table: pa.Table, indices: set[int]) -> pa.Table:
    return table.take(pa.array(sorted(indices), pa.int64()))
