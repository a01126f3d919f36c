import itertools
import tracemalloc

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score
from support.distance_matrices import score_distances

from diptych.data.records import ImageRef, Record
from diptych.evaluation import metrics
from diptych.evaluation.distances import Reranker
from diptych.evaluation.metrics import compute_random_baseline, score_queries
from diptych.evaluation.relevance import Relevance

BLOCK_SIZE_TARGET = "diptych.evaluation.distances._MAX_BLOCK_ELEMENTS"


def build_records(label_sets, texts=None, image_hashes=None):
    """Build one record per entry of `label_sets`. Texts and images are distinct by default."""
    rows = range(len(label_sets))
    return [
        Record(str(row), (ImageRef(str(image_hash)),), str(text), labels=tuple(labels))
        for row, labels, text, image_hash in zip(rows, label_sets, texts or rows, image_hashes or rows, strict=True)
    ]


def build_relevance(label_sets, texts=None, image_hashes=None):
    return Relevance.from_records(build_records(label_sets, texts, image_hashes))


def sample_records(rng, record_count):
    """Sample records with 0 to 2 labels, some with duplicate texts or images."""
    label_sets = [rng.choice(list("abcde"), rng.integers(3), replace=False).tolist() for _ in range(record_count)]
    texts, image_hashes = rng.integers(2 * record_count, size=(2, record_count)).tolist()
    return build_records(label_sets, texts, image_hashes)


def sample_relevance(rng, record_count):
    return Relevance.from_records(sample_records(rng, record_count))


def compute_distances(queries, candidates):
    return np.linalg.norm(queries[:, None] - candidates, axis=2)


def assert_scores_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in actual:
        np.testing.assert_allclose(actual[name], expected[name], err_msg=name)


def test_scores_match_a_hand_computed_example():
    distances = np.array([[2.0, 1, 3], [1, 2, 3], [2, 3, 1]])
    scores = score_distances(distances, build_relevance(["a", "b", "a"]))
    assert scores["map_i2t"] == pytest.approx([(1 / 2 + 2 / 3) / 2, 1 / 2, 1])
    assert scores["median_rank_i2t"].tolist() == [2, 2, 1]
    # Text 0 is equally far from image 0 and image 2, and ties are broken pessimistically.
    assert scores["median_rank_t2i"].tolist() == [3, 2, 1]
    assert scores["map_t2i"] == pytest.approx([(1 / 2 + 2 / 3) / 2, 1 / 2, (1 + 2 / 3) / 2])


def test_record_with_duplicate_text_or_images_is_a_correct_result():
    relevance = build_relevance(["", "", ""], texts=["x", "x", "y"], image_hashes=["p", "q", "q"])
    distances = np.array([[9.0, 2, 1], [5, 9, 1], [1, 1, 9]])
    assert score_distances(distances, relevance)["median_rank_i2t"].tolist() == [2, 1, 2]


def test_map_at_k_divides_by_k_if_more_candidates_are_relevant():
    relevance = build_relevance(["a"] * 60 + ["b"] * 60)
    distances = np.ones((120, 120))
    distances[0, 0] = 0
    assert score_distances(distances, relevance)["map_at_50_i2t"][0] == pytest.approx(1 / 50)


def test_scores_match_trec_eval_and_scikit_learn_across_blocks(monkeypatch):
    monkeypatch.setattr(BLOCK_SIZE_TARGET, 700)
    rng = np.random.default_rng(0)
    records = sample_records(rng, 90)
    images = rng.normal(size=(90, 6))
    texts = images + rng.normal(size=(90, 6))
    scores = score_queries(images, texts, Relevance.from_records(records))

    def is_same_pair(query, candidate):
        return query.text == candidate.text or query.images == candidate.images

    def is_relevant(query, candidate):
        return bool({*query.labels} & {*candidate.labels}) if query.labels else is_same_pair(query, candidate)

    qrels = {query.id: {other.id: 1 for other in records if is_same_pair(query, other)} for query in records}
    for direction, distances in (("i2t", compute_distances(images, texts)), ("t2i", compute_distances(texts, images))):
        run = {query.id: {other.id: -distances[int(query.id), int(other.id)] for other in records} for query in records}
        trec_scores = pytrec_eval.RelevanceEvaluator(qrels, {"recip_rank", "success"}).evaluate(run)
        for row, query in enumerate(records):
            assert scores[f"mrr_{direction}"][row] == pytest.approx(trec_scores[query.id]["recip_rank"])
            for depth in (1, 5, 10):
                assert scores[f"recall_at_{depth}_{direction}"][row] == trec_scores[query.id][f"success_{depth}"]
            expected = average_precision_score([is_relevant(query, other) for other in records], -distances[row])
            assert scores[f"map_{direction}"][row] == pytest.approx(expected)


