"""Two systems' scores on the same records, and the paired bootstrap of their difference."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from diptych.evaluation.bootstrap import Bootstrap, Interval
from diptych.evaluation.metrics import Scores, get_candidate_effects, get_query_scores
from diptych.evaluation.relevance import Relevance


@dataclass(frozen=True, eq=False)
class PairedScores:
    """The challenger and one comparator, scored on the same records."""

    comparator_name: str
    metric: str
    relevance: Relevance
    challenger: Scores
    comparator: Scores

    def __len__(self) -> int:
        return len(self.relevance)

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.relevance.groups)

    def compute_gains(self, metric: str | None = None) -> np.ndarray:
        """Return the (N,) per-record differences, challenger minus comparator."""
        metric = metric or self.metric
        return get_query_scores(self.challenger, metric) - get_query_scores(self.comparator, metric)

    def compute_effects(self, metric: str | None = None, label: int | None = None) -> np.ndarray | float:
        """Return each record's effect on the sum of the gains as a candidate, over all queries or one label's."""
        metric = metric or self.metric
        challenger_effects = get_candidate_effects(self.challenger, metric, label)
        return challenger_effects - get_candidate_effects(self.comparator, metric, label)

    def estimate_gain(self, metric: str | None = None, alpha: float = 0.05) -> Interval:
        """Return the mean gain. `low` and `high` are each a one-sided bound at confidence 1 - `alpha`."""
        gains = self.compute_gains(metric)
        return self.bootstrap.estimate_interval(gains, effects=self.compute_effects(metric), confidence=1 - 2 * alpha)

    def compute_means(self, metric: str | None = None) -> tuple[float, float]:
        """Return the challenger's mean score and the comparator's."""
        metric = metric or self.metric
        return get_query_scores(self.challenger, metric).mean(), get_query_scores(self.comparator, metric).mean()

    def summarize(self) -> dict[str, Any]:
        """Return the record count, both means and the gain with its one-sided 95% bounds, as JSON values."""
        if not len(self):
            return {"records": 0}
        names = ("challenger", "rival", "gain", "low", "high")
        values = zip(names, (*self.compute_means(), *self.estimate_gain()), strict=True)
        rounded = {name: round(float(value), 6) if math.isfinite(value) else None for name, value in values}
        return {"records": len(self), **rounded}

    def describe(self, metric: str | None = None) -> str:
        """Format both means and the record count for a gate message."""
        challenger_mean, comparator_mean = self.compute_means(metric)
        return (
            f"{metric or self.metric} is {challenger_mean:.3f} against {comparator_mean:.3f} for "
            f"{self.comparator_name}, on {len(self)} records"
        )
