"""The top 10 of many vectors, against faiss's flat index, with the recall against it.

The vectors are synthetic: unit length, in overlapping clusters, with a variance that decays across dimensions. Queries
are shifted, as another modality's are, and none of them is seen while the index is built.
"""

import faiss
import numpy as np
from timing import print_row, time_call, time_interleaved

from diptych.retrieval.nearest_neighbors import ExactIndex, IvfPqIndex

DIMENSIONS = 512
CLUSTER_COUNT = 1000


def sample_vectors(rng, vector_count, centers, shift=0):
    std = np.arange(1, centers.shape[1] + 1, dtype=np.float32) ** -0.5
    vectors = np.empty((vector_count, centers.shape[1]), np.float32)
    for block in np.array_split(vectors, vector_count // 50_000 + 1):
        block[:] = centers[rng.integers(len(centers), size=len(block))] + shift
        block += rng.standard_normal(block.shape, np.float32)
        block *= std
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return vectors


def run_benchmark(options):
    rng = np.random.default_rng(0)
    vector_count = options.select_by_size(5000, 100_000, 1_000_000)
    centers = rng.standard_normal((CLUSTER_COUNT, DIMENSIONS), np.float32)
    shift = 0.5 * rng.standard_normal(DIMENSIONS, np.float32)
    vectors = sample_vectors(rng, vector_count, centers)
    tuning_queries = sample_vectors(rng, 1000, centers, shift)
    queries = sample_vectors(rng, 500, centers, shift)

    build_seconds, result = time_call(lambda: IvfPqIndex.build(ExactIndex(vectors), tuning_queries, target_recall=0.99))
    if result is None:
        raise SystemExit("No approximate index reaches a recall of 0.99 on these vectors.")
    index, _ = result
    flat_index = faiss.IndexFlatL2(DIMENSIONS)
    flat_index.add(vectors)
    for mode, batches in ("500 queries at once", [queries]), ("one query at a time", queries[:50, None]):
        functions = {
            "diptych": lambda batches=batches: [rows for batch in batches for rows, _ in index.search(batch, 10)],
            "flat": lambda batches=batches: np.concatenate([flat_index.search(batch, 10)[1] for batch in batches]),
        }
        seconds, neighbors = time_interleaved(functions, 2)
        pairs = zip(neighbors["flat"], neighbors["diptych"], strict=True)
        recall = np.mean([np.isin(expected, actual) for expected, actual in pairs])
        title = f"Top 10 of {vector_count:,} vectors, {mode}"
        notes = f"recall {recall:.4f}, built in {build_seconds:.0f} s"
        print_row(title, seconds["diptych"], "faiss's flat index", seconds["flat"], 20, notes, len(neighbors["flat"]))
