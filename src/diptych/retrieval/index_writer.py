"""Writing an index, and removing records from one."""

import itertools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from diptych.config.retrieval import IndexConfig
from diptych.data.records import MODALITIES, OTHER_MODALITY, Modality, Record
from diptych.retrieval.index import (
    INDEX_FORMAT,
    Index,
    ModalityIndex,
    ModalityMetadata,
    filter_by_modality,
    hash_content,
    hash_model,
    iter_chunks,
    read_table,
)
from diptych.retrieval.nearest_neighbors import ExactIndex, IvfPqIndex
from diptych.utils.files import write_atomically

if TYPE_CHECKING:
    from diptych.retrieval.embedder import Embedder


def build_index(
    directory: Path,
    model_directory: Path,
    embedder: "Embedder",
    records: Sequence[Record],
    config: IndexConfig,
    previous: Index | None = None,
) -> dict[Modality, ModalityMetadata]:
    """Embed `records` and write their index.

    Args:
        directory: The output directory.
        model_directory: The model that `embedder` loaded. The index records its hash.
        embedder: Computes the embeddings.
        records: Each is indexed under the modalities that it has.
        config: The size above which search is approximate, and the recall that it must reach.
        previous: An index of the same model. Embeddings of unchanged records are copied from it.

    Returns:
        The metadata of each modality.
    """
    vectors = {
        modality: _write_modality(directory, modality, embedder, records, previous[modality] if previous else None)
        for modality in MODALITIES
    }
    metadata = {modality: _build_search_structure(directory, modality, vectors, config) for modality in MODALITIES}
    document: dict[str, Any] = {"model_sha256": hash_model(model_directory), "dimensions": embedder.dimensions}
    document["metadata_columns"] = list(records[0].metadata) if records else []
    document.update(metadata.items())
    INDEX_FORMAT.write(directory, document)
    return metadata


def remove_records(directory: Path, record_ids: Collection[str], config: IndexConfig) -> None:
    """Rewrite the index in `directory` without `record_ids`. A modality that has none of them is not rewritten."""
    metadata = INDEX_FORMAT.read(directory)
    removed_ids = pa.array(list(record_ids), pa.string())
    changed_modalities = []
    vectors = {}
    for modality in MODALITIES:
        path = directory / f"{modality}.parquet"
        with pq.ParquetFile(path) as file:
            if pc.any(pc.is_in(file.read(["id"])["id"], removed_ids)).as_py():
                row_groups = map(file.read_row_group, range(file.num_row_groups))
                tables = (table.filter(pc.invert(pc.is_in(table["id"], removed_ids))) for table in row_groups)
                with write_atomically(path) as temporary_path:
                    write_tables(temporary_path, tables)
                changed_modalities.append(modality)
        vectors[modality] = read_table(path, metadata["dimensions"]).vectors
    for modality in changed_modalities:
        # Retrained, because the centroid of a small inverted list approximates the removed vectors.
        (directory / f"{modality}.faiss").unlink(missing_ok=True)
        metadata[modality] = _build_search_structure(directory, modality, vectors, config)
    INDEX_FORMAT.write(directory, metadata)


def build_embedding_table(records: Sequence[Record], vectors: np.ndarray, **columns: pa.Array) -> pa.Table:
    """Build a table with the columns `id`, `embedding` (from the (N, D) `vectors`) and `columns`."""
    ids = pa.array([record.id for record in records], pa.string())
    embeddings = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    return pa.table({"id": ids, "embedding": embeddings, **columns}, metadata={"diptych.format": "1"})


def write_tables(path: Path, tables: Iterator[pa.Table]) -> None:
    """Stream one or more tables with the same schema into one uncompressed Parquet file."""
    first_table = next(tables)
    with pq.ParquetWriter(path, first_table.schema, use_dictionary=False, compression="none") as writer:
        for table in itertools.chain([first_table], tables):
            writer.write_table(table)


def _build_search_structure(
    directory: Path, modality: Modality, vectors: Mapping[Modality, np.ndarray], config: IndexConfig
) -> ModalityMetadata:
    """Write an approximate index if `modality` has more than `config.exact_up_to` rows and recall is high enough."""
    candidates = vectors[modality]
    queries = vectors[OTHER_MODALITY[modality]]
    built = None
    if len(candidates) > config.exact_up_to:
        built = IvfPqIndex.build(ExactIndex(candidates), queries if len(queries) else candidates, config.recall)
    if built is None:
        return {"records": len(candidates), "method": "exact", "recall": 1.0}
    approximate, recall = built
    approximate.save(directory / f"{modality}.faiss")
    effort = {"probes": approximate.nprobe, "shortlist": approximate.shortlist_size}
    return {"records": len(candidates), "method": "approximate", "recall": recall, "effort": effort}


def _write_modality(
    directory: Path, modality: Modality, embedder: "Embedder", records: Sequence[Record], previous: ModalityIndex | None
) -> np.ndarray:
    """Write one modality's Parquet file and return its (N, D) embeddings. Only one chunk of states is in memory."""
    records = filter_by_modality(modality, records)
    vectors = np.empty((len(records), embedder.dimensions), np.float32)

    def iter_tables() -> Iterator[pa.Table]:
        for rows, chunk in iter_chunks(records):
            vectors[rows], states = _encode_chunk(embedder, modality, chunk, previous)
            yield build_embedding_table(
                chunk,
                vectors[rows],
                labels=pa.array([record.labels for record in chunk], pa.list_(pa.string())),
                text_sha256=pa.array([hash_content("texts", record) for record in chunk], pa.string()),
                image_sha256s=pa.array([hash_content("images", record) for record in chunk], pa.list_(pa.string())),
                state=pa.array(states, pa.large_binary()),
                metadata=pa.array([json.dumps(record.metadata) for record in chunk], pa.string()),
            )

    with write_atomically(directory / f"{modality}.parquet") as temporary_path:
        write_tables(temporary_path, iter_tables())
    return vectors


def _encode_chunk(
    embedder: "Embedder", modality: Modality, records: Sequence[Record], previous: ModalityIndex | None
) -> tuple[np.ndarray, list[bytes]]:
    """Return the embeddings and serialized states of `records`, copied from `previous` where it contains them."""
    vectors = np.empty((len(records), embedder.dimensions), np.float32)
    states = [b""] * len(records)
    new_indices = []
    for index, record in enumerate(records):
        if previous and previous.contains_record(record):
            row = previous.rows[record.id]
            vectors[index] = previous.vectors[row]
            states[index] = previous.get_value(row, "state")
        else:
            new_indices.append(index)
    encoded = embedder.encode(modality, [records[index] for index in new_indices])
    vectors[new_indices] = encoded.vectors
    for index, state in zip(new_indices, encoded.serialize_states(), strict=True):
        states[index] = state
    return vectors, states
