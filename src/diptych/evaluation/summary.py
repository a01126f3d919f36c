"""The schema of an evaluation summary, as stored in metrics.json."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from diptych.utils.documents import Document, DocumentFormat

SCORES_FILE = "scores.parquet"
REPORT_FILE = "report.html"


def _add_slices(document: Document) -> Document:
    return {**document, "slices": {}}


METRICS_FORMAT = DocumentFormat("metrics.json", migrations=(_add_slices,))
"""An `EvaluationSummary` with `kind` and `baseline`. An empty test split has `records`, and no metrics or slices."""


class Estimate(TypedDict):
    """A point estimate and its 95% bootstrap confidence interval."""

    value: float
    low: float
    high: float


class LabelSummary(TypedDict):
    """The primary metric over the queries that have one label."""

    label: str
    records: int
    value: float
    low: float
    high: float
    baseline: float
    chance: float


class SliceSummary(TypedDict):
    """The metrics of the queries that have one metadata value, against all candidates."""

    records: int
    metrics: dict[str, float]
    """Every metric of the model, and the primary metric of the baselines, named as in `EvaluationSummary`."""
    intervals: dict[str, list[float]]
    """The 95% confidence interval of the served ranking's primary metric. Empty below five groups."""


class EvaluationSummary(TypedDict):
    """The metrics of one model on one set of paired records."""

    records: int
    groups: int
    headline: str
    """The name of the primary metric."""
    reranked: bool
    gain_over_baseline: Estimate
    metrics: dict[str, float]
    """Keyed `[bag_][reranked_|baseline_|chance_]METRIC[_i2t|_t2i]`. A name without a direction is the mean of both."""
    intervals: dict[str, list[float]]
    """The 95% confidence interval `[low, high]` of each entry of `metrics`."""
    labels: list[LabelSummary]
    slices: dict[str, dict[str, SliceSummary]]
    """By metadata column and value. `encode_slices` limits the number of values."""


class SliceRow(NamedTuple):
    """One slice's primary metric, for display. `low` and `high` are None if it has no interval."""

    label: str
    records: int
    value: float
    low: float | None
    high: float | None
    baseline: float


class SliceTable(NamedTuple):
    """The slices of one metadata column, in ascending order of the primary metric."""

    column: str
    rows: list[SliceRow]
    omitted_count: int
    """The number of records whose value is too rare to have a slice."""


def build_slice_tables(summary: Mapping[str, Any]) -> Iterator[SliceTable]:
    """Yield a table of the served ranking's primary metric for each metadata column of an `EvaluationSummary`."""
    for column, slices in summary["slices"].items():
        metric = summary["headline"]
        name = f"reranked_{metric}" if summary["reranked"] else metric
        rows = []
        for value, scores in slices.items():
            low, high = scores["intervals"].get(name, (None, None))
            metrics = scores["metrics"]
            rows.append(SliceRow(value, scores["records"], metrics[name], low, high, metrics[f"baseline_{metric}"]))
        omitted_count = summary["records"] - sum(row.records for row in rows)
        yield SliceTable(column, sorted(rows, key=lambda row: row.value), omitted_count)


def get_system_titles(summary: Mapping[str, Any]) -> dict[str, str]:
    """Return the column title of each system by metric name prefix. `summary` needs `reranked` and `baseline`."""
    titles = {"": "Model"}
    if summary["reranked"]:
        titles["reranked_"] = "Re-ranked"
    if summary["baseline"] != "chance":
        titles["baseline_"] = "Zero-shot"
    titles["chance_"] = "Chance"
    return titles
