"""Size limits on inputs. They are far above normal use, and are checked before memory is allocated."""

import unicodedata

from diptych.data.records import Record
from diptych.errors import InputError

MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 2**30
MAX_MANIFEST_BYTES = 4 * 2**30
MAX_TEXT_CHARACTERS = 100_000
MAX_NAME_CHARACTERS = 1_000
MAX_STEPS = 500
MAX_IMAGES = 500
MAX_NAMES = 1_000


class BadImageError(InputError):
    """Bytes that cannot be decoded as an image. The message is a predicate, to follow the image's name."""


def check_pixel_count(width: int, height: int) -> None:
    """Raise BadImageError if an image of this size exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise BadImageError(f"has {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,}")


def find_exceeded_limit(record: Record) -> str | None:
    """Return a description of the first limit that `record` exceeds, or None."""
    image_ingredients = [name for names in record.image_ingredients for name in names or ()]
    names = record.id, record.group or "", *record.labels, *record.ingredients, *image_ingredients
    text = "".join((record.title or "", *record.passages))
    normalized_length = _count_characters(text, MAX_TEXT_CHARACTERS)
    metadata_values = map(str, record.metadata.values())
    for size, limit, unit in (
        (len(text), MAX_TEXT_CHARACTERS, "characters of text"),
        (normalized_length, MAX_TEXT_CHARACTERS, "characters of text after Unicode normalization (NFKC)"),
        (len(record.steps), MAX_STEPS, "steps"),
        (len(record.images), MAX_IMAGES, "images"),
        (len(record.labels), MAX_NAMES, "labels"),
        (len({*record.ingredients, *image_ingredients}), MAX_NAMES, "ingredients"),
        (max(map(_count_characters, names)), MAX_NAME_CHARACTERS, "characters in an id, group, label or ingredient"),
        (max(map(len, metadata_values), default=0), MAX_NAME_CHARACTERS, "characters in a metadata value"),
    ):
        if size > limit:
            return f"{size:,} {unit}, and the limit is {limit:,}"
    return None


def check_query(record: Record) -> None:
    """Raise InputError if the query `record` is empty, exceeds a limit, or is not valid Unicode."""
    if exceeded_limit := find_exceeded_limit(record):
        raise InputError(f"The query has {exceeded_limit}. Reduce its size.")
    text = "".join((record.title or "", *record.passages))
    if not record.images and not text.strip():
        raise InputError("The query is empty. Give a text or an image.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("The query's text is not valid Unicode. Send it as UTF-8.") from None


def _count_characters(text: str, limit: int = MAX_NAME_CHARACTERS) -> int:
    """Return the length of `text` or of its normalized form, if that is longer: U+FDFA expands to 18 characters."""
    # A text that already exceeds `limit` is not normalized.
    if text.isascii() or len(text) > limit:
        return len(text)
    return max(len(text), len(unicodedata.normalize("NFKC", text).casefold()))
