"""Compile the pipeline for Kubeflow, and submit it."""

import getpass
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from kfp.compiler import Compiler, KubernetesManifestOptions

from diptych import __version__
from diptych.config import Config
from diptych.config.cluster import LOCAL_IMAGE, ClusterConfig
from diptych.config.loading import ConfigSource, Overrides, resolve_config
from diptych.data import storage
from diptych.errors import DiptychError, InputError
from diptych.execution.exit_handler import TERMINATED_CAUSE
from diptych.execution.locations import get_pod_locations
from diptych.orchestration.kfp_client import connect_to_kubeflow, get_endpoint
from diptych.orchestration.naming import resolve_model_name
from diptych.orchestration.run_summary import summarize_run
from diptych.pipelines.retraining import PLACEHOLDER_PATTERN, build_pipeline, serialize_settings
from diptych.registry.actor import REQUESTER_VARIABLE
from diptych.tracking import pipeline_runs
from diptych.tracking.client import check_reachable, get_current_user, is_embedded
from diptych.utils.files import hash_json, write_atomically

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 5
_MAX_CONSECUTIVE_POLL_FAILURES = 24
TERMINAL_STATES = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")


def compile(
    out: str | os.PathLike[str] = "pipeline.yaml",
    *,
    config: ConfigSource = None,
    preset: str = "default",
    overrides: Overrides = None,
    format: str = "spec",
) -> dict[str, Any]:
    """Compile the pipeline to the YAML file `out`.

    Args:
        format: "spec" for KFP's API and web interface, or "kubernetes" for `kubectl apply`.

    Returns:
        `file`, `format` and the step `image`.
    """
    if format not in ("spec", "kubernetes"):
        raise InputError(f"format={format!r} is not supported. Use spec or kubernetes.")
    if Path(out).suffix not in (".yaml", ".yml"):
        raise InputError(f"out={os.fspath(out)!r} must end in .yaml or .yml.")
    resolved_config = resolve_config(preset, config, overrides)
    pipeline = build_pipeline(resolved_config, on_cluster=True)
    _compile_pipeline(pipeline, resolved_config, Path(out), as_manifest=format == "kubernetes")
    return {"file": os.fspath(out), "format": format, "image": resolved_config.cluster.image}


def submit(
    data: str,
    *,
    name: str | None = None,
    config: ConfigSource = None,
    preset: str = "default",
    overrides: Overrides = None,
    promote: bool = False,
    wait: bool = True,
) -> dict[str, Any]:
    """Start a pipeline run on Kubeflow. The arguments shared with `diptych.run` have the same meaning.

    Args:
        data: A location that pods can read: in object storage, or on one of `cluster.volumes`.
        wait: Poll until the run ends.

    Returns:
        `name`, `kubeflow_run`, `url` and `state`. With `wait` and MLFLOW_TRACKING_URI, also the keys of `RunSummary`.

    Raises:
        InputError: Pods could not run with this config or data. Nothing is submitted.
        DiptychError: Kubeflow is unreachable, or the run did not succeed.
    """
    resolved_config = resolve_config(preset, config, overrides)
    cluster = resolved_config.cluster
    name = resolve_model_name(name, data)
    reads_mlflow = wait and not is_embedded()
    if wait and promote and not reads_mlflow:
        raise InputError(
            "With promote=True and wait=True, the promotion's result is read from MLflow. "
            "Set MLFLOW_TRACKING_URI, or do not wait."
        )
    with (
        prepare_run_request(data, name, resolved_config, promote) as request,
        connect_to_kubeflow(cluster, check_version=True) as client,
    ):
        if reads_mlflow:
            check_reachable()
        experiment = client.create_experiment(name, namespace=cluster.namespace)
        run = client.run_pipeline(experiment.experiment_id, name, **request)
    url = get_run_url(cluster, run.run_id)
    submission = {"name": name, "kubeflow_run": run.run_id, "url": url}
    if not wait:
        return {**submission, "state": run.state}

    logger.info("Waiting for %s. Ctrl-C stops waiting, and the run continues.", url)
    run = _wait_for_run(cluster, run.run_id)
    if run.state != "SUCCEEDED":
        reason = f"The run ended as {run.state}. {run.error.message if run.error else ''}".strip()
        # Kubeflow reports a terminated run as FAILED.
        if any(status.state in ("CANCELING", "CANCELED") for status in [run, *(run.state_history or ())]):
            reason = TERMINATED_CAUSE
        if reads_mlflow:
            # The MLflow run is still open only if the exit handler did not run, as after a termination.
            pipeline_runs.close_run(name, run.run_id, reason, "KILLED")
            if recorded_error := pipeline_runs.read_recorded_failure(name, run.run_id):
                raise recorded_error
        raise DiptychError(f"{reason} See {url}")
    if not reads_mlflow:
        return {**submission, "state": run.state}
    if not pipeline_runs.find_runs(name, run.run_id):
        raise DiptychError("The run succeeded, but MLFLOW_TRACKING_URI is not the server that its pods logged to.")
    return {**submission, "state": run.state, **summarize_run(name, run.run_id)}


