"""The rows that every table format is read into."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from diptych.config.data import DataConfig
from diptych.data.readers.cells import is_blank
from diptych.data.readers.columns import match_field, normalize_header
from diptych.errors import BadDataError

HEADER_SEARCH_ROWS = 50

Grid = Sequence[Sequence[Any]]


@dataclass(slots=True)
class Row:
    file: str
    number: int
    """The line number or sheet row, or else the 1-based index of the record."""
    cells: dict[str, Any]
    """The values by normalized column name."""
    error: str | None = None
    """Why the row cannot be read, if it cannot."""
    is_shifted: bool = False
    """Whether part of a text seems to be in another column."""
    subdirectory: str = ""
    """The dataset's subdirectory that the row's images are expected in, such as that of its split."""

    @property
    def is_blank(self) -> bool:
        return not self.error and all(map(is_blank, self.cells.values()))


def convert_object(item: Any, file: str, number: int) -> Row:
    """Convert a JSON object to a row. Any other value gives a row with an error."""
    if not isinstance(item, dict):
        return Row(file, number, {}, "a record must be a JSON object")
    cells = {normalize_header(key): value for key, value in item.items()}
    return Row(file, number, cells, None if len(cells) == len(item) else "two of its keys have the same name")


def convert_objects(objects: Iterable[Any], file: str) -> list[Row]:
    """Convert JSON objects to rows, numbered from 1."""
    return [convert_object(item, file, number) for number, item in enumerate(objects, 1)]


def convert_dataframe(frame: Any, file: str = "DataFrame") -> list[Row]:
    """Convert a pandas DataFrame to rows. A named index becomes a column."""
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    names = parse_header(frame.columns, file)
    values = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    return convert_objects((dict(zip(names, map(_convert_to_builtin, cells), strict=True)) for cells in values), file)


def convert_grid(header: Sequence[Any], grid: Iterable[tuple[int, Sequence[Any]]], file: str) -> list[Row]:
    """Convert the numbered rows below `header`. Repetitions of the header are dropped."""
    names = parse_header(header, file)
    # An unnamed first column is an exported index, but cells past the last name are misaligned.
    column_count = max((count for count, name in enumerate(names, 1) if name), default=0)
    return [
        Row(
            file,
            number,
            {name: cells[column] if column < len(cells) else None for column, name in enumerate(names) if name},
            None if all(map(is_blank, cells[column_count:])) else "it has more cells than the header; quote its text",
        )
        for number, cells in grid
        if cells != header
    ]


def count_named_fields(cells: Sequence[Any], config: DataConfig) -> int:
    """Return the number of fields that `cells` would name as a header."""
    return len({match_field(normalize_header(str(cell)[:200]), config) for cell in cells} - {None})


def find_header(grid: Grid, config: DataConfig) -> tuple[Sequence[Any], int]:
    """Return the header and the index of the first row of data. Rows above the header, such as a title, are skipped."""
    if config.header or not grid:
        return config.header, 0
    scores = [count_named_fields(cells, config) for cells in grid[:HEADER_SEARCH_ROWS]]
    if not any(scores):
        scores = [sum(not is_blank(cell) for cell in cells) for cells in grid[:HEADER_SEARCH_ROWS]]
    index = scores.index(max(scores))
    return grid[index], index + 1


def parse_header(cells: Iterable[Any], file: str) -> list[str]:
    """Return the normalized column names. Raises InputError if two are equal."""
    names = ["" if is_blank(cell) else normalize_header(str(cell)) for cell in cells]
    if duplicate_names := [name for name in names if name and names.count(name) > 1]:
        # The name is private: in a headerless table, it is a record's cell.
        raise BadDataError(
            f'{file} has two columns named "{duplicate_names[0]}". Rename or remove one.',
            f"{file} has two columns with one name. Rename or remove one.",
        )
    return names


def _convert_to_builtin(cell: Any) -> Any:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return [_convert_to_builtin(item) for item in cell] if isinstance(cell, list | tuple | set) else cell
