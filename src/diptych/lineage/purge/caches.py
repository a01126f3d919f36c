"""Erasing withdrawn records from the cache: features, image scans, checkpoints and staged datasets.

The key of a text feature derives from the text, which may no longer exist, and `embed` and `evaluate` cache records
that no snapshot lists. So a purge uses an allowlist: it keeps only entries of known records that are not withdrawn.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from diptych.config.data import DataConfig
from diptych.data import storage
from diptych.data.dataset import hash_text
from diptych.data.images.scan_cache import PURGE_MARKERS, retain_images
from diptych.data.readers.loader import read_dataset
from diptych.data.records import Record
from diptych.encoders.cache import contains_any_key, retain_keys
from diptych.errors import DiptychError
from diptych.lineage.purge.erasure import Erasure, collect_error
from diptych.lineage.purge.inventory import Inventory
from diptych.utils.paths import get_cache_location, get_home_directory, get_local_cache_directory

# DIPTYCH_CACHE may contain unrelated files, so only directories named by a cache key or a run id are deleted.
_KEY_OR_RUN_ID = re.compile("[0-9a-f]{64}|[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def plan_cache_erasures(inventory: Inventory) -> Iterator[Erasure]:
    """Yield an erasure for the configured cache and for the default one, unless it was purged since the withdrawals."""
    location = get_cache_location()
    roots = {location if storage.is_remote(location) else str(get_local_cache_directory())}
    default_directory = get_home_directory() / "cache"
    if default_directory.is_dir():
        roots.add(str(default_directory))
    for root in sorted(roots):
        with collect_error(inventory.errors, f"the cache {root}"):
            if withdrawal_numbers := _find_outstanding_withdrawals(root, inventory):
                is_deferred = bool(inventory.active_run_ids)
                yield Erasure("cache", root, withdrawal_numbers, partial(_purge_cache, root, inventory), is_deferred)


def _find_outstanding_withdrawals(root: str, inventory: Inventory) -> set[int]:
    """Return the withdrawals after the last purge marker, which is named by the hash of a withdrawal event."""
    matcher = inventory.matcher
    markers = storage.list_directory(f"{root}/{PURGE_MARKERS}")
    events = matcher.withdrawals.events
    last_purged_number = max((event.number for event in events if event.hash in markers), default=0)
    if withdrawal_numbers := {event.number for event in events if event.number > last_purged_number}:
        return withdrawal_numbers
    # Restoring a backup can reintroduce purged features without removing the marker.
    is_restored = contains_any_key(root, matcher.erasable_images)
    return matcher.all_withdrawal_numbers if is_restored else set()


def _purge_cache(root: str, inventory: Inventory) -> None:
    matcher = inventory.matcher
    filesystem, path = storage.get_filesystem(root)
    # These cannot be attributed to records, and are needed only to resume an interrupted step.
    for directory in ("checkpoints", "staging"):
        for name in filter(_KEY_OR_RUN_ID.fullmatch, storage.list_directory(f"{root}/{directory}")):
            filesystem.rm(f"{path}/{directory}/{name}", recursive=True)
    retain_keys(root, _generate_retained_keys(inventory))
    retain_images(root, matcher.retained_images)
    if not storage.is_remote(root):
        filesystem.makedirs(f"{path}/{PURGE_MARKERS}", exist_ok=True)
    marker_path = f"{path}/{PURGE_MARKERS}/{matcher.withdrawals.events[-1].hash}"
    filesystem.pipe_file(marker_path, json.dumps(sorted(matcher.erasable_images)).encode())


def _generate_retained_keys(inventory: Inventory) -> Iterator[str]:
    """Return the cache keys of the records that are not withdrawn. An omitted key is only recomputed."""
    from diptych.encoders.cache_keys import generate_cache_keys

    view_counts = (int(run.data.params.get("classifier.augmented_views", 0)) for run in inventory.parent_runs)
    records = _read_retained_records(inventory)
    return generate_cache_keys(inventory.matcher.retained_images, records, max(view_counts, default=0))


def _read_retained_records(inventory: Inventory) -> Iterator[Record]:
    """Yield the records that are not withdrawn from each model's newest source and archive, where those still exist."""
    newest_versions = {version.name: version for version in inventory.retrieval_versions}
    for version in newest_versions.values():
        settings_by_location: dict[str | None, dict[str, Any]] = {}
        with suppress(DiptychError):
            for dataset, _ in version.indexed_datasets:
                settings_by_location |= {dataset.source: dataset.settings, dataset.archive: {}}
        for location, settings in settings_by_location.items():
            if not location:
                continue
            with suppress(DiptychError):
                config = DataConfig(**{**settings, "kind": version.metadata.kind})
                records = read_dataset(location, config, hash_images=False).records
                yield from (record for record in records if hash_text(record) in inventory.matcher.retained_texts)
