"""Launch a step's function in this process, under torchrun on this node, or as a TrainJob on several nodes."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import fsspec

from diptych.errors import DiptychError
from diptych.execution import worker
from diptych.execution.staging import copy_directory, delete_directory, get_staging_location
from diptych.execution.worker import StepInvocation
from diptych.tracking.failures import rebuild_failure
from diptych.tracking.pipeline_runs import JOB_TAG
from diptych.tracking.step_runs import StepRun
from diptych.training.result import StepResult

_STDERR_FILENO = 2


def launch_step(invocation: StepInvocation, step: StepRun, process_count: int, node_count: int) -> StepResult:
    """Run `invocation` in `process_count` processes on each of `node_count` nodes, and return rank 0's result."""
    if node_count > 1:
        return _launch_train_job(invocation, step, process_count, node_count)
    if process_count > 1:
        return _launch_torchrun(invocation, process_count)
    return invocation.run()


def _launch_torchrun(invocation: StepInvocation, process_count: int) -> StepResult:
    # torchrun's default is one thread per rank.
    thread_count = max(1, (os.cpu_count() or 1) // process_count)
    environment = {"OMP_NUM_THREADS": str(thread_count), **os.environ, worker.EXIT_WITH_PARENT: "1"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={process_count}"]
    rendezvous_args = ["--standalone", "--local-addr=127.0.0.1"]
    with tempfile.TemporaryDirectory(dir=Path(invocation.output).parent) as directory:
        Path(directory, worker.INVOCATION_FILE).write_text(invocation.model_dump_json(), encoding="utf-8")
        command = [*torchrun, *rendezvous_args, "-m", worker.__name__, directory]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=_STDERR_FILENO, env=environment) as process:
            exit_code = process.wait()
        return _read_result(directory, f"torchrun exited with code {exit_code}." if exit_code else None)


def _launch_train_job(invocation: StepInvocation, step: StepRun, process_count: int, node_count: int) -> StepResult:
    """The nodes share no disk with this pod, so inputs and outputs are staged in the cache location."""
    from diptych.execution.train_job import build_train_job, get_train_job_name, run_train_job

    filesystem, root = fsspec.url_to_fs(f"{get_staging_location(step.parent.data.tags[JOB_TAG])}/{step.run_id}")
    staging_url = filesystem.unstrip_protocol(root)
    try:
        staged_invocation = invocation.copy_inputs(staging_url)
        filesystem.pipe_file(f"{root}/{worker.INVOCATION_FILE}", staged_invocation.model_dump_json().encode())
        job_name = get_train_job_name(step.name, step.parent.info.run_id)
        command = ["torchrun", "-m", worker.__name__, staging_url]
        job = build_train_job(job_name, command, invocation.config.cluster, step.name, process_count, node_count)
        result = _read_result(staging_url, run_train_job(job))
        copy_directory(staged_invocation.output, invocation.output)
        return result
    finally:
        delete_directory(staging_url)  # The staged dataset contains record text.


def _read_result(directory: str, failure: str | None) -> StepResult:
    """Return the result that rank 0 wrote. If `failure` is set, raise a rank's recorded error, or else `failure`."""
    filesystem, root = fsspec.url_to_fs(directory)
    filesystem.invalidate_cache()
    if failure is None:
        return StepResult(**json.loads(filesystem.cat_file(f"{root}/{worker.RESULT_FILE}")))
    paths = filesystem.ls(root, detail=False)
    report_paths = [path for path in paths if Path(path).name.startswith(worker.FAILURE_FILE_PREFIX)]
    if not report_paths:
        raise DiptychError(failure)
    # After one rank fails, the others report only a lost connection, so the earliest report has the cause.
    report = json.loads(filesystem.cat_file(min(report_paths, key=filesystem.modified)))
    raise rebuild_failure(report["cause"], report["exit_code"])
