"""Leave-one-out influence of each candidate on the scores of the other queries.

A test record is both a query and a candidate. One badly embedded image lowers the score of every text with its label,
or of every copy of a template text. Query scores are therefore correlated, and resampling only the queries gives
intervals about half as wide as they should be. Adding these effects makes the bootstrap resample the candidates too,
to first order, without recomputing any ranking.
"""

from collections.abc import Callable, Mapping

import numpy as np

from diptych.evaluation.distances import build_sort_keys
from diptych.evaluation.relevance import Relevance

# Beyond this rank, removing one candidate changes the reciprocal rank by less than 0.0001.
_MAX_RANK = 100


class CandidateEffects:
    """Accumulates the candidates' effects over blocks of queries.

    Args:
        relevance: The relevance of the N records.
        precision_depths: The cutoff K of each average precision metric, by metric name.
        rank_metrics: Each other metric as a function of the rank of the first correct candidate.
        per_label_metric: The metric whose effects are also accumulated for each of `Relevance.query_subsets`.

    Attributes:
        totals: By metric name, each candidate's effect on the metric's sum over all queries, (N, 1).
            For `per_label_metric` it is (N, 1 + C + S), with one more column for each label and each slice.
    """

    def __init__(
        self,
        relevance: Relevance,
        precision_depths: Mapping[str, int],
        rank_metrics: Mapping[str, Callable[[np.ndarray], np.ndarray]],
        per_label_metric: str,
    ) -> None:
        self._relevance = relevance
        self._precision_depths = precision_depths
        self._rank_metrics = rank_metrics
        all_queries = np.ones((len(relevance), 1), bool)
        # Column j of a mask selects the queries that column j of `totals` sums over.
        self._query_masks = {
            name: np.hstack([all_queries, relevance.query_subsets]) if name == per_label_metric else all_queries
            for name in (*precision_depths, *rank_metrics)
        }
        self.totals = {name: np.zeros(mask.shape, np.float32) for name, mask in self._query_masks.items()}
        # With one relevant candidate, average precision is a function of its rank and needs no sort.
        self._has_single_relevant = ~relevance.labels.any(axis=1) & ~relevance.has_duplicate

    def add_block(self, rows: np.ndarray, distances: np.ndarray, ranks: np.ndarray) -> None:
        """Accumulate the effects on one block of queries.

        Args:
            rows: (Q,) query indices.
            distances: (Q, N) distances to all candidates.
            ranks: (Q,) rank of each query's first correct candidate.
        """
        within_max_rank = ranks <= _MAX_RANK
        self._add_rank_effects(rows[within_max_rank], distances[within_max_rank], ranks[within_max_rank])
        has_multiple_relevant = ~self._has_single_relevant[rows]
        self._add_precision_effects(rows[has_multiple_relevant], distances[has_multiple_relevant])

    def _add_rank_effects(self, rows: np.ndarray, distances: np.ndarray, ranks: np.ndarray) -> None:
        # Only incorrect candidates count: leave-one-out overstates the variance of a minimum over correct ones.
        is_correct = self._relevance.get_pair_mask(rows)
        nearest_correct = np.where(is_correct, distances, np.inf).min(axis=1, keepdims=True)
        block_indices, candidates = np.nonzero((distances <= nearest_correct) & ~is_correct)
        queries = rows[block_indices]
        ranks_with = ranks[block_indices]
        ranks_without = ranks_with - 1
        effects = {name: metric(ranks_with) - metric(ranks_without) for name, metric in self._rank_metrics.items()}
        for name, depth in self._precision_depths.items():
            difference = (ranks_with <= depth) / ranks_with - (ranks_without <= depth) / ranks_without
            effects[name] = difference * self._has_single_relevant[queries]
        is_other_group = ~self._is_same_group(queries, candidates)
        for name, values in effects.items():
            weighted = (values * is_other_group)[:, None] * self._query_masks[name][queries]
            np.add.at(self.totals[name], candidates, weighted)

    def _add_precision_effects(self, rows: np.ndarray, distances: np.ndarray) -> None:
        is_relevant = self._relevance.get_label_mask(rows)
        order = build_sort_keys(distances, is_relevant).argsort(axis=1)
        hits = np.take_along_axis(is_relevant, order, axis=1)
        flat_order = order + np.arange(len(rows))[:, None] * hits.shape[1]
        same_group_indices = np.flatnonzero(self._is_same_group(rows[:, None], slice(None)))
        for name, depth in self._precision_depths.items():
            effects_by_rank = _compute_leave_one_out_effects(hits, depth)
            effects = np.zeros(hits.size, np.float32)
            effects[flat_order[:, : effects_by_rank.shape[1]]] = effects_by_rank
            effects[same_group_indices] = 0
            self.totals[name] += effects.reshape(hits.shape).T @ self._query_masks[name][rows].astype(np.float32)

    def _is_same_group(self, queries: np.ndarray, candidates: np.ndarray | slice) -> np.ndarray:
        """Candidates in a query's group have no effect on it, since no resample has one without the other."""
        return self._relevance.groups[queries] == self._relevance.groups[candidates]


def _compute_leave_one_out_effects(hits: np.ndarray, depth: int) -> np.ndarray:
    """Compute AP@depth minus AP@depth without the candidate at each rank.

    Removing a candidate leaves the precision of earlier hits unchanged. The rank of each later hit decreases by one,
    and so does its hit count if the removed candidate was a hit.

    Args:
        hits: (Q, N) relevance in ranked order.
        depth: The cutoff K.

    Returns:
        (Q, R) differences. The trailing N - R ranks, where every difference is 0, are omitted.
    """
    relevant_counts = hits.sum(axis=1, keepdims=True, dtype=np.float32)
    if (relevant_counts > depth).all():
        hits = hits[:, : depth + 1]
    ranks = np.arange(1, hits.shape[1] + 1)
    weights = (ranks <= depth) / ranks
    shifted_weights = (ranks <= depth + 1) / np.maximum(1, ranks - 1)
    hit_counts = hits.cumsum(axis=1, dtype=np.float32) * hits
    precisions = hit_counts * np.float32(weights)
    shift_gains = _sum_suffixes(hit_counts * np.float32(shifted_weights - weights))
    numerator_changes = shift_gains - precisions - hits * _sum_suffixes(hits * np.float32(shifted_weights))
    divisors = np.minimum(relevant_counts, depth)
    new_divisors = np.clip(relevant_counts - hits, 1, depth)
    average_precisions = precisions.sum(axis=1, keepdims=True) / divisors
    return (average_precisions * (new_divisors - divisors) - numerator_changes) / new_divisors


def _sum_suffixes(values: np.ndarray) -> np.ndarray:
    """Return the exclusive suffix sums of each row."""
    return values[:, ::-1].cumsum(axis=1)[:, ::-1] - values
