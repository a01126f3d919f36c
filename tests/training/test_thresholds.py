import pytest
import torch
from sklearn.metrics import average_precision_score

from diptych.training.thresholds import compute_average_precisions, select_class_thresholds, select_match_threshold


def test_average_precision_matches_scikit_learn_with_ties():
    torch.manual_seed(0)
    scores = torch.randint(6, (40, 3)).float()
    labels = torch.rand(40, 3) < 0.3
    expected = average_precision_score(labels, scores, average=None)
    assert compute_average_precisions(scores, labels).tolist() == pytest.approx(expected, rel=1e-5)


def test_thresholds_separate_separable_scores():
    scores = torch.arange(12.0)[:, None] + torch.tensor([0, 100])
    labels = torch.arange(12)[:, None] >= torch.tensor([7, 4])
    assert (scores >= select_class_thresholds(scores, labels)).equal(labels)
    assert select_match_threshold(torch.tensor([1.0, 5, 2, 4]), torch.tensor([True, False, True, False])) == (3, 1)


def test_class_thresholds_maximize_f1_and_rare_classes_share_one():
    torch.manual_seed(0)
    labels = torch.arange(60)[:, None] < torch.tensor([30, 12, 5, 4, 0])
    scores = (2 * torch.randn(60, 5) + 3 * labels).round()

    def search_threshold(scores, labels):
        def compute_f1(threshold):
            is_predicted = scores >= threshold
            return 2 * int((is_predicted & labels).sum()) / int(is_predicted.sum() + labels.sum())

        return max(sorted(scores.unique().tolist(), reverse=True), key=compute_f1)

    per_class = [search_threshold(scores[:, column], labels[:, column]) for column in range(3)]
    assert select_class_thresholds(scores, labels).tolist() == [*per_class, *[search_threshold(scores, labels)] * 2]
    assert select_class_thresholds(scores, torch.zeros_like(labels)).tolist() == [0] * 5
