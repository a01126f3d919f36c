"""Access to local files and object storage. A location is an absolute path or a URL."""

import errno
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from diptych.errors import BadDataError, DiptychError, InputError
from diptych.utils import extras

CONCURRENT_REQUESTS = 32

# No http and no chained fsspec URLs: a manifest must not be able to make a pod send requests to arbitrary hosts.
_ALLOWED_SCHEMES = frozenset({"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "memory"})
_SCHEME = re.compile(r"([A-Za-z][\w+.:-]+)://")
_EMBEDDED_LOCATION = re.compile(r"(.+)#((?:bytes|cell)=[0-9:]+)", re.DOTALL)
_VERSION_KEYS = "VersionId", "version_id", "generation", "ETag", "etag"


class StorageError(DiptychError):
    """A storage failure that does not imply bad data, so it never causes a record to be skipped."""

    public = "The dataset's storage cannot be read."


def is_remote(location: str) -> bool:
    """Return whether `location` is a URL."""
    return _SCHEME.match(location) is not None


def resolve_location(path: str, base: str | None = None) -> str:
    """Make `path` absolute, relative to the directory `base` or else to the working directory.

    Raises:
        InputError: `path` is a URL whose scheme is not an object store's.
    """
    path = path.removeprefix("file://")
    if scheme := _SCHEME.match(path):
        if scheme[1] not in _ALLOWED_SCHEMES:
            raise InputError(f"{path} is neither a file nor in object storage (s3, gs or az). Download it first.")
        return path.rstrip("/")
    if base is None:
        # Not resolve(): the image paths of a symlinked manifest are relative to the link's directory.
        return os.path.abspath(Path(path).expanduser())  # noqa: PTH100
    base_scheme, separator, directory = base.rpartition("://")
    return base_scheme + separator + posixpath.normpath(posixpath.join(directory, path))


def get_parent(location: str) -> str:
    """Return the directory that contains `location`."""
    return location.rpartition("/")[0] or "/"


def get_container(location: str) -> str:
    """Return the Parquet or tar file that an embedded image is in, or `location` itself for an ordinary file."""
    match = _EMBEDDED_LOCATION.fullmatch(location)
    return match[1] if match else location


def get_filesystem(location: str) -> tuple[Any, str]:
    """Return the fsspec filesystem of `location`, and the path within it."""
    import fsspec

    extras.require_storage_extra(location)
    scheme = _SCHEME.match(location)
    try:
        # A cached listing would hide objects that changed since an earlier run in this process.
        filesystem = fsspec.filesystem(scheme[1], use_listings_cache=False) if scheme else fsspec.filesystem("file")
    except ImportError as error:
        raise DiptychError(f"{location} needs a driver that is not installed: {error}") from error
    return filesystem, filesystem._strip_protocol(location)


def list_directory(directory: str) -> dict[str, dict[str, Any]]:
    """Return fsspec's details of each entry of `directory`, by name. Empty for a file or a missing directory."""
    filesystem, path = get_filesystem(directory)
    try:
        listing = filesystem.ls(path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except Exception as error:
        raise translate_storage_error(directory, error) from error
    details_by_path = {details["name"].rstrip("/"): details for details in listing}
    return {posixpath.basename(name): details for name, details in details_by_path.items() if name != path}


def list_files(directory: str, max_depth: int) -> list[str]:
    """Return the sorted relative paths of the files under `directory`, except hidden ones."""
    paths = []
    for name, details in sorted(list_directory(directory).items()):
        if name.startswith("."):
            continue
        if details["type"] != "directory":
            paths.append(name)
        elif max_depth > 1:
            paths += [f"{name}/{path}" for path in list_files(f"{directory}/{name}", max_depth - 1)]
    return paths


def read_file(location: str, max_bytes: int) -> bytes:
    """Return the content of the file at `location`.

    Raises:
        FileNotFoundError: `location` is not a regular file or an object.
        BadDataError: The file is larger than `max_bytes`, or a local file is not accessible.
        StorageError: The storage failed.
    """
    try:
        if is_remote(location):
            filesystem, path = get_filesystem(location)
            details = filesystem.info(path)
            if details["type"] != "file":
                raise FileNotFoundError(location)
            size = details["size"]
            if size <= max_bytes:
                return filesystem.cat_file(path)
        else:
            local_path = Path(location)
            # is_file() also excludes pipes and devices, which can be read without end.
            if not local_path.is_file():
                raise FileNotFoundError(location)
            size = local_path.stat().st_size
            if size <= max_bytes:
                return local_path.read_bytes()
    except FileNotFoundError:
        raise
    except Exception as error:
        raise translate_storage_error(location, error) from error
    predicate = f"has {size:,} bytes, and the limit is {max_bytes:,}."
    raise BadDataError(f"{location} {predicate}", f"A file of the dataset {predicate}")


def get_object_versions(locations: Iterable[str]) -> dict[str, str]:
    """Return the version or ETag of each remote object that has one, using one listing per directory.

    Local files are omitted: their content can change while their size and modification time do not.
    """
    locations_by_directory = defaultdict(list)
    for location in filter(is_remote, locations):
        locations_by_directory[get_parent(location)].append(location)
    versions = {}
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        listings = pool.map(list_directory, locations_by_directory)
        for directory_locations, listing in zip(locations_by_directory.values(), listings, strict=True):
            for location in directory_locations:
                details = listing.get(posixpath.basename(get_container(location)), {})
                if tags := [str(details[key]).strip('"') for key in _VERSION_KEYS if details.get(key)]:
                    versions[location] = "/".join(tags)
    return versions


def translate_storage_error(location: str, error: Exception) -> DiptychError:
    if isinstance(error, DiptychError):
        return error
    cause = getattr(error, "strerror", None) or error
    if not is_remote(location) and getattr(error, "errno", None) in (errno.EACCES, errno.ENAMETOOLONG):
        return BadDataError(f"{location} cannot be read: {cause}.", "A file of the dataset cannot be read.")
    # Each driver has its own exception types, and none of them implies that the data is bad.
    return StorageError(f"{location} cannot be read: {cause}. Check the storage, its address and its credentials.")
