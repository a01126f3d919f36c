"""mAP, Recall@K, MRR and median rank, per query and in both directions.

Ties are broken pessimistically: a relevant candidate ranks behind every irrelevant one at the same distance.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from diptych.data.records import Kind
from diptych.evaluation.candidate_influence import CandidateEffects
from diptych.evaluation.distances import (
    DistanceBlocks,
    Reranker,
    build_sort_keys,
    iter_distance_blocks,
    iter_query_blocks,
    rerank_blocks,
)
from diptych.evaluation.relevance import Relevance

Scores = dict[str, np.ndarray]
"""(N,) per-query values, keyed like `map_i2t`. The metric is their mean, or their median for `median_rank_*`.

Optional keys like `effects_map_i2t` hold `CandidateEffects.totals`.
"""

EFFECTS_PREFIX = "effects_"
DIRECTIONS = ("i2t", "t2i")
RECALL_DEPTHS = (1, 5, 10)
MAP_DEPTH = 50
"""The K of mAP@K, whose divisor is min(K, the number of relevant candidates)."""
BAG_SIZE = 1000
BAG_COUNT = 10
METRIC_TITLES = {
    "map": "mAP",
    f"map_at_{MAP_DEPTH}": f"mAP@{MAP_DEPTH}",
    **{f"recall_at_{depth}": f"Recall@{depth}" for depth in RECALL_DEPTHS},
    "mrr": "MRR",
    "median_rank": "Median rank",
}


def _compute_recall(depth: int, ranks: np.ndarray) -> np.ndarray:
    return (ranks <= depth).astype(float)


_RANK_METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{f"recall_at_{depth}": partial(_compute_recall, depth) for depth in RECALL_DEPTHS},
    "mrr": lambda ranks: 1 / ranks,
}


class _Hits(NamedTuple):
    """The H relevant candidates of Q queries, concatenated by query and in ranked order."""

    precisions: np.ndarray
    """(H,) precision at each hit."""
    ranks: np.ndarray
    """(H,) ranks, from 1."""
    offsets: np.ndarray
    """(Q,) index of each query's first hit."""
    counts: np.ndarray
    """(Q,) number of hits of each query."""


def score_queries(
    image_vectors: np.ndarray,
    text_vectors: np.ndarray,
    relevance: Relevance,
    *,
    reranker: Reranker | None = None,
    with_map: bool = True,
    effects: str | None = None,
) -> Scores:
    """Rank by Euclidean distance and score every query in both directions.

    Args:
        image_vectors: (N, D). Row i belongs to record i.
        text_vectors: (N, D). Row i belongs to record i.
        relevance: The relevance of the N records.
        reranker: A second stage to apply before scoring.
        with_map: Whether to compute the mAP metrics, which need a sort.
        effects: A metric name. If set, the result includes the candidates' effects on every metric, and per-label
            effects on this one.

    Returns:
        The per-query scores. All are NaN if any vector is not finite.

    Raises:
        ValueError: The inputs are empty or differ in length.
    """
    if not len(image_vectors) == len(text_vectors) == len(relevance) > 0:
        raise ValueError(
            "image_vectors, text_vectors and relevance must have the same non-zero length, got "
            f"{len(image_vectors)}, {len(text_vectors)} and {len(relevance)}."
        )
    if not (np.isfinite(image_vectors).all() and np.isfinite(text_vectors).all()):
        return {name: np.full(len(relevance), np.nan) for name in compute_random_baseline(relevance)}
    i2t_blocks = iter_distance_blocks(image_vectors, text_vectors)
    t2i_blocks = iter_distance_blocks(text_vectors, image_vectors)
    if reranker:
        i2t_blocks = rerank_blocks(i2t_blocks, reranker, queries_are_texts=False)
        t2i_blocks = rerank_blocks(t2i_blocks, reranker, queries_are_texts=True)
    return score_distance_blocks(i2t_blocks, t2i_blocks, relevance, with_map=with_map, effects=effects)


def score_distance_blocks(
    i2t_blocks: DistanceBlocks,
    t2i_blocks: DistanceBlocks,
    relevance: Relevance,
    *,
    with_map: bool = True,
    effects: str | None = None,
) -> Scores:
    """Score every query from the distances of both directions. The other arguments are as in `score_queries`."""
    return _merge_directions(
        _score_direction(i2t_blocks, relevance, with_map, effects),
        _score_direction(t2i_blocks, relevance, with_map, effects),
    )


