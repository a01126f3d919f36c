"""The evaluation report's plots, as SVG data URLs. Legends with user text are in the HTML, never in a plot."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator
from sklearn.decomposition import PCA

LABEL_COLORS = ("#1f5fbf", "#e07b00", "#15915c", "#c9372c", "#8250c4", "#8a5a3c", "#d6569b", "#12a5b8", "#9a9a12")
OTHER_COLOR = "#b8bfc9"

_LINE_STYLES: dict[str, dict[str, Any]] = {
    "Model": {"color": LABEL_COLORS[0]},
    "Re-ranked": {"color": LABEL_COLORS[2]},
    "Zero-shot": {"color": LABEL_COLORS[1]},
    "Chance": {"color": "#7b8594", "linestyle": ":"},
}
# One row above the axes, so that no curve overlaps the legend.
_LEGEND_OPTIONS: dict[str, Any] = {
    "loc": "lower right",
    "bbox_to_anchor": (1.03, 1),
    "ncols": 4,
    "columnspacing": 1,
    "handlelength": 1.2,
    "handletextpad": 0.4,
    "frameon": False,
}
# A fixed salt makes the output reproducible. Not converting text to paths keeps it small.
_SVG_PARAMS = {"svg.hashsalt": "diptych", "svg.fonttype": "none"}


def plot_training_curves(curves: Mapping[str, Sequence[float]], ylabel: str) -> str:
    """Plot one line per entry of `curves`, each with one value per epoch."""
    axes = _create_axes("Epoch", ylabel)
    axes.set_prop_cycle(color=LABEL_COLORS)
    for name, values in curves.items():
        axes.plot(range(1, len(values) + 1), values, marker=".", label=name.replace("_", " "))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(**_LEGEND_OPTIONS)
    return _to_data_url(axes)


def plot_precision_recall(recall_levels: np.ndarray, curves: Mapping[str, np.ndarray]) -> str:
    """Plot the precision at each recall level. `curves` is keyed by system title."""
    axes = _create_axes("Recall", "Precision")
    axes.set_xlim(0, 1)
    return _plot_systems(axes, recall_levels, curves)


def plot_recall_at_k(depths: np.ndarray, curves: Mapping[str, np.ndarray]) -> str:
    """Plot Recall@K for each K in `depths`, on a log scale. `curves` is keyed by system title."""
    axes = _create_axes("K", "Recall@K")
    axes.set_xscale("log")
    ticks = [depth for depth in (1, 2, 5, 10, 20, 50, 100) if depth <= depths[-1]]
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    return _plot_systems(axes, depths, curves)


def plot_embedding_pca(image_vectors: np.ndarray, text_vectors: np.ndarray, colors: Sequence[str]) -> str:
    """Plot (N, D) paired vectors on their first two principal components, with one color per pair."""
    # Each modality is centered separately. Otherwise the first component would be the modality gap.
    centered = np.vstack([vectors - vectors.mean(axis=0) for vectors in (image_vectors, text_vectors)]).astype(float)
    points = np.zeros((len(centered), 2))
    variance_ratios = np.zeros(2)
    if centered.any():
        pca = PCA(n_components=min(2, *centered.shape), random_state=0)
        points[:, : pca.n_components] = pca.fit_transform(centered)
        variance_ratios[: pca.n_components] = pca.explained_variance_ratio_
    xlabel, ylabel = (f"Component {index} ({ratio:.0%} of variance)" for index, ratio in enumerate(variance_ratios, 1))
    axes = _create_axes(xlabel, ylabel)
    image_points, text_points = np.split(points, 2)
    # A NaN point breaks the line, so that all segments are one SVG path.
    segments = np.hstack([image_points, text_points, np.full_like(image_points, np.nan)]).reshape(-1, 2)
    axes.plot(*segments.T, color="#d8dde4", linewidth=0.5, zorder=1)
    axes.scatter(image_points[:, 0], image_points[:, 1], c=colors, s=16, marker="o", alpha=0.85, linewidths=0, zorder=2)
    axes.scatter(text_points[:, 0], text_points[:, 1], c=colors, s=20, marker="+", linewidths=0.9, zorder=2)
    axes.set(xticks=[], yticks=[])
    return _to_data_url(axes)


def _plot_systems(axes: Axes, x_values: np.ndarray, curves: Mapping[str, np.ndarray]) -> str:
    for title, y_values in curves.items():
        axes.plot(x_values, y_values, label=title, **_LINE_STYLES[title])
    axes.set_ylim(0, 1.03)
    axes.legend(**_LEGEND_OPTIONS)
    return _to_data_url(axes)


def _create_axes(xlabel: str, ylabel: str) -> Axes:
    axes = Figure(figsize=(4.8, 3.4)).add_axes((0.15, 0.15, 0.82, 0.75), xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ee")
    return axes


def _to_data_url(axes: Axes) -> str:
    svg = io.BytesIO()
    figure = cast(Figure, axes.figure)
    with matplotlib.rc_context(_SVG_PARAMS):
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
