"""Evaluation of a model against the zero-shot and random baselines, with bootstrap confidence intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from diptych.data.records import MODALITIES, Modality, Record
from diptych.evaluation.bootstrap import Bootstrap, Interval, compute_percentile_interval
from diptych.evaluation.distances import Reranker
from diptych.evaluation.metrics import (
    DIRECTIONS,
    METRIC_TITLES,
    Scores,
    average_directions,
    compute_random_baseline,
    get_candidate_effects,
    iter_bags,
    score_queries,
    select_primary_metric,
)
from diptych.evaluation.relevance import Relevance
from diptych.evaluation.summary import EvaluationSummary, LabelSummary, SliceSummary
from diptych.retrieval.index import Index

if TYPE_CHECKING:
    import pandas as pd

    from diptych.retrieval.embedder import Embedder
    from diptych.retrieval.encoded_batch import EncodedBatch

# With fewer groups, the bootstrap has too few distinct resamples, and its interval is far too narrow.
_MIN_SLICE_GROUPS = 5

PairedVectors = tuple[np.ndarray, np.ndarray]
"""(N, D) image vectors and (N, D) text vectors. Row i of each belongs to record i."""


@dataclass(frozen=True, eq=False)
class RetrievalEvaluator:
    """Per-query scores of N paired records. Each system's scores are computed on first use."""

    relevance: Relevance
    vectors: PairedVectors
    baseline_vectors: PairedVectors | None
    """The zero-shot embeddings. If None, the baseline is a random ranking."""
    reranker: Reranker | None
    metric: str
    """The primary metric, which is also reported per label."""

    @cached_property
    def first_stage_scores(self) -> Scores:
        """The scores of the embeddings alone."""
        return self._score_vectors(self.vectors)

    @cached_property
    def served_scores(self) -> Scores:
        """The scores of the ranking that a search returns, which includes the re-ranker if there is one."""
        return self._score_vectors(self.vectors, self.reranker) if self.reranker else self.first_stage_scores

    @cached_property
    def baseline_scores(self) -> Scores:
        """The scores of `baseline_vectors`."""
        return self._score_vectors(self.baseline_vectors) if self.baseline_vectors else self.random_scores

    @cached_property
    def random_scores(self) -> Scores:
        """The expected scores of a random ranking."""
        return compute_random_baseline(self.relevance)

    def get_scores_by_system(self) -> dict[str, Scores]:
        """Return each system's scores, keyed by the prefix of its metric names."""
        reranked = {"reranked_": self.served_scores} if self.reranker else {}
        return {
            "": self.first_stage_scores,
            **reranked,
            "baseline_": self.baseline_scores,
            "chance_": self.random_scores,
        }

    def select_rows(self, rows: np.ndarray) -> "RetrievalEvaluator":
        """Return an evaluator whose queries and candidates are the records at `rows`."""
        return RetrievalEvaluator(
            self.relevance.select_rows(rows),
            _select_vectors(self.vectors, rows),
            _select_vectors(self.baseline_vectors, rows) if self.baseline_vectors else None,
            self.reranker.select_rows(rows) if self.reranker else None,
            self.metric,
        )

    def _score_vectors(self, vectors: PairedVectors, reranker: Reranker | None = None) -> Scores:
        return score_queries(*vectors, self.relevance, reranker=reranker, effects=self.metric)


def score_records(
    embedder: "Embedder", records: Sequence[Record], index: Index | None = None, metric: str | None = None
) -> RetrievalEvaluator:
    """Embed `records` and return their evaluator.

    Args:
        embedder: The model to evaluate.
        records: Records that each have text and images.
        index: An index of this model that contains all `records`. If given, their embeddings are read from it.
        metric: The primary metric. By default it is selected from the model's kind and the labels.
    """
    relevance = Relevance.from_records(records)
    image_vectors, images = _encode_modality(embedder, "images", records, index)
    text_vectors, texts = _encode_modality(embedder, "texts", records, index)
    reranker = None
    if images is not None and texts is not None:
        reranker = _build_cached_reranker(embedder, images, texts)
    baseline_images = embedder.embed_baseline_images(records)
    baseline_texts = embedder.embed_baseline_texts(records)
    baseline_vectors = None
    if baseline_images is not None and baseline_texts is not None:
        baseline_vectors = baseline_images, baseline_texts
    metric = metric or select_primary_metric(relevance, embedder.kind)
    return RetrievalEvaluator(relevance, (image_vectors, text_vectors), baseline_vectors, reranker, metric)


