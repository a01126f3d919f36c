"""Erasing withdrawn records from registered versions: index rows, per-record scores and retired weights."""

import re
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from diptych.errors import IntegrityError
from diptych.lineage.purge.erasure import Erasure
from diptych.lineage.purge.inventory import Inventory, StoredVersion
from diptych.registry.event_log import append_event
from diptych.registry.events import FileHash, VersionPurgeEndEvent, VersionPurgeStartEvent
from diptych.registry.model_version import REPORT_PATH, SCORES_PATH, ModelVersion
from diptych.registry.purge_log import PURGE_CHANGES_FILE, write_purge_changes
from diptych.retrieval.index_writer import remove_records
from diptych.tracking.artifact_store import list_file_sizes, open_artifact_repository
from diptych.utils.files import hash_directory, hash_file, hash_json
from diptych.utils.paths import get_home_directory, get_local_cache_directory

_TUNED_ENCODER_PATH = "model/siglip.safetensors"
# These contain per-record data: the hubness bank, the kernel probes' landmarks and the out-of-fold logits.
_FITTED_FILES = re.compile(r"model/(.*\.safetensors|vocabulary\.json)")
_EMBEDDING_MAP = re.compile(rb'<figure><img src="[^"]*" alt="Embedding map">.*?</figure>', re.DOTALL)


def plan_version_erasures(inventory: Inventory) -> Iterator[Erasure]:
    """Yield an erasure for each version whose stored files contain erasable data of a withdrawn record."""
    for stored_version in inventory.versions:
        if withdrawal_numbers := _find_outstanding_withdrawals(stored_version):
            purge_version = partial(_purge_version, stored_version)
            yield Erasure("version", str(stored_version.version), withdrawal_numbers, purge_version)


def _find_outstanding_withdrawals(stored_version: StoredVersion) -> set[int]:
    """Return the withdrawals that need a purge. Only the log and the file listing are read, not the index."""
    if stored_version.version.purge_changes.is_pending:
        return stored_version.withdrawal_numbers
    withdrawal_numbers = set(_find_indexed_withdrawals(stored_version))
    if SCORES_PATH in stored_version.file_sizes:
        withdrawal_numbers |= stored_version.training_match.tested_withdrawals
    if _list_erasable_weights(stored_version):
        withdrawal_numbers |= stored_version.training_match.fitted_withdrawals
    return withdrawal_numbers


def _find_indexed_withdrawals(stored_version: StoredVersion) -> set[int]:
    """Return the withdrawals whose records may still be in the stored index."""
    match = stored_version.index_match
    last_purge = stored_version.version.purge_changes.last_event
    if not isinstance(last_purge, VersionPurgeEndEvent):
        return match.withdrawal_numbers
    # A different size means that a backup was restored since that purge.
    if last_purge.index_size != _sum_index_sizes(stored_version.file_sizes):
        return match.withdrawal_numbers
    if last_purge.records_sha256 == hash_json(sorted(match.record_ids)):
        return set()
    new_withdrawals = match.withdrawal_numbers - set(last_purge.withdrawals)
    return new_withdrawals or match.withdrawal_numbers


def _list_erasable_weights(stored_version: StoredVersion) -> list[str]:
    if stored_version.has_active_appends or not (
        stored_version.is_retired and stored_version.training_match.fitted_withdrawals
    ):
        return []
    return list(filter(_FITTED_FILES.fullmatch, stored_version.file_sizes))


def _sum_index_sizes(file_sizes: dict[str, int]) -> int:
    return sum(size for path, size in file_sizes.items() if path.startswith("export/"))


