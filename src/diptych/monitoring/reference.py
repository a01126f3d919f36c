"""The distance from a model's data, which outlier scores and drift tests share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from diptych.models.descriptors import get_descriptors
from diptych.models.ragged import FeatureBatch
from diptych.monitoring.sampling import get_group_keys

_NEIGHBOR_COUNT = 5
# The ridge term of the covariance, as a fraction of its mean eigenvalue.
_SHRINKAGE = 0.1
_MIN_VARIANCE = 1e-12


def compute_distances(queries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return Euclidean distances. Shapes: (Q, D), (N, D) -> (Q, N)."""
    squared = np.einsum("qd,qd->q", queries, queries)[:, None] + np.einsum("nd,nd->n", vectors, vectors)
    return np.sqrt(np.maximum(squared - 2 * queries @ vectors.T, 0))


@dataclass(frozen=True, eq=False)
class Sample:
    """The (N, D) descriptors of N records, and the group key of each."""

    descriptors: np.ndarray
    groups: Sequence[str]

    def __len__(self) -> int:
        return len(self.descriptors)

    @classmethod
    def from_states(cls, states: FeatureBatch, frame: pd.DataFrame) -> Self:
        """Build the sample of the snapshot rows in `frame` from their index `states`."""
        return cls(get_descriptors(states).numpy(), get_group_keys(frame).tolist())


class Reference:
    """Measures distances to a sample of a model's data, in the Mahalanobis metric of that sample.

    Whitening gives weight to the directions in which the data hardly varies, where a new scanner's images differ.
    """

    def __init__(self, sample: Sample) -> None:
        self._groups = sample.groups
        self._mean = sample.descriptors.mean(axis=0, dtype=np.float64)
        centered = sample.descriptors - self._mean
        variances, axes = np.linalg.eigh(centered.T @ centered / len(sample))
        self._whitening = axes / np.sqrt(variances + max(_SHRINKAGE * variances.mean(), _MIN_VARIANCE))
        self._vectors = self.whiten_descriptors(sample.descriptors)

    def whiten_descriptors(self, descriptors: np.ndarray) -> np.ndarray:
        """Map (N, D) descriptors to vectors whose Euclidean distances are the Mahalanobis distances."""
        return (descriptors - self._mean) @ self._whitening

    def compute_neighbor_distances(self, descriptors: np.ndarray, groups: Sequence[str] | None = None) -> np.ndarray:
        """Return each record's mean distance to its nearest neighbors outside its own group. Shapes: (N, D) -> (N,)."""
        distances = compute_distances(self.whiten_descriptors(descriptors), self._vectors)
        if groups is not None:
            codes, _ = pd.factorize(np.array([*groups, *self._groups], object))
            # Mask with the median: infinity would reach the mean if too few neighbors are outside the group.
            distances[codes[: len(groups), None] == codes[len(groups) :]] = np.median(distances)
        count = min(_NEIGHBOR_COUNT, len(self._vectors))
        return np.partition(distances, count - 1, axis=1)[:, :count].mean(axis=1)
