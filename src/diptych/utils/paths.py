"""The locations of local state and of the feature cache."""

import os
from pathlib import Path

from diptych.utils.extras import require_storage_extra


def get_home_directory() -> Path:
    """Return `DIPTYCH_HOME`, which holds the embedded MLflow store, its artifacts and the run directories."""
    return Path(os.environ.get("DIPTYCH_HOME") or ".diptych").expanduser().resolve()


def get_cache_location() -> str:
    """Return the feature cache's directory or object-store URL. Raises DiptychError if it needs a missing extra."""
    location = os.environ.get("DIPTYCH_CACHE") or str(get_home_directory() / "cache")
    require_storage_extra(location)
    return location.rstrip("/")


def get_local_cache_directory() -> Path:
    """Return the cache directory on local disk: the feature cache itself, unless that is in object storage."""
    location = get_cache_location()
    return get_home_directory() / "cache" if "://" in location else Path(location).expanduser().resolve()
