"""Distances from queries to all candidates, computed in blocks so that no N x N matrix is allocated."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from diptych.utils.arrays import factorize

DistanceBlocks = Iterator[tuple[np.ndarray, np.ndarray]]
"""Query indices (Q,) with their non-negative distances (Q, N). The consumer may overwrite the distances."""

_MAX_BLOCK_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Reranker:
    """A second stage that reorders each query's `depth` nearest candidates."""

    compute_distances: Callable[[np.ndarray], np.ndarray]
    """Maps (P, 2) pairs of (text index, image index) to (P,) distances. Lower is better."""
    depth: int

    def select_rows(self, rows: np.ndarray) -> "Reranker":
        """Return a re-ranker whose record i is this one's record `rows[i]`."""
        return Reranker(lambda pairs: self.compute_distances(rows[pairs]), self.depth)


def iter_query_blocks(record_count: int) -> Iterator[np.ndarray]:
    """Yield consecutive query indices, in blocks whose (Q, `record_count`) distances have a bounded size."""
    block_size = max(1, _MAX_BLOCK_ELEMENTS // max(1, record_count))
    for start in range(0, record_count, block_size):
        yield np.arange(start, min(start + block_size, record_count))


def iter_distance_blocks(queries: np.ndarray, candidates: np.ndarray) -> DistanceBlocks:
    """Yield the squared Euclidean distances from (N, D) `queries` to (N, D) `candidates`."""
    # Centering avoids float32 cancellation for vectors that are far from the origin.
    center = candidates.mean(axis=0, dtype=np.float64)
    queries = (queries - center).astype(np.float32)
    candidates = (candidates - center).astype(np.float32)
    # [q, |q|^2, 1] . [-2 c, 1, |c|^2] = |q - c|^2, so each block is one matrix product.
    ones = np.ones((len(queries), 1), dtype=np.float32)
    queries = np.hstack([queries, np.square(queries).sum(axis=1, keepdims=True), ones])
    candidates = np.hstack([-2 * candidates, ones, np.square(candidates).sum(axis=1, keepdims=True)])
    # BLAS rounding depends on position, which would let row order break the tie between equal candidates.
    inverse_indices = factorize(vector.tobytes() for vector in candidates)
    unique_candidates = candidates[np.unique(inverse_indices, return_index=True)[1]]
    for rows in iter_query_blocks(len(queries)):
        distances = queries[rows] @ unique_candidates.T
        if len(unique_candidates) < len(candidates):
            distances = distances.take(inverse_indices, axis=1)
        yield rows, np.abs(distances, out=distances)


def build_sort_keys(distances: np.ndarray, is_relevant: np.ndarray) -> np.ndarray:
    """Overwrite (Q, N) `distances` with order-preserving integers whose lowest bit is `is_relevant`, and return them.

    Non-negative floats sort like their bit patterns, and shifting out the sign bit frees the lowest bit. A plain sort,
    several times faster than argsort, then keeps the relevance and puts relevant candidates last in a tie.
    """
    keys = distances.view(f"u{distances.itemsize}")
    keys <<= 1
    keys |= is_relevant
    return keys


def rerank_blocks(blocks: DistanceBlocks, reranker: Reranker, *, queries_are_texts: bool) -> DistanceBlocks:
    """Reorder each query's shortlist with `reranker`. The shortlist stays ahead of all other candidates."""
    for rows, distances in blocks:
        if reranker.depth < distances.shape[1]:
            cutoffs = np.partition(distances, reranker.depth, axis=1)[:, reranker.depth]
        else:
            cutoffs = 2 * distances.max(axis=1) + 1
        # Candidates tied across the cutoff are all excluded, so that the result does not depend on row order.
        block_indices, candidates = np.nonzero(distances < cutoffs[:, None])
        if len(block_indices):
            queries = rows[block_indices]
            pairs = np.column_stack((queries, candidates) if queries_are_texts else (candidates, queries))
            dense_ranks = np.unique(reranker.compute_distances(pairs), return_inverse=True)[1]
            distances[block_indices, candidates] = cutoffs[block_indices] * (dense_ranks / (2 * len(dense_ranks)))
        yield rows, distances
