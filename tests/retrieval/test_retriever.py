import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.retrievers import build_retriever, export_records, get_hit_ids, get_image_paths

from diptych.data.images.decoding import read_image_bytes
from diptych.data.records import Record
from diptych.data.snapshot import Snapshot
from diptych.errors import InputError
from diptych.evaluation.evaluator import score_records
from diptych.monitoring.outliers import OutlierDetector
from diptych.utils.files import hash_directory
from diptych.utils.paths import get_cache_location


@pytest.fixture(scope="module")
def reranking_retriever(procedure_model, tmp_path_factory):
    """The procedure model over its test records, with a re-ranker whether or not training kept one."""
    model = shutil.copytree(procedure_model.model, tmp_path_factory.mktemp("reranking") / "model")
    weights = {"reranker/weights": np.array([0.1, 1, 3], np.float32)}
    save_file(load_file(model / "model.safetensors") | weights, model / "model.safetensors")
    records = procedure_model.dataset.get_split("test")
    index_directory = export_records(procedure_model, model.parent / "export", records, model)
    return build_retriever(procedure_model, index_directory, model)


@pytest.mark.parametrize("modality", ["images", "texts"])
def test_search_ranks_indexed_vectors_by_distance(report_retriever, query_record, modality):
    index = report_retriever.index[modality]
    if modality == "images":
        query_vector = report_retriever.embed_text(query_record.text)
        result = report_retriever.search(query_record.text, k=8)
    else:
        query_vector = report_retriever.embed_images(get_image_paths(query_record))
        result = report_retriever.search(images=get_image_paths(query_record), k=8)
    distances = np.linalg.norm(index.vectors - query_vector, axis=1)
    assert get_hit_ids(result) == [index.ids[row] for row in np.argsort(distances, kind="stable")[:8]]
    assert [hit["score"] for hit in result["results"]] == pytest.approx(-np.sort(distances)[:8])
    assert (result["name"], result["version"]) == ("sample", 7)


def test_search_batch_matches_single_searches_and_caches_nothing(report_retriever, query_record):
    queries = [
        {"text": "a nodule that no record has"},
        {"images": [read_image_bytes(image) for image in query_record.images], "k": 2},
        {"text": query_record.text, "labels": query_record.labels},
    ]
    cache_hashes = hash_directory(Path(get_cache_location()))
    batch_results = report_retriever.search_batch(queries, k=4)
    single_results = [report_retriever.search(**{"k": 4, **query}) for query in queries]
    assert list(map(get_hit_ids, batch_results)) == list(map(get_hit_ids, single_results))
    assert [len(result["results"]) for result in batch_results] == [4, 2, 4]
    assert hash_directory(Path(get_cache_location())) == cache_hashes


def test_filters_preserve_the_unfiltered_order(report_model, index_directory, report_retriever, query_record):
    text = query_record.text
    hits = report_retriever.search(text, k=10_000, content=False)["results"]
    ranked_ids = [hit["id"] for hit in hits]
    assert len(hits) == len(report_model.dataset.records)

    label = hits[-1]["labels"][0]
    labeled_ids = [hit["id"] for hit in hits if label in hit["labels"]]
    assert get_hit_ids(report_retriever.search(text, labels=label, k=5)) == labeled_ids[:5]
    assert get_hit_ids(report_retriever.search(text, max_distance=hits[2]["distance"])) == ranked_ids[:3]
    excluding_retriever = build_retriever(
        report_model, index_directory, get_excluded_ids=lambda: {ranked_ids[0], "unknown"}
    )
    assert get_hit_ids(excluding_retriever.search(text, k=3)) == ranked_ids[1:4]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "empty"),
        ({"text": " \n"}, "empty"),
        ({"text": "x", "images": [b"x"]}, "not both"),
        ({"text": "x", "k": 0}, "at least one"),
        ({"text": "x", "max_distance": float("nan")}, "max_distance"),
        ({"text": "x", "labels": ["no such"]}, "Labels in the index"),
        ({"text": "x" * 100_001}, "limit"),
        ({"text": "\ud800"}, "Unicode"),
        ({"images": "missing.png"}, "does not exist"),
        ({"images": [b"words"]}, "is not a JPEG"),
        ({"images": [3]}, "got int"),
        ({"text": "x", "id": "a"}, "not both"),
        ({"id": "no such"}, "No indexed record has the id"),
        ({"text": "x", "offset": -1}, "negative"),
        ({"text": "x", "target": "videos"}, "target"),
        ({"text": "x", "target": "texts", "explain": True}, "within one modality"),
        ({"text": "x", "where": "site=A"}, "no metadata column 'site'"),
    ],
)
def test_invalid_query_raises_an_error_with_the_cause(report_retriever, query, message):
    with pytest.raises(InputError, match=message):
        report_retriever.search(**query)


