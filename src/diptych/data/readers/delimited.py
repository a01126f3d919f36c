"""Reads CSV, TSV and other delimited text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from diptych.config.data import DataConfig
from diptych.data.readers.cells import MissingValue, is_blank
from diptych.data.readers.columns import match_field, normalize_header
from diptych.data.readers.rows import (
    HEADER_SEARCH_ROWS,
    Row,
    convert_grid,
    count_named_fields,
    find_header,
)
from diptych.data.readers.shifted_cells import DelimitedRow, find_shifted_rows
from diptych.errors import InputError

_DELIMITERS = ",\t;|"
_QUOTED_CELL = re.compile(r'"([^"]|"")*"')
# Flickr8k and Flickr30k have no header, and start each line with `IMAGE#NUMBER` and a tab.
_FLICKR_KEY = re.compile(r"^([^\t\n]+\.jpe?g[^\t\n#]*)#(\d+)\t", re.MULTILINE | re.IGNORECASE)
_FLICKR_SETTINGS = {"header": ["image", "caption_number", "caption"], "quoting": "none"}


def read_delimited(text: str, file: str, config: DataConfig) -> list[Row]:
    """Parse `text` with the delimiter that gives it a header. Raises InputError if its quotation marks are unclear."""
    if _FLICKR_KEY.match(text):
        text = _FLICKR_KEY.sub(r"\1\t\2\t", text)
        config = config.model_copy(update=_FLICKR_SETTINGS)
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    lines = io.StringIO(text, newline="").readlines()
    delimiter = _select_delimiter(lines[:HEADER_SEARCH_ROWS], config)
    is_quoted = config.quoting == "csv" or (config.quoting == "auto" and not _has_literal_quotes(lines, delimiter))
    dialect = {
        "delimiter": delimiter,
        "skipinitialspace": True,
        "strict": True,
        "quoting": csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
    }
    parsed_rows = list(_parse_lines(lines, dialect, file))
    header, start = find_header([row.cells for row in parsed_rows[:HEADER_SEARCH_ROWS]], config)
    parsed_rows = [row for row in parsed_rows[start:] if not all(map(is_blank, row.cells)) and row.cells != header]
    if delimiter == "\t" and config.quoting == "auto":
        _check_merged_rows(parsed_rows, len(header), file)

    markers = frozenset(config.missing_values)
    rows = convert_grid(header, ((row.number, _mark_missing(row, markers, dialect)) for row in parsed_rows), file)
    fields = [match_field(normalize_header(cell), config) for cell in header]
    shifted_numbers = find_shifted_rows(parsed_rows, fields, delimiter)
    # Some programs end every row but the header with a delimiter.
    max_cell_count = max(len(header), min((len(row.cells) for row in parsed_rows), default=0))
    for row, parsed_row in zip(rows, parsed_rows, strict=True):
        row.is_shifted = row.number in shifted_numbers or len(parsed_row.cells) > max_cell_count
    return rows


def _select_delimiter(lines: list[str], config: DataConfig) -> str:
    """Return the delimiter with which a line names the most fields, or most lines fit `data.header`."""

    def score_delimiter(delimiter: str) -> int:
        grid = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]
        if config.header:
            return 2 * sum(len(cells) == len(config.header) for cells in grid) + (delimiter == "\t")
        return max((count_named_fields(cells, config) for cells in grid), default=0)

    return max(_DELIMITERS, key=score_delimiter)


def _has_literal_quotes(lines: list[str], delimiter: str) -> bool:
    """Return whether a tab- or bar-separated file was written without CSV quoting.

    It was if a cell opens a quotation mark that does not enclose it, and yet the line and the next are whole rows.
    """
    if delimiter not in "\t|":
        return False
    lines = [line for line in lines if line.strip()]
    indices = [
        index
        for index, line in enumerate(lines)
        if '"' in line
        and any(cell[:1] == '"' and not _QUOTED_CELL.fullmatch(cell) for cell in map(str.strip, line.split(delimiter)))
    ]
    header_count = next((line.count(delimiter) for line in lines if delimiter in line), 0)
    counts = {line.count(delimiter) for index in indices for line in lines[index : index + 2]}
    return counts == {header_count}


def _parse_lines(lines: list[str], dialect: dict[str, Any], file: str) -> Iterator[DelimitedRow]:
    reader = csv.reader(lines, **dialect)
    number = 1
    try:
        for cells in reader:
            yield DelimitedRow(number, cells, "".join(lines[number - 1 : reader.line_num]))
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{file}, row {number}: a quotation mark is not closed, or has text after it ({error}). Put the whole cell "
            'in quotation marks and write each one inside it twice (""), or set data.quoting=none if no cell is quoted.'
        ) from None


def _check_merged_rows(rows: list[DelimitedRow], column_count: int, file: str) -> None:
    for row in rows:
        if any(cell.count("\t") >= max(column_count - 1, 1) and re.search("[\r\n]", cell) for cell in row.cells):
            raise InputError(
                f"{file}, row {row.number}: a cell opens with a quotation mark, and seems to include the next rows. "
                "Set data.quoting=none if quotation marks are part of the text, or data.quoting=csv if they enclose it."
            )


def _mark_missing(row: DelimitedRow, markers: frozenset[str], dialect: dict[str, Any]) -> Sequence[Any]:
    """Replace each marker with a MissingValue. A quoted one is text, as R writes it, unless it is an error code."""
    present_markers = markers.intersection(map(str.strip, row.cells))
    if not present_markers:
        return row.cells
    # The csv module does not report which cells were quoted, so those are altered and the row is parsed again.
    source = row.source
    for marker in present_markers:
        if not marker.startswith("#"):
            source = source.replace(f'"{marker}"', '"quoted"')
    altered_cells = next(csv.reader(io.StringIO(source, newline=""), **dialect))
    return [
        MissingValue(cell) if altered_cell.strip() in markers else cell
        for cell, altered_cell in zip(row.cells, altered_cells, strict=False)
    ]
