"""The index: every record's embeddings, bound to the model that computed them. It stores no text and no pixels.

An index is one or more segments. A segment is a directory with index.json and, for each modality, a Parquet file and
optionally a faiss file. A record in a later segment replaces the one with its id in all earlier segments.
"""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from diptych.data.dataset import hash_text
from diptych.data.records import OTHER_MODALITY, MetadataValue, Modality, Record
from diptych.errors import InputError, IntegrityError
from diptych.retrieval.filters import Condition, MetadataColumn
from diptych.retrieval.nearest_neighbors import ExactIndex, IvfPqIndex, Neighbors, SegmentedIndex
from diptych.utils.documents import Document, DocumentFormat
from diptych.utils.files import hash_directory, hash_json

if TYPE_CHECKING:
    from diptych.retrieval.encoded_batch import EncodedBatch


def _add_metadata_columns(document: Document) -> Document:
    """Format 1 has no record metadata, and its Parquet files have no `metadata` column."""
    return {**document, "metadata_columns": []}


INDEX_FORMAT = DocumentFormat("index.json", migrations=(_add_metadata_columns,))
"""`model_sha256`, `dimensions`, `metadata_columns`, and a `ModalityMetadata` under each modality."""

_RECORD_CHUNK_SIZE = 4096
_HASH_COLUMNS = {"images": "image_sha256s", "texts": "text_sha256"}
_MAX_LABELS_IN_ERROR = 20


class ModalityMetadata(TypedDict):
    """How one modality of an index is searched."""

    records: int
    method: Literal["exact", "approximate"]
    recall: float
    """The measured Recall@10 relative to exact search."""
    effort: NotRequired[dict[str, int]]
    """For an approximate index: `probes` is its `nprobe`, and `shortlist` its `shortlist_size`."""


class LoadedTable(NamedTuple):
    """The N selected rows of one Parquet file."""

    vectors: np.ndarray
    """(N, D) float32 embeddings."""
    columns: pa.Table
    """The other columns."""
    row_mask: np.ndarray
    """For each row of the file, whether it was selected."""


