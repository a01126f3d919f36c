import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from diptych.data.records import Record
from diptych.encoders import preprocessing
from diptych.encoders.runtimes import selection
from diptych.encoders.sources import bundle_encoders
from diptych.encoders.specs import FEATURES_FORMAT
from diptych.errors import IntegrityError
from diptych.retrieval.embedder import Embedder, ImageClassifier
from diptych.retrieval.encoded_batch import EncodedBatch
from diptych.utils.paths import get_local_cache_directory


@pytest.fixture(scope="module", params=["report_model", "procedure_model"])
def trained(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def embedder(trained):
    return Embedder.load(trained.model, cached=False)


@pytest.fixture(scope="module")
def procedure_embedder(procedure_model):
    return Embedder.load(procedure_model.model, cached=False)


def test_embeddings_are_independent_of_labels_and_ingredients(trained, embedder):
    records = trained.dataset.get_split("test")[:8]
    stripped = [replace(record, labels=(), ingredients=(), image_ingredients=()) for record in records]
    permuted = [
        replace(record, labels=other.labels, ingredients=other.ingredients)
        for record, other in zip(records, records[::-1], strict=True)
    ]
    for embed in embedder.embed_images, embedder.embed_texts:
        np.testing.assert_array_equal(embed(stripped), embed(records))
        np.testing.assert_array_equal(embed(permuted), embed(records))


def test_each_modality_is_independent_of_the_other(trained, embedder):
    records = trained.dataset.get_split("test")[:8]
    swapped = [replace(record, images=other.images) for record, other in zip(records, records[::-1], strict=True)]
    texts = embedder.embed_texts(records)
    images = embedder.embed_images(records)
    np.testing.assert_array_equal(embedder.embed_texts(swapped), texts)
    np.testing.assert_array_equal(embedder.embed_texts([replace(record, images=()) for record in records]), texts)
    np.testing.assert_allclose(embedder.embed_images(swapped), images[::-1], atol=1e-4)
    np.testing.assert_array_equal(embedder.embed_images([Record("", record.images) for record in records]), images)


def test_an_embedding_does_not_depend_on_its_batch(trained, embedder):
    records = trained.dataset.records[:9]
    for embed in embedder.embed_images, embedder.embed_texts:
        np.testing.assert_allclose(np.concatenate([embed([record]) for record in records]), embed(records), atol=1e-4)


def test_uncached_queries_match_cached_embeddings_and_write_no_cache_file(trained, embedder):
    records = trained.dataset.records[:6]
    np.testing.assert_allclose(
        embedder.embed_images(records), Embedder.load(trained.model).embed_images(records), atol=1e-4
    )
    cached_paths = set(get_local_cache_directory().glob("features/*/*"))
    embedder.embed_texts([Record("", text="A query that nobody asked before.")])
    assert set(get_local_cache_directory().glob("features/*/*")) == cached_paths


def test_queries_of_any_shape_are_finite(trained, embedder):
    photos = [image for record in trained.dataset.records for image in record.images]
    images = embedder.encode("images", [Record("", tuple(photos[:count])) for count in (1, 2, 30)])
    text_records = [Record("", text=text) for text in ("Serve.", "?!", "未见结节。", "word " * 2000)]
    texts = embedder.encode("texts", [*text_records, Record("", steps=("Stir.",) * 40, title="Nothing")])
    pairs = np.array([(text, image) for text in range(len(texts)) for image in range(len(images))])
    assert np.isfinite(embedder.compute_pair_distances(texts, images, pairs)).all()
    explanations = [embedder.explain(texts.select_rows([text]), images.select_rows([image])) for text, image in pairs]
    json.dumps(explanations, allow_nan=False)


def test_serialized_states_give_the_same_distances_and_explanations(trained, embedder):
    records = trained.dataset.get_split("test")[:3]
    batches = [embedder.encode(modality, records) for modality in ("texts", "images")]
    restored = [EncodedBatch.from_serialized_states(batch.serialize_states()) for batch in batches]
    pairs = np.array([[0, 1], [2, 2]])
    np.testing.assert_array_equal(
        embedder.compute_pair_distances(*restored, pairs), embedder.compute_pair_distances(*batches, pairs)
    )
    assert embedder.explain(*restored) == embedder.explain(*batches)


def test_no_records_give_an_empty_batch(embedder):
    batch = embedder.encode("images", [])
    assert batch.vectors.shape == (0, embedder.dimensions)
    assert batch.serialize_states() == []


def test_true_pairs_match_more_often_than_mismatched_pairs(trained, embedder):
    records = trained.dataset.get_split("val")
    texts = embedder.encode("texts", records)
    images = embedder.encode("images", records)

    def compute_match_rate(shift):
        decisions = [
            embedder.match(texts.select_rows([row]), images.select_rows([(row + shift) % len(records)]))
            for row in range(len(records))
        ]
        return np.mean([decision["match"] for decision in decisions])

    assert compute_match_rate(shift=0) > compute_match_rate(shift=1)


def test_procedure_embeddings_depend_on_order(procedure_model, procedure_embedder):
    record = max(procedure_model.dataset.records, key=lambda record: len(record.images))
    reversed_record = replace(record, steps=record.steps[::-1], images=record.images[::-1])
    for embed in procedure_embedder.embed_texts, procedure_embedder.embed_images:
        embeddings = embed([record, record, reversed_record, procedure_model.dataset.records[-1]])
        rounding_error, order_distance, content_distance = np.linalg.norm(embeddings[1:] - embeddings[0], axis=1)
        assert order_distance > max(100 * rounding_error, 0.01 * content_distance, 0.001)


def test_steps_in_one_text_equal_steps_in_a_list(procedure_embedder):
    steps = ("Chop 1.5 cups of onion.", "Fry it!", "Serve.")
    np.testing.assert_allclose(
        *procedure_embedder.embed_texts([Record("", steps=steps), Record("", text=" ".join(steps))]), atol=1e-4
    )


def test_an_explanation_names_each_steps_ingredients(procedure_model, procedure_embedder):
    record = procedure_model.dataset.get_split("train")[0]
    name = record.ingredients[0]
    text = procedure_embedder.encode("texts", [Record("", steps=("Heat a pan.", f"Add the {name.upper()}."))])
    explanation = procedure_embedder.explain(text, procedure_embedder.encode("images", [record]))
    assert explanation["steps"] == [{"step": 1, "ingredients": []}, {"step": 2, "ingredients": [name]}]
    aligned_steps = [photo["step"] for photo in explanation["photos"]]
    assert len(aligned_steps) == len(record.images)
    assert aligned_steps == sorted(aligned_steps)
    assert set(aligned_steps) <= {1, 2}


def test_changed_preprocessing_fails_the_self_test(report_model, monkeypatch):
    monkeypatch.setattr(selection, "load_pixels", lambda *arguments: preprocessing.load_pixels(*arguments)[..., ::-1])
    with pytest.raises(IntegrityError, match="probe images"):
        Embedder.load(report_model.model, cached=False).embed_images(report_model.dataset.records[:1])


def test_bundled_encoders_are_used_and_checked(report_model, tmp_path):
    bundle_encoders(FEATURES_FORMAT.read(report_model.features)["encoders"], tmp_path)
    records = report_model.dataset.records[:2]
    np.testing.assert_array_equal(
        Embedder.load(report_model.model, encoders=tmp_path).embed_texts(records),
        Embedder.load(report_model.model).embed_texts(records),
    )
    shutil.copyfile(tmp_path / "resnet/model.safetensors", tmp_path / "siglip/model.safetensors")
    with pytest.raises(IntegrityError, match=r"model\.safetensors"):
        Embedder.load(report_model.model, encoders=tmp_path)


def test_classifier_runs_without_the_retrieval_model(report_model):
    (probabilities,) = ImageClassifier(report_model.classifier).classify(report_model.dataset.records[0].images[:1])
    assert set(probabilities) == {
        label for record in report_model.dataset.get_split("train") for label in record.labels
    }
    assert sum(probabilities.values()) == pytest.approx(1)
