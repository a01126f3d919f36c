import numpy as np
import pytest

from diptych.data.records import Record
from diptych.evaluation.distances import Reranker
from diptych.evaluation.evaluator import RetrievalEvaluator, summarize_evaluation
from diptych.evaluation.metrics import iter_bags, score_queries
from diptych.evaluation.relevance import Relevance


@pytest.fixture
def evaluator():
    """The re-ranker is an oracle, so its Recall@1 equals the first stage's Recall@5."""
    rng = np.random.default_rng(0)
    image_vectors = rng.normal(size=(90, 4))
    text_vectors = image_vectors + rng.normal(size=(90, 4))
    records = [Record(str(row), labels=("ab"[row % 2],), group=str(row // 3)) for row in range(90)]
    reranker = Reranker(lambda pairs: (pairs[:, 0] != pairs[:, 1]).astype(float), depth=5)
    return RetrievalEvaluator(Relevance.from_records(records), (image_vectors, text_vectors), None, reranker, "mrr")


def test_only_first_stage_metrics_have_no_prefix(evaluator):
    metrics = summarize_evaluation(evaluator, 100)["metrics"]
    assert metrics["recall_at_1_i2t"] < metrics["reranked_recall_at_1_i2t"] == metrics["recall_at_5_i2t"]
    assert metrics["mrr"] == pytest.approx((metrics["mrr_i2t"] + metrics["mrr_t2i"]) / 2)
    assert metrics["baseline_recall_at_10_t2i"] == metrics["chance_recall_at_10_t2i"] == pytest.approx(10 / 90)
    assert "bag_mrr" not in metrics


def test_gain_and_per_label_scores_use_the_reranked_order(evaluator):
    summary = summarize_evaluation(evaluator, 100)
    reranked_mrr = summary["metrics"]["reranked_mrr"]
    assert (summary["records"], summary["groups"], summary["headline"]) == (90, 30, "mrr")
    assert summary["gain_over_baseline"]["value"] == pytest.approx(reranked_mrr - summary["metrics"]["chance_mrr"])
    assert np.mean([label["value"] for label in summary["labels"]]) == pytest.approx(reranked_mrr)


def test_large_set_is_also_scored_as_the_mean_over_bags(evaluator, monkeypatch):
    monkeypatch.setattr("diptych.evaluation.metrics.BAG_SIZE", 30)
    summary = summarize_evaluation(evaluator, 100)
    metrics = summary["metrics"]
    image_vectors, text_vectors = evaluator.vectors
    bags = [
        score_queries(image_vectors[rows], text_vectors[rows], evaluator.relevance.select_rows(rows))
        for rows in iter_bags(90)
    ]
    assert metrics["bag_median_rank_t2i"] == pytest.approx(np.mean([np.median(bag["median_rank_t2i"]) for bag in bags]))
    assert metrics["bag_reranked_recall_at_1_t2i"] == pytest.approx(np.mean([bag["recall_at_5_t2i"] for bag in bags]))
    assert metrics["bag_chance_recall_at_1"] == pytest.approx(1 / 30)
    assert summary["intervals"]["bag_mrr"][0] < metrics["bag_mrr"] < summary["intervals"]["bag_mrr"][1]
