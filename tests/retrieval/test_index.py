import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from scipy.spatial.distance import cdist
from support.retrievers import build_retriever, export_records, get_hit_ids, get_image_paths

from diptych.config.retrieval import IndexConfig
from diptych.data.records import MODALITIES, ImageRef, Record
from diptych.errors import IntegrityError
from diptych.models.ragged import Ragged
from diptych.retrieval.embedder import Embedder
from diptych.retrieval.encoded_batch import EncodedBatch
from diptych.retrieval.index import INDEX_FORMAT, Index
from diptych.retrieval.index_writer import build_index, remove_records
from diptych.retrieval.nearest_neighbors import SegmentedIndex
from diptych.retrieval.queries import Query
from diptych.retrieval.ranking import EncodedQuery, rank_queries

CHUNK_SIZE_TARGET = "diptych.retrieval.index._RECORD_CHUNK_SIZE"


def build_records(rows):
    return [Record(str(row), (ImageRef(str(row)),), "text", metadata={"row": row}) for row in rows]


def index_vectors(directory, model_directory, vectors, config, records=None):
    """Index `records`, whose ids are rows of `vectors["images"]` and `vectors["texts"]`. By default, every row."""
    record_count, dimensions = vectors["images"].shape
    records = records or build_records(range(record_count))

    def encode_records(modality, batch):
        embeddings = torch.from_numpy(vectors[modality][[int(record.id) for record in batch]])
        return EncodedBatch({"vector": Ragged.from_single_rows(embeddings)})

    embedder = SimpleNamespace(dimensions=dimensions, encode=encode_records)
    return build_index(directory, model_directory, embedder, records, config)


@pytest.fixture(scope="module")
def approximate(tmp_path_factory):
    """An approximate index of 1,500 random vectors, with a Recall@10 between 0.6 and 0.9."""
    root = tmp_path_factory.mktemp("approximate")
    image_vectors, text_vectors, queries = np.random.default_rng(0).normal(size=(3, 1500, 16)).astype(np.float32)
    config = IndexConfig(exact_up_to=1000, recall=0.6)
    index_vectors(root / "index", root / "model", {"images": image_vectors, "texts": text_vectors}, config)
    index = Index(root / "index", root / "model")
    return SimpleNamespace(root=root, index=index, config=config, image_vectors=image_vectors, queries=queries)


def rank_vectors(index, vectors, **arguments):
    """Return the hits' ids, as integers, of a text query with each of `vectors`."""
    request = Query.from_arguments("text", **arguments)
    batches = (EncodedBatch({"vector": Ragged.from_single_rows(torch.from_numpy(row[None]))}) for row in vectors)
    queries = [EncodedQuery(request, "texts", batch) for batch in batches]
    pages = rank_queries(SimpleNamespace(has_reranker=False), index, queries, set())
    return [[int(hit["id"]) for hit in page.hits] for page in pages]


@pytest.mark.parametrize("row_count", [3, 100, 700, 1490])
def test_metadata_filter_is_exact_under_an_approximate_index(approximate, row_count):
    queries = approximate.queries[:20]
    expected = cdist(queries, approximate.image_vectors[:row_count]).argsort(axis=1)[:, :10]
    assert rank_vectors(approximate.index, queries, where=f"row<{row_count}") == expected.tolist()


def test_pages_of_an_approximate_index_neither_repeat_nor_skip_records(approximate):
    queries = approximate.queries[:20]
    ranked_rows = np.hstack([rank_vectors(approximate.index, queries, offset=offset) for offset in (0, 10, 20)])
    exact_rows = cdist(queries, approximate.image_vectors).argsort(axis=1)
    assert (ranked_rows[:, :10] != exact_rows[:, :10]).any()
    for rows, expected in zip(ranked_rows, exact_rows, strict=True):
        assert len(set(rows)) == 30 and set(expected[:20]) <= set(rows)


def test_appended_segments_add_and_replace_records_of_an_approximate_index(approximate, tmp_path):
    vectors = np.concatenate([approximate.image_vectors, approximate.queries[:1]])
    vectors[5] = approximate.queries[1]
    moved, without_images, added = build_records([5, 6, 1500])
    segments = [[replace(moved, metadata={"row": -1}), added], [moved, replace(without_images, images=())]]
    directories = [tmp_path / "first", tmp_path / "second"]
    for directory, records in zip(directories, segments, strict=True):
        index_vectors(
            directory, approximate.root / "model", {"images": vectors, "texts": vectors}, approximate.config, records
        )
    index = Index(approximate.root / "index", approximate.root / "model", appended_directories=directories)
    assert sorted(map(int, index["images"].ids)) == [row for row in range(1501) if row != 6]
    assert len(index["texts"].ids) == 1501
    assert index["images"].get_metadata(index["images"].rows["5"]) == {"row": 5}
    assert isinstance(index["images"]._searcher, SegmentedIndex)
    assert rank_vectors(index, vectors[[1500, 5, 4, 1499]], k=1) == [[1500], [5], [4], [1499]]
    first_rows, second_rows = rank_vectors(index, approximate.image_vectors[[5, 6]], k=1)
    assert first_rows != [5] and second_rows != [6]