def test_content_is_returned_only_if_it_matches_the_index(
    report_model, report_data, index_directory, query_record, tmp_path
):
    manifest = shutil.copytree(report_data, tmp_path / "data") / "manifest.jsonl"
    retriever = build_retriever(report_model, index_directory, dataset_source=str(manifest))
    original = retriever.search(query_record.text, k=4)
    hit_ids = get_hit_ids(original)
    rows = {row["id"]: row for row in map(json.loads, manifest.read_bytes().splitlines())}
    assert [hit["content"]["text"] for hit in original["results"]] == [rows[hit_id]["text"] for hit_id in hit_ids]

    changed_text_id, changed_image_id, removed_id, _ = hit_ids
    rows[changed_text_id]["text"] = "Corrected."
    (manifest.parent / rows[changed_image_id]["images"][0]).write_bytes(b"another image")
    del rows[removed_id]
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows.values()))
    *changed_hits, unchanged_hit = retriever.search(query_record.text, k=4)["results"]
    assert unchanged_hit == original["results"][3]
    notices = ("text has changed", "images have moved or changed", "was removed")
    for hit, notice in zip(changed_hits, notices, strict=True):
        assert hit["content"] is None
        assert notice in hit["notice"]

    for break_manifest, notice in (
        (lambda: manifest.write_bytes(b"\xff"), "no longer be read"),
        (manifest.unlink, "has moved"),
    ):
        break_manifest()
        result = retriever.search(query_record.text, k=4)
        assert get_hit_ids(result) == hit_ids
        assert notice in result["notice"]


def test_evaluation_scores_the_same_reranked_order_as_search(procedure_model, reranking_retriever):
    records = procedure_model.dataset.get_split("test")
    depth = reranking_retriever.embedder.rerank_depth
    evaluator = score_records(reranking_retriever.embedder, records, reranking_retriever.index)
    queries_by_direction = {
        "t2i": [{"text": record.steps, "title": record.title} for record in records],
        "i2t": [{"images": get_image_paths(record)} for record in records],
    }
    for direction, queries in queries_by_direction.items():
        ranks = evaluator.served_scores[f"median_rank_{direction}"]
        assert ranks.tolist() != evaluator.first_stage_scores[f"median_rank_{direction}"].tolist()
        results = reranking_retriever.search_batch(queries, k=depth)
        for record, rank, result in zip(records, ranks, results, strict=True):
            assert [*get_hit_ids(result), record.id].index(record.id) + 1 == min(rank, depth + 1)


def test_hit_has_the_same_distance_and_explanation_as_match(procedure_model, reranking_retriever):
    records = {record.id: record for record in procedure_model.dataset.get_split("test")}
    query = next(iter(records.values()))
    result = reranking_retriever.search(query.steps, query.title, k=8, explain=True)
    scores = [hit["score"] for hit in result["results"]]
    assert result["reranked"]
    assert scores == sorted(scores, reverse=True)
    for hit in result["results"][::7]:
        match = reranking_retriever.explain(query.steps, get_image_paths(records[hit["id"]]), query.title)
        assert match["distance"] == pytest.approx(hit["distance"], rel=1e-2)
        assert match["explanation"] == hit["explanation"]
        assert match["match"] == (match["distance"] <= match["threshold"])


