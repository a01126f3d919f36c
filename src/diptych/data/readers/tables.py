"""Reads a table in any supported format into rows of cells."""

import io
import zipfile

from diptych.config.data import DataConfig
from diptych.data.readers.cells import MissingValue
from diptych.data.readers.delimited import read_delimited
from diptych.data.readers.files import (
    DELIMITED_SUFFIXES,
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    check_unpacked_size,
    read_content,
    read_text,
    split_suffix,
)
from diptych.data.readers.json_tables import read_json_rows
from diptych.data.readers.parquet import read_parquet
from diptych.data.readers.rows import Row, convert_grid, count_named_fields, find_header
from diptych.data.readers.webdataset import read_shard
from diptych.errors import BadDataError, InputError


def read_table(location: str, file: str, config: DataConfig) -> list[Row]:
    """Read the table at `location`, in the format that its suffix names. Messages call it `file`.

    Raises:
        InputError: The file is missing, too large, or not a readable table.
    """
    suffix = split_suffix(location)[1]
    if suffix in DELIMITED_SUFFIXES:
        return read_delimited(read_text(location, config), file, config)
    if suffix in JSON_SUFFIXES:
        return read_json_rows(location, file, config)
    if suffix == ".parquet":
        return read_parquet(location, file)
    if suffix == ".tar":
        return read_shard(location, file, config)
    if suffix == ".xlsx":
        return _read_workbook(read_content(location), file, config)
    raise InputError(f"{location} is not a manifest. Give a {', '.join(TABLE_SUFFIXES)} file, or its directory.")


def _read_workbook(content: bytes, file: str, config: DataConfig) -> list[Row]:
    from diptych.data.readers.excel import read_sheets

    try:
        check_unpacked_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()), file)
        sheets = read_sheets(content, config.sheet)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{file} is not a readable workbook ({error}). Save it as xlsx, with no password.") from None
    grids = {title: grid for title, grid in sheets.items() if grid is not None}
    tables = [grid for grid in grids.values() if grid and count_named_fields(find_header(grid, config)[0], config) > 1]
    tables = tables or list(grids.values())[:1]
    if len(tables) != 1:
        raise BadDataError(
            f"{file} has the sheets {', '.join(sheets)}. Name one with data.sheet.",
            f"{file} has {len(sheets)} sheets. Name one with data.sheet.",
        )
    header, start = find_header(tables[0], config)
    markers = set(config.missing_values)
    grid = ([MissingValue(cell) if str(cell).strip() in markers else cell for cell in row] for row in tables[0][start:])
    return convert_grid(header, enumerate(grid, start + 1), file)
