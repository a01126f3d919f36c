"""Hashes and inspects a dataset's images. Each is read at most once, and decoded only if its hash is not cached."""

import hashlib
import os
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import PIL
from PIL import Image

from diptych.data import storage
from diptych.data.embedded_images import read_image_content
from diptych.data.images.decoder_versions import VersionDependence
from diptych.data.images.decoding import DECODER_VERSION, build_image_error, decode_frames, depends_on_decoder_version
from diptych.data.images.near_duplicates import compute_signature
from diptych.data.images.scan_cache import KeyValueCache
from diptych.data.limits import BadImageError
from diptych.data.records import ImageRef
from diptych.errors import InputError
from diptych.utils.progress import track_progress

BLANK_SIGNATURE = b""
"""The signature of an image of one uniform color."""

# By decoder version. Change the names whenever `compute_signature` changes its results.
_SIGNATURE_CACHE_NAMES = {1: f"inspections-2-pillow-{PIL.__version__}", 2: f"inspections-3-pillow-{PIL.__version__}"}
_OBJECT_HASH_CACHE_NAME = "objects-1"
_MIN_DECODED_SIZE = 64
# JPEG noise on a uniform image stays within this many gray levels.
_MAX_BLANK_RANGE = 3
_MAX_DECODER_COUNT = 8


@dataclass
class ScanResult:
    hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each image that could be read, by location."""
    errors: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The name of the violated rule and a message, by location."""
    versions: dict[str, str] = field(default_factory=dict)
    """The version or ETag of each remote image, by location."""
    signatures: dict[str, bytes] = field(default_factory=dict)
    """Image signatures by SHA-256, including every cached one. Empty unless the images were inspected."""


def scan_images(locations: list[str], *, inspect: bool) -> ScanResult:
    """Hash the images at `locations`. A remote image whose version is cached is not downloaded.

    Args:
        locations: Distinct absolute paths or URLs.
        inspect: Whether to also decode the images, which detects damaged ones and computes signatures.

    Raises:
        BadDataError: A remote image changed while it was read.
        StorageError: The storage failed.
    """
    scan = ScanResult(versions=storage.get_object_versions(locations))
    hash_cache = KeyValueCache(_OBJECT_HASH_CACHE_NAME) if scan.versions else None
    signature_cache = KeyValueCache(_SIGNATURE_CACHE_NAMES[DECODER_VERSION]) if inspect else None
    if signature_cache:
        scan.signatures = dict(signature_cache.values)
    if hash_cache:
        for location, version in scan.versions.items():
            digest = hash_cache.values.get(f"{location} {version}", b"").hex()
            if digest and (not inspect or digest in scan.signatures):
                scan.hashes[location] = digest
    uncached_locations = [location for location in locations if location not in scan.hashes]
    try:
        _read_images(uncached_locations, scan, inspect)
    finally:
        # Also after Ctrl-C, so that the next run resumes from here.
        if signature_cache:
            signature_cache.add(scan.signatures)
    if hash_cache:
        _cache_object_hashes(hash_cache, uncached_locations, scan)
    return scan


def load_signatures(images: Collection[ImageRef], decoder_version: int = DECODER_VERSION) -> dict[str, bytes]:
    """Return the signatures of `images` by SHA-256, decoding only those that are not cached.

    An image that is not cached and cannot be read from its location is omitted. To compare the result with stored
    perceptual hashes, pass the `decoder_version` that those were computed with.
    """
    cache = KeyValueCache(_SIGNATURE_CACHE_NAMES[decoder_version])
    missing_images = [image for image in images if image.sha256 not in cache.values]
    signatures = {}
    if missing_images and decoder_version != DECODER_VERSION:
        dependent_hashes = VersionDependence().find_dependent_hashes(missing_images)
        signatures = load_signatures([image for image in missing_images if image.sha256 not in dependent_hashes])
    locations = {
        image.sha256: image.location for image in missing_images if image.location and image.sha256 not in signatures
    }
    if locations:
        scan = ScanResult()
        _read_images(list(locations.values()), scan, inspect=True, decoder_version=decoder_version)
        cache.add(scan.signatures)
    return signatures | {image.sha256: cache.values[image.sha256] for image in images if image.sha256 in cache.values}


def _cache_object_hashes(cache: KeyValueCache, locations: list[str], scan: ScanResult) -> None:
    downloaded = [location for location in locations if location in scan.versions and location in scan.hashes]
    # An object that was replaced between the listing and the download must not be cached under its old version.
    versions = storage.get_object_versions(downloaded)
    for location in downloaded:
        if versions.get(location) != scan.versions[location]:
            raise build_image_error(
                location, "changed while it was read. Run the command again when nothing is writing to the dataset."
            )
    cache.add({f"{location} {versions[location]}": bytes.fromhex(scan.hashes[location]) for location in downloaded})


def _read_images(locations: list[str], scan: ScanResult, inspect: bool, decoder_version: int = DECODER_VERSION) -> None:
    """Read the images in parallel, and add their hashes, signatures and errors to `scan`."""
    is_remote = any(map(storage.is_remote, locations))
    decoder_count = min(os.cpu_count() or 1, _MAX_DECODER_COUNT)
    # Downloads are I/O-bound, so many run concurrently. Each decoder holds a whole image in memory, so few do.
    decoder_semaphore = threading.Semaphore(decoder_count)
    is_version_dependent = {}

    def read_image(location: str) -> None:
        try:
            content = read_image_content(location)
            digest = hashlib.sha256(content).hexdigest()
            scan.hashes[location] = digest
            if inspect and digest not in scan.signatures:
                is_version_dependent[digest] = depends_on_decoder_version(content)
                with decoder_semaphore:
                    scan.signatures[digest] = _inspect_image(content, decoder_version)
        except FileNotFoundError:
            scan.errors[location] = "missing_image", f"{location} does not exist."
        except BadImageError as error:
            scan.errors[location] = "unreadable_image", f"{location} {error}."
        except InputError as error:
            scan.errors[location] = "unreadable_image", str(error)

    def read_batch(batch: list[str]) -> int:
        for location in batch:
            read_image(location)
        return len(batch)

    batch_size = 1 if is_remote else 16
    batches = (locations[start : start + batch_size] for start in range(0, len(locations), batch_size))
    worker_count = storage.CONCURRENT_REQUESTS if is_remote else decoder_count
    with ThreadPoolExecutor(worker_count) as pool, track_progress("Reading images", len(locations)) as advance:
        try:
            for count in pool.map(read_batch, batches):
                advance(count)
        finally:
            pool.shutdown(cancel_futures=True)
            if is_version_dependent:
                VersionDependence().add(is_version_dependent)


def _inspect_image(content: bytes, decoder_version: int) -> bytes:
    """Return the signature of the middle one of the non-blank frames. Decoding all of them finds any damaged one."""
    frames = decode_frames(content, _MIN_DECODED_SIZE, decoder_version)
    signatures = [compute_signature(frame) for frame in frames if not _is_blank(frame)]
    return signatures[len(signatures) // 2] if signatures else BLANK_SIGNATURE


def _is_blank(image: Image.Image) -> bool:
    return all(high - low <= _MAX_BLANK_RANGE for low, high in image.getextrema())  # type: ignore[misc]
