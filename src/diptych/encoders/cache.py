"""A content-addressed feature cache, on a disk or in object storage.

Each encoder identity (weights, preprocessing and precision) has a directory of immutable shards. A shard is
`ID.rows.npy` (the features) and `ID.keys.npy` (each row's key digest and CRC-32), written in that order. Writers
therefore need no lock, and a corrupt shard causes only cache misses.
"""

import hashlib
import io
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import fsspec
import numpy as np

from diptych.data import storage
from diptych.utils.files import hash_json, write_atomically
from diptych.utils.paths import get_cache_location, get_local_cache_directory

_FORMAT = 1
_ENTRY_DTYPE = np.dtype([("key", "V32"), ("checksum", "<u4")])
_SHARD_PATH = re.compile(r"-[0-9a-f]{32}/[^/]+\.(rows|keys)\.npy$")
# What NumPy raises for a missing, truncated or overwritten file.
_CORRUPTION_ERRORS = (OSError, ValueError, EOFError, IndexError, SyntaxError, TypeError, TokenError)
_VERIFICATION_THREAD_COUNT = 8
_SECONDS_PER_DAY = 86400

_RowLocation = tuple[Path, int]
"""A shard's rows file, and a row index in it."""


class _ShardEntry(NamedTuple):
    shard_id: str
    row_index: int
    checksum: int


class CachedFeatures:
    """A read-only array whose rows stay on disk until indexed, so that memory does not grow with the dataset."""

    def __init__(self, locations: Sequence[_RowLocation]) -> None:
        self._shard_paths = sorted({path for path, _ in locations})
        shard_indices = {path: index for index, path in enumerate(self._shard_paths)}
        self._locations = np.array([(shard_indices[path], row_index) for path, row_index in locations]).reshape(-1, 2)

    def __len__(self) -> int:
        return len(self._locations)

    def __getitem__(self, indices: np.ndarray | slice) -> np.ndarray:
        shard_indices, row_indices = self._locations[indices].T
        data_offset, row_dtype = self._offset_and_dtype
        features = np.empty(len(row_indices), row_dtype)
        order = np.argsort(shard_indices, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(shard_indices[order])) + 1):
            path = self._shard_paths[shard_indices[group[0]]]
            # The map is not retained, because its pages would count toward this process's resident memory.
            features[group] = np.memmap(path, row_dtype, "r", data_offset)[row_indices[group]]
        return features

    @cached_property
    def _offset_and_dtype(self) -> tuple[int, np.dtype]:
        """The header size and row type, which all shards share. Parsing every shard's header would be slow."""
        first_shard = np.load(self._shard_paths[0], mmap_mode="r")
        return first_shard.offset, np.dtype((first_shard.dtype, first_shard.shape[1:]))


class FeatureCache:
    """The cached features of one encoder. Not thread-safe.

    Args:
        identity: The encoder's `name`, and every other JSON value that affects its features.
    """

    def __init__(self, identity: dict[str, Any]) -> None:
        relative_path = f"features/{identity['name']}-{hash_json([_FORMAT, identity])[:32]}"
        cache_location = get_cache_location()
        self._local_directory = get_local_cache_directory() / relative_path
        self._remote_url = f"{cache_location}/{relative_path}" if "://" in cache_location else None
        self._indexed_shard_ids: set[str] = set()
        self._unverified_entries: dict[bytes, list[_ShardEntry]] = {}
        self._verified_rows: dict[bytes, _RowLocation] = {}

    def find_missing(self, keys: Sequence[str]) -> list[int]:
        """Return the index of the first occurrence of each key that has no row with a valid checksum."""
        self._index_new_shards()
        first_indices: dict[bytes, int] = {}
        for index, key in enumerate(keys):
            first_indices.setdefault(_hash_key(key), index)
        entries_by_shard: dict[str, dict[bytes, _ShardEntry]] = {}
        for digest in first_indices.keys() - self._verified_rows.keys():
            for entry in self._unverified_entries.pop(digest, ()):
                entries_by_shard.setdefault(entry.shard_id, {})[digest] = entry
        with ThreadPoolExecutor(_VERIFICATION_THREAD_COUNT) as pool:
            for verified_rows in pool.map(self._verify_rows, entries_by_shard, entries_by_shard.values()):
                self._verified_rows.update(verified_rows)
        return [index for digest, index in first_indices.items() if digest not in self._verified_rows]

    def get_features(self, keys: Sequence[str]) -> CachedFeatures:
        """Return one row per key. Each key must have been added, or have been a hit in `find_missing`."""
        return CachedFeatures([self._verified_rows[_hash_key(key)] for key in keys])

    def add_features(self, keys: Sequence[str], features: np.ndarray) -> None:
        """Store `features`, which has one row per key, as a new shard."""
        shard_id = uuid.uuid4().hex
        features = np.ascontiguousarray(features)
        digests = [_hash_key(key) for key in keys]
        entries = np.array(list(zip(digests, map(zlib.crc32, features), strict=True)), _ENTRY_DTYPE)
        rows_path = self._local_directory / f"{shard_id}.rows.npy"
        keys_path = self._local_directory / f"{shard_id}.keys.npy"
        for path, array in ((rows_path, features), (keys_path, entries)):
            with write_atomically(path) as temporary_path:
                np.save(temporary_path, array)
            if self._remote_url:
                filesystem, remote_directory = fsspec.url_to_fs(self._remote_url)
                filesystem.put_file(str(path), f"{remote_directory}/{path.name}")
        self._indexed_shard_ids.add(shard_id)
        self._verified_rows.update({digest: (rows_path, row_index) for row_index, digest in enumerate(digests)})

    def _index_new_shards(self) -> None:
        filesystem, directory = fsspec.url_to_fs(self._remote_url or str(self._local_directory))
        filesystem.invalidate_cache(directory)
        paths = filesystem.ls(directory, detail=False) if filesystem.exists(directory) else []
        keys_paths = {}
        for path in paths:
            shard_id = Path(path).name.removesuffix(".keys.npy")
            # A leading dot marks a temporary file of `write_atomically`.
            if path.endswith(".keys.npy") and not shard_id.startswith(".") and shard_id not in self._indexed_shard_ids:
                keys_paths[shard_id] = path
        contents = filesystem.cat_ranges(list(keys_paths.values()), None, None) if keys_paths else []
        for shard_id, content in zip(keys_paths, contents, strict=True):
            self._indexed_shard_ids.add(shard_id)
            with suppress(*_CORRUPTION_ERRORS):
                for row_index, (digest, checksum) in enumerate(np.load(io.BytesIO(content)).tolist()):
                    self._unverified_entries.setdefault(digest, []).append(_ShardEntry(shard_id, row_index, checksum))

    def _verify_rows(self, shard_id: str, entries: dict[bytes, _ShardEntry]) -> dict[bytes, _RowLocation]:
        """Download the shard if necessary, and return the locations of the `entries` whose checksums match."""
        path = self._local_directory / f"{shard_id}.rows.npy"
        with suppress(*_CORRUPTION_ERRORS):
            if self._remote_url and not path.exists():
                filesystem, remote_directory = fsspec.url_to_fs(self._remote_url)
                with write_atomically(path) as temporary_path:
                    filesystem.get_file(f"{remote_directory}/{path.name}", str(temporary_path))
            features = np.load(path, mmap_mode="r")
            # `prune_cache` takes the modification time as the time of last use. The cache may be read-only.
            with suppress(OSError):
                os.utime(path)
            return {
                digest: (path, entry.row_index)
                for digest, entry in entries.items()
                if zlib.crc32(features[entry.row_index]) == entry.checksum
            }
        return {}


