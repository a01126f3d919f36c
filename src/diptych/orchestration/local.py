"""Run the pipeline on this machine."""

import os
import threading
import uuid
from pathlib import Path
from typing import Any

from diptych.config import Config
from diptych.config.loading import ConfigSource, Overrides, resolve_config
from diptych.data import storage
from diptych.encoders.sources import resolve_checkpoints
from diptych.encoders.specs import list_roles
from diptych.errors import DiptychError, InputError
from diptych.execution.artifacts import load_dataset
from diptych.execution.locations import get_config_locations
from diptych.execution.validation import dataframes_by_job_id
from diptych.orchestration.kfp_local_runner import execute_pipeline, run_task_in_process
from diptych.orchestration.naming import resolve_model_name
from diptych.orchestration.run_summary import RunSummary, summarize_run
from diptych.pipelines.retraining import build_pipeline, serialize_settings
from diptych.tracking import client
from diptych.tracking.failures import translate_error
from diptych.tracking.pipeline_runs import PipelineRunContext
from diptych.tracking.run_locks import hold_run_lock

# How long a run waits for the encoder download to fail before it proceeds to the first step.
_HUB_FAILURE_TIMEOUT_SECONDS = 5.5


def run(
    data: Any,
    *,
    name: str | None = None,
    config: ConfigSource = None,
    preset: str = "default",
    overrides: Overrides = None,
    promote: bool = False,
    runner: str = "process",
) -> RunSummary:
    """Run the retraining pipeline on this machine, and return the run's summary.

    Args:
        data: A manifest, a directory that contains one, or a pandas DataFrame.
        name: The model's name. It defaults to the dataset's name, and is required with a DataFrame.
        config: A YAML file, a mapping or a `Config`, applied over `preset`.
        overrides: Values by dotted key, or "KEY=VALUE" strings, applied last.
        promote: Promote the version if it passes the gate. A refusal raises no error: see the summary's `refusal`.
        runner: "process" runs all steps in this process, and "docker" runs each in a container.

    Raises:
        InputError: The arguments, the config or the data are invalid.
    """
    resolved_config = _make_paths_absolute(resolve_config(preset, config, overrides))
    if isinstance(data, str | os.PathLike):
        data = storage.resolve_location(os.fspath(data))
    context = PipelineRunContext(uuid.uuid4().hex, resolve_model_name(name, data), resolved_config)
    return run_pipeline(context, data, promote=promote, runner=runner)


def run_pipeline(
    context: PipelineRunContext,
    data: Any,
    *,
    promote: bool = False,
    runner: str = "process",
    reproduce_only: bool = False,
) -> RunSummary:
    """Execute the pipeline on `data`, an absolute location or a DataFrame. See `run` and `build_pipeline`."""
    if runner not in ("process", "docker"):
        raise InputError(f"runner={runner!r} is not supported. Use process or docker.")
    if not isinstance(data, str):
        if runner == "docker":
            raise InputError("runner='docker' cannot read a DataFrame. Save it as a manifest, and pass that path.")
        dataframes_by_job_id[context.job_id] = data
        data = "DataFrame"
    arguments = {"data": data, "name": context.name, "settings": serialize_settings(context.config), "promote": promote}
    try:
        client.check_reachable()
        if runner == "process":
            _prefetch_encoders(context.config)
        pipeline = build_pipeline(context.config, on_cluster=False, reproduce_only=reproduce_only)
        with hold_run_lock(context) as pipeline_root:
            if runner == "docker":
                from diptych.orchestration.containers import run_in_containers

                run_in_containers(pipeline, arguments, context, pipeline_root)
            else:
                execute_pipeline(pipeline, arguments, context.job_id, pipeline_root, run_task_in_process)
        return summarize_run(context.name, context.job_id)
    except Exception as error:
        translated_error = translate_error(error)
        if translated_error is error:
            raise
        raise translated_error from error
    finally:
        dataframes_by_job_id.pop(context.job_id, None)
        load_dataset.cache_clear()


def _prefetch_encoders(config: Config) -> None:
    """Download the encoders in the background, and raise an early failure now instead of after the validation."""
    errors: list[DiptychError] = []

    def fetch_encoders() -> None:
        try:
            resolve_checkpoints(config, config.data.kind or "report")
        except DiptychError as error:
            errors.append(error)

    thread = threading.Thread(target=fetch_encoders, daemon=True)
    thread.start()
    thread.join(_HUB_FAILURE_TIMEOUT_SECONDS)
    if errors:
        raise errors[0]


def _make_paths_absolute(config: Config) -> Config:
    """The recorded config must stay valid in a container, and for `reproduce` in another working directory."""
    locations = get_config_locations(config)
    for role in list_roles():
        source = getattr(config.encoders, role)
        if source and Path(source).is_dir():
            locations[f"encoders.{role}"] = source
    overrides = {key: storage.resolve_location(location) for key, location in locations.items()}
    return resolve_config("default", config.model_dump(), overrides)
