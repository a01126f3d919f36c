"""The cluster bootstrap with percentile intervals: the records of one group (a patient) are resampled together."""

from typing import NamedTuple

import numpy as np


class Interval(NamedTuple):
    """A point estimate and its confidence bounds."""

    value: float
    low: float
    high: float


class Bootstrap:
    """Seeded resamples of the groups.

    All statistics share the same resamples, so `estimate_interval(a - b)` is a paired comparison.

    Args:
        groups: (N,) group id of each record.
        resamples: The number of resamples, B.
        seed: The seed of the resampling.
    """

    def __init__(self, groups: np.ndarray, resamples: int = 2000, seed: int = 0) -> None:
        unique_groups, self._group_indices = np.unique(groups, return_inverse=True)
        group_count = len(unique_groups)
        rng = np.random.default_rng(seed)
        # (B, G): how many times each resample contains each group.
        self._multiplicities = np.empty((resamples, group_count), dtype=np.float32)
        for multiplicities in self._multiplicities:
            multiplicities[:] = np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)

    def __len__(self) -> int:
        return len(self._group_indices)

    def resample_means(
        self, values: np.ndarray, rows: np.ndarray | slice = slice(None), effects: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Compute the mean of `values` in each resample.

        Args:
            values: One value for each record in `rows`.
            rows: The records that `values` belongs to.
            effects: (N,) leave-one-out effect of each record, as a candidate, on the sum of `values`.

        Returns:
            (B,) means. A resample that contains none of `rows` gives NaN.
        """
        groups = self._group_indices[rows]
        group_count = self._multiplicities.shape[1]
        # Summing deviations limits float32 rounding error, and gives constant values a zero-width interval.
        sample_mean = values.mean()
        group_sums = np.bincount(groups, values - sample_mean, group_count)
        group_sizes = np.bincount(groups, minlength=group_count)
        sums, sizes = np.array([group_sums, group_sizes], dtype=np.float32) @ self._multiplicities.T
        means = sample_mean + sums.astype(float) / np.where(sizes > 0, sizes, np.nan)
        if np.any(effects):
            group_effects = np.bincount(self._group_indices, effects - np.mean(effects), group_count)
            means += self._multiplicities @ group_effects.astype(np.float32) / len(values)
        return means.clip(values.min(), values.max())

    def resample_medians(self, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Compute the median of `values` in each resample. Arguments and result are as in `resample_means`."""
        order = np.argsort(values)
        sorted_values = values[order]
        sorted_groups = self._group_indices[rows][order]
        medians = np.full(len(self._multiplicities), np.nan)
        for resample_index, multiplicities in enumerate(self._multiplicities):
            cumulative_counts = np.cumsum(multiplicities[sorted_groups])
            half_count = cumulative_counts[-1] / 2
            if half_count:
                lower_median = sorted_values[cumulative_counts.searchsorted(half_count)]
                upper_median = sorted_values[cumulative_counts.searchsorted(half_count, "right")]
                medians[resample_index] = (lower_median + upper_median) / 2
        return medians

    def estimate_interval(
        self,
        values: np.ndarray,
        rows: np.ndarray | slice = slice(None),
        effects: np.ndarray | float = 0.0,
        confidence: float = 0.95,
    ) -> Interval:
        """Return the mean with its two-sided interval. At `confidence=0.9`, `low` is the one-sided 95% bound."""
        return compute_percentile_interval(values.mean(), self.resample_means(values, rows, effects), confidence)


def compute_percentile_interval(value: float, resampled: np.ndarray, confidence: float = 0.95) -> Interval:
    """Return `value` with the two-sided percentile interval of its bootstrap replicates, ignoring NaN replicates."""
    resampled = resampled[~np.isnan(resampled)]
    if not len(resampled):
        return Interval(float(value), np.nan, np.nan)
    low, high = np.quantile(resampled, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Interval(float(value), float(low), float(high))
