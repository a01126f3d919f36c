"""Euclidean nearest neighbor search: exact, or an IVF-PQ shortlist that is refined with exact distances."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from diptych.utils.files import write_atomically

Neighbors = tuple[np.ndarray, np.ndarray]
"""Row indices (K,) and their distances (K,), nearest first. Ties are in row order."""

RECALL_DEPTH = 10
"""The K at which an approximate index's recall is tuned and measured."""

_MAX_SAMPLE_QUERIES = 1000
_MAX_BLOCK_ELEMENTS = 1 << 24
_MAX_PCA_DIMENSIONS = 512
_TRAINING_VECTORS_PER_LIST = 50
_ADD_CHUNK_SIZE = 65_536
_MIN_UNFILTERED_FRACTION = 0.9
# Below this fraction of the rows, copying the selected vectors is faster than scanning all of them.
_MAX_GATHERED_FRACTION = 0.1


class ExactIndex:
    """Brute-force search over (N, D) float32 `vectors`."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors
        self._squared_norms = np.einsum("ij,ij->i", vectors, vectors)
        self._max_squared_norm = self._squared_norms.max(initial=0)

    def search(self, queries: np.ndarray, k: int, row_mask: np.ndarray | None = None) -> list[Neighbors]:
        """Return up to `k` neighbors of each of the (Q, D) `queries`, among the rows where the (N,) mask is true."""
        k = min(k, len(self.vectors) if row_mask is None else int(row_mask.sum()))
        if not k:
            return [(np.empty(0, int), np.empty(0))] * len(queries)
        if row_mask is not None and row_mask.mean() < _MAX_GATHERED_FRACTION:
            selected_rows = np.flatnonzero(row_mask)
            selected_neighbors = ExactIndex(self.vectors[selected_rows]).search(queries, k)
            return [(selected_rows[rows], distances) for rows, distances in selected_neighbors]
        squared_norms = self._squared_norms
        if row_mask is not None:
            squared_norms = np.where(row_mask, squared_norms, np.float32("inf"))
        block_size = max(1, _MAX_BLOCK_ELEMENTS // len(self.vectors))
        neighbors = []
        for start in range(0, len(queries), block_size):
            block = queries[start : start + block_size]
            for query, costs in zip(block, (-2 * block) @ self.vectors.T, strict=True):
                costs += squared_norms
                # The product's rounding depends on the batch, so rows within its error bound are recomputed directly.
                cutoff = np.partition(costs, k - 1)[k - 1] + 1e-5 * (self._max_squared_norm + query @ query)
                neighbors.append(self.search_rows(query, np.flatnonzero(costs <= cutoff), k))
        return neighbors

    def search_rows(self, query: np.ndarray, rows: np.ndarray, k: int) -> Neighbors:
        """Return up to `k` neighbors of one (D,) `query` among `rows`."""
        differences = self.vectors[rows]
        differences -= query
        distances = np.sqrt(np.square(differences, out=differences).sum(axis=1))
        order = np.lexsort((rows, distances))[:k]
        return rows[order], distances[order]


@dataclass
class IvfPqIndex:
    """A faiss IVF index of 4-bit product quantization codes. It stores no raw vectors and builds deterministically."""

    exact: ExactIndex
    faiss_index: Any
    nprobe: int
    """The number of inverted lists that a top-10 query scans."""
    shortlist_size: int
    """The number of candidates that a top-10 query refines with exact distances."""
    rows_by_faiss_id: np.ndarray | None = None
    """The row in `exact` of each vector in `faiss_index`, or -1 if `exact` lacks it. None if they are the same."""

    @classmethod
    def build(cls, exact: ExactIndex, queries: np.ndarray, target_recall: float) -> tuple["IvfPqIndex", float] | None:
        """Train an index, and tune `nprobe` and `shortlist_size` down to the smallest that reach `target_recall`.

        Args:
            exact: The vectors to index.
            queries: (Q, D) sample queries, from the other modality like real ones. Half are held out from tuning.
            target_recall: The required Recall@10 relative to exact search.

        Returns:
            The index and its recall on the held-out queries, or None if it does not reach `target_recall`.
        """
        if exact.vectors.shape[1] < 4 or len(queries) < 2:
            return None
        rng = np.random.default_rng(0)
        list_count = math.isqrt(len(exact.vectors))
        faiss_index = _build_faiss_index(exact.vectors, list_count, rng)
        queries = queries[rng.permutation(len(queries))[:_MAX_SAMPLE_QUERIES]]
        kth_distances = np.array([distances[-1] for _, distances in exact.search(queries, RECALL_DEPTH)])

        def has_enough_recall(candidate: IvfPqIndex) -> bool:
            # Tuning uses half of the error budget, which leaves a margin for unseen queries.
            return candidate._measure_recall(queries[::2], kth_distances[::2]) >= (1 + target_recall) / 2

        nprobe = 4
        while True:
            index = cls(exact, faiss_index, nprobe, max(8, nprobe) * RECALL_DEPTH)
            if has_enough_recall(index):
                break
            if nprobe >= list_count:
                return None
            nprobe = min(list_count, math.ceil(nprobe * 1.3))
        while index.shortlist_size >= 8 * RECALL_DEPTH:
            halved = replace(index, shortlist_size=index.shortlist_size // 2)
            if not has_enough_recall(halved):
                break
            index = halved
        recall = index._measure_recall(queries[1::2], kth_distances[1::2])
        return (index, recall) if recall >= target_recall else None

    def save(self, path: Path) -> None:
        """Write the faiss index to `path` atomically. The vectors and the search parameters are not included."""
        import faiss

        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(faiss.serialize_index(self.faiss_index).tobytes())

    @classmethod
    def load(cls, path: Path, exact: ExactIndex, nprobe: int, shortlist_size: int) -> "IvfPqIndex":
        """Read the faiss index at `path`, which must have been built from the vectors of `exact`."""
        import faiss

        return cls(exact, faiss.deserialize_index(np.fromfile(path, np.uint8)), nprobe, shortlist_size)

    def search(self, queries: np.ndarray, k: int, row_mask: np.ndarray | None = None) -> list[Neighbors]:
        """Search like `ExactIndex.search`. A query falls back to exact search if `row_mask` removes many candidates."""
        import faiss

        depth_ratio = max(1, k / RECALL_DEPTH)
        shortlist_size = math.ceil(self.shortlist_size * depth_ratio)
        if shortlist_size >= len(self.exact.vectors):
            return self.exact.search(queries, k, row_mask)
        ivf_parameters = faiss.SearchParametersIVF()
        ivf_parameters.nprobe = math.ceil(self.nprobe * math.sqrt(depth_ratio))
        parameters = faiss.SearchParametersPreTransform()
        parameters.index_params = ivf_parameters
        _, shortlists = self.faiss_index.search(queries, shortlist_size, params=parameters)
        neighbors = []
        for query, shortlist in zip(queries, shortlists, strict=True):
            shortlist = shortlist[shortlist >= 0]
            rows = shortlist if self.rows_by_faiss_id is None else self.rows_by_faiss_id[shortlist]
            rows = rows[rows >= 0]
            if row_mask is not None:
                rows = rows[row_mask[rows]]
            # Recall was measured on unfiltered shortlists, so it does not hold for a heavily filtered one.
            if len(rows) >= max(k, _MIN_UNFILTERED_FRACTION * len(shortlist)):
                neighbors.append(self.exact.search_rows(query, rows, k))
            else:
                neighbors.extend(self.exact.search(query[None], k, row_mask))
        return neighbors

    def _measure_recall(self, queries: np.ndarray, kth_distances: np.ndarray) -> float:
        """Return the recall against the exact `kth_distances`, so that a duplicate vector is a true positive."""
        distances = np.array([distances for _, distances in self.search(queries, RECALL_DEPTH)])
        return float((distances <= kth_distances[:, None]).mean())


@dataclass(frozen=True)
class SegmentedIndex:
    """An approximate index of the first rows, and exact search of the rows that were appended after it was built."""

    approximate: IvfPqIndex
    appended: ExactIndex

    def search(self, queries: np.ndarray, k: int, row_mask: np.ndarray | None = None) -> list[Neighbors]:
        """Search like `ExactIndex.search`."""
        offset = len(self.approximate.exact.vectors)
        first_mask, appended_mask = (None, None) if row_mask is None else np.split(row_mask, [offset])
        first_neighbors = self.approximate.search(queries, k, first_mask)
        appended_neighbors = self.appended.search(queries, k, appended_mask)
        return [
            merge_neighbors(first, (rows + offset, distances), k)
            for first, (rows, distances) in zip(first_neighbors, appended_neighbors, strict=True)
        ]


def merge_neighbors(first: Neighbors, second: Neighbors, k: int) -> Neighbors:
    """Return the `k` nearest of two disjoint lists of neighbors."""
    rows = np.concatenate([first[0], second[0]])
    distances = np.concatenate([first[1], second[1]])
    order = np.argsort(distances, kind="stable")[:k]
    return rows[order], distances[order]


def _build_faiss_index(vectors: np.ndarray, list_count: int, rng: np.random.Generator) -> Any:
    import faiss

    vector_count, dimensions = vectors.shape
    pca_dimensions = min(_MAX_PCA_DIMENSIONS, dimensions - dimensions % 4)
    faiss_index = faiss.index_factory(dimensions, f"PCAR{pca_dimensions},IVF{list_count},PQ{pca_dimensions // 2}x4fs")
    training_rows = np.sort(rng.permutation(vector_count)[: _TRAINING_VECTORS_PER_LIST * list_count])
    faiss_index.train(vectors[training_rows])
    for start in range(0, vector_count, _ADD_CHUNK_SIZE):
        faiss_index.add(vectors[start : start + _ADD_CHUNK_SIZE])
    return faiss_index
