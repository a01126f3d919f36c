"""The record-level table that expectations are evaluated on.

Every column is scalar, because Great Expectations silently gives wrong results for list columns.
"""

from collections.abc import Callable, Collection, Sequence

from diptych.data.records import Record

Table = dict[str, list[str | float | None]]
"""Columns of equal length, by name. None is a missing value."""

RECORD_COLUMNS: dict[str, Callable[[Record], str | int | None]] = {
    "id": lambda record: record.id,
    "split": lambda record: record.split,
    "group": lambda record: record.group,
    "title": lambda record: record.title,
    "text": lambda record: "\n".join(record.passages) or None,
    "labels": lambda record: "|".join(record.labels) or None,
    "ingredients": lambda record: "|".join(record.ingredients) or None,
    "text_length": lambda record: sum(map(len, record.passages)),
    "step_count": lambda record: len(record.steps),
    "image_count": lambda record: len(record.images),
    "label_count": lambda record: len(record.labels),
    "ingredient_count": lambda record: len(record.ingredients),
}


def build_record_table(records: Sequence[Record | None], columns: Collection[str] = RECORD_COLUMNS.keys()) -> Table:
    """Build the `columns` of the table, with one row per record. None in `records` gives a row of missing values."""
    return {name: [RECORD_COLUMNS[name](record) if record else None for record in records] for name in columns}
