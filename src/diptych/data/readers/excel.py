"""Reads the displayed cell values of an xlsx workbook."""

import functools
import io
import re
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_sheets(content: bytes, sheet_title: str | None) -> dict[str, list[list[Any]] | None]:
    """Read the sheet `sheet_title`, or every visible sheet if it is None.

    Returns:
        For each sheet's title, its rows of values, or None if it was not read.
    """

    @functools.cache
    def load_workbook(data_only: bool) -> Any:
        return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)

    def read_cells(title: str, data_only: bool) -> list[tuple[Any, ...]]:
        sheet = load_workbook(data_only=data_only)[title]
        sheet.reset_dimensions()  # Some writers declare too few rows.
        return list(sheet.iter_rows())

    def read_values(title: str) -> list[list[Any]]:
        raw_rows = read_cells(title, data_only=False)
        has_formulas = any(cell.data_type == "f" for row in raw_rows for cell in row)
        computed_rows = read_cells(title, data_only=True) if has_formulas else raw_rows
        grid = [list(map(_get_displayed_value, *rows)) for rows in zip(raw_rows, computed_rows, strict=True)]
        # openpyxl lists merged ranges only outside read-only mode, where it builds an object for every cell in them.
        with load_workbook(data_only=False)[title]._get_source() as source:
            _fill_merged_cells(grid, [reference.decode() for reference in _MERGED_RANGE.findall(source.read())])
        return grid

    grids = {}
    for sheet in load_workbook(data_only=False).worksheets:
        is_selected = sheet.title == sheet_title if sheet_title else sheet.sheet_state == "visible"
        grids[sheet.title] = read_values(sheet.title) if is_selected else None
    return grids


def _fill_merged_cells(grid: list[list[Any]], references: list[str]) -> None:
    """Copy each merged range's value down its first column, into the rows that are not empty."""
    for reference in references:
        first_column, first_row, _, last_row = range_boundaries(reference)
        if first_row > len(grid) or first_column > len(grid[first_row - 1]):
            continue
        for row in grid[first_row:last_row]:
            if any(value is not None for value in row):
                row.extend([None] * (first_column - len(row)))
                row[first_column - 1] = grid[first_row - 1][first_column - 1]


def _get_displayed_value(raw_cell: Any, computed_cell: Any) -> Any:
    # pandas saves a text that begins with "=" as a formula with no computed value.
    is_uncomputed = computed_cell.value is None and computed_cell.data_type == "n"
    value = raw_cell.value if is_uncomputed else computed_cell.value
    if isinstance(value, int) and abs(value) >= 1e15:
        return float(value)  # Excel keeps 15 digits, so this integer may have been rounded.
    if isinstance(value, int) and re.fullmatch("0+", computed_cell.number_format or ""):
        return str(value).zfill(len(computed_cell.number_format))  # 007 is stored as 7.
    return value.replace("_x000D_", "\r") if isinstance(value, str) else value
