"""Decides how the list in a cell is written: its separator, and whether labels are names or flags."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from diptych.config.data import DataConfig
from diptych.data.readers.cells import (
    IMAGE_SUFFIX_PATTERN,
    BadCellError,
    is_image_name,
    is_plain_string,
    parse_list,
    parse_string,
    strip_float_suffix,
)
from diptych.errors import InputError

_COMMAS = ",，、"
_END_OF_PATH = re.compile(rf"({IMAGE_SUFFIX_PATTERN})[;,\s]+", re.IGNORECASE)
# CheXpert and MIMIC-CXR write -1 for an uncertain finding.
_FLAG_VALUES = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "-1", "false", "no", ""], False)


def find_separator(field: str, cells: Iterable[Any], file: str, config: DataConfig) -> str | None:
    """Return the separator between list items in the column of `field`, or None if its cells have no separator.

    Raises:
        InputError: A comma or semicolon may be either a separator or punctuation. The message names `file`.
    """
    configured = config.list_separator
    if separator := configured.get(field) if isinstance(configured, dict) else configured:  # type: ignore[call-overload]
        return separator
    texts = [cell.strip() for cell in cells if is_plain_string(cell) and cell.strip()]

    def find_most_common(candidates: str) -> str | None:
        counts = {candidate: sum(candidate in text for text in texts) for candidate in candidates}
        return max(counts, key=counts.__getitem__) if any(counts.values()) else None

    separator = find_most_common("|\n" if field in ("steps", "images") else "|\n;；")
    if separator or field == "images":
        return separator
    separator = find_most_common(";；" if field == "steps" else _COMMAS)
    if separator is None:
        return None
    if field == "steps":
        is_separator = all(separator in text for text in texts)
    elif config.on_ambiguous_list == "infer":
        is_separator = _has_recurring_item(texts, separator)
    else:
        is_separator = _are_independent_items(texts, separator)
    if is_separator:
        return separator
    raise InputError(
        f'{file}: "{separator}" is in some cells of the {field}, and may be punctuation or separate items. Set '
        f'data.list_separator.{field} to "{separator}" if it separates them, or to "|" if it does not.'
    )


def split_paths(cell: Any, separator: str | None) -> list[Any]:
    """Return the items of an images cell. With no `separator`, a path can end only at an image's suffix."""
    if separator or not is_plain_string(cell):
        return parse_list(cell, separator)
    if is_image_name(cell.strip("; ,")):
        return _END_OF_PATH.sub("\\1\n", cell).split("\n")
    return cell.split(";")


def parse_flags(cell: Any, names: Sequence[str]) -> tuple[str, ...]:
    """Return those of `names` whose flag is set. Raises BadCellError unless `cell` has a flag for each."""
    flags = _split_flags(cell)
    if len(flags) != len(names) or not set(flags) <= _FLAG_VALUES.keys():
        raise BadCellError(f"must be {len(names)} flags of 0 or 1, one for each name in data.label_flags")
    return tuple(sorted(name for name, flag in zip(names, flags, strict=True) if _FLAG_VALUES[flag]))


def check_label_names(cells: Iterable[Any], file: str) -> None:
    """Raise InputError if the cells of the labels are vectors of flags, which would become the labels 0 and 1."""
    vectors = set()
    for cell in cells:
        with suppress(BadCellError):
            flags = _split_flags(cell)
            if not set(flags) <= _FLAG_VALUES.keys():
                return
            vectors.add(",".join(flags).rstrip(","))
    lists = [vector.split(",") for vector in vectors if vector]
    # A list of class indices has no gap and no repetition, and its length varies.
    if any("" in flags or len(set(flags)) < len(flags) for flags in lists) or min(map(len, lists), default=0) > 1:
        raise InputError(
            f"{file}: the labels are lists of 0 and 1, which seem to be a flag per class. List the class names in "
            "data.label_flags, or set data.on_ambiguous_list=infer if 0 and 1 are the classes."
        )


def _split_flags(cell: Any) -> list[str]:
    items = re.split(r"[|,;\s]+", cell.strip()) if is_plain_string(cell) else parse_list(cell, None)
    return [re.sub(r"^-1\.0$", "-1", strip_float_suffix(parse_string(item))).lower() for item in items]


def _has_recurring_item(texts: list[str], separator: str) -> bool:
    """Return whether an item occurs in two different lists."""
    item_sets = {frozenset(map(str.strip, text.split(separator))) for text in texts}
    return sum(map(len, item_sets)) > len(frozenset().union(*item_sets))


def _are_independent_items(texts: list[str], separator: str) -> bool:
    """Return whether every item after a separator is also a whole cell, as in `cat, dog` beside `dog`.

    A qualifier, as in "Carcinoma, papillary", is not a label by itself.
    """
    whole_cells = set(texts)
    lists = (text.split(separator) for text in whole_cells if separator in text)
    return all(all(item.strip() in whole_cells for item in items[1:]) for items in lists)
