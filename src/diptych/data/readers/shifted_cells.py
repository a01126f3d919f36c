"""Finds the rows of a delimited file in which part of an unquoted text has moved into another column.

Ids, labels and ingredients are logged to MLflow, so such a row would put a report's words there.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from diptych.data.readers.cells import is_blank

_MIN_RECURRENCES = 3
_MIN_PROSE_WORDS = 4
_SENTENCE_ENDS = tuple(".!?。！？")


@dataclass(slots=True)
class DelimitedRow:
    number: int
    cells: list[str]
    source: str
    """The row's unparsed text."""


def find_shifted_rows(rows: Sequence[DelimitedRow], fields: Sequence[str | None], delimiter: str) -> set[int]:
    """Return the numbers of the rows that contain the rest of a text in another field.

    Args:
        rows: The rows below the header that are not blank.
        fields: The field that each column of the header maps to, or None.
        delimiter: The character between cells.
    """
    text_columns = [index for index, field in enumerate(fields) if field in ("text", "steps", "title")]
    if not text_columns:
        return set()
    numbers = _find_continuations(rows, fields, text_columns)
    for column in range(text_columns[0] + 1, len(fields)):
        if fields[column] in ("labels", "ingredients"):
            nonblank_rows = [row for row in rows if column < len(row.cells) and not is_blank(row.cells[column])]
            suspect_rows = _find_irregular_values(nonblank_rows, column, delimiter)
            if fields[column] == "labels":
                suspect_rows += _find_prose(nonblank_rows, column)
            # Only an unquoted cell can overflow into the next column.
            numbers.update(row.number for row in suspect_rows if row.cells[column - 1] + delimiter in row.source)
    return numbers


def _find_continuations(
    rows: Sequence[DelimitedRow], fields: Sequence[str | None], text_columns: list[int]
) -> set[int]:
    """Find the continuations of unquoted line breaks: the previous row ends in a text column, before `images`."""
    if "images" not in fields:
        return set()
    image_column = fields.index("images")
    return {
        row.number
        for previous, row in pairwise(rows)
        if len(previous.cells) - 1 in text_columns and len(previous.cells) <= image_column < len(row.cells)
    }


def _find_irregular_values(rows: list[DelimitedRow], column: int, delimiter: str) -> list[DelimitedRow]:
    """Find the rows with a space before the value, where no regular row has that value."""

    def is_irregular(row: DelimitedRow) -> bool:
        is_spaced = delimiter in ",;" and f"{delimiter} {row.cells[column]}" in row.source
        # Some files have a space after every delimiter.
        return is_spaced and not row.source.partition(delimiter)[2].startswith(" ")

    irregular = [row for row in rows if is_irregular(row)]
    regular_values = {row.cells[column].strip() for row in rows if not is_irregular(row)}
    counts = Counter(row.cells[column] for row in irregular)
    recurring_count = sum(count for count in counts.values() if count >= _MIN_RECURRENCES)
    if 2 * recurring_count > len(rows):
        return []  # The padding is systematic, so it does not indicate a shift.
    return [row for row in irregular if row.cells[column].strip() not in regular_values]


def _find_prose(rows: list[DelimitedRow], column: int) -> list[DelimitedRow]:
    """Find the rows whose label is rare and, unlike the recurring labels, reads as the end of a sentence."""
    counts = Counter(row.cells[column].strip() for row in rows)
    recurring = [label for label, count in counts.items() if count >= _MIN_RECURRENCES]
    word_limit = max([_MIN_PROSE_WORDS - 1, *(2 * _count_words(label) for label in recurring)])
    has_sentences = any(label.endswith(_SENTENCE_ENDS) for label in recurring)
    prose = {
        label
        for label in counts.keys() - recurring
        if _count_words(label) > word_limit
        or (label.endswith(_SENTENCE_ENDS) and not has_sentences and label[:-1] not in counts)
    }
    return [row for row in rows if row.cells[column].strip() in prose]


def _count_words(cell: str) -> int:
    return max(len(item.split()) for item in re.split(r"[|;,\n]", cell))
