"""Likely label errors, found by out-of-fold predictions: no probe is fitted on the group that it predicts."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import normalize

from diptych.evaluation.relevance import Relevance

_FOLD_COUNT = 5
_MAX_TRAINING_RECORDS = 3000
_RIDGE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)


class SuspectLabel(TypedDict):
    """A record whose most likely class is not one of its labels."""

    id: str
    labels: list[str]
    predicted: str
    score: float
    """The predicted class's score minus that of the record's best label. Near 1 means high confidence."""


def find_suspect_labels(ids: Sequence[str], features: Sequence[np.ndarray], relevance: Relevance) -> list[SuspectLabel]:
    """Return the labeled records whose out-of-fold prediction contradicts their labels, most suspect first.

    Args:
        ids: The id of each of N records.
        features: The (N, D) embeddings of each modality. A wrong label that they have memorized is not found.
        relevance: Supplies the labels and the groups.
    """
    rows = np.flatnonzero(relevance.labels.any(axis=1))
    labels = relevance.labels[rows]
    groups = relevance.groups[rows]
    if labels.shape[1] < 2 or len(np.unique(groups)) < _FOLD_COUNT:
        return []
    inputs = np.hstack([normalize(matrix[rows] - matrix[rows].mean(axis=0)) for matrix in features])
    scores = np.empty(labels.shape)
    rng = np.random.default_rng(0)
    for train_rows, held_out_rows in GroupKFold(_FOLD_COUNT).split(inputs, groups=groups):
        train_rows = rng.permutation(train_rows)[:_MAX_TRAINING_RECORDS]
        probe = RidgeCV(_RIDGE_PENALTIES).fit(inputs[train_rows], labels[train_rows].astype(np.float32))
        scores[held_out_rows] = probe.predict(inputs[held_out_rows])
    margins = scores.max(axis=1) - np.where(labels, scores, -np.inf).max(axis=1)
    return [
        {
            "id": ids[rows[index]],
            "labels": relevance.get_label_names(rows[index]),
            "predicted": relevance.label_names[scores[index].argmax()],
            "score": float(margins[index]),
        }
        for index in np.argsort(-margins, kind="stable")
        if margins[index] > 0
    ]
