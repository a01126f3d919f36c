"""A file lock that each local run holds, so that a later command can close the runs whose process died."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from mlflow import MlflowException

from diptych.errors import DiptychError
from diptych.tracking import client
from diptych.tracking.pipeline_runs import PipelineRunContext, close_run
from diptych.utils.documents import DocumentFormat
from diptych.utils.paths import get_home_directory

_LEASE_FORMAT = DocumentFormat("lease.json")


@contextmanager
def hold_run_lock(context: PipelineRunContext) -> Iterator[Path]:
    """Yield a private path for the run's step outputs. They contain record text, so they are deleted on exit."""
    close_abandoned_runs()
    run_directory = get_home_directory() / "runs" / context.job_id
    run_directory.mkdir(mode=0o700, parents=True)
    with FileLock(run_directory / "lock"):
        try:
            _LEASE_FORMAT.write(run_directory, {"name": context.name, "store": _get_store_id()})
            yield run_directory / "steps"
        finally:
            _release_run(run_directory, context.name)


def close_abandoned_runs() -> None:
    """Mark as KILLED, and delete the files of, each run in the current store whose lock is no longer held."""
    for lease_path in get_home_directory().glob(f"runs/*/{_LEASE_FORMAT.file_name}"):
        run_directory = lease_path.parent
        # Timeout: the run is in progress. OSError: it has just ended, or belongs to another user.
        # DiptychError: the tracking server is unreachable.
        with suppress(Timeout, OSError, DiptychError), FileLock(run_directory / "lock", timeout=0):
            lease = _LEASE_FORMAT.read(run_directory)
            if lease["store"] == _get_store_id():
                _release_run(run_directory, lease["name"])


def _release_run(run_directory: Path, name: str) -> None:
    shutil.rmtree(run_directory / "steps", ignore_errors=True)
    # If MLflow cannot be updated, the lease file remains and the next command retries.
    with suppress(DiptychError, MlflowException):
        client.check_reachable()
        close_run(name, run_directory.name, "The process was stopped before the run could finish.", "KILLED")
        shutil.rmtree(run_directory, ignore_errors=True)


def _get_store_id() -> str:
    return "embedded" if client.is_embedded() else client.strip_credentials(client.get_client().tracking_uri)
