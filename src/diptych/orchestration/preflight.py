"""Check from inside pods that a cluster can run the pipeline."""

import json
import logging
import re
import time
from typing import Any

from diptych.config.cluster import ClusterConfig
from diptych.config.loading import ConfigSource, Overrides, resolve_config
from diptych.errors import InputError
from diptych.execution.preflight import CHECK_NAMES, FAILURE_PREFIX
from diptych.orchestration.cluster import TERMINAL_STATES, check_cluster_config, compile_run_request, get_run_url
from diptych.orchestration.kfp_client import connect_to_kubeflow
from diptych.pipelines.preflight import GPU_TASK_NAME, build_preflight_pipeline, resolve_gpu_resources
from diptych.pipelines.retraining import serialize_settings

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 3
_NAME = "diptych preflight"
# Pod status message pattern -> failed check, for errors that prevent the in-pod checks from reporting.
_CHECK_BY_MESSAGE_PATTERN = {
    "ImagePull|ErrImage|InvalidImageName|No module named|executable file not found": "image",
    "CreateContainerConfigError": "secrets",
    "(?i:open bucket|upload output artifact|retrieve credentials for bucket)": "pipeline_root",
    "Unschedulable": "scheduling",
}


def preflight(
    data: str | None = None,
    *,
    config: ConfigSource = None,
    preset: str = "default",
    overrides: Overrides = None,
    timeout_seconds: float = 900,
) -> dict[str, Any]:
    """Check the image, secrets, MLflow, bucket, cache, encoders and GPUs from pods configured like a run's.

    Args:
        data: A dataset that the pods must be able to list.
        timeout_seconds: How long the pods may take to be scheduled, pull their images and finish.

    Returns:
        `passed`, `kubeflow_run`, `url` and `checks`. Each check has `pod` ("cpu" or "gpu"), `name`, `outcome`
        ("passed", "failed" or "not run") and `text`. A failed check raises no exception.

    Raises:
        InputError: The config is invalid for a cluster.
        DiptychError: Kubeflow is unreachable or too old.
    """
    if not timeout_seconds > 0:
        raise InputError(f"timeout_seconds must be more than 0, not {timeout_seconds}.")
    resolved_config = resolve_config(preset, config, overrides)
    cluster = resolved_config.cluster
    check_cluster_config(data, resolved_config)
    parameters = {"settings": serialize_settings(resolved_config), "data": data or ""}
    with (
        compile_run_request(build_preflight_pipeline(resolved_config), parameters, resolved_config) as request,
        connect_to_kubeflow(cluster, check_version=True) as client,
    ):
        experiment = client.create_experiment(_NAME, namespace=cluster.namespace)
        run_id = client.run_pipeline(experiment.experiment_id, _NAME, **request).run_id
    url = get_run_url(cluster, run_id)
    logger.info("Waiting for %s", url)
    state, nodes = _wait_for_pods(cluster, run_id, timeout_seconds)

    pods = ["cpu", "gpu"] if resolve_gpu_resources(resolved_config).gpus else ["cpu"]
    checks = [check for pod in pods for check in _interpret_pod(pod, nodes.get(pod))]
    if state != "SUCCEEDED" and not any(check["outcome"] == "failed" for check in checks):
        text = f"The run is {state} and started no further pod. Check KFP's controllers and cluster.service_account."
        checks.append({"pod": "cpu", "name": "kubeflow", "outcome": "failed", "text": text})
    return {"passed": state == "SUCCEEDED", "kubeflow_run": run_id, "url": url, "checks": checks}


def _wait_for_pods(cluster: ClusterConfig, run_id: str, timeout_seconds: float) -> tuple[str, dict[str, Any]]:
    """Return the run's state and its pods' Argo nodes. A run that cannot finish or has timed out is terminated."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        with connect_to_kubeflow(cluster) as client:
            state = client.get_run(run_id).state
            nodes = _read_pod_nodes(client, run_id)
            if state in TERMINAL_STATES:
                return state, nodes
            # An unschedulable pod may still get a node from an autoscaler.
            is_blocked = any(
                _classify_message(node.get("message", "")) in ("image", "secrets") for node in nodes.values()
            )
            if is_blocked or time.monotonic() > deadline:
                client.terminate_run(run_id)
                return state, nodes
        time.sleep(_POLL_INTERVAL_SECONDS)


def _read_pod_nodes(client: Any, run_id: str) -> dict[str, Any]:
    """Return the Argo node of the "cpu" and the "gpu" pod, where started. Only the v1 API has the nodes' messages."""
    response = client._run_api.api_client.call_api(
        f"/apis/v1beta1/runs/{run_id}",
        "GET",
        auth_settings=["Bearer"],
        response_type=object,
        _return_http_data_only=True,
    )
    runtime = response.get("pipeline_runtime", {})
    workflow = json.loads(runtime.get("workflow_manifest") or runtime.get("pipeline_manifest") or "{}")
    nodes = sorted(workflow.get("status", {}).get("nodes", {}).values(), key=lambda node: node.get("startedAt") or "")
    return {
        "gpu" if f".{GPU_TASK_NAME}" in node["name"] else "cpu": node
        for node in nodes
        if node["type"] == "Pod" and node["templateName"].endswith("container-impl")
    }


def _interpret_pod(pod: str, node: dict[str, Any] | None) -> list[dict[str, str]]:
    """Return the outcome of each check in one pod."""
    message = node.get("message", "") if node else ""
    failures = dict(re.findall(rf"{re.escape(FAILURE_PREFIX)}(\w+): (.*)", message))
    has_run = bool(failures) or (node is not None and node["phase"] == "Succeeded")
    if node and not has_run:
        name = _classify_message(message) or "pod"
        if name == "scheduling" and pod == "gpu":
            name = "gpu"
        failures[name] = message or f"The pod was still {node['phase']} at the timeout."
    names = [name for name in CHECK_NAMES if name != "gpu" or pod == "gpu"]
    outcomes = dict.fromkeys(names, "passed" if has_run else "not run") | dict.fromkeys(failures, "failed")
    return [
        {"pod": pod, "name": name, "outcome": outcome, "text": failures.get(name, "")}
        for name, outcome in outcomes.items()
    ]


def _classify_message(message: str) -> str | None:
    return next((name for pattern, name in _CHECK_BY_MESSAGE_PATTERN.items() if re.search(pattern, message)), None)
