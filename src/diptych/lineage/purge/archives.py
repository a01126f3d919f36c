"""Erasing withdrawn records from the archives: their manifest rows, and the images that no other record has."""

import json
import re
from collections.abc import Iterator
from functools import partial

from diptych.data import storage
from diptych.data.records import ImageRef
from diptych.lineage.purge.erasure import Erasure, collect_error
from diptych.lineage.purge.inventory import Inventory
from diptych.lineage.purge.matching import WithdrawalMatcher
from diptych.registry.data_archive import get_image_path, write_archive_file

_MANIFEST_NAME = re.compile(r"(?P<partial>\.partial-\w+-)?(?P<digest>[0-9a-f]{64})\.jsonl")
_SHA256_LENGTH = 64


def plan_archive_erasures(inventory: Inventory) -> Iterator[Erasure]:
    """Yield the erasures for every archive that a version or a run references."""
    all_metadata = [version.retrieval_metadata for version in inventory.retrieval_versions]
    datasets = [dataset for metadata in all_metadata for dataset in (metadata.data, metadata.indexed_data)]
    roots = {storage.get_parent(dataset.archive) for dataset in datasets if dataset.archive}
    configured_archives = {run.data.params.get("lineage.archive", "null") for run in inventory.parent_runs} - {"null"}
    for archive in configured_archives:
        with collect_error(inventory.errors, f"the archive {archive}"):
            roots.add(storage.resolve_location(archive))
    for root in sorted(roots):
        with collect_error(inventory.errors, f"the archive {root}"):
            yield from _plan_archive(root, inventory.matcher)


def _plan_archive(root: str, matcher: WithdrawalMatcher) -> list[Erasure]:
    erasures = []
    removed_images = set(matcher.withdrawn_images)
    referenced_images = set()
    for file_name in storage.list_directory(root):
        match = _MANIFEST_NAME.fullmatch(file_name)
        if match is None:
            continue
        location = f"{root}/{file_name}"
        dataset_matches = matcher.get_by_digest(match["digest"])
        withdrawal_numbers = set[int]().union(*(dataset_match.withdrawal_numbers for dataset_match in dataset_matches))
        if match["partial"]:
            if withdrawal_numbers:
                erasures.append(Erasure("archive", location, withdrawal_numbers, partial(_delete_files, [location])))
            continue
        record_ids = set[str]().union(*(dataset_match.record_ids for dataset_match in dataset_matches))
        # A manifest without a snapshot here, such as another registry's, is matched by its images.
        erasable_images = set() if dataset_matches else matcher.erasable_images
        removed_ids = set()
        for row in map(json.loads, _read_lines(location)):
            images = {path[-_SHA256_LENGTH:] for path in row.get("images", ())}
            if row["id"] in record_ids or (images & erasable_images and images <= matcher.withdrawn_images):
                removed_ids.add(row["id"])
                removed_images |= images
            else:
                referenced_images |= images
        if removed_ids:
            remove_rows = partial(_remove_rows, location, removed_ids)
            withdrawal_numbers = withdrawal_numbers or matcher.all_withdrawal_numbers
            erasures.append(Erasure("archive", location, withdrawal_numbers, remove_rows))
    if image_locations := _find_image_files(root, removed_images - referenced_images):
        withdrawal_numbers = set[int]().union(*(erasure.withdrawal_numbers for erasure in erasures))
        withdrawal_numbers = withdrawal_numbers or matcher.all_withdrawal_numbers
        delete_images = partial(_delete_files, image_locations)
        # Images are deleted first: once its row is removed, an image that is in no snapshot cannot be found again.
        erasures.insert(0, Erasure("archive", f"{root}/images", withdrawal_numbers, delete_images))
    return erasures


def _find_image_files(root: str, image_hashes: set[str]) -> list[str]:
    """Return the files of these images, including temporary files of interrupted writes."""
    directories = {storage.get_parent(f"{root}/{get_image_path(ImageRef(digest))}") for digest in image_hashes}
    locations = (
        f"{directory}/{name}" for directory in sorted(directories) for name in storage.list_directory(directory)
    )
    return [location for location in locations if location[-_SHA256_LENGTH:] in image_hashes]


def _read_lines(location: str) -> list[bytes]:
    filesystem, path = storage.get_filesystem(location)
    return filesystem.cat_file(path).splitlines(keepends=True)


def _remove_rows(location: str, record_ids: set[str]) -> None:
    lines = (line for line in _read_lines(location) if json.loads(line)["id"] not in record_ids)
    write_archive_file(location, b"".join(lines))


def _delete_files(locations: list[str]) -> None:
    for location in locations:
        filesystem, path = storage.get_filesystem(location)
        filesystem.rm_file(path)
