"""Parses table cells into strings and lists."""

import ast
import datetime
import json
import math
import numbers
import os
import re
import unicodedata
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import regex

IMAGE_SUFFIX_PATTERN = r"\.(?:jpe?g|png|webp|avif|tiff?|bmp|gif|hei[cf]|jp2|dcm|dicom|ima)"

_LIST_START = re.compile(r"""\[\s*(["'\[\]]|null|None|(?:[\d\s.,]|(?<![\d.])-(?=1\b)|[Tt]rue|[Ff]alse)+\]$)""")
_QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')\s*,?""")
_IMAGE_NAME = re.compile(rf"{IMAGE_SUFFIX_PATTERN}\Z", re.IGNORECASE)
_NUMPY_NUMBERS = re.compile(r"\[([\d\s.-]+|(\s*(True|False))+\s*)\]")
_ROUNDED_NUMBER = re.compile(r"\d\.\d+E\+\d\d")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Unicode normalization sorts each run of combining marks in quadratic time. No script needs more than 30.
_MAX_COMBINING_MARKS = 255
_MARK = r"[\p{M}\uff9e\uff9f]"
_LONG_MARK_RUN = regex.compile(rf"(?<!{_MARK}){_MARK}{{{_MAX_COMBINING_MARKS + 1}}}")
_INVISIBLE = "\0\ufeff\u200b "
_WHOLE_FLOAT = re.compile(r"(0|[1-9]\d*)\.0")


class BadCellError(ValueError):
    """A cell that cannot be parsed. The message is a predicate, to follow the field's name."""


@dataclass(frozen=True, slots=True)
class MissingValue:
    """A cell that contains one of `data.missing_values`."""

    text: str


@dataclass(frozen=True, slots=True)
class EmbeddedImage:
    """A cell that contains an image's bytes."""

    key: str
    """Equal for two cells only if they contain the same image."""
    location: str = field(compare=False)


def is_blank(cell: Any) -> bool:
    """Return whether `cell` is None, NaN, a MissingValue or only white space."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or isinstance(cell, MissingValue) or (isinstance(cell, float) and math.isnan(cell))


def is_image_name(path: str) -> bool:
    """Return whether `path` ends with the suffix of an image format."""
    return _IMAGE_NAME.search(path) is not None


def parse_string(cell: Any) -> str:
    """Return a scalar cell as a stripped string. Raises BadCellError for other cells and for rounded numbers."""
    if isinstance(cell, str):
        if not cell.isascii() and _SURROGATE.search(cell):
            raise BadCellError("contains an unpaired Unicode surrogate")
        return cell.strip().strip(_INVISIBLE)
    if is_blank(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        if abs(cell) >= 1e15:
            raise BadCellError("is a number too long to have kept its digits; store it as text")
        return str(int(cell))
    if isinstance(cell, numbers.Real | Decimal | datetime.date | datetime.time | os.PathLike):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, bytes) or hasattr(cell, "getpixel"):
        raise BadCellError("contains image data in memory; write the table as Parquet, and give that file")
    if isinstance(cell, EmbeddedImage):
        raise BadCellError("must be text, not binary data")
    raise BadCellError(f"must be text, not a {'list' if isinstance(cell, list | tuple) else type(cell).__name__}")


def parse_text(cell: Any) -> str:
    """Parse a string, and normalize its line breaks, non-breaking spaces and Unicode form (NFC)."""
    text = parse_string(cell)
    if "\r" in text:
        text = re.sub(r"\r*\n|\r", "\n", text)
    if text.isascii():
        return text
    if len(text) > _MAX_COMBINING_MARKS and _LONG_MARK_RUN.search(text):
        raise BadCellError(f"has more than {_MAX_COMBINING_MARKS} combining marks on one character")
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def parse_key(cell: Any) -> str:
    """Parse an id or a group. Raises BadCellError if a spreadsheet has rounded it to scientific notation."""
    key = parse_text(cell)
    if _ROUNDED_NUMBER.fullmatch(key):
        raise BadCellError(f"is {key}, a number that a spreadsheet has rounded; export that column as text")
    return key


def strip_float_suffix(text: str) -> str:
    """Convert "1001.0" to "1001". pandas writes integers as floats if their column has a missing value."""
    return text[:-2] if _WHOLE_FLOAT.fullmatch(text) else text


def parse_list_literal(cell: Any) -> list[Any] | None:
    """Return the items of a list, or of a list that JSON, pandas or NumPy serialized. Return None for other cells."""
    if isinstance(cell, list | tuple):
        return list(cell)
    if not isinstance(cell, str) or not _LIST_START.match(text := cell.strip()):
        return None
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        pass
    if _NUMPY_NUMBERS.fullmatch(text):
        text = f"[{','.join(text[1:-1].split())}]"
    try:
        # NumPy omits the commas, and Python would then join the items into one.
        return list(ast.literal_eval(_QUOTED.sub(r"\1,", text)))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise BadCellError("starts like a list, but is not valid JSON") from None


def parse_list(cell: Any, separator: str | None) -> list[Any]:
    """Return the items of a list literal, of a string split at `separator`, or else `[cell]`."""
    items = parse_list_literal(cell)
    if items is not None:
        return items
    return cell.split(separator) if separator and isinstance(cell, str) else [cell]


def is_plain_string(cell: Any) -> bool:
    """Return whether `cell` is a string that is not a list literal."""
    return isinstance(cell, str) and not _LIST_START.match(cell.strip())