def test_metadata_is_returned_filtered_and_described(report_model, query_record, tmp_path):
    records = [
        replace(record, metadata={"site": "ABC"[row % 3], "age": row})
        for row, record in enumerate(report_model.dataset.records[:12])
    ]
    export_records(report_model, tmp_path, records)
    retriever = build_retriever(report_model, tmp_path, get_excluded_ids=lambda: {records[11].id})
    hits = retriever.search(query_record.text, k=20, content=False)["results"]
    assert {hit["id"]: hit["metadata"] for hit in hits} == {record.id: record.metadata for record in records[:11]}
    filtered = retriever.search(query_record.text, where={"site": ["A", "C"], "age": {"gt": 3}}, content=False)
    assert filtered["results"] == [hit for hit in hits if hit["metadata"]["age"] in (5, 6, 8, 9)]
    assert retriever.describe_metadata() == {
        "site": {"type": "text", "values": ["A", "B", "C"], "min": "A", "max": "C"},
        "age": {"type": "number", "values": list(range(11)), "min": 0, "max": 10},
    }
    with pytest.raises(InputError, match="No indexed record has the id"):
        retriever.search(id=records[11].id)


@pytest.mark.parametrize(("target", "direction"), [("images", "i2i"), ("texts", "t2t")])
def test_search_by_id_is_a_search_within_one_modality_without_the_record(
    procedure_model, reranking_retriever, target, direction
):
    record = procedure_model.dataset.get_split("test")[0]
    content = (
        {"images": get_image_paths(record)} if target == "images" else {"text": record.steps, "title": record.title}
    )
    by_content = reranking_retriever.search(**content, target=target, k=5)
    by_id = reranking_retriever.search(id=record.id, target=target, k=4)
    assert get_hit_ids(by_content) == [record.id, *get_hit_ids(by_id)]
    assert [(result["direction"], result["reranked"]) for result in (by_content, by_id)] == [(direction, False)] * 2


def test_search_by_id_uses_the_only_modality_that_a_record_has(report_model, tmp_path):
    first, *others = report_model.dataset.records[:6]
    retriever = build_retriever(
        report_model, export_records(report_model, tmp_path, [replace(first, images=()), *others])
    )
    result = retriever.search(id=first.id)
    assert (result["direction"], get_hit_ids(result)) == ("t2i", get_hit_ids(retriever.search(first.text)))


@pytest.mark.parametrize("page_size", [2, 3])
def test_reranked_pages_return_every_record_once(procedure_model, reranking_retriever, page_size, monkeypatch):
    monkeypatch.setattr(reranking_retriever.embedder, "rerank_depth", 5)
    records = procedure_model.dataset.get_split("test")
    hit_ids = []
    offset = 0
    while offset is not None:
        result = reranking_retriever.search(records[0].steps, k=page_size, offset=offset, content=False)
        assert result["results"]
        hit_ids += get_hit_ids(result)
        offset = result["next_offset"]
    assert sorted(hit_ids) == [record.id for record in records]
    reranked_ids = get_hit_ids(reranking_retriever.search(records[0].steps, k=5))
    assert [hit_id for hit_id in hit_ids[:6] if hit_id in reranked_ids] == reranked_ids


def test_queries_get_the_out_of_distribution_score_of_their_own_modality(report_model, index_directory, query_record):
    snapshot = Snapshot.from_dataset(report_model.dataset, signatures={})
    retriever = build_retriever(report_model, index_directory, get_snapshot=lambda: snapshot)
    images = get_image_paths(query_record)
    expected = {}
    for modality, record in ("images", query_record), ("texts", Record("", text="Unrelated.")):
        index = retriever.index[modality]
        detector = OutlierDetector.from_index(
            index.ids, lambda rows, index=index: index.read_states(rows).states, snapshot
        )
        (expected[modality],) = detector.score_queries(retriever.embedder.encode(modality, [record]).states)
    assert expected["images"] != expected["texts"]
    results = retriever.search_batch([{"images": images}, {"text": "Unrelated."}, {"id": query_record.id}])
    assert [result["out_of_distribution"] for result in results] == [expected["images"], expected["texts"], None]
    assert retriever.match("Unrelated.", images)["out_of_distribution"] == expected
