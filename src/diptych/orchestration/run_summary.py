"""The summary of a finished pipeline run, which `diptych.run` and `diptych.submit` return."""

import math
from typing import Any, TypedDict

from mlflow.entities import Run

from diptych.data.records import Kind
from diptych.tracking.pipeline_runs import REUSED_TAG, find_runs, get_latest_step_runs
from diptych.tracking.step_runs import read_step_metrics, read_step_summary


class DataSummary(TypedDict):
    """The validated dataset: its content digest, and counts of records, images and validation issues."""

    kind: Kind
    digest: str
    records: int
    images: int
    errors: int
    warnings: int
    skipped: int
    withdrawn: int
    splits: dict[str, int]


class StepSummary(TypedDict):
    name: str
    seconds: float
    reused: bool
    run_id: str
    reused_from: str | None
    """The MLflow run that computed the output, if it was reused."""


class RunSummary(TypedDict):
    name: str
    version: int | None
    """None for a reproduction, which registers nothing."""
    created: bool
    """False if an identical version was already registered."""
    run_id: str
    """The parent MLflow run."""
    promoted: bool
    refusal: str | None
    """The reason why a requested promotion was refused."""
    awaiting_approval: bool
    """True if the promotion was refused only because it lacks approvals."""
    gate: dict[str, Any] | None
    """The gate result, as `diptych.gate` returns it. None for a reproduction."""
    data: DataSummary
    metrics: dict[str, float]
    """The finite test metrics."""
    steps: list[StepSummary]


def summarize_run(name: str, job_id: str) -> RunSummary:
    """Read the summary of a successful run from MLflow, which is all that a client shares with a cluster's pods."""
    parent = find_runs(name, job_id)[0]
    step_runs = get_latest_step_runs(parent)
    summaries: dict[str, Any] = {
        step_name: read_step_summary(step_runs[step_name])
        for step_name in ("validate", "register", "gate", "promote")
        if step_name in step_runs
    }
    registration = summaries.get("register", {})
    promotion = summaries.get("promote", {})
    metrics = read_step_metrics(step_runs["evaluate"])
    return RunSummary(
        name=name,
        version=registration.get("version"),
        created=registration.get("created", False),
        run_id=parent.info.run_id,
        promoted=promotion.get("promoted", False),
        refusal=promotion.get("refusal"),
        awaiting_approval=promotion.get("outcome") == "awaiting approval",
        gate=summaries.get("gate"),
        data=summaries["validate"],
        metrics={key: value for key, value in sorted(metrics.items()) if math.isfinite(value)},
        steps=[_summarize_step(step_name, run) for step_name, run in step_runs.items()],
    )


def _summarize_step(name: str, run: Run) -> StepSummary:
    return StepSummary(
        name=name,
        seconds=(run.info.end_time - run.info.start_time) / 1000,
        reused=REUSED_TAG in run.data.tags,
        run_id=run.info.run_id,
        reused_from=run.data.tags.get(REUSED_TAG),
    )
