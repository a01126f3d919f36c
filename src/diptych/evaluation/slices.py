"""Slices: the queries that share one value of a metadata column. Each is still ranked against all candidates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from diptych.data.metadata import format_metadata_value
from diptych.data.records import MetadataValue
from diptych.retrieval.filters import MetadataColumn

MAX_SLICES_PER_COLUMN = 50
MISSING_VALUE = "(missing)"

_MONTH_LENGTH = len("YYYY-MM")
_YEAR_LENGTH = len("YYYY")

SliceName = tuple[str, str]
"""A metadata column, and one of its values or bins as text."""


def encode_slices(metadata: Sequence[Mapping[str, MetadataValue]]) -> tuple[tuple[SliceName, ...], np.ndarray]:
    """Return the names of S slices of N records, and their (N, S) membership.

    If a column has more than `MAX_SLICES_PER_COLUMN` values, dates are binned by month or year and numbers by
    quartile. Text keeps the most frequent values that several records share.
    """
    rows_by_slice: dict[SliceName, list[int]] = {}
    for column in dict.fromkeys(column for row in metadata for column in row):
        values = [row.get(column) for row in metadata]
        bins = _bin_values(values) if len(set(values)) > MAX_SLICES_PER_COLUMN else {}
        rows_by_value = defaultdict(list)
        for row, value in enumerate(values):
            rows_by_value[format_metadata_value(bins.get(value, value)) or MISSING_VALUE].append(row)
        kept_values = sorted(rows_by_value)
        if len(kept_values) > MAX_SLICES_PER_COLUMN:
            counts = {value: len(rows_by_value[value]) for value in kept_values if len(rows_by_value[value]) > 1}
            kept_values = sorted(sorted(counts, key=counts.__getitem__, reverse=True)[:MAX_SLICES_PER_COLUMN])
        rows_by_slice.update({(column, value): rows_by_value[value] for value in kept_values})
    membership = np.zeros((len(metadata), len(rows_by_slice)), bool)
    for slice_index, rows in enumerate(rows_by_slice.values()):
        membership[rows, slice_index] = True
    return tuple(rows_by_slice), membership


def _bin_values(values: Sequence[MetadataValue]) -> dict[MetadataValue, str]:
    """Return the name of each date's or number's bin. Text has no bins."""
    column = MetadataColumn(values)
    present_values: list[Any] = [value for value in values if value is not None]
    if column.is_date:
        month_count = len({date[:_MONTH_LENGTH] for date in present_values})
        length = _MONTH_LENGTH if month_count < MAX_SLICES_PER_COLUMN else _YEAR_LENGTH
        return {date: date[:length] for date in present_values}
    if not column.is_numeric:
        return {}
    numbers = sorted(set(present_values))
    ends = np.searchsorted(numbers, np.quantile(present_values, [0.25, 0.5, 0.75]), "right").tolist()
    quartiles = (numbers[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
    return {number: f"{quartile[0]} to {quartile[-1]}" for quartile in quartiles for number in quartile}
