"""Record text that passes between the pods of one run. It is kept in the cache location until the run ends.

Kubeflow's pipeline root is unsuitable: the web interface shows its files, and nothing deletes them.
"""

from contextlib import suppress
from pathlib import Path

import fsspec

from diptych.data import storage
from diptych.utils.paths import get_cache_location


def get_staging_location(job_id: str) -> str:
    """Return the directory or URL prefix that holds the staged files of the pipeline run `job_id`."""
    return f"{get_cache_location()}/staging/{job_id}"


def copy_directory(source: str, destination: str) -> str:
    """Upload or download a directory, and return `destination`. At most one of the two may be a URL."""
    source_filesystem, source_root = fsspec.url_to_fs(source)
    destination_filesystem, destination_root = fsspec.url_to_fs(destination)
    # One file at a time, because fsspec's recursive copy interprets names as glob patterns.
    for source_path in source_filesystem.find(source_root):
        destination_path = destination_root + source_path.removeprefix(source_root)
        if storage.is_remote(destination):
            destination_filesystem.makedirs(destination_path.rpartition("/")[0], exist_ok=True)
            destination_filesystem.put_file(source_path, destination_path)
        else:
            Path(destination_path).parent.mkdir(parents=True, exist_ok=True)
            source_filesystem.get_file(source_path, destination_path)
    return destination


def delete_directory(location: str) -> None:
    """Delete the directory or URL prefix `location`, if it exists."""
    filesystem, path = fsspec.url_to_fs(location)
    filesystem.invalidate_cache()
    with suppress(FileNotFoundError):
        filesystem.rm(path, recursive=True)
