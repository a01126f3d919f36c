"""Run each step in its own container of the step image, through the API of Docker or Podman."""

import functools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker.client import DockerClient
from docker.errors import DockerException, ImageNotFound
from docker.types import DeviceRequest, Mount

from diptych.config import Config
from diptych.config.cluster import STEP_USER
from diptych.data import pseudonyms, storage
from diptych.encoders.specs import list_roles
from diptych.errors import DiptychError, IntegrityError
from diptych.orchestration.kfp_local_runner import execute_pipeline
from diptych.registry.model_state import ModelState
from diptych.registry.resolution import get_version
from diptych.tracking import client
from diptych.tracking.failures import rebuild_failure
from diptych.tracking.pipeline_runs import PipelineRunContext, read_recorded_failure
from diptych.tracking.provenance import IMAGE_VARIABLE
from diptych.utils.paths import get_cache_location, get_home_directory, get_local_cache_directory
from diptych.utils.progress import console

_FORWARDED_VARIABLE_PREFIXES = ("MLFLOW_", "AWS_", "FSSPEC_", "HF_", "DIPTYCH_", "OMP_NUM_THREADS")
_HOST_ONLY_VARIABLES = ("DIPTYCH_HOME", "DIPTYCH_COMMIT", "HF_HOME", "HF_HUB_CACHE")
_PATH_VARIABLES = ("DIPTYCH_ENCODERS", "DIPTYCH_SIGNING_KEY", "DIPTYCH_VERIFY_KEY")
_TRACEBACK_HEADER = "Traceback (most recent call last)"


class _ContainerError(DiptychError):
    """A step's container exited with a nonzero code. The message is the traceback that it printed, if any."""


def run_in_containers(
    pipeline: Any, arguments: dict[str, Any], context: PipelineRunContext, pipeline_root: Path
) -> None:
    """Execute `pipeline` with one container of `cluster.image` per task, and raise the first failed task's error."""
    image = context.config.cluster.image
    try:
        engine = DockerClient.from_env()
        image_id = _resolve_image_id(engine, image)
    except DockerException as error:
        raise DiptychError(
            f"The image {image} cannot be run: {error}. Start Docker or set DOCKER_HOST, then build the image "
            "from docker/Dockerfile or name another with --set cluster.image=NAME:TAG."
        ) from None
    pipeline_root.mkdir()
    options = _prepare_container_options(engine, context, arguments["data"], pipeline_root)
    options["environment"][IMAGE_VARIABLE] = image_id
    run_task = functools.partial(_run_container, engine, image_id, options)
    try:
        execute_pipeline(pipeline, arguments, context.job_id, pipeline_root, run_task)
    except _ContainerError as error:
        # A DiptychError needs no traceback. Its printed message has details that the copy in MLflow omits.
        message = re.split(r"(?m)^diptych\.[\w.]+Error: ", str(error))[-1]
        recorded_error = read_recorded_failure(context.name, context.job_id)
        raise rebuild_failure(message, recorded_error.exit_code if recorded_error else 1) from None
    finally:
        engine.close()


def _resolve_image_id(engine: DockerClient, image: str) -> str:
    """Return the id of `image`, pulling it if necessary, so that all steps run the same image if the tag moves."""
    try:
        return engine.images.get(image).id
    except ImageNotFound:
        if image.startswith("localhost/"):
            raise
        return engine.images.pull(image).id