def score_indexed_records(embedder: "Embedder", index: Index, rows: "pd.DataFrame") -> RetrievalEvaluator:
    """Return the evaluator of snapshot `rows` that `index` has in both modalities. Its baseline is a random ranking."""
    relevance = Relevance.from_snapshot_rows(rows)
    images, texts = (index[modality].read_states(index[modality].get_rows(rows["id"])) for modality in MODALITIES)
    reranker = _build_cached_reranker(embedder, images, texts) if embedder.has_reranker else None
    metric = select_primary_metric(relevance, embedder.kind)
    return RetrievalEvaluator(relevance, (images.vectors, texts.vectors), None, reranker, metric)


def summarize_evaluation(evaluator: RetrievalEvaluator, resamples: int) -> EvaluationSummary:
    """Compute every metric of every system, with a 95% confidence interval from `resamples` bootstrap resamples."""
    relevance = evaluator.relevance
    bootstrap = Bootstrap(relevance.groups, resamples)
    estimates = dict(_estimate_metrics([(slice(None), evaluator)], bootstrap))
    bags = [(rows, evaluator.select_rows(rows)) for rows in iter_bags(len(relevance))]
    if bags:
        estimates.update({f"bag_{name}": estimate for name, estimate in _estimate_metrics(bags, bootstrap)})
    gain = _estimate_gain_over_baseline(evaluator, bootstrap)
    return {
        "records": len(relevance),
        "groups": len(np.unique(relevance.groups)),
        "headline": evaluator.metric,
        "reranked": evaluator.reranker is not None,
        "gain_over_baseline": {"value": gain.value, "low": gain.low, "high": gain.high},
        "metrics": {name: estimate.value for name, estimate in estimates.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates.items()},
        "labels": list(_summarize_labels(evaluator, bootstrap)),
        "slices": _summarize_slices(evaluator, bootstrap),
    }


def _select_vectors(vectors: PairedVectors, rows: np.ndarray) -> PairedVectors:
    return vectors[0][rows], vectors[1][rows]


def _encode_modality(
    embedder: "Embedder", modality: Modality, records: Sequence[Record], index: Index | None
) -> tuple[np.ndarray, "EncodedBatch | None"]:
    """Return the (N, D) embeddings, and the re-ranker's input or None if the model has no re-ranker."""
    if index is None:
        encoded = embedder.encode(modality, records)
        return encoded.vectors, encoded if embedder.has_reranker else None
    modality_index = index[modality]
    rows = modality_index.get_rows(record.id for record in records)
    return modality_index.vectors[rows], modality_index.read_states(rows) if embedder.has_reranker else None


def _build_cached_reranker(embedder: "Embedder", images: "EncodedBatch", texts: "EncodedBatch") -> Reranker:
    """Cache the pair distances, because the two directions and the bags request many of the same pairs."""
    cache: dict[int, float] = {}

    def compute_distances(pairs: np.ndarray) -> np.ndarray:
        keys = (pairs[:, 0] * len(images) + pairs[:, 1]).tolist()
        missing_keys = sorted(set(keys).difference(cache))
        if missing_keys:
            missing_pairs = np.column_stack(np.divmod(missing_keys, len(images)))
            distances = embedder.compute_pair_distances(texts, images, missing_pairs)
            cache.update(zip(missing_keys, distances.tolist(), strict=True))
        return np.array([cache[key] for key in keys])

    return Reranker(compute_distances, embedder.rerank_depth)


def _estimate_metrics(
    subsets: Sequence[tuple[np.ndarray | slice, RetrievalEvaluator]], bootstrap: Bootstrap
) -> Iterator[tuple[str, Interval]]:
    """Yield each metric's name and its mean over `subsets`, which are (rows, evaluator) pairs."""
    for prefix in subsets[0][1].get_scores_by_system():
        subset_scores = [(rows, evaluator.get_scores_by_system()[prefix]) for rows, evaluator in subsets]
        for metric in METRIC_TITLES:
            values = []
            replicates = []
            for direction in DIRECTIONS:
                name = f"{metric}_{direction}"
                resampled = [_resample_metric(scores, name, rows, bootstrap) for rows, scores in subset_scores]
                subset_values, subset_replicates = zip(*resampled, strict=True)
                values.append(float(np.mean(subset_values)))
                replicates.append(np.mean(subset_replicates, axis=0))
                yield prefix + name, compute_percentile_interval(values[-1], replicates[-1])
            yield prefix + metric, compute_percentile_interval(sum(values) / 2, np.mean(replicates, axis=0))


