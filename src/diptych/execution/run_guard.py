"""The start of a Kubeflow run: ensure that it, and each earlier run, is closed even without its exit handler."""

import logging
from contextlib import suppress

from mlflow import MlflowException

from diptych.execution import pod
from diptych.execution.exit_handler import close_abandoned_run
from diptych.execution.watchdog import start_watchdog
from diptych.tracking import client
from diptych.tracking.pipeline_runs import JOB_TAG, WORKFLOW_TAG, PipelineRunContext

logger = logging.getLogger(__name__)


def ensure_runs_are_closed(context: PipelineRunContext) -> None:
    """Start this run's watchdog, and close the model's earlier runs in this namespace that ended without one."""
    own_workflow = context.tags.get(WORKFLOW_TAG)
    is_watched = own_workflow and start_watchdog(own_workflow, context.job_id, context.name)
    if pod.is_kubeflow_pod() and not is_watched:
        logger.warning("If this run is terminated, its staged records remain. Run `diptych preflight` for the cause.")
    if own_workflow is None:
        return
    namespace = own_workflow.partition("/")[0]
    filter_string = f"tags.`{WORKFLOW_TAG}` LIKE '{namespace}/%' AND attributes.status = 'RUNNING'"
    for run in client.get_client().search_runs([client.get_or_create_experiment(context.name)], filter_string):
        job_id = run.data.tags[JOB_TAG]
        status = pod.read_workflow_status(run.data.tags[WORKFLOW_TAG])
        # The id is part of a path that is deleted, and anyone who can edit the run can change its tags.
        if status and status.has_ended and job_id.replace("-", "").isalnum():
            with suppress(MlflowException):  # Another account's run must not fail this one.
                close_abandoned_run(context.name, job_id, status)
