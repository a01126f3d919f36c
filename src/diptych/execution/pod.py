"""Kubernetes API queries for a task's own pod and its Argo workflow.

The service accounts that Kubeflow creates may read both. If a request fails, a function returns None.
"""

import functools
import logging
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

logger = logging.getLogger(__name__)

_NO_SIDECAR = {"sidecar.istio.io/inject": "false"}
NO_SIDECAR_METADATA = {"labels": _NO_SIDECAR, "annotations": _NO_SIDECAR}
"""In a Kubeflow profile's namespace, an Istio sidecar would reject other pods and keep a job's pod from completing."""

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_TIMEOUT_SECONDS = 10
_STATUS_POLL_COUNT = 5


class WorkflowStatus(NamedTuple):
    has_ended: bool
    has_succeeded: bool
    is_terminated: bool


def is_kubeflow_pod() -> bool:
    """Return whether this process runs in a pod that Kubeflow Pipelines created."""
    return "KFP_POD_NAME" in os.environ


def connect_to_kubernetes() -> tuple[Any, str]:
    """Return an `ApiClient` and the namespace, from the pod's service account or else from the kubeconfig."""
    from kubernetes import client, config

    if "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config()
        return client.ApiClient(), _NAMESPACE_FILE.read_text()
    kubeconfig = os.environ.get("KUBECONFIG")
    _, active_context = config.list_kube_config_contexts(kubeconfig)
    return config.new_client_from_config(kubeconfig), active_context["context"].get("namespace", "default")


def resolve_image_digest(image: str) -> str:
    """Return `image`, the reference by which this pod was started, with the digest that the node resolved it to."""
    if "@" in image:
        return image
    for _ in range(_STATUS_POLL_COUNT):
        pod = read_own_pod()
        if pod is None:
            break
        for status in pod.status.container_statuses or ():
            if status.name == "main" and (digest := re.search(r"sha256:[0-9a-f]{64}", status.image_id)):
                return f"{image}@{digest[0]}"
        time.sleep(1)  # The kubelet reports a container shortly after starting it.
    logger.warning("The digest of %s is not recorded, because this pod cannot read its own status.", image)
    return image


@functools.cache
def get_own_workflow() -> str | None:
    """Return this pod's workflow as NAMESPACE/NAME."""
    pod = read_own_pod()
    name = pod and (pod.metadata.labels or {}).get("workflows.argoproj.io/workflow")
    return f"{pod.metadata.namespace}/{name}" if name else None


def read_workflow_status(workflow: str) -> WorkflowStatus | None:
    """Return the status of the workflow NAMESPACE/NAME. A workflow that no longer exists has ended."""
    from kubernetes import client

    namespace, _, name = workflow.partition("/")

    def read_workflow(api_client: Any, _: str) -> dict[str, Any]:
        try:
            return client.CustomObjectsApi(api_client).get_namespaced_custom_object(
                "argoproj.io", "v1alpha1", namespace, "workflows", name, _request_timeout=_REQUEST_TIMEOUT_SECONDS
            )
        except client.ApiException as error:
            if error.status != 404:
                raise
            return {"spec": {}, "status": {"finishedAt": "deleted"}}

    document = try_request(read_workflow)
    if document is None:
        return None
    status = document.get("status", {})
    return WorkflowStatus(
        has_ended=bool(status.get("finishedAt")),
        has_succeeded=status.get("phase") == "Succeeded",
        is_terminated=document["spec"].get("activeDeadlineSeconds") == 0,  # This is how Kubeflow terminates a run.
    )


def read_own_pod() -> Any:
    """Return this pod, as a `V1Pod`."""
    from kubernetes import client

    def read_pod(api_client: Any, namespace: str) -> Any:
        return client.CoreV1Api(api_client).read_namespaced_pod(
            os.environ["KFP_POD_NAME"], namespace, _request_timeout=_REQUEST_TIMEOUT_SECONDS
        )

    return try_request(read_pod)


def try_request(request: Callable[[Any, str], Any]) -> Any:
    """Return `request(api_client, namespace)`, or None if the API is unreachable or returns an error."""
    from kubernetes import client, config
    from urllib3.exceptions import HTTPError

    try:
        return request(*connect_to_kubernetes())
    except (client.ApiException, config.ConfigException, HTTPError, OSError) as error:
        cause = f"HTTP {error.status}, {error.body}" if isinstance(error, client.ApiException) else error
        logger.warning("A request to the Kubernetes API failed: %s", cause)
        return None
