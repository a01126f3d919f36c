"""Finds the files that a manifest's image paths name."""

import functools
import posixpath
import re
import unicodedata
from collections.abc import Sequence

from diptych.data import storage
from diptych.data.readers.cells import BadCellError
from diptych.data.readers.columns import find_split_word
from diptych.errors import BadDataError, InputError

_IMAGE_DIRECTORY = re.compile(r"(?!.*(mask|label|seg|thumb|annot)).*(image|img|photo|flick|图)", re.IGNORECASE)
_MAX_SEARCH_DEPTH = 2


class ImageLocator:
    """Resolves image paths.

    Args:
        roots: The directories that paths may be relative to, in order of precedence.
    """

    def __init__(self, roots: Sequence[str]) -> None:
        self.roots = roots
        self._list_spellings = functools.cache(_list_spellings)

    def resolve_path(self, path: str, directory: str) -> str:
        """Return the location of `path` in `directory`, in the Unicode normal form that the file has on disk."""
        if storage.is_remote(directory) and path.startswith(("/", "file:")):
            raise BadCellError(f"names {path}, a file on disk, though the manifest is in object storage")
        return self._match_spelling(storage.resolve_location(path, directory))

    def find_directory(self, subdirectory: str, paths: Sequence[str]) -> str:
        """Return the directory in which some of the sample `paths` exist, or else `subdirectory` of the first root.

        After the roots and their `images`, it searches directories with names such as `flickr30k_images`.

        Raises:
            InputError: Several of the searched directories contain the images.
        """

        def has_images(directory: str) -> bool:
            return any(self._has_file(path, directory) for path in paths)

        def resolve_names(*names: str) -> list[str]:
            return list(dict.fromkeys(storage.resolve_location(name, root) for root in self.roots for name in names))

        expected_directories = resolve_names(subdirectory, f"images/{subdirectory}", ".", "images")
        if directory := next(filter(has_images, expected_directories), None):
            return directory
        directories = resolve_names(subdirectory, ".") if paths else []
        for _ in range(_MAX_SEARCH_DEPTH):
            directories = [child for parent in directories for child in _list_image_directories(parent, subdirectory)]
            matches = list(filter(has_images, directories))
            if len(matches) > 1:
                remedy = "Name one with data.image_root."
                raise BadDataError(
                    f"The images are in {' and in '.join(matches[:5])}. {remedy}",
                    f"The images are in several directories. {remedy}",
                )
            if matches:
                return matches[0]
        return expected_directories[0]

    def _has_file(self, path: str, directory: str) -> bool:
        try:
            filesystem, file_path = storage.get_filesystem(self.resolve_path(path, directory))
        except (BadCellError, InputError):
            return False
        return filesystem.isfile(file_path)

    def _match_spelling(self, location: str) -> str:
        """Convert each component of `location` to its on-disk normal form. macOS writes NFD, and editors NFC."""
        if location.isascii() or _has_one_spelling(location):
            return location
        directory, name = posixpath.split(location)
        directory = self._match_spelling(directory)
        if not _has_one_spelling(name):
            spellings = self._list_spellings(directory).get(unicodedata.normalize("NFC", name), [name])
            name = name if name in spellings else spellings[0]
        return posixpath.join(directory, name)


def _has_one_spelling(text: str) -> bool:
    return unicodedata.is_normalized("NFC", text) and unicodedata.is_normalized("NFD", text)


def _list_spellings(directory: str) -> dict[str, list[str]]:
    """Return the names in `directory` by their NFC form."""
    spellings: dict[str, list[str]] = {}
    try:
        for name in sorted(storage.list_directory(directory)):
            spellings.setdefault(unicodedata.normalize("NFC", name), []).append(name)
    except InputError:
        return {}  # The file may be readable although its directory cannot be listed.
    return spellings


def _list_image_directories(parent: str, subdirectory: str) -> list[str]:
    """List the children of `parent` that are named like a directory of images, except those of another split."""
    split_word = find_split_word(subdirectory)
    return [
        f"{parent}/{name}"
        for name, details in sorted(storage.list_directory(parent).items())
        if details["type"] != "file"
        and _IMAGE_DIRECTORY.match(name)
        and (split_word is None or find_split_word(name) in (None, split_word))
    ]
