import numpy as np
import pytest

from diptych.data.records import Record
from diptych.evaluation.distances import Reranker
from diptych.evaluation.error_analysis import count_label_confusions, count_wins_and_losses, find_worst_queries
from diptych.evaluation.evaluator import RetrievalEvaluator
from diptych.evaluation.label_errors import find_suspect_labels
from diptych.evaluation.relevance import Relevance

IDS = list("abcd")
TEXTS = np.array([[0.0], [1], [10], [11]])
IMAGES = np.array([[0.0], [9], [10], [11]])  # The images of "b" lie among the other class.


def build_evaluator(images, reranker=None):
    records = [Record(record_id, labels=(label,)) for record_id, label in zip(IDS, "xxyy", strict=True)]
    return RetrievalEvaluator(Relevance.from_records(records), (images, TEXTS), None, reranker, "map")


def test_worst_query_lists_its_retrieved_records():
    (query,) = find_worst_queries(build_evaluator(IMAGES), IDS, 1)
    assert (query["id"], query["direction"], query["labels"], query["rank"]) == ("b", "i2t", ["x"], 3)
    assert query["score"] == pytest.approx((1 / 3 + 2 / 4) / 2)
    hits = [(hit["id"], hit["distance"], hit["relevant"]) for hit in query["retrieved"]]
    assert hits == [("c", 1, False), ("d", 2, False), ("b", 8, True), ("a", 9, True)]


def test_retrieved_records_are_in_reranked_order():
    reranker = Reranker(lambda pairs: -pairs[:, 0].astype(float), depth=4)  # Prefers the later text.
    queries = find_worst_queries(build_evaluator(IMAGES, reranker), IDS, 8)
    query = next(query for query in queries if (query["id"], query["direction"]) == ("a", "i2t"))
    assert ([hit["id"] for hit in query["retrieved"]], query["rank"]) == (list("dcba"), 4)


def test_confusions_and_losses_identify_the_outlier_record():
    evaluator = build_evaluator(IMAGES)
    assert count_label_confusions(evaluator) == {"x": {"x": 3, "y": 1}, "y": {"y": 4}}
    comparison = count_wins_and_losses(evaluator.served_scores, build_evaluator(TEXTS).served_scores, "map", IDS, 1)
    assert (comparison["wins"], comparison["largest_wins"]) == (0, [])
    assert [change["id"] for change in comparison["largest_losses"]] == ["b"]


def test_mislabeled_group_is_detected_out_of_fold():
    rng = np.random.default_rng(0)
    classes = np.arange(40) % 2
    features = rng.normal(size=(40, 200)) + 1.5 * rng.normal(size=(2, 200))[classes]
    labels = classes.copy()
    labels[0] = 1
    # Each patient has three identical records, so a probe fitted on two of them would predict their label.
    records = [Record(str(row), labels=(str(labels[row // 3]),), group=str(row // 3)) for row in range(120)]
    ids = [record.id for record in records]
    suspects = find_suspect_labels(ids, [features.repeat(3, axis=0)], Relevance.from_records(records))
    assert [(suspect["id"], suspect["labels"], suspect["predicted"]) for suspect in suspects] == [
        (record_id, ["1"], "0") for record_id in "012"
    ]
