"""A Kubernetes Job that outlives a run's workflow, and closes the run if the exit handler did not.

    python -m diptych.execution.watchdog WORKFLOW JOB_ID NAME

Kubeflow runs no exit handler after a run is terminated or deleted, and its launcher gives a step no time to handle
SIGTERM. Until the workflow ends, this module imports only the Kubernetes client.
"""

import os
import sys
import time
from pathlib import PurePosixPath
from typing import Any

from diptych.execution import pod

_POLL_INTERVAL_SECONDS = 10
_FINISHED_JOB_TTL_SECONDS = 600
_INHERITED_POD_FIELDS = ("serviceAccountName", "imagePullSecrets", "securityContext", "nodeSelector", "tolerations")
# The Job mounts only the PVCs that contain these paths, because a PVC stays attached to its node for the whole run.
_PATH_VARIABLES = ("DIPTYCH_CACHE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "SSL_CERT_FILE")


def start_watchdog(workflow: str, job_id: str, name: str, *, dry_run: bool = False) -> bool:
    """Create the run's Job with this pod's image, environment and account, and return whether that was permitted."""
    from kubernetes import client

    def create_job(api_client: Any, namespace: str) -> bool:
        own_pod = api_client.sanitize_for_serialization(pod.read_own_pod())
        job = _build_job(f"diptych-watchdog-{job_id}", own_pod["spec"], [workflow, job_id, name])
        try:
            client.BatchV1Api(api_client).create_namespaced_job(namespace, job, dry_run="All" if dry_run else None)
        except client.ApiException as error:
            if error.status != 409:  # An earlier attempt at this step created it.
                raise
        return True

    return bool(pod.read_workflow_status(workflow) and pod.try_request(create_job))


def main(workflow: str, job_id: str, name: str) -> None:
    """Wait until `workflow` ends, then close its run unless it succeeded."""
    while not (status := pod.read_workflow_status(workflow)) or not status.has_ended:
        time.sleep(_POLL_INTERVAL_SECONDS)
    if status.has_succeeded:
        return
    time.sleep(_POLL_INTERVAL_SECONDS)  # Argo ends a terminated workflow before its pods have stopped.
    from diptych.execution.exit_handler import close_abandoned_run
    from diptych.execution.task import apply_tracking_aliases

    apply_tracking_aliases()
    close_abandoned_run(name, job_id, status)


def _build_job(job_name: str, own_spec: dict[str, Any], arguments: list[str]) -> dict[str, Any]:
    (own_container,) = (container for container in own_spec["containers"] if container["name"] == "main")
    claims = {volume["name"]: volume for volume in own_spec.get("volumes", ()) if "persistentVolumeClaim" in volume}
    paths = [PurePosixPath(os.environ.get(variable, "")) for variable in _PATH_VARIABLES]
    mounts = [
        mount
        for mount in own_container.get("volumeMounts", ())
        if mount["name"] in claims and any(path.is_relative_to(mount["mountPath"]) for path in paths)
    ]
    container = {
        "name": "main",
        "image": own_container["image"],
        "command": ["python3", "-m", __name__, *arguments],
        "env": [variable for variable in own_container["env"] if not variable["name"].startswith("ARGO_")],
        "securityContext": own_container.get("securityContext"),
        "resources": {"requests": {"cpu": "10m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
        "volumeMounts": mounts,
    }
    pod_spec = {
        **{field: own_spec[field] for field in _INHERITED_POD_FIELDS if field in own_spec},
        "restartPolicy": "Never",
        "containers": [container],
        "volumes": [claims[mount["name"]] for mount in mounts],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": job_name},  # No owner reference, so that it survives the workflow's deletion.
        "spec": {
            "ttlSecondsAfterFinished": _FINISHED_JOB_TTL_SECONDS,
            "template": {"metadata": pod.NO_SIDECAR_METADATA, "spec": pod_spec},
        },
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
