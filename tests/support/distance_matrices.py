"""Scoring of an explicit distance matrix, for tests that need exact control of the ranking."""

import numpy as np

from diptych.evaluation.distances import iter_query_blocks
from diptych.evaluation.metrics import score_distance_blocks


def score_distances(distances, relevance, *, effects=None):
    """Score an (images, texts) matrix. Lower is better, and values may be negative."""
    return score_distance_blocks(_iter_blocks(distances), _iter_blocks(distances.T), relevance, effects=effects)


def _iter_blocks(distances):
    for rows in iter_query_blocks(len(distances)):
        block = distances[rows].astype(np.float64, order="C")
        yield rows, block - block.min(axis=1, keepdims=True)