def _purge_version(stored_version: StoredVersion) -> None:
    """Log the new hashes, replace the files, then log completion. The version stays loadable throughout."""
    version = stored_version.version
    assert version.number
    # For a local store, use a sibling of the version: renames are then atomic, and a crash adds no file to it.
    work_directory = get_home_directory() / "purge-work" if version.remote else version.root.with_name(".purge-work")
    shutil.rmtree(work_directory, ignore_errors=True)
    work_directory.mkdir(parents=True)
    try:
        changes = _prepare_changes(stored_version, work_directory)
        append_event(version.name, VersionPurgeStartEvent(version=version.number, digest=version.digest, files=changes))
        if _TUNED_ENCODER_PATH in changes:
            # The runtime's converted networks contain these weights too, under a key that cannot be derived here.
            shutil.rmtree(get_local_cache_directory() / "networks", ignore_errors=True)
        # Tables are stored last. While one has a withdrawn row, the next purge rebuilds the files derived from it.
        for path in sorted(changes, key=lambda path: path.endswith(".parquet")):
            _store_file(version, path, work_directory / path)
        end_event = VersionPurgeEndEvent(
            version=version.number,
            digest=version.digest,
            withdrawals=sorted(stored_version.index_match.withdrawal_numbers),
            records_sha256=hash_json(sorted(stored_version.index_match.record_ids)),
            index_size=_sum_index_sizes(list_file_sizes(open_artifact_repository(stored_version.location), "export")),
        )
        append_event(version.name, end_event)
    finally:
        shutil.rmtree(work_directory, ignore_errors=True)


def _prepare_changes(stored_version: StoredVersion, work_directory: Path) -> dict[str, dict[str, FileHash]]:
    """Write the changed files into `work_directory`, and return the old and new hash of each changed path."""
    version = stored_version.version
    deleted_paths = _list_erasable_weights(stored_version)
    rewritten_paths = []
    if stored_version.index_match.record_ids:
        rewritten_paths += [path for path in stored_version.file_sizes if path.startswith("export/")]
    if stored_version.training_match.tested_withdrawals:
        deleted_paths += stored_version.file_sizes.keys() & {SCORES_PATH}
        rewritten_paths += stored_version.file_sizes.keys() & {REPORT_PATH}
    purge_changes_paths = stored_version.file_sizes.keys() & {PURGE_CHANGES_FILE}
    old_hashes = _copy_files(stored_version, [*deleted_paths, *rewritten_paths, *purge_changes_paths], work_directory)

    for path in deleted_paths:
        (work_directory / path).unlink()
    if stored_version.index_match.record_ids:
        remove_records(work_directory / "export", stored_version.index_match.record_ids, version.config.index)
    if REPORT_PATH in rewritten_paths:
        report_path = work_directory / REPORT_PATH
        report_path.write_bytes(_EMBEDDING_MAP.sub(b"", report_path.read_bytes()))

    new_hashes: dict[str, FileHash] = {**dict.fromkeys(old_hashes), **hash_directory(work_directory)}
    changed_hashes = {path: digest for path, digest in new_hashes.items() if digest != old_hashes.get(path)}
    write_purge_changes(work_directory, version.digest, version.purge_changes.hashes | changed_hashes)
    changed_hashes[PURGE_CHANGES_FILE] = hash_file(work_directory / PURGE_CHANGES_FILE)
    return {path: {"old": old_hashes.get(path), "new": digest} for path, digest in sorted(changed_hashes.items())}


def _copy_files(stored_version: StoredVersion, paths: list[str], work_directory: Path) -> dict[str, str]:
    """Copy files from the store and return their hashes.

    Raises:
        IntegrityError: A file has a hash that it never had in the log. A purge would log that change as valid.
    """
    version = stored_version.version
    hashes = {}
    for path in paths:
        if path not in version.known_paths:
            raise IntegrityError(f"{path} was added to the version. Delete it, then purge again.")
        open_artifact_repository(stored_version.location).download_artifacts(path, str(work_directory))
        hashes[path] = hash_file(work_directory / path)
        if hashes[path] not in {
            version.stored_checksums.get(path),
            *version.purge_changes.previous_hashes.get(path, ()),
        }:
            raise IntegrityError(f"{path} does not match its registered hash. Restore it, then purge again.")
    return hashes


def _store_file(version: ModelVersion, path: str, source_path: Path) -> None:
    """Replace a stored file with `source_path`, or delete it if there is no such file."""
    if version.remote and source_path.exists():
        version.remote.log_artifact(str(source_path), path.rpartition("/")[0] or None)
    elif version.remote:
        version.remote.delete_artifacts(path)
    elif source_path.exists():
        source_path.replace(version.root / path)
    else:
        (version.root / path).unlink(missing_ok=True)
