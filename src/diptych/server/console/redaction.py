"""Removal of server paths from the library's messages and metadata, before they reach a client."""

import re
from collections.abc import Collection
from typing import Any

from diptych.execution.locations import get_config_locations
from diptych.registry.model_version import ModelVersion

PLACEHOLDER = "[path]"

# The values under these keys are users' text, which may look like a path.
_USER_TEXT_KEYS = ("id", "label", "labels", "model_card", "reason")
_WORD = r"[^\s/'\"`]+"
# A name can contain spaces. Punctuation before a space belongs to the sentence, and ends the path.
_NAME = rf"{_WORD}(?:(?<![:;,.])[ ]{_WORD}){{0,3}}?"
_PATH_PATTERN = re.compile(
    rf"""
    (?: \b(?!https?:)[a-z][a-z0-9]*:///? | (?<![^\s'"`(\[=,])(?:~|\.\.?)?/ )  # A storage URL's scheme, or the root.
    (?: {_NAME}/ )*
    (?: {_NAME}\.[a-zA-Z]+\b(?!\.?[\w-]) | {_WORD}(?<![:;,.)\]])/? )  # A name with an extension, or one word.
    """,
    re.VERBOSE,
)


def redact_paths(value: Any, locations: Collection[str] = ()) -> Any:
    """Return a copy of a JSON value in which `PLACEHOLDER` replaces each absolute path and object storage URL.

    Args:
        value: A string, or nested lists and dictionaries.
        locations: Strings to replace as well where they are a whole value. A relative path has no recognizable form.
    """
    if isinstance(value, str):
        return PLACEHOLDER if value in locations else _PATH_PATTERN.sub(PLACEHOLDER, value)
    if isinstance(value, dict):
        return {key: item if key in _USER_TEXT_KEYS else redact_paths(item, locations) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_paths(item, locations) for item in value]
    return value


def list_locations(version: ModelVersion) -> set[str]:
    """Return the paths and URLs in a version's metadata: its data, its local encoders and the files of its config."""
    metadata = version.retrieval_metadata
    locations: set[str | None] = set(get_config_locations(version.config).values())
    locations.update(pin["source"] for pin in metadata.encoder_pins.values() if not pin["revision"])
    for dataset in (metadata.data, metadata.indexed_data):
        locations.update((dataset.source, dataset.archive))
    return set(filter(None, locations))
