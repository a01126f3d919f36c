"""Dataset validation outside a pipeline run. Nothing is logged to MLflow."""

import os
from pathlib import Path
from typing import Any

from diptych.config.loading import ConfigSource, Overrides, resolve_config
from diptych.data.validation.validator import ValidationResult, validate_dataset


def validate(data: Any, **options: Any) -> dict[str, Any]:
    """Validate a dataset as a pipeline run would, and return the summary. Invalid records set `passed` to false.

    Args:
        options: `config` and `overrides`, as for `diptych.run`; `report`, a directory for the validation report; and
            `name`, a model whose withdrawn records are excluded and from whose champion drift is measured.
    """
    return run_validation(data, **options).build_summary()


def run_validation(
    data: Any,
    *,
    name: str | None = None,
    config: ConfigSource = None,
    overrides: Overrides = None,
    report: str | os.PathLike[str] | None = None,
) -> ValidationResult:
    """Validate a dataset, and return the full result.

    Args:
        name: A model's name. If set, withdrawn records are excluded, and drift is measured from the champion's data.
        report: A directory to write the validation report to.
    """
    data_config = resolve_config(file=config, overrides=overrides).data
    if name:
        from diptych.registry.champion_validation import validate_against_champion
        from diptych.tracking.client import validate_model_name

        validation = validate_against_champion(data, data_config, validate_model_name(name))
    else:
        validation = validate_dataset(data, data_config)
    if report:
        validation.write_artifacts(Path(report))
    return validation
