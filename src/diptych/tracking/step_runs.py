"""The child MLflow run of one pipeline step."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Run
from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

from diptych.tracking import client
from diptych.tracking.failures import describe_failure
from diptych.tracking.pipeline_runs import (
    IMAGE_TAG,
    PARENT_TAG,
    STEP_TAG,
    PipelineRunContext,
    end_run,
    log_document,
    open_run,
)
from diptych.tracking.provenance import IMAGE_VARIABLE
from diptych.utils.documents import DocumentFormat

logger = logging.getLogger(__name__)

STEP_SUMMARY_FORMAT = DocumentFormat("result.json")
_SYSTEM_METRIC_PREFIX = "system/"
_SYSTEM_METRICS_DELAY_SECONDS = 2

# SystemMetricsMonitor logs each start and stop, and warns if there is no GPU.
logging.getLogger(SystemMetricsMonitor.__module__).setLevel(logging.ERROR)


@dataclass
class StepRun:
    """One attempt at a step.

    Attributes:
        reused_from: The id of the earlier run whose output was restored, or None if this run computes it.
    """

    name: str
    run_id: str
    parent: Run
    reused_from: str | None = None
    finished: bool = False

    def finish(self) -> None:
        """Mark the MLflow run as FINISHED. Further calls do nothing."""
        if not self.finished:
            client.get_client().set_terminated(self.run_id)
            self.finished = True

    def log_summary(self, summary: Mapping[str, Any]) -> None:
        """Log a JSON summary of the step, which `read_step_summary` returns."""
        log_document(self.run_id, STEP_SUMMARY_FORMAT, {"result": summary})


@contextmanager
def track_step(context: PipelineRunContext, name: str) -> Iterator[StepRun]:
    """Create the child run of the step `name`, and terminate it with the status in which the block exits."""
    start_time = time.monotonic()
    parent = open_run(context)
    tags = {PARENT_TAG: parent.info.run_id, STEP_TAG: name, "mlflow.user": parent.info.user_id}
    if image := os.environ.get(IMAGE_VARIABLE):
        tags[IMAGE_TAG] = image
    # Not mlflow.start_run: Kubeflow's MLflow plugin can redirect the active run by setting MLFLOW_RUN_ID.
    run = client.get_client().create_run(parent.info.experiment_id, tags=tags, run_name=name)
    step = StepRun(name, run.info.run_id, parent)
    try:
        with _log_system_metrics(step.run_id):
            yield step
    except BaseException as error:
        client.check_reachable()
        with suppress(MlflowException):  # If the disk is full, `close_abandoned_runs` terminates the run later.
            end_run(step.run_id, "FAILED" if isinstance(error, Exception) else "KILLED", *describe_failure(error))
        raise
    step.finish()
    logger.info("%s: %s in %.1f s", name, "reused" if step.reused_from else "done", time.monotonic() - start_time)


def read_step_metrics(run: Run) -> dict[str, float]:
    """Return the metrics that the step itself logged to `run`, without MLflow's system metrics."""
    return {name: value for name, value in run.data.metrics.items() if not name.startswith(_SYSTEM_METRIC_PREFIX)}


def read_step_summary(run: Run) -> dict[str, Any]:
    """Return the summary that `StepRun.log_summary` logged to `run`."""
    with tempfile.TemporaryDirectory() as directory:
        path = client.get_client().download_artifacts(run.info.run_id, STEP_SUMMARY_FORMAT.file_name, directory)
        return STEP_SUMMARY_FORMAT.parse(Path(path).read_bytes())["result"]


@contextmanager
def _log_system_metrics(run_id: str) -> Iterator[None]:
    """Log CPU, memory, disk, network and GPU use every 10 s. A delayed start avoids overhead in short steps."""
    monitors = []

    def start_monitor() -> None:
        monitors.append(SystemMetricsMonitor(run_id, tracking_uri=client.get_client().tracking_uri))
        monitors[0].start()

    timer = threading.Timer(_SYSTEM_METRICS_DELAY_SECONDS, start_monitor)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        for monitor in monitors:
            monitor.finish()