class ModalityIndex:
    """One modality of an index, loaded into memory.

    Args:
        directories: The segments, oldest first.
        modality: The modality to load.
        metadata: The content of the first segment's index.json, with the `metadata_columns` of all segments.
        record_ids: If given, load only these records.

    Attributes:
        ids: The record id of each row.
        rows: The row of each record id.
        vectors: (N, D) float32 embeddings.
        segments: (N,) the index in `directories` of each row.
    """

    def __init__(
        self,
        directories: Sequence[Path],
        modality: Modality,
        metadata: Mapping[str, Any],
        record_ids: Collection[str] | None,
    ) -> None:
        self._modality = modality
        self._metadata_names: list[str] = metadata["metadata_columns"]
        tables = _read_segments(directories, modality, metadata["dimensions"], record_ids)
        self.vectors = np.concatenate([table.vectors for table in tables]) if tables[1:] else tables[0].vectors
        self.segments = np.repeat(np.arange(len(tables)), [len(table.vectors) for table in tables])
        self._columns = pa.concat_tables((table.columns for table in tables), promote_options="default")
        self.ids: list[str] = self._columns["id"].to_pylist()
        self.rows = {record_id: row for row, record_id in enumerate(self.ids)}
        self._exact = ExactIndex(self.vectors)
        self._searcher: ExactIndex | SegmentedIndex = self._exact
        if record_ids is None:
            faiss_path = directories[0] / f"{modality}.faiss"
            self._searcher = _load_searcher(faiss_path, self._exact, tables[0].row_mask, metadata[modality])

    def get_value(self, row: int, column: str) -> Any:
        """Return one cell. `column` is `id`, `labels`, `text_sha256`, `image_sha256s` or `state`."""
        return self._columns[column][row].as_py()

    def get_metadata(self, row: int) -> dict[str, MetadataValue]:
        """Return one record's metadata. A column that its segment lacks is None."""
        if not self._metadata_names:
            return {}
        return dict.fromkeys(self._metadata_names) | json.loads(self.get_value(row, "metadata") or "{}")

    def contains_record(self, record: Record) -> bool:
        """Return whether this modality of `record` is indexed with its current content."""
        row = self.rows.get(record.id)
        if row is None:
            return False
        return self.get_value(row, _HASH_COLUMNS[self._modality]) == hash_content(self._modality, record)

    def read_states(self, rows: Sequence[int] | np.ndarray) -> "EncodedBatch":
        """Deserialize the states of the records at `rows`, which must not be empty."""
        # Deferred, so that editing an index does not import torch.
        from diptych.retrieval.encoded_batch import EncodedBatch

        return EncodedBatch.from_serialized_states([self.get_value(row, "state") for row in rows])

    def get_rows(self, record_ids: Iterable[str]) -> list[int]:
        """Return the rows of indexed records."""
        return [self.rows[record_id] for record_id in record_ids]

    def get_vectors(self, records: Sequence[Record]) -> np.ndarray:
        """Return the (len(records), D) embeddings of indexed records."""
        return self.vectors[self.get_rows(record.id for record in records)]

    @cached_property
    def label_rows(self) -> dict[str, np.ndarray]:
        """The rows that have each label, sorted by label."""
        rows_by_label = defaultdict(list)
        for row, labels in enumerate(self._columns["labels"].to_pylist()):
            for label in labels:
                rows_by_label[label].append(row)
        return {label: np.array(rows_by_label[label]) for label in sorted(rows_by_label)}

    @cached_property
    def metadata_columns(self) -> dict[str, MetadataColumn]:
        """The metadata of all rows, by column name."""
        if not self._metadata_names:
            return {}
        documents = self._columns["metadata"].fill_null("{}").to_pylist()
        rows = json.loads(f"[{','.join(documents)}]")  # Several times faster than one call per row.
        return {name: MetadataColumn([row.get(name) for row in rows]) for name in self._metadata_names}

    def select_rows(
        self, labels: Collection[str] = (), conditions: Collection[Condition] = (), excluded_ids: Collection[str] = ()
    ) -> np.ndarray:
        """Return the (N,) mask of the records that have any of `labels`, satisfy `conditions` and are not excluded.

        Raises:
            InputError: A label or a column is not in the index, or an operand does not have its column's type.
        """
        row_mask = np.full(len(self.ids), not labels)
        for label in labels:
            if label not in self.label_rows:
                names = ", ".join(map(repr, list(self.label_rows)[:_MAX_LABELS_IN_ERROR])) or "none"
                raise InputError(f"No indexed record has the label {label!r}. Labels in the index: {names}.")
            row_mask[self.label_rows[label]] = True
        for name in dict.fromkeys(condition.column for condition in conditions):
            if name not in self._metadata_names:
                names = ", ".join(map(repr, self._metadata_names)) or "none"
                raise InputError(
                    f"The index has no metadata column {name!r}. Its columns: {names}. To add one, list it in "
                    "data.metadata and reindex."
                )
            column_conditions = (condition for condition in conditions if condition.column == name)
            row_mask &= self.metadata_columns[name].select_rows(column_conditions)
        row_mask[[self.rows[record_id] for record_id in excluded_ids if record_id in self.rows]] = False
        return row_mask

    def search(
        self, queries: np.ndarray, k: int, row_mask: np.ndarray | None = None, *, exact: bool = False
    ) -> list[Neighbors]:
        """Return up to `k` neighbors of each of the (Q, D) `queries`, among the rows where the (N,) mask is true.

        With `exact`, the approximate index is bypassed.
        """
        return (self._exact if exact else self._searcher).search(queries, k, row_mask)


class Index:
    """The segments of an index. `index[modality]` loads that modality on first use. It is thread-safe.

    Args:
        directory: The first segment.
        model_directory: The model that built the index.
        record_ids: If given, load only the records with these ids.
        appended_directories: The later segments, oldest first.

    Attributes:
        metadata: The content of the first segment's index.json, with the `metadata_columns` of all segments.

    Raises:
        IntegrityError: A different model built a segment.
    """

    def __init__(
        self,
        directory: Path,
        model_directory: Path,
        record_ids: Collection[str] | None = None,
        appended_directories: Sequence[Path] = (),
    ) -> None:
        self._directories = [directory, *appended_directories]
        documents = list(map(INDEX_FORMAT.read, self._directories))
        model_hash = hash_model(model_directory)
        for segment_directory, document in zip(self._directories, documents, strict=True):
            if document["model_sha256"] != model_hash:
                raise IntegrityError(
                    f"The index in {segment_directory} was built by another model than the one in {model_directory}: "
                    "model_sha256 does not match."
                )
        column_names = dict.fromkeys(name for document in documents for name in document["metadata_columns"])
        self.metadata = documents[0] | {"metadata_columns": list(column_names)}
        self._record_ids = record_ids
        self._lock = threading.Lock()
        self._loaded: dict[Modality, ModalityIndex] = {}

    def __getitem__(self, modality: Modality) -> ModalityIndex:
        with self._lock:
            if modality not in self._loaded:
                self._loaded[modality] = ModalityIndex(self._directories, modality, self.metadata, self._record_ids)
            return self._loaded[modality]


