"""Multi-node training as a Kubeflow Trainer TrainJob, which the step's pod creates and polls."""

import os
import time
from typing import Any

from kubernetes import client

from diptych.config.cluster import STEP_USER, ClusterConfig, Resources
from diptych.errors import DiptychError
from diptych.execution.pod import NO_SIDECAR_METADATA, connect_to_kubernetes, is_kubeflow_pod

_API_GROUP = "trainer.kubeflow.org"
_API_VERSION = "v1alpha1"
_POLL_INTERVAL_SECONDS = 5


def get_train_job_name(step_name: str, parent_run_id: str) -> str:
    """Return one name for all attempts at a step, so that a retry replaces a preempted pod's job."""
    return f"diptych-{step_name}-{parent_run_id[:16]}"


def build_train_job(
    name: str, command: list[str], cluster: ClusterConfig, step_name: str, process_count: int, node_count: int
) -> dict[str, Any]:
    """Return a TrainJob manifest. Trainer sets torchrun's node count, node rank and rendezvous address."""
    resources = cluster.resolve_resources(step_name, gpu=True, distributed=True)
    image = cluster.select_image(resources)
    limits = {"memory": resources.memory}
    if resources.gpus:
        limits[resources.gpu_type] = str(resources.gpus)
    pod_template = {
        "metadata": NO_SIDECAR_METADATA,
        "spec": _build_pod_spec(cluster, resources),
    }
    replicated_job = {"name": "node", "template": {"spec": {"template": pod_template}}}
    runtime_patch = {"template": {"spec": {"replicatedJobs": [replicated_job]}}}
    metadata: dict[str, Any] = {"name": name}
    if is_kubeflow_pod():  # Kubernetes then deletes the job with the step's pod.
        owner = {"name": os.environ["KFP_POD_NAME"], "uid": os.environ["KFP_POD_UID"]}
        metadata["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod", **owner}]
    return {
        "apiVersion": f"{_API_GROUP}/{_API_VERSION}",
        "kind": "TrainJob",
        "metadata": metadata,
        "spec": {
            "runtimeRef": {"name": cluster.trainer_runtime},
            "activeDeadlineSeconds": resources.timeout_minutes * 60,
            "trainer": {
                "image": image,
                "command": command,
                "env": _build_environment(cluster),
                "numNodes": node_count,
                "numProcPerNode": process_count,
                "resourcesPerNode": {"requests": {"cpu": resources.cpu, **limits}, "limits": limits},
            },
            "runtimePatches": [{"manager": "diptych/step", "trainingRuntimeSpec": runtime_patch}],
        },
    }


def run_train_job(job: dict[str, Any]) -> str | None:
    """Create `job`, replacing any of the same name, and wait until it ends. A failed job is kept for its logs.

    Returns:
        The failure message, or None on success.
    """
    api, collection = _create_train_job_client()
    name = job["metadata"]["name"]
    try:
        _delete_job(api, collection, name)
        api.create_namespaced_custom_object(*collection, job, field_validation="Strict")
        while True:
            status = api.get_namespaced_custom_object(*collection, name).get("status", {})
            conditions = {item["type"]: item for item in status.get("conditions", []) if item["status"] == "True"}
            if "Failed" in conditions:
                return f"The Trainer job {name} failed: {conditions['Failed'].get('message')}"
            if "Complete" in conditions:
                _delete_job(api, collection, name)
                return None
            time.sleep(_POLL_INTERVAL_SECONDS)
    except client.ApiException as error:
        raise DiptychError(
            f"Kubernetes rejected the Trainer job {name} (HTTP {error.status}: {error.body}). It needs Kubeflow "
            "Trainer 2.3 or later, and a service account that may create, get and delete trainjobs."
        ) from None


def delete_train_job(name: str) -> None:
    """Delete the job `name` if it exists, and wait until its pods are gone."""
    _delete_job(*_create_train_job_client(), name)


def _build_environment(cluster: ClusterConfig) -> list[dict[str, Any]]:
    environment: list[dict[str, Any]] = [
        {"name": variable, "value": value} for variable, value in cluster.get_environment_variables().items()
    ]
    for variable, reference in cluster.get_secret_variables().items():
        environment.append({"name": variable, "valueFrom": {"secretKeyRef": reference._asdict()}})
    return environment


def _build_pod_spec(cluster: ClusterConfig, resources: Resources) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": resources.shm}}]
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
    for index, (claim, path) in enumerate(cluster.volumes.items()):
        volumes.append({"name": f"claim-{index}", "persistentVolumeClaim": {"claimName": claim}})
        mounts.append({"name": f"claim-{index}", "mountPath": path})
    pod_spec = {
        "serviceAccountName": cluster.service_account,
        "nodeSelector": resources.node_selector,
        "tolerations": [toleration.to_kubernetes() for toleration in resources.tolerations],
        "imagePullSecrets": [{"name": secret} for secret in cluster.image_pull_secrets],
        "securityContext": {"runAsNonRoot": True, "runAsUser": STEP_USER},
        "volumes": volumes,
        "containers": [{"name": "node", "volumeMounts": mounts}],
    }
    return {key: value for key, value in pod_spec.items() if value}


def _create_train_job_client() -> tuple[client.CustomObjectsApi, tuple[str, ...]]:
    """Return an API client, and the arguments by which it addresses this namespace's TrainJobs."""
    api_client, namespace = connect_to_kubernetes()
    return client.CustomObjectsApi(api_client), (_API_GROUP, _API_VERSION, namespace, "trainjobs")


def _delete_job(api: client.CustomObjectsApi, collection: tuple[str, ...], name: str) -> None:
    """Delete the job if it exists, and wait until it and its pods are gone."""
    try:
        api.delete_namespaced_custom_object(*collection, name, propagation_policy="Foreground")
        while api.get_namespaced_custom_object(*collection, name):
            time.sleep(_POLL_INTERVAL_SECONDS)
    except client.ApiException as error:
        if error.status != 404:
            raise