def compute_random_baseline(relevance: Relevance) -> Scores:
    """Compute each query's exact expected scores under a uniformly random ranking."""
    record_count = len(relevance)
    blocks = list(iter_query_blocks(record_count))
    relevant_counts = np.concatenate([relevance.get_label_mask(rows).sum(axis=1) for rows in blocks])
    correct_counts = np.concatenate([relevance.get_pair_mask(rows).sum(axis=1) for rows in blocks])
    ranks = np.arange(1, record_count + 1)
    scores = {}
    for name, depth in _get_precision_depths(record_count).items():
        cutoff = min(depth, record_count)
        harmonic_number = (1 / ranks[:cutoff]).sum()
        # With R relevant candidates of N, a hit at rank k has (k - 1)(R - 1)/(N - 1) earlier hits in expectation.
        earlier_hit_terms = (relevant_counts - 1) / max(1, record_count - 1) * (cutoff - harmonic_number)
        precision_sums = relevant_counts / record_count * (harmonic_number + earlier_hit_terms)
        scores[name] = precision_sums / np.minimum(relevant_counts, cutoff)
    for correct_count in np.unique(correct_counts):
        # The distribution function of the rank of the first correct candidate.
        cdf = 1 - np.cumprod(np.maximum(0, 1 - correct_count / ranks[::-1]))
        expected = {f"recall_at_{depth}": cdf[min(depth, record_count) - 1] for depth in RECALL_DEPTHS}
        expected["mrr"] = (np.diff(cdf, prepend=0) / ranks).sum()
        expected["median_rank"] = (ranks[cdf > 0.5 - 1e-9][0] + ranks[cdf > 0.5 + 1e-9][0]) / 2
        for name, value in expected.items():
            scores.setdefault(name, np.empty(record_count))[correct_counts == correct_count] = value
    return _merge_directions(scores, scores)


def select_primary_metric(relevance: Relevance, kind: Kind) -> Literal["map", "mrr"]:
    """Return mAP for reports with at least two labels, otherwise MRR. With one label, all rankings have equal mAP."""
    label_count = relevance.labels.any(axis=0).sum()
    return "map" if kind == "report" and label_count > 1 else "mrr"


def compute_primary_score(
    image_vectors: np.ndarray, text_vectors: np.ndarray, relevance: Relevance, kind: Kind
) -> float:
    """Compute the primary metric of (N, D) paired vectors, averaged over both directions."""
    metric = select_primary_metric(relevance, kind)
    scores = score_queries(image_vectors, text_vectors, relevance, with_map=metric == "map")
    return float(average_directions(scores, metric).mean())


def average_directions(scores: Scores, metric: str) -> np.ndarray:
    """Return the (N,) mean of each record's image-to-text and text-to-image scores."""
    return (scores[f"{metric}_i2t"] + scores[f"{metric}_t2i"]) / 2


def get_query_scores(scores: Scores, name: str) -> np.ndarray:
    """Return one metric's (N,) scores. A name without a direction means the average of both."""
    return scores[name] if name in scores else average_directions(scores, name)


def get_candidate_effects(scores: Scores, name: str, label: int | None = None) -> np.ndarray | float:
    """Return each record's leave-one-out effect, as a candidate, on the sum of a metric.

    Args:
        scores: The per-query scores.
        name: The metric name. A name without a direction means the average of both.
        label: A column of `Relevance.query_subsets`, to sum over the queries of that label or slice only.

    Returns:
        (N,) effects, or 0.0 if `scores` has none for this metric (the random baseline and the median rank).
    """
    if name not in scores:
        return sum(get_candidate_effects(scores, f"{name}_{direction}", label) for direction in DIRECTIONS) / 2
    totals = scores.get(EFFECTS_PREFIX + name)
    if totals is None:
        return 0.0
    return totals[:, 0 if label is None else 1 + label]


def iter_bags(record_count: int) -> Iterator[np.ndarray]:
    """Yield `BAG_COUNT` seeded subsets of `BAG_SIZE` record indices, or none unless `record_count` is larger."""
    if record_count <= BAG_SIZE:
        return
    for seed in range(BAG_COUNT):
        yield np.sort(np.random.default_rng(seed).choice(record_count, BAG_SIZE, replace=False))