def get_run_url(cluster: ClusterConfig, run_id: str) -> str:
    """Return the address of a run's page in Kubeflow's web interface."""
    return f"{get_endpoint(cluster)}/#/runs/details/{run_id}"


@contextmanager
def prepare_run_request(
    data: str, name: str, config: Config, promote: bool, build: Callable[..., Any] = build_pipeline
) -> Iterator[dict[str, Any]]:
    """Yield the KFP client arguments of a run or a recurring run of the pipeline that `build` returns.

    Raises:
        InputError: Pods could not run with `config` or read `data`.
    """
    check_cluster_config(data, config)
    # Pods register under their own account, so these names keep the requesters from approving the version.
    submitter = getpass.getuser() if is_embedded() else get_current_user()
    requesters = dict.fromkeys(filter(None, [os.environ.get(REQUESTER_VARIABLE), submitter]))
    environment = {REQUESTER_VARIABLE: ",".join(requesters)}
    parameters = {"data": data, "name": name, "settings": serialize_settings(config), "promote": promote}
    with compile_run_request(build(config, on_cluster=True, environment=environment), parameters, config) as request:
        yield request


@contextmanager
def compile_run_request(pipeline: Any, parameters: dict[str, Any], config: Config) -> Iterator[dict[str, Any]]:
    """Compile `pipeline` to a temporary file, and yield the KFP client arguments that run it with `parameters`."""
    with tempfile.TemporaryDirectory() as directory:
        package_path = Path(directory, "pipeline.yaml")
        _compile_pipeline(pipeline, config, package_path, as_manifest=False)
        yield {
            "pipeline_package_path": str(package_path),
            "params": parameters,
            "pipeline_root": _resolve_pipeline_root(config.cluster),
            "service_account": config.cluster.service_account,
        }


def check_cluster_config(data: str | None, config: Config) -> None:
    """Raise InputError if pods could not run with `config` or read `data`."""
    cluster = config.cluster
    if cluster.image == LOCAL_IMAGE:
        raise InputError("Set cluster.image to the step image, in a registry that the cluster can pull from.")
    if not cluster.cache:
        raise InputError("Pods share no disk. Set cluster.cache to a shared location, such as s3://BUCKET/cache.")
    if data and PLACEHOLDER_PATTERN.search(data):
        raise InputError(f"data is {data}, in which Kubeflow would substitute $(, $$, {{{{ or [[. Rename it.")
    for key, location in get_pod_locations(config, data).items():
        is_mounted = any(Path(location).is_relative_to(mount_path) for mount_path in cluster.volumes.values())
        if not is_mounted and not storage.is_remote(storage.resolve_location(location)):
            raise InputError(f"{key} is {location}, which pods cannot reach. Use object storage, or cluster.volumes.")


def _resolve_pipeline_root(cluster: ClusterConfig) -> str | None:
    """On a custom S3 endpoint, KFP's launcher needs a region and path-style addresses, which it reads from the URL."""
    root = cluster.pipeline_root
    endpoint = cluster.env.get("AWS_ENDPOINT_URL")
    if not (root and endpoint and root.startswith("s3://")) or "?" in root:
        return root
    region = cluster.env.get("AWS_REGION") or cluster.env.get("AWS_DEFAULT_REGION") or "us-east-1"
    return f"{root}?{urlencode({'endpoint': endpoint, 'region': region, 'use_path_style': 'true'}, safe=':/')}"


def _compile_pipeline(pipeline: Any, config: Config, path: Path, *, as_manifest: bool) -> None:
    # A PipelineVersion is immutable, so each config needs its own name.
    config_hash = hash_json(config.model_dump(exclude_defaults=True))[:8]
    manifest_options = KubernetesManifestOptions(
        pipeline_version_name=f"diptych-{__version__.replace('.', '-')}-{config_hash}",
        namespace=config.cluster.namespace,
        include_pipeline_manifest=True,
    )
    with write_atomically(path) as temporary_path:
        Compiler().compile(
            pipeline,
            str(temporary_path),
            kubernetes_manifest_options=manifest_options if as_manifest else None,
            kubernetes_manifest_format=as_manifest,
        )


def _wait_for_run(cluster: ClusterConfig, run_id: str) -> Any:
    """Poll until the run is in a terminal state, and return it. Runs take hours, so brief API outages are tolerated."""
    previous_state = None
    failure_count = 0
    while True:
        try:
            with connect_to_kubeflow(cluster) as client:
                run = client.get_run(run_id)
        except DiptychError as error:
            failure_count += 1
            if failure_count > _MAX_CONSECUTIVE_POLL_FAILURES:
                raise DiptychError(f"{error} The run {run_id} may still be in progress.") from None
        else:
            failure_count = 0
            if run.state != previous_state:
                logger.info("Kubeflow: %s", run.state)
                previous_state = run.state
            if run.state in TERMINAL_STATES:
                return run
        time.sleep(_POLL_INTERVAL_SECONDS)
