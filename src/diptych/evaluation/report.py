"""The evaluation report: one self-contained HTML page that contains no record text or image."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diptych.evaluation import plots
from diptych.evaluation.evaluator import RetrievalEvaluator
from diptych.evaluation.metrics import DIRECTIONS, MAP_DEPTH, METRIC_TITLES, compute_precision_at_recall
from diptych.evaluation.relevance import Relevance
from diptych.evaluation.summary import build_slice_tables, get_system_titles
from diptych.utils.files import write_atomically
from diptych.utils.templates import render_template

_MAX_PCA_RECORDS = 300
_MAX_PRECISION_CURVE_RECORDS = 2000
_MAX_RECALL_DEPTH = 100


def write_report(
    path: Path, summary: Mapping[str, Any], evaluator: RetrievalEvaluator | None, curves: Mapping[str, Sequence[float]]
) -> None:
    """Write the HTML report atomically.

    Args:
        path: The output file.
        summary: The content of metrics.json.
        evaluator: The test split's evaluator, or None if the split is empty.
        curves: The per-epoch training curves: `val_score`, and `loss_*` for each loss term.
    """
    losses = {name.removeprefix("loss_"): values for name, values in curves.items() if name.startswith("loss_")}
    loss_plot = plots.plot_training_curves(losses, "Loss")
    validation_plot = plots.plot_training_curves({"validation": curves["val_score"]}, "Primary metric")
    system_titles = get_system_titles(summary) if evaluator else {}
    page = render_template(
        "report.html",
        package="diptych.evaluation",
        summary=summary,
        system_titles=system_titles,
        slice_tables=list(build_slice_tables(summary)),
        metric_titles=METRIC_TITLES,
        map_depth=MAP_DEPTH,
        loss_plot=loss_plot,
        validation_plot=validation_plot,
        **(_plot_test_split(evaluator, system_titles) if evaluator else {}),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _plot_test_split(evaluator: RetrievalEvaluator, system_titles: Mapping[str, str]) -> dict[str, Any]:
    pca_sample = _subsample_records(evaluator, _MAX_PCA_RECORDS)
    colors, legend = _assign_colors(pca_sample.relevance)
    return {
        "recall_plot": _plot_recall(evaluator, system_titles),
        "precision_plot": _plot_precision(_subsample_records(evaluator, _MAX_PRECISION_CURVE_RECORDS)),
        "pca_plot": plots.plot_embedding_pca(*pca_sample.vectors, colors),
        "pca_record_count": len(pca_sample.relevance),
        "legend": legend,
    }


def _plot_recall(evaluator: RetrievalEvaluator, system_titles: Mapping[str, str]) -> str:
    record_count = len(evaluator.relevance)
    depths = np.arange(1, min(record_count, _MAX_RECALL_DEPTH) + 1)
    curves = {}
    for prefix, title in system_titles.items():
        if prefix != "chance_":
            scores = evaluator.get_scores_by_system()[prefix]
            ranks = np.sort([scores[f"median_rank_{direction}"] for direction in DIRECTIONS], axis=None)
            curves[title] = ranks.searchsorted(depths, "right") / len(ranks)
    correct_counts = evaluator.random_scores["recall_at_1_i2t"][:, None] * record_count
    miss_probabilities = np.maximum(0, 1 - correct_counts / (record_count - depths + 1))
    curves["Chance"] = 1 - miss_probabilities.cumprod(axis=1).mean(axis=0)
    return plots.plot_recall_at_k(depths, curves)


def _plot_precision(evaluator: RetrievalEvaluator) -> str:
    recall_levels = np.linspace(0.02, 1, 50)
    relevance = evaluator.relevance
    curves = {}
    for title, vectors in (("Model", evaluator.vectors), ("Zero-shot", evaluator.baseline_vectors)):
        if vectors:
            image_vectors, text_vectors = vectors
            i2t = compute_precision_at_recall(image_vectors, text_vectors, relevance, recall_levels)
            t2i = compute_precision_at_recall(text_vectors, image_vectors, relevance, recall_levels)
            curves[title] = (i2t + t2i) / 2
    random_queries, random_candidates = np.random.default_rng(0).normal(size=(2, len(relevance), 16))
    curves["Chance"] = compute_precision_at_recall(random_queries, random_candidates, relevance, recall_levels)
    return plots.plot_precision_recall(recall_levels, curves)


def _subsample_records(evaluator: RetrievalEvaluator, max_records: int) -> RetrievalEvaluator:
    permutation = np.random.default_rng(0).permutation(len(evaluator.relevance))
    return evaluator.select_rows(np.sort(permutation[:max_records]))


def _assign_colors(relevance: Relevance) -> tuple[list[str], dict[str, str]]:
    """Return each record's color, that of its most frequent label, and the legend. Rare labels share one gray."""
    if not relevance.label_names:
        return [plots.LABEL_COLORS[0]] * len(relevance), {}
    top_columns = np.argsort(-relevance.labels.sum(axis=0), kind="stable")[: len(plots.LABEL_COLORS)]
    top_labels = relevance.labels[:, top_columns]
    colors = [plots.LABEL_COLORS[row.argmax()] if row.any() else plots.OTHER_COLOR for row in top_labels]
    legend = {plots.LABEL_COLORS[index]: relevance.label_names[column] for index, column in enumerate(top_columns)}
    if plots.OTHER_COLOR in colors:
        legend[plots.OTHER_COLOR] = "others"
    return colors, legend