def compute_precision_at_recall(
    queries: np.ndarray, candidates: np.ndarray, relevance: Relevance, recall_levels: np.ndarray
) -> np.ndarray:
    """Compute the mean precision at the first rank that reaches each of `recall_levels`, which lie in (0, 1]."""
    precision_sums = np.zeros(len(recall_levels))
    for rows, distances in iter_distance_blocks(queries, candidates):
        hits = _find_hits(distances, relevance.get_label_mask(rows))
        required_hit_counts = np.ceil(hits.counts[:, None] * recall_levels - 1e-9).astype(int)
        precision_sums += hits.precisions[hits.offsets[:, None] + required_hit_counts - 1].sum(axis=0)
    return precision_sums / len(queries)


def _get_precision_depths(record_count: int) -> dict[str, int]:
    return {"map": record_count, f"map_at_{MAP_DEPTH}": MAP_DEPTH}


def _score_direction(
    blocks: DistanceBlocks, relevance: Relevance, with_map: bool, per_label_metric: str | None
) -> Scores:
    precision_depths = _get_precision_depths(len(relevance))
    ranks = np.empty(len(relevance))
    scores: Scores = {name: np.empty(len(relevance)) for name in precision_depths} if with_map else {}
    effects = None
    if per_label_metric:
        effects = CandidateEffects(relevance, precision_depths, _RANK_METRICS, per_label_metric)
    for rows, distances in blocks:
        ranks[rows] = _compute_pair_ranks(rows, distances, relevance)
        if effects:
            effects.add_block(rows, distances, ranks[rows])
        if with_map:
            hits = _find_hits(distances, relevance.get_label_mask(rows))
            precisions = hits.precisions
            scores["map"][rows] = np.add.reduceat(precisions, hits.offsets) / hits.counts
            precisions *= hits.ranks <= MAP_DEPTH
            divisors = np.minimum(hits.counts, MAP_DEPTH)
            scores[f"map_at_{MAP_DEPTH}"][rows] = np.add.reduceat(precisions, hits.offsets) / divisors
    scores.update({name: metric(ranks) for name, metric in _RANK_METRICS.items()})
    scores["median_rank"] = ranks
    if effects:
        scores.update({EFFECTS_PREFIX + name: totals for name, totals in effects.totals.items()})
    return scores


def _compute_pair_ranks(rows: np.ndarray, distances: np.ndarray, relevance: Relevance) -> np.ndarray:
    """Return the (Q,) rank of each query's first correct candidate. Counting nearer candidates avoids a sort."""
    pair_distances = distances[np.arange(len(rows)), rows]
    ranks = (distances <= pair_distances[:, None]).view(np.uint8).sum(axis=1, dtype=np.uint32)
    has_duplicate = relevance.has_duplicate[rows]
    if has_duplicate.any():
        is_correct = relevance.get_pair_mask(rows[has_duplicate])
        distances = distances[has_duplicate]
        nearest_correct = np.where(is_correct, distances, np.inf).min(axis=1, keepdims=True)
        ranks[has_duplicate] = 1 + ((distances <= nearest_correct) & ~is_correct).sum(axis=1)
    return ranks


def _find_hits(distances: np.ndarray, is_relevant: np.ndarray) -> _Hits:
    """Rank the relevant candidates of each query. Both arguments are (Q, N), and `distances` is overwritten."""
    keys = build_sort_keys(distances, is_relevant)
    keys.sort(axis=1)
    flat_indices = np.flatnonzero((keys.astype(np.uint8) & 1).view(bool))
    row_offsets = np.arange(len(keys)) * keys.shape[1]
    offsets = np.searchsorted(flat_indices, row_offsets)
    counts = np.diff(offsets, append=len(flat_indices))
    ranks = flat_indices - np.repeat(row_offsets - 1, counts)
    precisions = (np.arange(1, len(flat_indices) + 1) - np.repeat(offsets, counts)) / ranks
    return _Hits(precisions, ranks, offsets, counts)


def _merge_directions(i2t: Scores, t2i: Scores) -> Scores:
    merged = {}
    for name in i2t:
        merged[f"{name}_i2t"] = i2t[name]
        merged[f"{name}_t2i"] = t2i[name]
    return merged
