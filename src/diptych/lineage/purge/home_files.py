"""Erasing withdrawn records from the home directory: downloaded versions, and the directories of killed runs."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from diptych.errors import IntegrityError
from diptych.lineage.purge.erasure import Erasure, collect_error
from diptych.lineage.purge.inventory import Inventory
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import open_version
from diptych.utils.files import hash_file
from diptych.utils.paths import get_home_directory


def plan_copy_erasures(inventory: Inventory, outstanding_versions: dict[str, set[int]]) -> Iterator[Erasure]:
    """Yield an erasure for each downloaded version with files that a purge has replaced or will replace.

    Args:
        inventory: The inventory whose versions are checked for a local copy.
        outstanding_versions: The withdrawal numbers of each version whose stored files are still to be purged.
    """
    for stored_version in inventory.versions:
        version = stored_version.version
        if version.remote is None or not version.root.is_dir():
            continue
        withdrawal_numbers = outstanding_versions.get(str(version), set())
        if _list_stale_paths(version):
            withdrawal_numbers = stored_version.withdrawal_numbers
        if withdrawal_numbers:
            refresh_copy = partial(_refresh_copy, version, stored_version.location)
            yield Erasure("local_copy", str(version), withdrawal_numbers, refresh_copy)
    home_directory = get_home_directory()
    all_withdrawal_numbers = inventory.matcher.all_withdrawal_numbers
    # Interrupted downloads, and the work directory of an interrupted purge.
    for directory in [*home_directory.glob("versions/tmp*"), *home_directory.glob("purge-work")]:
        yield Erasure("local_copy", directory.name, all_withdrawal_numbers, partial(_delete_tree, directory))


def _list_stale_paths(version: ModelVersion) -> list[str]:
    hashes = version.purge_changes.hashes
    local_paths = (path for path in hashes if (version.root / path).is_file())
    return [path for path in local_paths if hash_file(version.root / path) != hashes[path]]


def _refresh_copy(version: ModelVersion, location: str) -> None:
    """Replace the stale files and keep the others, because a running server may be reading this directory."""
    assert version.number
    purged_version = open_version(ModelState.read(version.name), version.number, location)
    for path in _list_stale_paths(purged_version):
        if error := purged_version.find_file_error(path, purged_version.purge_changes.hashes[path]):
            raise IntegrityError(error)


def plan_run_directory_erasures(inventory: Inventory) -> Iterator[Erasure]:
    """Yield an erasure for the files of each local run that was killed. They contain its dataset's text."""
    withdrawal_numbers = inventory.matcher.all_withdrawal_numbers
    for directory in sorted(get_home_directory().glob("runs/*/steps")):
        run_name = directory.parent.name
        with collect_error(inventory.errors, f"the run directory {run_name}"):
            if not _is_locked(directory.with_name("lock")):
                yield Erasure("run_directory", run_name, withdrawal_numbers, partial(_delete_tree, directory))


def _is_locked(lock_path: Path) -> bool:
    try:
        with FileLock(lock_path, timeout=0):
            return False
    except Timeout:
        return True


def _delete_tree(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)
