"""A lock-free key-value cache of scan results, shared by concurrent runs on any number of machines."""

import hashlib
import json
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from diptych.data import storage
from diptych.utils.paths import get_cache_location, get_local_cache_directory

_MAX_SEGMENT_COUNT = 16
_SEGMENT_PATH = re.compile(r"/data/[^/]+/[0-9a-f]{64}\.parquet$")
PURGE_MARKERS = "purges"
"""The cache subdirectory with one file per completed purge: a JSON list of the erased images' hashes."""


class KeyValueCache:
    """An append-only map, stored under `data/NAME` in the cache location and loaded whole into `values`.

    Each write adds one Parquet segment, named by its hash. A damaged or missing segment is only a cache miss.
    """

    def __init__(self, name: str) -> None:
        self._filesystem, self._directory = storage.get_filesystem(
            f"{storage.resolve_location(get_cache_location())}/data/{name}"
        )
        self._segments: list[str] = []
        self.values: dict[str, bytes] = {}
        with suppress(OSError):
            self._segments = self._filesystem.ls(self._directory, detail=False)
        for segment in self._segments:
            with suppress(OSError):
                self.values.update(_read_segment(self._filesystem, segment))

    def add(self, values: Mapping[str, bytes]) -> None:
        """Store the keys of `values` that are new. All segments are compacted into one when there are too many."""
        new_values = {key: value for key, value in values.items() if key not in self.values}
        if not new_values:
            return
        self.values.update(new_values)
        merged_segments = self._segments if len(self._segments) >= _MAX_SEGMENT_COUNT else []
        segment_values = self.values if merged_segments else new_values
        # A cache that is full or read-only must not fail a validation.
        with suppress(OSError):
            # A purged image is scanned again for as long as the source dataset has it, and must not be cached again.
            purged_hashes = _read_purged_hashes()
            segment_values = {
                key: value for key, value in segment_values.items() if not _refers_to_image(key, value, purged_hashes)
            }
            if not storage.is_remote(get_cache_location()):
                self._filesystem.makedirs(self._directory, exist_ok=True)
            _replace_segments(self._filesystem, self._directory, merged_segments, segment_values)


def retain_images(cache_root: str, image_hashes: Collection[str]) -> None:
    """Erase every entry under `cache_root` that refers to none of `image_hashes`, and every damaged segment."""
    filesystem, root = storage.get_filesystem(f"{cache_root}/data")
    for segment in filter(_SEGMENT_PATH.search, filesystem.find(root, maxdepth=2)):
        values = _read_segment(filesystem, segment)
        retained = {key: value for key, value in values.items() if _refers_to_image(key, value, image_hashes)}
        if not retained or len(retained) < len(values):
            _replace_segments(filesystem, storage.get_parent(segment), [segment], retained)


def prune_scan_cache(older_than_days: float) -> int:
    """Delete the local segments that are older than `older_than_days`, and return the number of bytes freed."""
    cutoff_time = time.time() - older_than_days * 86400
    freed_bytes = 0
    for segment in get_local_cache_directory().glob("data/*/*.parquet"):
        with suppress(FileNotFoundError):
            status = segment.stat()
            if status.st_mtime <= cutoff_time:
                segment.unlink()
                freed_bytes += status.st_size
    return freed_bytes


def _refers_to_image(key: str, value: bytes, image_hashes: Collection[str]) -> bool:
    """Match a signature entry, whose key is the image's hash, or a remote object's entry, whose value is."""
    return key in image_hashes or value.hex() in image_hashes


def _read_purged_hashes() -> set[str]:
    filesystem, root = storage.get_filesystem(f"{storage.resolve_location(get_cache_location())}/{PURGE_MARKERS}")
    hashes = set()
    for marker in filesystem.find(root):
        with suppress(ValueError):
            hashes.update(json.loads(filesystem.cat_file(marker)))
    return hashes


def _read_segment(filesystem: Any, segment: str) -> dict[str, bytes]:
    content = filesystem.cat_file(segment)
    if not segment.endswith(_compute_segment_name(content)):
        return {}
    table = pq.ParquetFile(pa.BufferReader(content)).read()
    return dict(zip(table["key"].to_pylist(), table["value"].to_pylist(), strict=True))


def _replace_segments(filesystem: Any, directory: str, segments: Collection[str], values: Mapping[str, bytes]) -> None:
    obsolete_segments = set(segments)
    if values:
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table({"key": list(values), "value": list(values.values())}), sink)
        content = sink.getvalue().to_pybytes()
        path = f"{directory}/{_compute_segment_name(content)}"
        filesystem.pipe_file(path, content)
        obsolete_segments.discard(path)
    for segment in obsolete_segments:
        filesystem.rm_file(segment)


def _compute_segment_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}.parquet"
