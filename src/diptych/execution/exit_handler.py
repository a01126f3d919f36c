"""The end of a pipeline run: close its MLflow run, delete its staged files and TrainJobs, and report a failure."""

from contextlib import ExitStack, suppress

from mlflow.entities import Run

from diptych.execution import pod
from diptych.execution.artifacts import Artifact
from diptych.execution.specs import STEP_SPECS
from diptych.execution.staging import delete_directory, get_staging_location
from diptych.execution.ui_artifacts import PROMOTION_TITLES, format_text, write_markdown
from diptych.tracking import client, pipeline_runs
from diptych.tracking.pipeline_runs import JOB_TAG, WORKFLOW_TAG, PipelineRunContext
from diptych.tracking.webhook import send_notification

TERMINATED_CAUSE = "The run was terminated in Kubeflow."
# Set on a failed parent run once its failure has been reported, so that the watchdog does not report it again.
_HANDLED_TAG = "diptych.failure_handled"


def run_exit_handler(context: PipelineRunContext, last_step: str, outcome: Artifact) -> None:
    """Close the parent MLflow run, delete staged records, write the `outcome` Markdown, and notify of a failure.

    The run succeeded if `last_step` finished. Kubeflow's final status cannot decide that: it reads RUNNING after a
    skipped branch, and FAILED after a step that succeeded on a retry.
    """
    failure: str | None = "MLflow cannot be reached, so the run's outcome is unknown."
    run_id = None

    def notify_of_failure() -> None:
        if failure:
            _notify_of_failure(context.name, failure, run_id)

    with ExitStack() as stack:  # The callbacks run even if MLflow is unreachable.
        stack.callback(notify_of_failure)
        stack.callback(_delete_staged_files, context.job_id)
        parent = pipeline_runs.open_run(context)  # The run does not exist yet if the first step never started.
        run_id = parent.info.run_id
        last_run = pipeline_runs.get_latest_step_runs(parent).get(last_step)
        if last_run and last_run.info.status == "FINISHED":
            failure = None
            pipeline_runs.close_run(context.name, context.job_id, None)
            _write_success(outcome, parent)
            return
        workflow = context.tags.get(WORKFLOW_TAG)
        status = pod.read_workflow_status(workflow) if workflow else None
        is_terminated = status is not None and status.is_terminated
        failure = TERMINATED_CAUSE if is_terminated else "A task failed before it could record a cause."
        failure = _close_failed_run(context.name, parent, failure, "KILLED" if is_terminated else "FAILED")
        write_markdown(outcome, "Failed", format_text(failure))


def close_abandoned_run(name: str, job_id: str, status: pod.WorkflowStatus) -> None:
    """Do the exit handler's work for a run whose workflow has ended with `status`, unless it has been done."""
    _delete_staged_files(job_id)
    client.wait_for_client()
    for parent in pipeline_runs.find_runs(name, job_id)[:1]:
        is_unreported_failure = parent.info.status != "FINISHED" and _HANDLED_TAG not in parent.data.tags
        if parent.info.status == "RUNNING" or is_unreported_failure:
            cause = TERMINATED_CAUSE if status.is_terminated else "The run ended in Kubeflow without its exit handler."
            _notify_of_failure(name, _close_failed_run(name, parent, cause, "KILLED"), parent.info.run_id)
            _delete_staged_files(job_id)  # A Trainer job may have written more before it stopped.


def _close_failed_run(name: str, parent: Run, cause: str, status: str) -> str:
    """Close `parent` and stop its Trainer job. Return the recorded cause, which is `cause` if no step has one."""
    job_id = parent.data.tags[JOB_TAG]
    pipeline_runs.close_run(name, job_id, cause, status)
    _delete_interrupted_train_jobs(parent)
    pipeline_runs.set_run_tags(parent.info.run_id, {_HANDLED_TAG: True})
    return str(pipeline_runs.read_recorded_failure(name, job_id) or cause)


def _notify_of_failure(name: str, cause: str, run_id: str | None) -> None:
    send_notification("failed", f"The pipeline run of {name} failed. {cause}", name=name, run_id=run_id)


def _delete_staged_files(job_id: str) -> None:
    if pod.is_kubeflow_pod():
        with suppress(ImportError):  # Without the cache's driver, nothing was staged.
            delete_directory(get_staging_location(job_id))


def _delete_interrupted_train_jobs(parent: Run) -> None:
    """A stopped pod is retained for its log, so its TrainJob is not garbage-collected and keeps its GPUs."""
    if parent.data.params.get("cluster.nodes", "1") == "1":
        return
    from diptych.execution.train_job import delete_train_job, get_train_job_name

    for step_name, run in pipeline_runs.get_latest_step_runs(parent).items():
        if run.info.status == "KILLED" and step_name in STEP_SPECS and STEP_SPECS[step_name].is_distributed:
            delete_train_job(get_train_job_name(step_name, parent.info.run_id))


def _write_success(outcome: Artifact, parent: Run) -> None:
    tags = parent.data.tags
    lines = [f"MLflow run: {parent.info.run_id}"]
    for label, tag in ("Version", pipeline_runs.VERSION_TAG), ("Gate", pipeline_runs.GATE_TAG):
        if tag in tags:
            lines.append(f"{label}: {tags[tag]}")
    if tags.get(pipeline_runs.CREATED_TAG) == "False":
        lines.append("Nothing changed, so there is no new version.")
    lines.append(tags.get(pipeline_runs.REFUSAL_TAG, ""))
    title = PROMOTION_TITLES.get(tags.get(pipeline_runs.PROMOTION_TAG, ""), "Finished")
    write_markdown(outcome, title, format_text("\n".join(lines)))
