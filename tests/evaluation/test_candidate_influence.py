import numpy as np
import pytest
from support.distance_matrices import score_distances

from diptych.data.records import Record
from diptych.evaluation.metrics import DIRECTIONS, get_candidate_effects
from diptych.evaluation.relevance import Relevance

METRICS = "map", "map_at_50", "mrr", "recall_at_1", "recall_at_5"
RECORD_COUNT = 70


@pytest.mark.parametrize("labeled_fraction", [0, 0.7, 1])
@pytest.mark.parametrize("label_pool", ["abc", "aaaaab"])
def test_effects_match_rescoring_without_each_candidate(label_pool, labeled_fraction, monkeypatch):
    monkeypatch.setattr("diptych.evaluation.distances._MAX_BLOCK_ELEMENTS", 1000)
    rng = np.random.default_rng(0)
    records = []
    for row in range(RECORD_COUNT):
        labels = tuple(set(rng.choice(list(label_pool), 2)))
        is_labeled = row < labeled_fraction * RECORD_COUNT
        records.append(Record(str(row), labels=labels if is_labeled else (), group=str(row // 2)))
    relevance = Relevance.from_records(records)
    # Few distinct distances, so that there are many ties.
    distances = rng.integers(40, size=(RECORD_COUNT, RECORD_COUNT)) - 10.0 * np.eye(RECORD_COUNT)
    scores = score_distances(distances, relevance, effects="map")
    for candidate in range(RECORD_COUNT):
        other_rows = np.delete(np.arange(RECORD_COUNT), candidate)
        scores_without = score_distances(distances[np.ix_(other_rows, other_rows)], relevance.select_rows(other_rows))
        is_other_group = relevance.groups[other_rows] != relevance.groups[candidate]
        for name in (f"{metric}_{direction}" for metric in METRICS for direction in DIRECTIONS):
            differences = (scores[name][other_rows] - scores_without[name]) * is_other_group
            assert get_candidate_effects(scores, name)[candidate] == pytest.approx(differences.sum(), abs=1e-5)
            if name == "map_i2t":
                for label, has_label in enumerate(relevance.labels[other_rows].T):
                    expected = differences[has_label].sum()
                    assert get_candidate_effects(scores, name, label)[candidate] == pytest.approx(expected, abs=1e-5)
