"""Per-class average precision and decision thresholds, from validation scores."""

import numpy as np
import torch
from sklearn.metrics import precision_recall_curve
from torch import Tensor

_MIN_POSITIVES_PER_CLASS = 5


def compute_average_precisions(scores: Tensor, labels: Tensor) -> Tensor:
    """Compute each class's average precision.

    This equals `sklearn.metrics.average_precision_score`, which is ten times slower with 2,000 classes. It runs after
    every epoch.

    Args:
        scores: (N, C). Higher means positive.
        labels: (N, C) booleans.

    Returns:
        (C,) values, NaN for a class without positives.
    """
    _, true_positives, predicted_positives = _count_at_thresholds(scores, labels)
    new_true_positives = true_positives.diff(dim=1, prepend=torch.zeros_like(true_positives[:, :1]))
    return (new_true_positives * true_positives / predicted_positives).sum(1) / labels.sum(0)


def select_class_thresholds(scores: Tensor, labels: Tensor) -> Tensor:
    """Select each class's F1-maximizing threshold. Classes with few positives share the micro-F1 threshold.

    Args:
        scores: (N, C). A score at or above the threshold is predicted positive.
        labels: (N, C) booleans.

    Returns:
        (C,) thresholds, all 0 if `labels` has no positives.
    """
    shared_threshold = _select_f1_threshold(scores.flatten(), labels.flatten()) if labels.any() else 0.0
    thresholds = torch.full((scores.shape[1],), shared_threshold)
    for column in (labels.sum(0) >= _MIN_POSITIVES_PER_CLASS).nonzero()[:, 0]:
        thresholds[column] = _select_f1_threshold(scores[:, column], labels[:, column])
    return thresholds


def select_match_threshold(distances: Tensor, is_match: Tensor) -> tuple[float, float]:
    """Select the distance threshold that maximizes balanced accuracy.

    Args:
        distances: (P,) pair distances. A distance at or below the threshold is predicted a match.
        is_match: (P,) booleans.

    Returns:
        The threshold, midway between two observed distances, and its balanced accuracy.
    """
    counts = _count_at_thresholds(-distances[:, None], is_match[:, None])
    sorted_scores, true_positives, predicted_positives = (tensor[0] for tensor in counts)
    true_positive_rates = true_positives / is_match.sum()
    false_positive_rates = (predicted_positives - true_positives) / (~is_match).sum().clamp(min=1)
    accuracies = (true_positive_rates + 1 - false_positive_rates) / 2
    best_index = int(accuracies.argmax())
    next_index = min(int(predicted_positives[best_index]), len(sorted_scores) - 1)
    return -float(sorted_scores[best_index] + sorted_scores[next_index]) / 2, float(accuracies[best_index])


def _select_f1_threshold(scores: Tensor, labels: Tensor) -> float:
    """Return the highest of the thresholds that maximize F1."""
    precisions, recalls, thresholds = precision_recall_curve(labels.numpy(), scores.numpy())
    f1_scores = 2 * precisions * recalls / np.maximum(precisions + recalls, np.finfo(float).tiny)
    # In float32, equal F1 scores compare equal despite float64 rounding. The last point has no threshold.
    f1_scores = f1_scores[:-1].astype(np.float32)
    return float(thresholds[f1_scores == f1_scores.max()].max())


def _count_at_thresholds(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scores in descending order, and the true and predicted positives with each as the threshold.

    The arguments are (N, C), and the results are (C, N).
    """
    sorted_scores, order = scores.T.contiguous().sort(dim=1, descending=True)
    predicted_positives = torch.searchsorted(-sorted_scores, -sorted_scores, right=True)
    true_positives = labels.T.gather(1, order).cumsum(1).gather(1, predicted_positives - 1)
    return sorted_scores, true_positives, predicted_positives