def _resample_metric(
    scores: Scores, name: str, rows: np.ndarray | slice, bootstrap: Bootstrap
) -> tuple[float, np.ndarray]:
    """Return the metric over the records at `rows`, and its bootstrap replicates."""
    if name.startswith("median_rank"):
        return float(np.median(scores[name])), bootstrap.resample_medians(scores[name], rows)
    effects = np.zeros(len(bootstrap))
    effects[rows] = get_candidate_effects(scores, name)
    return scores[name].mean(), bootstrap.resample_means(scores[name], rows, effects)


def _estimate_gain_over_baseline(evaluator: RetrievalEvaluator, bootstrap: Bootstrap) -> Interval:
    metric = evaluator.metric
    served = evaluator.served_scores
    baseline = evaluator.baseline_scores
    gains = average_directions(served, metric) - average_directions(baseline, metric)
    effects = get_candidate_effects(served, metric) - get_candidate_effects(baseline, metric)
    return bootstrap.estimate_interval(gains, effects=effects)


def _summarize_labels(evaluator: RetrievalEvaluator, bootstrap: Bootstrap) -> Iterator[LabelSummary]:
    metric = evaluator.metric
    served_values = average_directions(evaluator.served_scores, metric)
    baseline_values = average_directions(evaluator.baseline_scores, metric)
    random_values = average_directions(evaluator.random_scores, metric)
    for column, label in enumerate(evaluator.relevance.label_names):
        has_label = evaluator.relevance.labels[:, column]
        effects = get_candidate_effects(evaluator.served_scores, metric, column)
        estimate = bootstrap.estimate_interval(served_values[has_label], has_label, effects)
        yield {
            "label": label,
            "records": int(has_label.sum()),
            "value": estimate.value,
            "low": estimate.low,
            "high": estimate.high,
            "baseline": float(baseline_values[has_label].mean()),
            "chance": float(random_values[has_label].mean()),
        }


def _summarize_slices(evaluator: RetrievalEvaluator, bootstrap: Bootstrap) -> dict[str, dict[str, SliceSummary]]:
    relevance = evaluator.relevance
    served_values = average_directions(evaluator.served_scores, evaluator.metric)
    served_name = f"reranked_{evaluator.metric}" if evaluator.reranker else evaluator.metric
    slices: dict[str, dict[str, SliceSummary]] = {}
    for slice_index, (column, value) in enumerate(relevance.slice_names):
        is_member = relevance.slices[:, slice_index]
        intervals = {}
        if len(np.unique(relevance.groups[is_member])) >= _MIN_SLICE_GROUPS:
            subset_column = relevance.get_slice_column(slice_index)
            effects = get_candidate_effects(evaluator.served_scores, evaluator.metric, subset_column)
            estimate = bootstrap.estimate_interval(served_values[is_member], is_member, effects)
            intervals[served_name] = [estimate.low, estimate.high]
        slices.setdefault(column, {})[value] = {
            "records": int(is_member.sum()),
            "metrics": dict(_aggregate_scores(evaluator, is_member)),
            "intervals": intervals,
        }
    return slices


def _aggregate_scores(evaluator: RetrievalEvaluator, query_mask: np.ndarray) -> Iterator[tuple[str, float]]:
    """Yield the name and the value of each entry of `SliceSummary.metrics`, over the queries in the (N,) mask."""
    for prefix, scores in evaluator.get_scores_by_system().items():
        for metric in [evaluator.metric] if prefix in ("baseline_", "chance_") else METRIC_TITLES:
            aggregate = np.median if metric == "median_rank" else np.mean
            names = [f"{metric}_{direction}" for direction in DIRECTIONS]
            values = {prefix + name: float(aggregate(scores[name][query_mask])) for name in names}
            yield from values.items()
            yield prefix + metric, sum(values.values()) / 2
