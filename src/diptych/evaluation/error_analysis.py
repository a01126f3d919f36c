"""Per-query analysis: the worst queries, label confusions, and wins and losses against another model."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from diptych.evaluation.distances import iter_distance_blocks
from diptych.evaluation.evaluator import RetrievalEvaluator
from diptych.evaluation.metrics import DIRECTIONS, Scores, average_directions

_RETRIEVED_COUNT = 5


class RetrievedRecord(TypedDict):
    """One of the candidates that a query ranked first."""

    id: str
    labels: list[str]
    distance: float
    relevant: bool
    """Whether the primary metric counts the candidate as relevant."""


class WorstQuery(TypedDict):
    """One modality of a record as a query."""

    id: str
    direction: str
    labels: list[str]
    score: float
    """Its value of the primary metric."""
    rank: int
    """The rank of its own pair."""
    retrieved: list[RetrievedRecord]


class ScoreChange(TypedDict):
    """One record's primary metric under two models, as the mean of both directions."""

    id: str
    score: float
    champion_score: float


class WinsAndLosses(TypedDict):
    """The number of records that score higher, lower and equally, and those that differ most."""

    wins: int
    losses: int
    ties: int
    largest_wins: list[ScoreChange]
    largest_losses: list[ScoreChange]


def find_worst_queries(evaluator: RetrievalEvaluator, ids: Sequence[str], count: int) -> list[WorstQuery]:
    """Return the `count` queries of either direction with the lowest primary metric in the served ranking."""
    scores = evaluator.served_scores
    relevance = evaluator.relevance
    get_relevant_mask = relevance.get_label_mask if evaluator.metric.startswith("map") else relevance.get_pair_mask
    queries = [(row, direction) for row in range(len(ids)) for direction in DIRECTIONS]
    queries.sort(key=lambda query: scores[f"{evaluator.metric}_{query[1]}"][query[0]])
    worst_queries: list[WorstQuery] = []
    for row, direction in queries[:count]:
        is_relevant = get_relevant_mask(np.array([row]))[0]
        retrieved: list[RetrievedRecord] = [
            {
                "id": ids[candidate],
                "labels": relevance.get_label_names(candidate),
                "distance": distance,
                "relevant": bool(is_relevant[candidate]),
            }
            for candidate, distance in _retrieve_candidates(evaluator, row, direction)
        ]
        worst_queries.append(
            {
                "id": ids[row],
                "direction": direction,
                "labels": relevance.get_label_names(row),
                "score": float(scores[f"{evaluator.metric}_{direction}"][row]),
                "rank": int(scores[f"median_rank_{direction}"][row]),
                "retrieved": retrieved,
            }
        )
    return worst_queries


def count_label_confusions(evaluator: RetrievalEvaluator) -> dict[str, dict[str, int]]:
    """Count the queries of both directions by their label, then by the label of their first-stage nearest candidate.

    A label that the candidate shares counts only on the diagonal. Zero counts are omitted.
    """
    images, texts = evaluator.vectors
    relevance = evaluator.relevance
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for queries, candidates in (images, texts), (texts, images):
        for rows, distances in iter_distance_blocks(queries, candidates):
            for row, nearest in zip(rows, distances.argmin(axis=1), strict=True):
                retrieved_labels = relevance.get_label_names(nearest)
                for label in relevance.get_label_names(row):
                    counts[label].update([label] if label in retrieved_labels else retrieved_labels)
    return {label: dict(counts[label].most_common()) for label in sorted(counts)}


def count_wins_and_losses(
    scores: Scores, champion_scores: Scores, metric: str, ids: Sequence[str], count: int
) -> WinsAndLosses:
    """Compare two models' `metric` on the same records, and list the `count` largest changes each way."""
    values = average_directions(scores, metric)
    champion_values = average_directions(champion_scores, metric)
    gains = values - champion_values
    changes: list[ScoreChange] = [
        {"id": ids[row], "score": float(values[row]), "champion_score": float(champion_values[row])}
        for row in np.argsort(gains, kind="stable")
    ]
    win_count = int((gains > 0).sum())
    loss_count = int((gains < 0).sum())
    return {
        "wins": win_count,
        "losses": loss_count,
        "ties": len(ids) - win_count - loss_count,
        "largest_wins": changes[::-1][: min(count, win_count)],
        "largest_losses": changes[: min(count, loss_count)],
    }


def _retrieve_candidates(evaluator: RetrievalEvaluator, row: int, direction: str) -> list[tuple[int, float]]:
    """Return the first candidates of one query with their distances, as a search among these records would."""
    queries, candidates = evaluator.vectors if direction == "i2t" else evaluator.vectors[::-1]
    distances = np.linalg.norm(candidates - queries[row], axis=1)
    reranker = evaluator.reranker
    shortlist = np.argsort(distances, kind="stable")[: max(_RETRIEVED_COUNT, reranker.depth if reranker else 0)]
    distances = distances[shortlist]
    if reranker:
        pairs = np.column_stack([np.full(len(shortlist), row), shortlist])
        distances = reranker.compute_distances(pairs if direction == "t2i" else pairs[:, ::-1])
    order = np.argsort(distances, kind="stable")[:_RETRIEVED_COUNT]
    return list(zip(shortlist[order].tolist(), distances[order].tolist(), strict=True))
