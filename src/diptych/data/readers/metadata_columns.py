"""Reads the columns that `data.metadata` lists."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from diptych.config.data import DataConfig
from diptych.data.metadata import convert_metadata_column
from diptych.data.readers.cells import BadCellError, parse_text
from diptych.data.readers.columns import build_missing_column_error, match_field, normalize_header
from diptych.data.readers.groups import is_group_name
from diptych.data.readers.rows import Row
from diptych.data.readers.structure import TableStructure
from diptych.data.records import MetadataValue, Record
from diptych.errors import BadDataError, InputError

_PRIVATE_FIELDS = "id", "images", "text", "steps", "title", "group"


class MissingMetadataError(BadDataError):
    """The table lacks `column`, which `data.metadata` lists."""

    def __init__(self, message: str, public: str, column: str) -> None:
        super().__init__(message, public)
        self.column = column


def check_metadata_columns(rows: Sequence[Row], structure: TableStructure, config: DataConfig) -> None:
    """Raise InputError if a column of `data.metadata` is absent, or contains a field that must not reach MLflow."""
    for name in config.metadata:
        column = normalize_header(name)
        field = next((field for field in _PRIVATE_FIELDS if column in structure.columns.get(field, ())), None)
        field = field or ("group" if is_group_name(column) else match_field(column, config, use_fallbacks=False))
        if field and field in _PRIVATE_FIELDS:
            raise _build_private_column_error(name, field)
        if not any(column in _get_metadata_cells(row) for row in rows):
            message = f'{rows[0].file} has no column "{name}", which data.metadata names.'
            error = build_missing_column_error(message, structure.column_names)
            raise MissingMetadataError(str(error), error.public, name)


def parse_metadata(row: Row, names: Sequence[str]) -> dict[str, MetadataValue]:
    """Return the untyped text of each of the columns `names`. Raises BadCellError if a cell is not a scalar."""
    cells = _get_metadata_cells(row)
    metadata: dict[str, MetadataValue] = {}
    for name in names:
        cell = cells.get(normalize_header(name))
        try:
            metadata[name] = parse_text(cell) or None
        except BadCellError as error:
            raise BadCellError(f"{name} {error}") from None
    return metadata


def convert_metadata(records: Sequence[Record], config: DataConfig) -> list[Record]:
    """Return `records` with their metadata typed per column. Raises InputError if a column copies a private field."""
    values = {}
    for name in config.metadata:
        filled_records = [record for record in records if record.metadata.get(name)]
        for field in "group", "text", "title":
            if filled_records and all(record.metadata[name] == getattr(record, field) for record in filled_records):
                raise _build_private_column_error(name, field)
        texts = {str(record.metadata[name]) for record in filled_records}
        values[name] = convert_metadata_column(name, texts - set(config.missing_values), config.date_format)
        # In JSON and Parquet, "NA" is a valid text, but it is not a number or a date.
        if not all(str(value).lstrip("-")[:1].isdigit() for value in values[name].values()):
            values[name] |= {text: text for text in texts.intersection(config.missing_values)}
    return [
        replace(record, metadata={name: values[name].get(str(record.metadata.get(name) or "")) for name in values})
        for record in records
    ]


def _get_metadata_cells(row: Row) -> Mapping[str, object]:
    """Return the row's cells, including those in a nested `metadata` object, as `serialize_record` writes them."""
    nested = row.cells.get("metadata")
    if not isinstance(nested, dict):
        return row.cells
    return row.cells | {normalize_header(name): cell for name, cell in nested.items()}


def _build_private_column_error(name: str, field: str) -> InputError:
    return InputError(
        f'data.metadata names "{name}", which contains the {field}. Metadata is logged to MLflow, so it cannot '
        "include ids, image paths, text or groups. Remove the column from data.metadata."
    )
