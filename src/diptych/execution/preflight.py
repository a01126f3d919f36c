"""The checks that `diptych preflight` runs inside a pod."""

import os
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from diptych import __version__
from diptych.config import Config
from diptych.data import storage
from diptych.errors import DiptychError
from diptych.execution import pod
from diptych.execution.artifacts import Artifact
from diptych.execution.locations import check_storage_drivers, get_pod_locations
from diptych.execution.staging import delete_directory, get_staging_location
from diptych.execution.ui_artifacts import format_text, write_markdown
from diptych.execution.watchdog import start_watchdog
from diptych.tracking import client
from diptych.tracking.provenance import compute_training_code_digest

CHECK_NAMES = ("image", "kubernetes", "mlflow", "secrets", "bucket", "cache", "encoders", "gpu")
FAILURE_PREFIX = "[preflight] "
"""Starts each line "NAME: cause" of the termination message, which reaches the client even if MLflow is down."""

_TERMINATION_MESSAGE_PATH = Path("/dev/termination-log")
_MAX_CAUSE_LENGTH = 400  # Kubernetes keeps 4 KiB of a termination message.
_EXPERIMENT_NAME = "diptych preflight"


def run_preflight_task(
    config: Config, data: str, client_version: str, code_digest: str, gpu_count: int, summary: Artifact
) -> str:
    """Run the checks, and exit with code 1 if any fails.

    Args:
        data: The dataset's location, or "" to check none.
        code_digest: The previous pod's training code digest, or "" in the first pod.
        gpu_count: The number of GPUs that this pod requested.

    Returns:
        This image's training code digest.
    """
    checks: dict[str, Callable[[], None]] = {
        "image": lambda: _check_image(client_version, code_digest),
        "kubernetes": _check_kubernetes,
        "mlflow": _check_mlflow,
        "secrets": lambda: _check_secrets(config, is_mlflow_usable="mlflow" not in failures),
        "bucket": lambda: _check_bucket(config, data),
        "cache": _check_cache,
        "encoders": lambda: _check_encoders(config),
        "gpu": lambda: _check_gpus(gpu_count),
    }
    failures: dict[str, str] = {}
    for name in CHECK_NAMES:
        try:
            checks[name]()
        except Exception as error:  # No record is read, so no message can quote one.
            cause = str(error) if isinstance(error, DiptychError) else f"{type(error).__name__}: {error}"
            failures[name] = " ".join(cause.split())[:_MAX_CAUSE_LENGTH]
    if failures:
        message = "\n".join(f"{FAILURE_PREFIX}{name}: {cause}" for name, cause in failures.items())
        with suppress(OSError), _TERMINATION_MESSAGE_PATH.open("r+", encoding="utf-8") as file:
            file.write(message)
        sys.exit(message)
    # The launcher uploads this after the task, which checks the pipeline root.
    write_markdown(summary, "All checks passed", format_text(f"Diptych {__version__}"))
    return compute_training_code_digest()


def _check_image(client_version: str, code_digest: str) -> None:
    if client_version != __version__:
        raise DiptychError(f"The image has Diptych {__version__}, and the client has {client_version}.")
    if code_digest and code_digest != compute_training_code_digest():
        raise DiptychError(
            "cluster.image and cluster.cpu_image differ in training code or library versions, so unchanged data "
            "would still schedule GPU pods. Build both from one commit."
        )


def _check_kubernetes() -> None:
    if not pod.is_kubeflow_pod():
        return
    from kubernetes.client import VersionApi

    VersionApi(pod.connect_to_kubernetes()[0]).get_code(_request_timeout=10)  # Raises a network or TLS error.
    workflow = pod.get_own_workflow()
    if not (workflow and start_watchdog(workflow, "preflight", "preflight", dry_run=True)):
        raise DiptychError(
            "The service account must be able to get pods and workflows and to create jobs. Otherwise no image digest "
            "is recorded, and a terminated run stays open. The pod's log has the refusal."
        )


def _check_mlflow() -> None:
    """Create a run, upload an artifact to it, and delete both."""
    from diptych.tracking.artifact_store import open_artifact_repository

    client.check_reachable()
    mlflow = client.get_client()
    run = mlflow.create_run(client.get_or_create_experiment(_EXPERIMENT_NAME))
    try:
        mlflow.log_text(run.info.run_id, "preflight", "preflight.txt")
        open_artifact_repository(run.info.artifact_uri).delete_artifacts("preflight.txt")
    finally:
        mlflow.set_terminated(run.info.run_id)
        mlflow.delete_run(run.info.run_id)


def _check_secrets(config: Config, *, is_mlflow_usable: bool) -> None:
    from diptych.data.pseudonyms import SECRET_VARIABLE
    from diptych.registry import signing
    from diptych.registry.pseudonym_secret import check_group_secret

    if not os.environ.get(SECRET_VARIABLE, "").strip():
        raise DiptychError(f"{SECRET_VARIABLE} is empty in the Secret {config.cluster.secret}.")
    if is_mlflow_usable:
        check_group_secret()
    if signing.can_sign():
        signing.sign_content(b"preflight")


def _check_bucket(config: Config, data: str) -> None:
    locations = get_pod_locations(config, data)
    check_storage_drivers(locations)
    for key, location in locations.items():
        if key == "lineage.archive":
            _check_writable(f"{location}/preflight-{uuid.uuid4().hex}")
        elif key != "cluster.cache":
            filesystem, path = storage.get_filesystem(location)
            # Unlike `exists`, a listing distinguishes rejected credentials from a missing object.
            if not storage.list_directory(location) and not filesystem.exists(path):
                raise DiptychError(f"{key} is {location}, which does not exist.")


def _check_cache() -> None:
    _check_writable(get_staging_location(f"preflight-{uuid.uuid4().hex}"))


def _check_writable(directory: str) -> None:
    filesystem, root = storage.get_filesystem(directory)
    if not storage.is_remote(directory):  # On S3, this would create a missing bucket.
        filesystem.makedirs(root)
    filesystem.pipe_file(f"{root}/preflight", b"preflight")
    filesystem.cat_file(f"{root}/preflight")
    delete_directory(directory)


def _check_encoders(config: Config) -> None:
    from diptych.encoders.sources import resolve_checkpoints

    resolve_checkpoints(config, config.data.kind or "report")


def _check_gpus(gpu_count: int) -> None:
    if not gpu_count:
        return
    import torch

    if torch.cuda.device_count() < gpu_count:
        raise DiptychError(
            f"The pod requested {gpu_count} GPUs, and PyTorch {torch.__version__} sees {torch.cuda.device_count()}. "
            "Check the node's driver and device plugin, and that cluster.image is the CUDA image."
        )
    for index in range(gpu_count):  # Fails if this build of PyTorch has no kernels for the GPU.
        torch.ones(8, device=f"cuda:{index}").sum().item()