def _prepare_container_options(
    engine: DockerClient, context: PipelineRunContext, data: str, pipeline_root: Path
) -> dict[str, Any]:
    """Return the arguments of `containers.create`. Only the run's own paths are mounted, each at its host path."""
    config = context.config
    environment = _build_environment()
    shared_directories = _get_shared_directories(config)
    environment |= {variable: str(directory) for variable, directory in shared_directories.items()}
    writable_directories = list(shared_directories.values())
    if config.lineage.archive and not storage.is_remote(config.lineage.archive):
        writable_directories.append(Path(config.lineage.archive))
    for directory in writable_directories:
        directory.mkdir(parents=True, exist_ok=True)

    # The host user must be able to read and delete the files that a container writes.
    user = f"{os.getuid()}:{os.getgid()}"
    if "name=rootless" in (engine.info().get("SecurityOptions") or ()):
        user = "0:0"
    elif os.getuid() == 0 and not writable_directories:
        user = f"{STEP_USER}:{STEP_USER}"
        os.chown(pipeline_root, STEP_USER, STEP_USER)

    input_locations = [*_list_input_locations(context, data), *map(environment.get, _PATH_VARIABLES)]
    read_only_by_path = {
        path: True for path in input_locations if path and path.startswith("/") and Path(path).exists()
    }
    read_only_by_path |= {str(directory): False for directory in (pipeline_root, *writable_directories)}
    gpu_requests = [DeviceRequest(count=-1, capabilities=[["gpu"]])] if config.cluster.gpu_pod.gpus else None
    return {
        "environment": environment,
        "mounts": [Mount(path, path, "bind", read_only) for path, read_only in read_only_by_path.items()],
        "user": user,
        "network_mode": "host",  # The tracking server or the object store may listen on the host's loopback.
        "shm_size": "1g",
        "device_requests": gpu_requests,
    }


def _build_environment() -> dict[str, str]:
    environment = {
        variable: storage.resolve_location(value) if variable in _PATH_VARIABLES else value
        for variable, value in os.environ.items()
        if variable.startswith(_FORWARDED_VARIABLE_PREFIXES) and variable not in _HOST_ONLY_VARIABLES
    }
    environment[pseudonyms.SECRET_VARIABLE] = pseudonyms.get_group_secret().decode()
    return environment


def _get_shared_directories(config: Config) -> dict[str, Path]:
    """Return the host's state directories that containers write to, by the environment variable that names each."""
    directories = {}
    if client.is_embedded():
        directories["DIPTYCH_HOME"] = get_home_directory()
    if not storage.is_remote(get_cache_location()):
        directories["DIPTYCH_CACHE"] = get_local_cache_directory()
    has_hub_encoder = not all(Path(source).is_dir() for source in _list_encoder_sources(config))
    if has_hub_encoder and "DIPTYCH_ENCODERS" not in os.environ:
        from huggingface_hub.constants import HF_HUB_CACHE

        directories["HF_HUB_CACHE"] = Path(HF_HUB_CACHE)
    return directories


def _list_input_locations(context: PipelineRunContext, data: str) -> list[str | None]:
    """Return the paths, URLs and hub ids that the steps read. An unset config value is None."""
    config = context.config
    locations = [config.data.expectation_suite, config.vocabulary.lexicon, *_list_encoder_sources(config)]
    for source in filter(None, [data, config.gate.reference, _get_champion_source(context.name)]):
        directory = source if Path(source).is_dir() else storage.get_parent(source)
        locations += [directory, storage.resolve_location(config.data.image_root or ".", directory)]
    return locations


def _list_encoder_sources(config: Config) -> list[str]:
    return [source for role in list_roles() if (source := getattr(config.encoders, role))]


def _get_champion_source(name: str) -> str | None:
    """Return the champion's data source, from which the gate reads the test records that the new data lacks."""
    state = ModelState.read(name)
    if state.champion:
        with suppress(IntegrityError):  # The gate reports a damaged champion.
            return get_version(state, state.champion).retrieval_metadata.data.source
    return None


def _run_container(engine: DockerClient, image_id: str, options: dict[str, Any], command: list[str]) -> None:
    """Run `command`, and relay its stderr up to the first traceback, which becomes the error's message."""
    # Not auto-removed, because the container could then be gone before its exit code is read.
    container = engine.containers.create(image_id, command, **options)
    try:
        container.start()
        traceback = ""
        for chunk in container.logs(stream=True, follow=True, stdout=False, stderr=True):
            text = chunk.decode(errors="replace")
            if traceback:
                traceback += text
                continue
            output, header, remainder = text.partition(_TRACEBACK_HEADER)
            # Not logged: this is the container's formatted output, including its progress lines, in arbitrary chunks.
            console.print(output, end="")
            traceback = header + remainder
        if exit_code := container.wait()["StatusCode"]:
            raise _ContainerError(traceback.strip() or f"The step's container exited with code {exit_code}.")
    finally:
        container.remove(force=True)