def filter_by_modality(modality: Modality, records: Sequence[Record]) -> list[Record]:
    """Return the records that have `modality`."""
    return [record for record in records if (record.images if modality == "images" else record.passages)]


def filter_paired_records(records: Sequence[Record]) -> list[Record]:
    """Return the records that have both modalities."""
    return filter_by_modality("images", filter_by_modality("texts", records))


def iter_chunks(records: Sequence[Record]) -> Iterator[tuple[slice, Sequence[Record]]]:
    """Yield the slices and records of chunks that fit in memory when encoded. Empty input yields one empty chunk."""
    for start in range(0, len(records) or 1, _RECORD_CHUNK_SIZE):
        rows = slice(start, start + _RECORD_CHUNK_SIZE)
        yield rows, records[rows]


def hash_content(modality: Modality, record: Record) -> str | list[str]:
    """Return the hash of the record's text, or those of its images."""
    return [image.sha256 for image in record.images] if modality == "images" else hash_text(record)


def hash_model(model_directory: Path) -> str:
    """Return the hash that binds an index to a model."""
    return hash_json(hash_directory(model_directory))


def read_table(path: Path, dimensions: int, is_selected: Callable[[str], bool] = lambda _: True) -> LoadedTable:
    """Read the rows whose id `is_selected` accepts. Reading by row group avoids a second copy in memory."""
    with pq.ParquetFile(path) as file:
        row_mask = np.array(list(map(is_selected, _read_ids(file))), bool)
        vectors = np.empty((row_mask.sum(), dimensions), np.float32)
        tables = [file.schema_arrow.empty_table().drop_columns("embedding")]
        read_count = 0
        selected_count = 0
        for group_index in range(file.num_row_groups):
            group_mask = row_mask[read_count : read_count + file.metadata.row_group(group_index).num_rows]
            read_count += len(group_mask)
            if not group_mask.any():
                continue
            table = file.read_row_group(group_index)
            if not group_mask.all():
                table = table.filter(group_mask)
            embeddings = table["embedding"].combine_chunks().flatten().to_numpy()
            vectors[selected_count : selected_count + len(table)] = embeddings.reshape(-1, dimensions)
            selected_count += len(table)
            tables.append(table.drop_columns("embedding"))
    return LoadedTable(vectors, pa.concat_tables(tables), row_mask)


def _read_ids(file: pq.ParquetFile) -> list[str]:
    return file.read(["id"], use_threads=False)["id"].to_pylist()


def _read_segments(
    directories: Sequence[Path], modality: Modality, dimensions: int, record_ids: Collection[str] | None
) -> list[LoadedTable]:
    """Read one modality of each segment, without the records that a later segment replaces."""
    replaced_ids: set[str] = set()

    def is_selected(record_id: str) -> bool:
        return record_id not in replaced_ids and (record_ids is None or record_id in record_ids)

    tables = []
    for directory in reversed(directories[1:]):
        tables.append(read_table(directory / f"{modality}.parquet", dimensions, is_selected))
        # A record that has lost this modality replaces its earlier row too.
        with pq.ParquetFile(directory / f"{OTHER_MODALITY[modality]}.parquet") as file:
            replaced_ids.update(tables[-1].columns["id"].to_pylist(), _read_ids(file))
    tables.append(read_table(directories[0] / f"{modality}.parquet", dimensions, is_selected))
    return tables[::-1]


def _load_searcher(
    path: Path, exact: ExactIndex, row_mask: np.ndarray, metadata: ModalityMetadata
) -> ExactIndex | SegmentedIndex:
    """Return a searcher that uses the first segment's approximate index at `path`, or `exact` if it has none.

    `row_mask` says which rows of that segment were loaded. They are the first rows of `exact`.
    """
    if "effort" not in metadata or len(row_mask) != metadata["records"]:
        return exact
    row_count = int(row_mask.sum())
    effort = metadata["effort"]
    # A purge replaces the files one at a time, so the faiss file can be missing or have different rows.
    try:
        approximate = IvfPqIndex.load(
            path, ExactIndex(exact.vectors[:row_count]), effort["probes"], effort["shortlist"]
        )
    except FileNotFoundError:
        return exact
    if approximate.faiss_index.ntotal != len(row_mask):
        return exact
    approximate.rows_by_faiss_id = np.where(row_mask, row_mask.cumsum() - 1, -1)
    return SegmentedIndex(approximate, ExactIndex(exact.vectors[row_count:]))