def test_a_segment_with_metadata_extends_an_index_of_format_1(tmp_path):
    vectors = dict.fromkeys(MODALITIES, np.eye(4, dtype=np.float32))
    for name, rows in ("old", [0, 1, 2]), ("new", [3]):
        index_vectors(tmp_path / name, tmp_path / "model", vectors, IndexConfig(), build_records(rows))
    document = INDEX_FORMAT.read(tmp_path / "old")
    del document["metadata_columns"]
    (tmp_path / "old/index.json").write_text(json.dumps({"format": 1, **document}))
    for path in tmp_path.glob("old/*.parquet"):
        pq.write_table(pq.read_table(path).drop_columns("metadata"), path)
    index = Index(tmp_path / "old", tmp_path / "model", appended_directories=[tmp_path / "new"])
    assert [index["images"].get_metadata(row) for row in (0, 3)] == [{"row": None}, {"row": 3}]
    assert rank_vectors(index, vectors["texts"][:1], where="row>=0") == [[3]]


def test_stored_recall_matches_the_recall_of_the_reopened_index(approximate):
    index = approximate.index
    queries = approximate.queries
    expected_rows = cdist(queries, approximate.image_vectors).argsort(axis=1)[:, :10]
    neighbors = index["images"].search(queries, 10)
    recall = np.mean([np.isin(expected, rows) for expected, (rows, _) in zip(expected_rows, neighbors, strict=True)])
    # The upper bound shows that the search is lossy, so that a wrong measurement cannot pass by being 1.
    assert approximate.config.recall <= recall < 0.9
    assert index.metadata["images"]["recall"] == pytest.approx(recall, abs=0.02)


def test_approximate_index_is_correct_during_and_after_record_removal(tmp_path):
    rng = np.random.default_rng(0)
    vectors = np.float32(rng.normal(size=(30, 16))[rng.integers(30, size=1500)] + rng.normal(size=(1500, 16)))
    config = IndexConfig(exact_up_to=1000, recall=0.9)
    model = tmp_path / "model"
    before = tmp_path / "before"
    metadata = index_vectors(before, model, {"images": vectors, "texts": vectors}, config)
    assert metadata["images"]["method"] == "approximate"
    after = shutil.copytree(before, tmp_path / "after")
    remove_records(after, {"0", "7"}, config)

    def find_nearest_ids(directory):
        index = Index(directory, model)["images"]
        return [index.ids[rows[0]] for rows, _ in index.search(vectors[[900, 1499, 7]], 1)]

    assert Index(after, model)["images"]._searcher.approximate.faiss_index.ntotal == 1498
    assert find_nearest_ids(after)[:2] == ["900", "1499"]
    assert "7" not in find_nearest_ids(after)
    shutil.copy(after / "images.faiss", before)
    assert find_nearest_ids(before) == ["900", "1499", "7"]
    (before / "images.faiss").unlink()
    assert find_nearest_ids(before) == ["900", "1499", "7"]


def test_index_rejects_a_different_model(procedure_model, index_directory):
    with pytest.raises(IntegrityError, match="another model"):
        build_retriever(procedure_model, index_directory)


def test_large_index_is_approximate_and_matches_exact_search(report_model, report_retriever, query_record, tmp_path):
    config = IndexConfig.model_construct(exact_up_to=100, recall=0.95)
    embedder = Embedder.load(report_model.model)
    metadata = build_index(tmp_path, report_model.model, embedder, report_model.dataset.records, config)
    assert metadata["images"]["method"] == "approximate"
    assert metadata["images"]["recall"] >= 0.95
    result = build_retriever(report_model, tmp_path).search(query_record.text, k=3)
    assert get_hit_ids(result) == get_hit_ids(report_retriever.search(query_record.text, k=3))


def test_index_is_independent_of_chunk_size_and_allows_an_empty_modality(
    report_model, report_retriever, query_record, tmp_path, monkeypatch
):
    monkeypatch.setattr(CHUNK_SIZE_TARGET, 7)
    records = [replace(record, text=None) for record in report_model.dataset.records[:20]]
    retriever = build_retriever(report_model, export_records(report_model, tmp_path, records))
    expected = report_retriever.index["images"].vectors[:20]
    np.testing.assert_allclose(retriever.index["images"].vectors, expected, atol=1e-4)
    assert retriever.search(images=get_image_paths(query_record))["results"] == []


def test_incremental_build_encodes_only_changed_records(report_model, index_directory, tmp_path, monkeypatch):
    first, second, third, *_ = report_model.dataset.records
    records = [first, replace(second, text="Changed."), replace(third, id="without text", text=None)]
    model = report_model.model
    embedder = Embedder.load(model)
    encode = embedder.encode
    encoded_batches = []

    def record_and_encode(modality, batch):
        encoded_batches.append(batch)
        return encode(modality, batch)

    monkeypatch.setattr(embedder, "encode", record_and_encode)
    build_index(tmp_path / "incremental", model, embedder, records, IndexConfig(), Index(index_directory, model))
    assert encoded_batches == [[records[2]], [records[1]]]
    incremental = Index(tmp_path / "incremental", model)
    expected = Index(export_records(report_model, tmp_path / "full", records), model)
    for modality, record_count in (("images", 3), ("texts", 2)):
        assert len(incremental[modality].ids) == record_count
        np.testing.assert_allclose(incremental[modality].vectors, expected[modality].vectors, atol=1e-4)


def test_partial_load_contains_only_the_requested_records(report_model, tmp_path, monkeypatch):
    monkeypatch.setattr(CHUNK_SIZE_TARGET, 3)
    records = report_model.dataset.records[:10]
    directory = export_records(report_model, tmp_path / "export", records)
    record_ids = [records[row].id for row in (1, 2, 9)]
    full = Index(directory, report_model.model)["texts"]
    partial = Index(directory, report_model.model, set(record_ids))["texts"]
    assert partial.ids == record_ids
    np.testing.assert_array_equal(partial.vectors, full.vectors[[1, 2, 9]])
    assert partial.get_value(2, "state") == full.get_value(9, "state")
