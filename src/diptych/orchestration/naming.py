"""The default name of a run's model."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from diptych.errors import InputError
from diptych.tracking.client import validate_model_name

_MAX_DEFAULT_NAME_LENGTH = 80


def resolve_model_name(name: str | None, data: Any) -> str:
    """Return `name`, validated. It defaults to the name of `data`, or of its parent for a file named manifest.*."""
    if name is not None:
        return validate_model_name(name)
    if not isinstance(data, str):
        raise InputError("The model's name cannot be derived from a DataFrame. Pass name=.")
    path = PurePosixPath(data)
    has_extension = path.suffix[1:].isalpha() and not Path(data).is_dir()
    dataset_name = path.stem if has_extension else path.name
    if dataset_name.lower() == "manifest":
        dataset_name = path.parent.name
    return validate_model_name(re.sub(r"[^\w.-]+", "-", dataset_name).strip(".-")[:_MAX_DEFAULT_NAME_LENGTH])
