"""A content-addressed archive of training data at `lineage.archive`, and recovery of a version's dataset.

ARCHIVE/DIGEST.jsonl        a manifest that `diptych run` reads as it is
ARCHIVE/images/ab/SHA256    each image once, however many versions use it
"""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from diptych.data import storage
from diptych.data.dataset import Dataset, serialize_record
from diptych.data.records import ImageRef
from diptych.errors import BadDataError, DiptychError
from diptych.registry.model_version import ModelVersion
from diptych.utils.files import write_atomically

logger = logging.getLogger(__name__)

_MAX_LISTED_ERRORS = 3


def archive_dataset(dataset: Dataset, archive: str) -> str:
    """Copy the images that `archive` lacks, then write the manifest and return its location."""
    from diptych.data.images.decoding import read_image_bytes

    root = storage.resolve_location(archive)

    def copy_image(image: ImageRef) -> None:
        write_archive_file(f"{root}/{get_image_path(image)}", read_image_bytes(image))

    images = {image.sha256: image for record in dataset.records for image in record.images}
    with ThreadPoolExecutor(storage.CONCURRENT_REQUESTS) as pool:
        directories = {f"{root}/images/{digest[:2]}" for digest in images}
        archived_digests = {name for listing in pool.map(storage.list_directory, directories) for name in listing}
        list(pool.map(copy_image, [images[digest] for digest in images.keys() - archived_digests]))
    # The manifest is written last, so that it never names a missing image.
    manifest = f"{root}/{dataset.digest}.jsonl"
    rows = (serialize_record(record, list(map(get_image_path, record.images))) for record in dataset.records)
    write_archive_file(manifest, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())
    return manifest


def get_archived_image_location(manifest: str, image: ImageRef) -> str:
    """Return the location of an image in the archive that contains `manifest`."""
    return f"{storage.get_parent(manifest)}/{get_image_path(image)}"


def recover_dataset(version: ModelVersion, *, allow_partial: bool = False) -> Dataset:
    """Read the records that a version was trained and tested on, except withdrawn ones, from its archive or source.

    Args:
        version: A retrieval version.
        allow_partial: Omit records that have changed or are missing, provided that any remain.

    Raises:
        BadDataError: Neither location has the records unchanged.
    """
    from diptych.registry.data_verification import verify_data_sources
    from diptych.registry.withdrawals import WithdrawalLog

    metadata = version.retrieval_metadata
    withdrawn_ids = WithdrawalLog.read().find_withdrawn_ids(version.name, version.snapshot)
    incomplete_sources = []
    # The data that a version was reindexed on may contain its training data too.
    datasets = [metadata.data]
    if metadata.derived_from:
        datasets += [dataset.metadata for dataset in version.indexed_datasets]
    sources = (verify_data_sources(data, metadata.kind, version.snapshot, withdrawn_ids) for data in datasets)
    for source in chain.from_iterable(sources):
        if not source.errors:
            return source.dataset
        incomplete_sources.append(source)
    largest = max(incomplete_sources, key=lambda source: len(source.dataset.records), default=None)
    if allow_partial and largest and largest.dataset.records:
        error_count = f"{len(largest.errors):,}"
        logger.info("%s records of %s are changed or missing, and are excluded.", error_count, version)
        return largest.dataset
    cause = "; ".join(largest.errors[:_MAX_LISTED_ERRORS]).rstrip(".") if largest else "the source was a DataFrame"
    public_cause = f"it is changed or missing (see `diptych verify {version}`)" if largest else cause
    summary = f"Cannot load the training data of {version}"
    remedy = "Restore the files, or set lineage.archive so that later versions keep a copy."
    raise BadDataError(f"{summary}: {cause}. {remedy}", f"{summary}: {public_cause}. {remedy}")


def get_image_path(image: ImageRef) -> str:
    """Return an image's path relative to the archive's root."""
    return f"images/{image.sha256[:2]}/{image.sha256}"


def write_archive_file(location: str, content: bytes) -> None:
    """Write a file atomically, on disk or in object storage."""
    try:
        if storage.is_remote(location):  # Writing an object is atomic.
            filesystem, path = storage.get_filesystem(location)
            filesystem.pipe_file(path, content)
        else:
            with write_atomically(Path(location)) as temporary_path:
                temporary_path.write_bytes(content)
    except OSError as error:
        raise DiptychError(f"{location} cannot be written: {error}.") from error
