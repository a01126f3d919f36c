"""Hyperparameter search with Optuna. Trials are scored on the validation split, and nothing is registered."""

import logging
import os
import pkgutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import optuna

from diptych.config import Config
from diptych.config.loading import ConfigSource, Overrides, resolve_config
from diptych.data import storage
from diptych.data.dataset import Dataset
from diptych.errors import InputError
from diptych.execution.specs import STEP_SPECS
from diptych.orchestration.naming import resolve_model_name
from diptych.orchestration.validation import run_validation
from diptych.tracking import client
from diptych.tracking.failures import describe_failure
from diptych.tracking.pipeline_runs import PARENT_TAG, end_run, log_step_result
from diptych.training.result import StepResult
from diptych.training.search_space import build_search_space

logger = logging.getLogger(__name__)

_SHARED_STEPS = ("vocabulary", "features", "classifier")
_RANDOM_TRIAL_COUNT = 5


class Trial(TypedDict):
    """One trained model. `params` has its hyperparameters by dotted key, and is empty for the unchanged config."""

    number: int
    run_id: str
    params: dict[str, Any]
    score: float


class TuningResult(TypedDict):
    """`best_config` is a config file's content: the keys that the caller set, and the best trial's hyperparameters."""

    run_id: str
    metric: str
    best_trial: int
    best_score: float
    best_config: dict[str, Any]
    trials: list[Trial]


def tune(
    data: Any,
    *,
    trials: int = 20,
    name: str | None = None,
    config: ConfigSource = None,
    preset: str = "default",
    overrides: Overrides = None,
) -> TuningResult:
    """Search for the hyperparameters with the best validation score, with Optuna's TPE sampler.

    Trial 0 is the unchanged config. Keys that `config` or `overrides` set are not varied. Each trial is a nested run
    in the MLflow experiment "NAME tuning". No step receives the test split.

    Args:
        data: A manifest, a directory that contains one, or a pandas DataFrame.
        trials: The number of models to train, including trial 0.
        name: The model whose withdrawn records are excluded. It defaults to the dataset's name.
        config: A YAML file, a mapping or a `Config`, applied over `preset`.
        overrides: Values by dotted key, or "KEY=VALUE" strings, applied last.

    Raises:
        InputError: The arguments, the config or the data are invalid.
    """
    if trials < 2:
        raise InputError(f"trials must be at least 2, not {trials}: trial 0 is the unchanged config.")
    if isinstance(data, str | os.PathLike):
        data = storage.resolve_location(os.fspath(data))
    name = resolve_model_name(name, data)
    fixed_config = resolve_config("default", config, overrides)
    base_config = resolve_config(preset, fixed_config)
    client.check_reachable()
    validation = run_validation(data, name=name, config=base_config)
    validation.raise_for_errors()
    kind = validation.dataset.kind
    dataset = Dataset(validation.dataset.get_split("train") + validation.dataset.get_split("val"), kind)
    search_space = build_search_space(base_config, kind, fixed_config)
    if not search_space:
        raise InputError("The config sets every hyperparameter that tune varies. Remove those that it should search.")

    experiment_id = client.get_or_create_experiment(f"{name} tuning")
    study = _create_study(base_config.seed)
    results: list[Trial] = []
    with _track_run(experiment_id, "tune") as parent_run_id, tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        log_step_result(parent_run_id, StepResult(params={"dataset": validation.dataset.digest, "preset": preset}))
        for step_name in _SHARED_STEPS:
            _run_step(step_name, dataset, base_config, directory, directory / step_name)
        for number in range(trials):
            # The unchanged config may lie outside the search space, so trial 0 has no distributions.
            trial = study.ask(search_space if number else {})
            with (
                _track_run(experiment_id, f"trial-{number}", parent_run_id) as run_id,
                tempfile.TemporaryDirectory(dir=directory) as trial_directory,
            ):
                trial_config = resolve_config("default", base_config, trial.params)
                result = _run_step("train", dataset, trial_config, directory, Path(trial_directory) / "model")
                log_step_result(run_id, result)
            score = float(result.metrics["val_model"])
            study.tell(trial, score)
            results.append(Trial(number=number, run_id=run_id, params=trial.params, score=score))
            logger.info("trial %d: validation %s %.3f", number, result.params["val_metric"], score)
        best = max(results, key=lambda trial: trial["score"])
        log_step_result(parent_run_id, StepResult(params=best["params"], metrics={"val_model": best["score"]}))
    return TuningResult(
        run_id=parent_run_id,
        metric=result.params["val_metric"],
        best_trial=best["number"],
        best_score=best["score"],
        best_config=resolve_config("default", fixed_config, best["params"]).model_dump(mode="json", exclude_unset=True),
        trials=results,
    )


def _create_study(seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIAL_COUNT)
    return optuna.create_study(direction="maximize", sampler=sampler)


def _run_step(name: str, dataset: Dataset, config: Config, input_root: Path, output_directory: Path) -> StepResult:
    """Call a step's function. Each of its inputs is the directory of that name in `input_root`."""
    spec = STEP_SPECS[name]
    assert spec.entry_point, f"The step {name!r} has no entry_point."
    arguments: dict[str, Any] = {input_name: input_root / input_name for input_name in spec.inputs}
    if spec.is_resumable:
        arguments["checkpoint_location"] = f"{output_directory}-checkpoints"
    output_directory.mkdir()
    function = pkgutil.resolve_name(spec.entry_point)
    return function(dataset=dataset, config=config, output_directory=output_directory, **arguments)


@contextmanager
def _track_run(experiment_id: str, run_name: str, parent_run_id: str | None = None) -> Iterator[str]:
    """Yield the id of a new MLflow run, and terminate the run with the status in which the block exits."""
    mlflow = client.get_client()
    tags = {"mlflow.user": client.get_current_user()}
    if parent_run_id:
        tags[PARENT_TAG] = parent_run_id
    run_id = mlflow.create_run(experiment_id, tags=tags, run_name=run_name).info.run_id
    try:
        yield run_id
    except BaseException as error:
        end_run(run_id, "FAILED" if isinstance(error, Exception) else "KILLED", *describe_failure(error))
        raise
    mlflow.set_terminated(run_id)
