"""Decoder versions. Whatever stores a result of decoding also stores the version, and is compared only with that one.

Version 2 added the full DICOM pixel pipeline, several frames of a cine loop, and the bit depth of PNG and TIFF files.
"""

from collections.abc import Iterable, Mapping

from diptych.data.images.decoding import depends_on_decoder_version, read_image_bytes
from diptych.data.images.scan_cache import KeyValueCache
from diptych.data.records import ImageRef
from diptych.errors import BadDataError

_CACHE_NAME = "version-dependence-1"


class VersionDependence:
    """Finds the images that decoder versions may decode differently. The others keep their cached features.

    Args:
        cached: If false, the results are neither read from the cache nor written to it.
    """

    def __init__(self, cached: bool = True) -> None:
        self._cache = KeyValueCache(_CACHE_NAME) if cached else None

    def add(self, is_dependent_by_hash: Mapping[str, bool]) -> None:
        """Cache results of `depends_on_decoder_version`, so that their files are not read again."""
        if self._cache:
            self._cache.add({digest: bytes([is_dependent]) for digest, is_dependent in is_dependent_by_hash.items()})

    def find_dependent_hashes(self, images: Iterable[ImageRef]) -> set[str]:
        """Return the SHA-256 of each image that depends on the version, or that is not cached and cannot be read."""
        cached_values = self._cache.values if self._cache else {}
        computed = {}
        independent_hashes = set()
        images_by_hash = {image.sha256: image for image in images}
        for digest, image in images_by_hash.items():
            if digest not in cached_values and (image.location or image.content is not None):
                try:
                    computed[digest] = depends_on_decoder_version(read_image_bytes(image))
                except BadDataError:
                    continue
            if computed.get(digest) is False or cached_values.get(digest) == b"\0":
                independent_hashes.add(digest)
        self.add(computed)
        return images_by_hash.keys() - independent_hashes
