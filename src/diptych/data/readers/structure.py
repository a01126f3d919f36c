"""Infers a table's structure from all of its rows: its columns, its ids, and what its repeated ids mean."""

import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from itertools import islice
from typing import Any

from diptych.config.data import DataConfig
from diptych.data import storage
from diptych.data.readers.cells import (
    BadCellError,
    EmbeddedImage,
    MissingValue,
    is_blank,
    is_image_name,
    is_plain_string,
    parse_key,
    parse_string,
    parse_text,
)
from diptych.data.readers.columns import (
    CAPTION_NUMBER_COLUMNS,
    assign_columns,
    build_missing_column_error,
    is_ignored,
    match_field,
    normalize_header,
)
from diptych.data.readers.groups import find_possible_id_columns
from diptych.data.readers.image_paths import ImageLocator
from diptych.data.readers.lists import check_label_names, find_separator, split_paths
from diptych.data.readers.rows import Row
from diptych.errors import BadDataError, InputError

_SAMPLE_SIZE = 10
_NUMBER = re.compile(r"\d+(\.\d+)?")
_CAPTION_COLUMN = re.compile("caption|sentence|comment")
_REPORT_COLUMN = re.compile("report|finding|impression|报告")


class TableStructure:
    """How the rows of a table form records.

    Attributes:
        columns: The column or numbered columns of each field.
        separators: The separator of each list field that is written in a single cell.
        image_directories: The directory that image paths are relative to, by `Row.subdirectory`.
        rows_by_id: The rows of each id. A row without a valid id has its index as the key.
        long_format_fields: Those of "steps", "images" and "text" that have one item per row.
    """

    def __init__(self, rows: list[Row], locator: ImageLocator, config: DataConfig) -> None:
        self.config = config
        self.file = rows[0].file
        self.column_names = list(dict.fromkeys(name for row in rows for name in row.cells))
        self.columns = self._assign_columns(rows)
        used_columns = {name for columns in self.columns.values() for name in columns}
        self.unused_columns = [
            name
            for name in self.column_names
            if name and not name.startswith("unnamed:") and name not in used_columns and not is_ignored(name, config)
        ]
        self.separators = {"images": self._find_separator("images", rows)}
        self.image_directories = self._find_image_directories(rows, locator)
        # Splits with their own directories may use the same file names.
        self._id_prefixes = {
            name: posixpath.relpath(directory, locator.roots[0]) if name and directory != locator.roots[0] else ""
            for name, directory in self.image_directories.items()
        }
        id_columns = self.columns.get("id")
        self._identifies_images = "id" not in config.columns and id_columns in (
            None,
            ["image_id"],
            ["img_id"],
            ["imgid"],
        )
        self.rows_by_id: dict[str | int, list[Row]] = defaultdict(list)
        for index, row in enumerate(rows):
            self.rows_by_id[self._parse_id(row, index) or index].append(row)
        if self._identifies_images:
            self._check_derived_ids(rows)
        self.long_format_fields = self._find_long_format_fields(len(rows))
        if "labels" in self.columns and not config.label_flags and config.on_ambiguous_list == "error":
            check_label_names((self.get_cell(row, "labels") for row in rows), self.file)
        for name in {"steps", "labels", "ingredients"} - self.long_format_fields:
            if name != "labels" or not config.label_flags:
                self.separators[name] = self._find_separator(name, rows)

    def get_cell(self, row: Row, field_name: str) -> Any:
        """Return the cell of a field, a list of the cells of its several columns, or None if it has no column."""
        columns = self.columns.get(field_name)
        if columns is None:
            return None
        return row.cells.get(columns[0]) if len(columns) == 1 else [row.cells.get(column) for column in columns]

    def list_images(self, row: Row) -> list[str | EmbeddedImage]:
        """Return the paths and embedded images of `row`. Raises BadCellError if its cell contains something else."""
        images: list[str | EmbeddedImage] = []
        for item in split_paths(self.get_cell(row, "images"), self.separators["images"]):
            if isinstance(item, EmbeddedImage):
                images.append(item)
            elif path := parse_string(item.get("bytes") or item.get("path", item) if isinstance(item, dict) else item):
                images.append(path.replace("\\", "/") + self.config.image_suffix)
        return images

    def _assign_columns(self, rows: list[Row]) -> dict[str, list[str]]:
        """Map columns to fields by their names, and by their values where a name does not decide."""
        config = self.config

        def sample_cells(name: str) -> list[Any]:
            cells = (cell for row in rows if not is_blank(cell := row.cells.get(name)) and cell != [])
            return [cell[0] if isinstance(cell, list) else cell for cell in islice(cells, _SAMPLE_SIZE)]

        mapped_names = set(map(normalize_header, config.columns.values()))
        unmapped_names = [
            name for name in self.column_names if name not in mapped_names and not is_ignored(name, config)
        ]
        samples = {name: sample_cells(name) for name in unmapped_names}
        inferred_columns = {}
        # A numeric column named "step" is the step's position, not its text.
        if samples.get("step") and all(_is_number(row.cells.get("step") or 0) for row in rows):
            inferred_columns["position"] = "step"
        # These headers can also mean an MRI sequence, a patient's position or an order's code.
        ignored_names = [
            name for name in ("position", "order", "sequence") if not any(map(_is_number, samples.get(name, [0])))
        ]
        if image_column := _find_image_column(samples, config):
            inferred_columns["images"] = image_column
        config = config.model_copy(
            update={
                "columns": inferred_columns | config.columns,
                "ignore_columns": [*config.ignore_columns, *ignored_names],
            }
        )
        return assign_columns(self.column_names, config, self.file)

    def _find_separator(self, field_name: str, rows: list[Row]) -> str | None:
        if len(self.columns.get(field_name, ())) != 1:
            return None
        return find_separator(field_name, (self.get_cell(row, field_name) for row in rows), self.file, self.config)

    def _find_image_directories(self, rows: list[Row], locator: ImageLocator) -> dict[str, str]:
        rows_by_subdirectory = defaultdict(list)
        for row in rows:
            rows_by_subdirectory[row.subdirectory].append(row)
        directories = {}
        for subdirectory, directory_rows in rows_by_subdirectory.items():
            paths = []
            for row in directory_rows[:: len(directory_rows) // _SAMPLE_SIZE + 1]:
                with suppress(BadCellError):
                    paths += [image for image in self.list_images(row)[:1] if isinstance(image, str)]
            directories[subdirectory] = locator.find_directory(subdirectory, paths)
        return directories

    def _parse_id(self, row: Row, index: int) -> str:
        """Return the row's id, or "" if it is invalid. With no id column, derive it from the first image."""
        cell = self.get_cell(row, "id")
        try:
            if not (self._identifies_images and is_blank(cell)):
                # "NA" is a valid id, unlike a spreadsheet's error code.
                return parse_key(cell.text if isinstance(cell, MissingValue) and "#" not in cell.text else cell)
            image = next(iter(self.list_images(row)), None)
            if isinstance(image, str):
                return parse_text(posixpath.join(self._id_prefixes[row.subdirectory], image))
        except BadCellError:
            return ""
        return f"image-{image.key[:16]}" if image else f"row-{index + 1}"

    def _check_derived_ids(self, rows: list[Row]) -> None:
        """Raise InputError if a record seems to span several images, so that ids derived from them would split it."""
        remedy = "Name the column that identifies a record with data.columns.id"
        step_columns = self.columns.get("steps", [])
        positions = set(self.columns.get("position", ())) - CAPTION_NUMBER_COLUMNS
        if positions or step_columns in (["step"], ["step_text"], ["instruction"]):
            message = f"{self.file} has a row per step or image, and no id column. {remedy}."
            raise build_missing_column_error(message, self.column_names)
        # In an imagefolder table, each file is a record by definition.
        if "group" in self.columns or "text" not in self.columns or self.columns.get("images") == ["file_name"]:
            return
        first_rows = [id_rows[0].cells for id_rows in self.rows_by_id.values()]
        if names := find_possible_id_columns(self.unused_columns, first_rows, self.columns["text"][0]):
            summary = f"{self.file} has no id column, and rows with different images share their text and"
            remedy += ", or list it in data.ignore_columns."
            raise BadDataError(f'{summary} their "{names[0][:40]}". {remedy}', f"{summary} another column. {remedy}")

    def _find_long_format_fields(self, row_count: int) -> set[str]:
        """Find the fields with an item per row. Texts that have a position become steps."""
        row_groups = [id_rows for id_rows in self.rows_by_id.values() if len(id_rows) > 1]
        most_ids_repeat = 2 * sum(map(len, row_groups)) > row_count

        def has_item_per_row(field_name: str) -> bool:
            varying_count = 0
            for rows in row_groups:
                cells = (self.get_cell(row, field_name) for row in rows)
                items = {cell for cell in cells if cell and (is_plain_string(cell) or isinstance(cell, EmbeddedImage))}
                varying_count += len(items) > 1
            return 2 * varying_count > len(row_groups)

        has_positions = bool(set(self.columns.get("position", ())) - CAPTION_NUMBER_COLUMNS)
        if has_positions and "steps" not in self.columns and has_item_per_row("text"):
            self.columns["steps"] = self.columns.pop("text")
        fields = {
            name
            for name in ("steps", "images")
            if has_item_per_row(name) and (most_ids_repeat or has_positions or not self.columns[name][0].endswith("s"))
        }
        if "images" in self.columns and not fields and has_item_per_row("text"):
            # An image has several captions, but only one report.
            column = self.columns["text"][0]
            may_have_captions = most_ids_repeat or "id" not in self.columns or _CAPTION_COLUMN.search(column)
            if may_have_captions and not _REPORT_COLUMN.search(column):
                fields.add("text")
        return fields


def _is_number(cell: Any) -> bool:
    return is_blank(cell) or _NUMBER.fullmatch(str(cell).strip()) is not None


def _find_image_column(samples: dict[str, list[Any]], config: DataConfig) -> str | None:
    """Return the one column of embedded images, or of image file names if no header names the images."""
    named_columns = [name for name in samples if match_field(name, config) == "images"]
    columns = [
        name
        for name in named_columns or samples
        if any(isinstance(cell, EmbeddedImage) for cell in samples[name]) and ("images" not in samples)
    ]
    if not columns and not named_columns:
        columns = [
            name
            for name, cells in samples.items()
            if cells
            and match_field(name, config, use_fallbacks=False) is None
            and all(isinstance(cell, str) and is_image_name(cell) and not storage.is_remote(cell) for cell in cells)
        ]
        if len(columns) > 1 and "images" not in config.columns:
            raise InputError("Several columns contain the names of images. Name one with data.columns.images.")
    return columns[0] if len(columns) == 1 else None
