"""The config keys that name a file or a directory, which every step must be able to reach."""

from collections.abc import Mapping
from operator import attrgetter
from urllib.parse import urlsplit

import fsspec

from diptych.config import Config
from diptych.data import storage
from diptych.errors import InputError

_LOCATION_KEYS = ("data.expectation_suite", "vocabulary.lexicon", "gate.reference", "lineage.archive")


def get_config_locations(config: Config) -> dict[str, str]:
    """Return each path or URL that `config` sets, other than the encoders, by its dotted key."""
    return {key: location for key in _LOCATION_KEYS if (location := attrgetter(key)(config))}


def get_pod_locations(config: Config, data: str | None) -> dict[str, str]:
    """Return every location that a cluster's pods use, by the name of its argument or config key."""
    locations = {"data": data, "cluster.cache": config.cluster.cache, **get_config_locations(config)}
    return {key: location for key, location in locations.items() if location}


def check_storage_drivers(locations: Mapping[str, str]) -> None:
    """Raise InputError if this step image lacks the fsspec driver of one of `locations`. The default has only S3's."""
    for key, location in locations.items():
        if storage.is_remote(location):
            scheme = urlsplit(storage.resolve_location(location)).scheme
            try:
                fsspec.get_filesystem_class(scheme)
            except ImportError as error:
                raise InputError(f"{key} is on {scheme}://, and the step image has no driver for it. {error}") from None
