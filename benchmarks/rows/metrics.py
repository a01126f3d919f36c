"""mAP and Recall@1/5/10, in both directions, against torchmetrics, pytrec_eval and a vectorized NumPy argsort.

Each implementation starts from the same vectors and labels, and its results must agree with Diptych's.
"""

from functools import partial

import numpy as np
import pytrec_eval
import torch
from timing import print_row, time_interleaved
from torchmetrics.functional.retrieval import retrieval_average_precision, retrieval_hit_rate

from diptych.data.records import Record
from diptych.evaluation.metrics import RECALL_DEPTHS, score_queries
from diptych.evaluation.relevance import Relevance

DIMENSIONS = 256
CLASS_COUNT = 20


def score_with_diptych(images, texts, labels):
    records = [Record(str(row), labels=(str(label),)) for row, label in enumerate(labels)]
    scores = score_queries(images, texts, Relevance.from_records(records))
    names = "map", *(f"recall_at_{depth}" for depth in RECALL_DEPTHS)
    return [[scores[f"{name}_{direction}"].mean() for name in names] for direction in ("i2t", "t2i")]


def apply_in_both_directions(score):
    def wrapper(images, texts, labels):
        # The vectors have unit length. torchmetrics ignores scores that are not positive, hence the 2.
        similarity = 2 + images @ texts.T
        return [score(similarity, labels), score(np.ascontiguousarray(similarity.T), labels)]

    return wrapper


@apply_in_both_directions
def score_with_argsort(similarity, labels):
    order = np.argsort(-similarity, axis=1)
    hits = labels[order] == labels[:, None]
    precision = hits.cumsum(axis=1, dtype=np.float32) / np.arange(1, len(labels) + 1, dtype=np.float32)
    is_paired = order[:, : max(RECALL_DEPTHS)] == np.arange(len(labels))[:, None]
    recalls = (is_paired[:, :depth].any(axis=1).mean() for depth in RECALL_DEPTHS)
    return [((precision * hits).sum(axis=1) / hits.sum(axis=1)).mean(), *recalls]


@apply_in_both_directions
def score_with_torchmetrics(similarity, labels):
    """Use the functional API per query, which avoids the metric classes' sort of all N x N indexes."""
    labels = torch.from_numpy(labels)
    rows = torch.arange(len(labels))
    scores = []
    for row, row_similarity in enumerate(torch.from_numpy(similarity)):
        recalls = (retrieval_hit_rate(row_similarity, rows == row, top_k=depth) for depth in RECALL_DEPTHS)
        scores.append([retrieval_average_precision(row_similarity, labels == labels[row]), *recalls])
    return np.mean(scores, axis=0)


@apply_in_both_directions
def score_with_trec_eval(similarity, labels):
    """Evaluate per query, which bounds memory. Recall is computed from the top 10 only."""
    ids = [str(row) for row in range(len(labels))]
    scores = []
    evaluators = {
        label: pytrec_eval.RelevanceEvaluator({"q": {ids[row]: 1 for row in np.flatnonzero(labels == label)}}, {"map"})
        for label in set(labels)
    }
    for row, row_similarity in enumerate(similarity):
        ranking = dict(zip(ids, row_similarity.tolist(), strict=True))
        precision = evaluators[labels[row]].evaluate({"q": ranking})["q"]["map"]
        top = {ids[column]: float(row_similarity[column]) for column in np.argpartition(-row_similarity, 10)[:10]}
        success = pytrec_eval.RelevanceEvaluator({"q": {ids[row]: 1}}, {"success"}).evaluate({"q": top})["q"]
        scores.append([precision, *(success[f"success_{depth}"] for depth in RECALL_DEPTHS)])
    return np.mean(scores, axis=0)


def run_benchmark(options):
    rng = np.random.default_rng(0)
    record_count = options.select_by_size(200, 1000, 5000)
    labels = rng.integers(CLASS_COUNT, size=record_count)
    shape = (record_count, DIMENSIONS)
    latents = rng.normal(size=(CLASS_COUNT, DIMENSIONS))[labels] + rng.normal(size=shape)
    embeddings = (latents + 2.5 * rng.normal(size=(2, *shape))).astype(np.float32)
    images, texts = embeddings / np.linalg.norm(embeddings, axis=2, keepdims=True)

    def time_scorers(round_count, **scorers):
        functions = {name: partial(score, images, texts, labels) for name, score in scorers.items()}
        return time_interleaved(functions, round_count)

    seconds, results = time_scorers(3, diptych=score_with_diptych, argsort=score_with_argsort)
    library_seconds, library_results = time_scorers(
        1, torchmetrics=score_with_torchmetrics, pytrec_eval=score_with_trec_eval
    )
    for actual in (results | library_results).values():
        np.testing.assert_allclose(actual, results["diptych"], atol=1e-3)
    title = f"mAP and Recall@K, {record_count:,} x {record_count:,}"
    faster, slower = sorted(library_seconds, key=library_seconds.get)
    notes = f"{slower} takes {library_seconds[slower]:.1f} s"
    print_row(title, seconds["diptych"], faster, library_seconds[faster], target=10, notes=notes)
    print_row(title, seconds["diptych"], "NumPy argsort", seconds["argsort"], target=2)