def prune_cache(older_than_days: float) -> int:
    """Delete the local shards and converted networks last used over `older_than_days` ago. Returns the bytes freed."""
    cache_directory = get_local_cache_directory()
    cutoff_time = time.time() - older_than_days * _SECONDS_PER_DAY
    freed_bytes = 0
    for path in [*cache_directory.glob("features/*/*.rows.npy"), *cache_directory.glob("networks/*/")]:
        if path.stat().st_mtime > cutoff_time:
            continue
        if path.is_dir():
            freed_bytes += sum(file.stat().st_size for file in path.rglob("*"))
            shutil.rmtree(path)
        else:
            freed_bytes += path.stat().st_size
            path.with_name(path.name.replace(".rows.", ".keys.")).unlink(missing_ok=True)
            path.unlink()
    return freed_bytes


def contains_any_key(cache_root: str, keys: Iterable[str]) -> bool:
    """Return whether any encoder's shards under `cache_root` have a row for one of `keys`."""
    digests = set(map(_hash_key, keys))
    filesystem, root = storage.get_filesystem(f"{cache_root}/features")
    key_paths = (path for path in filesystem.find(root) if path.endswith(".keys.npy"))
    return any(not digests.isdisjoint(_read_entries(filesystem, path)["key"].tolist()) for path in key_paths)


def retain_keys(cache_root: str, keys: Iterable[str]) -> None:
    """Erase every row under `cache_root` whose key is not in `keys`, and every incomplete or corrupt shard.

    Shards are immutable, so the retained rows of a shard move to a new one. No run may be using the cache.
    """
    digests = set(map(_hash_key, keys))
    filesystem, root = storage.get_filesystem(f"{cache_root}/features")
    paths = set(filter(_SHARD_PATH.search, filesystem.find(root)))
    obsolete_paths = set(paths)
    for keys_path in sorted(path for path in paths if path.endswith(".keys.npy")):
        rows_path = keys_path.removesuffix(".keys.npy") + ".rows.npy"
        if rows_path not in paths:
            continue
        entries = _read_entries(filesystem, keys_path)
        keep_mask = np.array([digest in digests for digest in entries["key"].tolist()], bool)
        if not keep_mask.any():
            continue
        if keep_mask.all():
            obsolete_paths -= {keys_path, rows_path}
            continue
        content = filesystem.cat_file(rows_path)
        try:
            rows = np.load(io.BytesIO(content))[keep_mask]
        except _CORRUPTION_ERRORS:
            continue
        shard_path = f"{keys_path.rpartition('/')[0]}/{uuid.uuid4().hex}"
        for suffix, array in (("rows", rows), ("keys", entries[keep_mask])):
            buffer = io.BytesIO()
            np.save(buffer, array)
            filesystem.pipe_file(f"{shard_path}.{suffix}.npy", buffer.getvalue())
        # Deleted immediately, so that disk usage does not double.
        filesystem.rm_file(rows_path)
        obsolete_paths.remove(rows_path)
    for path in obsolete_paths:
        filesystem.rm_file(path)


def _read_entries(filesystem: Any, keys_path: str) -> np.ndarray:
    """Return a shard's keys and checksums, or none if the file is corrupt."""
    content = filesystem.cat_file(keys_path)
    with suppress(*_CORRUPTION_ERRORS):
        entries = np.load(io.BytesIO(content))
        if entries.dtype == _ENTRY_DTYPE:
            return entries
    return np.empty(0, _ENTRY_DTYPE)


def _hash_key(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
