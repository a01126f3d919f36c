"""The setup that every KFP component runs first."""

import logging
import os
import re
import sys

from diptych.config import Config
from diptych.errors import DiptychError
from diptych.execution import pod
from diptych.registry.actor import REQUESTER_VARIABLE
from diptych.tracking.client import validate_model_name
from diptych.tracking.failures import print_public_traceback
from diptych.tracking.pipeline_runs import KUBEFLOW_RUN_TAG, REQUESTER_TAG, WORKFLOW_TAG, PipelineRunContext
from diptych.tracking.provenance import IMAGE_VARIABLE, KUBEFLOW_RUN_VARIABLE
from diptych.utils.logs import configure_logging

_TRACKING_PREFIX = "MLFLOW_TRACKING_"
_ALIAS_PREFIX = "DIPTYCH_"


def get_pod_variable_name(variable: str) -> str:
    """Return the name under which a pod receives the environment variable `variable`.

    Kubeflow's MLflow plugin sets MLFLOW_TRACKING_* in every pod, for its own server, so Diptych's values use aliases.
    """
    return _ALIAS_PREFIX + variable if variable.startswith(_TRACKING_PREFIX) else variable


def initialize_task(job_id: str, name: str, settings: str) -> PipelineRunContext:
    """Parse the parameters that all components share, and configure logging if the task has its own process.

    Args:
        settings: The config, as JSON.
    """
    if _is_kfp_executor_process():
        configure_logging()
        # KFP's executor installs a root handler, which would print each message a second time.
        logging.getLogger("diptych").propagate = False
        if pod.is_kubeflow_pod():
            sys.excepthook = print_public_traceback
    if not re.fullmatch(r"[\w-]+", job_id):
        raise DiptychError(
            f"Kubeflow passed job_id={job_id!r}. Diptych needs a backend that resolves the pipeline job id placeholder."
        )
    apply_tracking_aliases()
    tags = {}
    if requester := os.environ.get(REQUESTER_VARIABLE):
        tags[REQUESTER_TAG] = requester.partition(",")[0]  # A second name is the submitting account.
    if pod.is_kubeflow_pod():
        tags[KUBEFLOW_RUN_TAG] = job_id
        os.environ[KUBEFLOW_RUN_VARIABLE] = job_id
        if workflow := pod.get_own_workflow():
            tags[WORKFLOW_TAG] = workflow
        if image := os.environ.get(IMAGE_VARIABLE):
            os.environ[IMAGE_VARIABLE] = pod.resolve_image_digest(image)
    return PipelineRunContext(job_id, validate_model_name(name), Config.model_validate_json(settings), tags)


def apply_tracking_aliases() -> None:
    """Point MLflow's client at Diptych's server, with none of the settings that are meant for another one."""
    tracking_uri = os.environ.get(get_pod_variable_name("MLFLOW_TRACKING_URI"))
    if not tracking_uri:
        return
    is_other_server = os.environ.get("MLFLOW_TRACKING_URI", tracking_uri).rstrip("/") != tracking_uri.rstrip("/")
    aliased_values = {
        variable.removeprefix(_ALIAS_PREFIX): value
        for variable, value in os.environ.items()
        if variable.startswith(_ALIAS_PREFIX + _TRACKING_PREFIX)
    }
    has_own_credentials = aliased_values.keys() & {"MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_TOKEN"}
    for variable in list(os.environ):
        if variable.startswith(_TRACKING_PREFIX) and (is_other_server or has_own_credentials):
            del os.environ[variable]
    if is_other_server:
        os.environ.pop("MLFLOW_WORKSPACE", None)
    os.environ.update(aliased_values)


def _is_kfp_executor_process() -> bool:
    """True in a step's container or pod. False if the task runs inside the process that called `diptych.run`."""
    main_spec = getattr(sys.modules["__main__"], "__spec__", None)
    return main_spec is not None and main_spec.name == "kfp.dsl.executor_main"
