"""Builds a config by merging layers: the defaults, a preset, a file, then individual overrides."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from diptych.config import Config
from diptych.errors import InputError

_PRESET_DIRECTORY = Path(__file__).parent / "presets"

ConfigSource = Config | Mapping[str, Any] | str | Path | None
"""The path of a YAML file, or the same settings as a mapping or a Config."""
Overrides = Iterable[str] | Mapping[str, Any] | None
"""`KEY=VALUE` strings with dotted keys, or a mapping of dotted keys to values."""


def resolve_config(preset: str = "default", file: ConfigSource = None, overrides: Overrides = None) -> Config:
    """Merge `preset`, `file` and `overrides` over the defaults. A later layer replaces only the keys that it sets.

    Raises:
        InputError: The preset is unknown, the file cannot be read, or a key or value is invalid.
    """
    preset_paths = {path.stem: path for path in _PRESET_DIRECTORY.glob("*.yaml")}
    if preset not in preset_paths:
        raise InputError(f"Unknown preset {preset!r}. Choose from: {', '.join(sorted(preset_paths))}.")
    values = _merge_layers(_load_layer(preset_paths[preset]), _load_layer(file))
    override_items = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides or ())
    for key, value in override_items:
        for part in reversed(key.split(".")):
            value = {part: value}
        values = _merge_layers(values, value)
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(map(_describe_validation_error, error.errors()))) from None


def _load_layer(source: ConfigSource) -> dict[str, Any]:
    if isinstance(source, Config):
        return source.model_dump(exclude_unset=True)
    if not isinstance(source, str | Path):
        return dict(source or {})
    try:
        values = _parse_yaml(Path(source).expanduser()) or {}
    except (OSError, YAMLError) as error:
        raise InputError(f"The config {source} cannot be read: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"The config {source} must be a YAML mapping, such as `seed: 1`.")
    # A section whose lines are all commented out parses as null.
    return {key: value for key, value in values.items() if value is not None}


def _parse_yaml(source: str | Path) -> Any:
    # Not PyYAML, which silently drops the first of two duplicate keys, and parses a column named `No` as false.
    return YAML(typ="safe", pure=True).load(source)


def _parse_override(override: str) -> tuple[str, Any]:
    key, separator, text = override.partition("=")
    if not separator or not key.strip():
        raise InputError(f"--set {override!r} must be KEY=VALUE, such as seed=1.")
    # Scalars stay strings until pydantic coerces them to the field's type, so that "007" and "no" are preserved.
    if text.strip() != "null" and not text.lstrip().startswith(("[", "{")):
        return key.strip(), text
    try:
        return key.strip(), _parse_yaml(text)
    except YAMLError as error:
        raise InputError(f"--set {override!r}: the value is not valid YAML: {error}") from None


def _merge_layers(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge_layers(base[key], value) if is_nested else value
    return merged


def _describe_validation_error(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    reason = error["msg"].removeprefix("Value error, ")
    if not key:
        return f"Settings: {reason}"
    value = error["input"]
    # A whole section is too long to quote, and a URL with "@" may contain a password.
    if isinstance(value, dict) or "@" in str(value):
        return f"Setting {key}: {reason}"
    return f"Setting {key}: {reason} (given: {value!r})"