def test_random_baseline_is_the_mean_over_all_permutations():
    relevance = build_relevance(["a", "a", "ab", "b", ""], texts=["x", "x", "y", "z", "w"])
    all_scores = [score_distances(np.tile(order, (5, 1)), relevance) for order in itertools.permutations(range(5))]
    for name, expected in compute_random_baseline(relevance).items():
        if name.endswith("i2t"):
            aggregate = np.median if name.startswith("median") else np.mean
            assert aggregate([scores[name] for scores in all_scores], axis=0) == pytest.approx(expected), name


def test_random_baseline_of_map_at_k_matches_random_rankings():
    rng = np.random.default_rng(0)
    relevance = sample_relevance(rng, 600)
    simulated = score_distances(rng.random((600, 600)), relevance)["map_at_50_i2t"].mean()
    assert simulated == pytest.approx(compute_random_baseline(relevance)["map_at_50_i2t"].mean(), abs=0.006)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 70))
def test_constant_embeddings_never_exceed_the_random_baseline(seed, record_count):
    rng = np.random.default_rng(seed)
    relevance = sample_relevance(rng, record_count)
    images, texts = np.repeat(rng.normal(size=(2, 1, 33)), record_count, axis=1).astype(np.float32)
    baseline = compute_random_baseline(relevance)
    for name, values in score_queries(images, texts, relevance).items():
        deficits = values - baseline[name] if name.startswith("median") else baseline[name] - values
        assert (deficits > -1e-9).all(), name


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(-1000, 1000))
def test_scores_are_invariant_to_row_order_and_a_distance_offset(seed, record_count, offset):
    rng = np.random.default_rng(seed)
    relevance = sample_relevance(rng, record_count)
    distances = rng.integers(5, size=(record_count, record_count))
    order = rng.permutation(record_count)
    scores = score_distances(distances, relevance)
    permuted_scores = score_distances(distances[order][:, order] + offset, relevance.select_rows(order))
    assert_scores_close(permuted_scores, {name: values[order] for name, values in scores.items()})


def test_scores_are_invariant_to_a_large_translation():
    rng = np.random.default_rng(1)
    relevance = sample_relevance(rng, 50)
    images, texts = rng.normal(size=(2, 50, 8))
    assert_scores_close(score_queries(images + 1e4, texts + 1e4, relevance), score_queries(images, texts, relevance))


def test_non_finite_vector_scores_nan():
    vectors = np.array([[0.0], [np.nan]])
    assert np.isnan(metrics.compute_primary_score(vectors, vectors, build_relevance("ab"), "report"))


@pytest.mark.parametrize("depth", [4, 30, 100])
def test_reranker_reorders_only_the_shortlist(depth):
    rng = np.random.default_rng(2)
    relevance = sample_relevance(rng, 30)
    images, texts = rng.normal(size=(2, 30, 4))
    reranker_distances = rng.normal(size=(30, 30))
    reranker = Reranker(lambda pairs: reranker_distances[pairs[:, 1], pairs[:, 0]], depth)
    scores = score_queries(images, texts, relevance, reranker=reranker)
    for direction, first_stage, second_stage in (
        ("i2t", compute_distances(images, texts), reranker_distances),
        ("t2i", compute_distances(texts, images), reranker_distances.T),
    ):
        is_shortlisted = first_stage.argsort().argsort() < depth
        expected = score_distances(np.where(is_shortlisted, second_stage - 100, first_stage), relevance)
        for name in ("map", "mrr"):
            np.testing.assert_allclose(scores[f"{name}_{direction}"], expected[f"{name}_i2t"])


@pytest.mark.parametrize(
    ("label_sets", "kind", "expected"),
    [("ab", "report", "map"), ("aa", "report", "mrr"), (["", ""], "report", "mrr"), ("ab", "procedure", "mrr")],
)
def test_primary_metric_is_map_only_for_reports_with_several_labels(label_sets, kind, expected):
    assert metrics.select_primary_metric(build_relevance(label_sets), kind) == expected


def test_precision_at_recall_levels():
    vectors = np.array([[0.0], [1], [3]])
    precisions = metrics.compute_precision_at_recall(vectors, vectors, build_relevance("aba"), np.array([0.5, 1]))
    assert precisions == pytest.approx([1, (2 / 3 + 1 + 2 / 3) / 3])


def test_bags_are_seeded_and_only_for_large_sets():
    assert not list(metrics.iter_bags(1000))
    bags = list(metrics.iter_bags(1001))
    assert [len(set(bag)) for bag in bags] == [1000] * 10
    np.testing.assert_array_equal(bags, list(metrics.iter_bags(1001)))


def test_scoring_allocates_no_square_matrix(monkeypatch):
    monkeypatch.setattr(BLOCK_SIZE_TARGET, 1 << 15)
    rng = np.random.default_rng(0)
    relevance = sample_relevance(rng, 2000)
    images, texts = rng.normal(size=(2, 2000, 4))
    tracemalloc.start()
    score_queries(images, texts, relevance)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2000 * 2000
