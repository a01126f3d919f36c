"""Free disk space without changing any registered version or any run that a version references."""

import logging
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mlflow.entities import Experiment, Run

from diptych.data.images.scan_cache import prune_scan_cache
from diptych.encoders.cache import prune_cache
from diptych.errors import InputError, IntegrityError
from diptych.registry.model_state import ModelState
from diptych.registry.registration import get_classifier_name
from diptych.registry.resolution import get_version
from diptych.tracking import client
from diptych.tracking.pagination import iter_search_results
from diptych.tracking.pipeline_runs import STEP_TAG
from diptych.tracking.step_cache import CLEANED_TAG, delete_output, get_output_size
from diptych.utils.paths import get_home_directory, get_local_cache_directory

logger = logging.getLogger(__name__)

_SECONDS_PER_DAY = 86400


def clean(older_than_days: float = 30, *, name: str | None = None) -> dict[str, Any]:
    """Delete cache entries, checkpoints, downloads and unreferenced step outputs older than `older_than_days`.

    Args:
        name: The model whose step outputs are deleted. It defaults to all models in the embedded store, and to none on
            a tracking server, which is shared. Runs keep their params, metrics and tags.

    Returns:
        `freed`, the bytes by category, and their sum `bytes`.
    """
    if not older_than_days >= 0:  # Also rejects NaN.
        raise InputError(f"older_than_days must be 0 or more, not {older_than_days}.")
    cutoff_time = time.time() - older_than_days * _SECONDS_PER_DAY
    experiments = _select_experiments(name)
    freed_bytes = {
        "cache": prune_cache(older_than_days) + prune_scan_cache(older_than_days),
        "checkpoints": _delete_stale_directories(get_local_cache_directory().glob("checkpoints/*"), cutoff_time),
        "downloads": _delete_stale_directories(get_home_directory().glob("versions/*"), cutoff_time),
        "runs": sum(
            _delete_step_output(run)
            for experiment in experiments
            for run in _find_unreferenced_step_runs(experiment, cutoff_time)
        ),
    }
    return {"freed": freed_bytes, "bytes": sum(freed_bytes.values())}


def _select_experiments(name: str | None) -> list[Experiment]:
    mlflow = client.get_client()
    if not name:
        return list(iter_search_results(mlflow.search_experiments)) if client.is_embedded() else []
    experiment = mlflow.get_experiment_by_name(client.validate_model_name(name))
    if experiment is None:
        raise InputError(f"MLflow has no runs of a model with name={name!r}.")
    return [experiment]


def _delete_stale_directories(directories: Iterable[Path], cutoff_time: float) -> int:
    """Delete each directory in which no file was modified after `cutoff_time`, and return the bytes freed."""
    byte_count = 0
    for directory in filter(Path.is_dir, directories):
        file_stats = [path.stat() for path in directory.rglob("*") if path.is_file()]
        if all(stat.st_mtime < cutoff_time for stat in file_stats):
            byte_count += sum(stat.st_size for stat in file_stats)
            shutil.rmtree(directory)
    return byte_count


def _find_unreferenced_step_runs(experiment: Experiment, cutoff_time: float) -> list[Run]:
    """Return the step runs that ended before `cutoff_time` and belong to no version, such as failed runs."""
    filter_string = f"tags.`{STEP_TAG}` LIKE '%' AND attributes.end_time < {int(cutoff_time * 1000)}"
    ended_runs = iter_search_results(client.get_client().search_runs, [experiment.experiment_id], filter_string)
    runs = [run for run in ended_runs if CLEANED_TAG not in run.data.tags]
    if not runs:
        return []
    referenced_ids = set()
    try:
        for state in map(ModelState.read, (experiment.name, get_classifier_name(experiment.name))):
            for number in state.versions:
                for step in get_version(state, number).metadata.steps.values():
                    referenced_ids |= {step.run_id, step.source_run_id}
    except IntegrityError as error:
        logger.warning("the runs of %s are kept, because its versions cannot be read. %s", experiment.name, error)
        return []
    return [run for run in runs if run.info.run_id not in referenced_ids]


def _delete_step_output(run: Run) -> int:
    """Delete the run's output, if it has one, and return the bytes freed."""
    byte_count = get_output_size(run)
    if byte_count:
        delete_output(run)
    return byte_count
