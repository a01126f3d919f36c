"""A two-sample permutation test of whether new records come from the distribution of held-out ones."""

from dataclasses import dataclass

import numpy as np

from diptych.monitoring.reference import Reference, Sample, compute_distances

_PERMUTATION_COUNT = 999
_OUTLIER_QUANTILE = 0.95


@dataclass(frozen=True)
class DriftResult:
    p_value: float
    outlier_fraction: float
    """The fraction of new records whose k-NN distance exceeds the 95th percentile of the held-out records."""


def detect_drift(train: Sample, held_out: Sample, new: Sample) -> DriftResult:
    """Test `new` against `held_out`. Each must have at most one record per group.

    The energy distance detects a shift of most records. Exponential rank scores of the distances to `train` detect
    a few distant outliers. The p-value is the smaller of the two, with a Bonferroni correction.
    """
    reference = Reference(train)
    descriptors = np.concatenate([new.descriptors, held_out.descriptors])
    vectors = reference.whiten_descriptors(descriptors)
    is_new = np.arange(len(vectors)) < len(new)
    weights = np.where(is_new, 1 / len(new), -1 / len(held_out))
    # Row 0 is the observed assignment of records to samples.
    permutations = np.random.default_rng(0).permuted(np.tile(weights, (_PERMUTATION_COUNT, 1)), axis=1)
    assignments = np.vstack([weights, permutations])
    energy_distances = -(assignments @ compute_distances(vectors, vectors) * assignments).sum(axis=1)

    distances = reference.compute_neighbor_distances(descriptors, [*new.groups, *held_out.groups])
    ranks = np.searchsorted(np.sort(distances), distances)
    rank_differences = assignments @ -np.log1p(-ranks / len(ranks))

    p_value = min(1.0, 2 * min(map(_compute_p_value, (energy_distances, rank_differences))))
    is_outlier = distances[is_new] > np.quantile(distances[~is_new], _OUTLIER_QUANTILE)
    return DriftResult(p_value, float(is_outlier.mean()))


def _compute_p_value(statistics: np.ndarray) -> float:
    """Return the fraction of `statistics` that are at least `statistics[0]`, within a rounding tolerance."""
    return float(np.mean((statistics >= statistics[0]) | np.isclose(statistics, statistics[0], atol=1e-6)))
