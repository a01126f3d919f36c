"""A version's stored test metrics as rows for display, each with `title`, `value` and a 95% `interval`."""

from collections.abc import Collection, Mapping
from typing import Any

from diptych.evaluation.metrics import METRIC_TITLES
from diptych.evaluation.summary import build_slice_tables


def list_metric_estimates(evaluation: Mapping[str, Any], metric_names: Collection[str]) -> list[dict[str, Any]]:
    """Return the named metrics of the served ranking, which includes the re-ranker if the model has one."""
    prefix = "reranked_" if evaluation.get("reranked") else ""
    titles = {prefix + metric: title for metric, title in METRIC_TITLES.items() if metric in metric_names}
    return [
        {"title": title, "value": evaluation["metrics"][name], "interval": evaluation["intervals"][name]}
        for name, title in titles.items()
        if name in evaluation["metrics"]
    ]


def list_slice_estimates(evaluation: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the primary metric and the number of `records` of each metadata value and each label."""
    rows = [(table.column, row._asdict()) for table in build_slice_tables(evaluation) for row in table.rows]
    rows += [("label", row) for row in evaluation.get("labels", ())]
    return [
        {
            "title": f"{column}: {row['label']}",
            "records": row["records"],
            "value": row["value"],
            "interval": None if row["low"] is None else [row["low"], row["high"]],
        }
        for column, row in rows
    ]
