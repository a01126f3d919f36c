"""Parses a table's rows into records. A long-format table has a row per step, image or caption."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from diptych.config.data import DataConfig
from diptych.data import storage
from diptych.data.readers.cells import (
    BadCellError,
    EmbeddedImage,
    is_blank,
    parse_key,
    parse_list,
    parse_list_literal,
    parse_string,
    parse_text,
    strip_float_suffix,
)
from diptych.data.readers.columns import match_split
from diptych.data.readers.files import DELIMITED_SUFFIXES, split_suffix
from diptych.data.readers.image_paths import ImageLocator
from diptych.data.readers.layouts import Manifest
from diptych.data.readers.lists import parse_flags
from diptych.data.readers.metadata_columns import check_metadata_columns, convert_metadata, parse_metadata
from diptych.data.readers.rows import Row
from diptych.data.readers.structure import TableStructure
from diptych.data.records import ImageRef, Record, Split
from diptych.data.validation.rules import RULES, ValidationIssue
from diptych.errors import InputError


@dataclass(slots=True)
class ParsedRecord:
    """A record, with the file and row that it was read from."""

    file: str
    row: int
    record: Record
    errors: dict[str, str] = field(default_factory=dict)
    """A private message for each rule that the record violates, by rule name."""
    original_id: str | None = None
    """The manifest's id, if `data.hash_path_ids` has replaced it."""

    @property
    def is_readable(self) -> bool:
        """Whether the record's fields were parsed correctly. It may still have other errors."""
        return not self.errors.keys() & {"malformed_record", "shifted_cells", "over_limit"}

    @property
    def may_be_misaligned(self) -> bool:
        """Whether the id or a label may be part of a text, as after an unquoted line break in a delimited file.

        Only an image path that exists proves that a row's cells are in the right columns.
        """
        has_image = any(image.sha256 for image in self.record.images)
        return "shifted_cells" in self.errors or (not has_image and split_suffix(self.file)[1] in DELIMITED_SUFFIXES)

    def build_issue(self, rule_name: str, title_suffix: str = "") -> ValidationIssue:
        """Build this record's issue for the rule `rule_name`. `title_suffix` is logged to MLflow."""
        rule = RULES[rule_name]
        return ValidationIssue(
            rule_name,
            rule.severity,
            message=f"{rule.title}{title_suffix}.",
            private_message=self.errors.get(rule_name, ""),
            file=self.file,
            row=self.row,
            id=self.record.id[:100] or None,
            id_is_private=self.may_be_misaligned,
        )


def parse_manifest(manifest: Manifest, config: DataConfig) -> tuple[list[ParsedRecord], list[str]]:
    """Parse the rows of `manifest`.

    Returns:
        The records in the table's order, with empty image hashes, and the names of the unused columns.

    Raises:
        InputError: No row can be read, or the columns cannot be mapped to fields.
    """
    rows = [row for row in manifest.rows if not row.is_blank]
    if not rows:
        raise InputError(f"{manifest.source or 'The DataFrame'} contains no records.")
    if all(row.error for row in rows):
        raise InputError(f"{rows[0].file}, row {rows[0].number}: {rows[0].error}. No other row can be read either.")
    locator = ImageLocator(
        [storage.resolve_location(config.image_root or ".", base) for base in manifest.base_directories]
    )
    structure = TableStructure(rows, locator, config)
    check_metadata_columns(rows, structure, config)
    parser = _RowParser(structure, locator)
    entries = [
        entry
        for key, id_rows in structure.rows_by_id.items()
        for entry in parser.parse_rows(key if isinstance(key, str) else "", id_rows)
    ]
    if config.metadata:
        for entry, record in zip(entries, convert_metadata([entry.record for entry in entries], config), strict=True):
            entry.record = record
    return entries, structure.unused_columns


class _RowParser:
    """Parses the rows of one id at a time."""

    def __init__(self, structure: TableStructure, locator: ImageLocator) -> None:
        self.structure = structure
        self.locator = locator
        self.config = structure.config
        self.columns = structure.columns
        self.long_format_fields = structure.long_format_fields
        self._embedded_images: dict[EmbeddedImage, ImageRef] = {}

    def parse_rows(self, record_id: str, rows: list[Row]) -> list[ParsedRecord]:
        """Merge `rows` into one record. If they conflict, return each with `duplicate_id`."""
        entries = [self._parse_row(record_id, row, has_position=len(rows) > 1) for row in rows]
        if len(entries) == 1:
            return entries
        invalid_entries = [entry for entry in entries if entry.errors]
        if self.long_format_fields and invalid_entries:
            return invalid_entries[:1]
        try:
            record = self._merge_rows(rows, [entry.record for entry in entries])
        except BadCellError as error:
            row_numbers = ", ".join(str(row.number) for row in rows[:5]) + (", ..." if len(rows) > 5 else "")
            subject = "this id" if "id" in self.columns else "this image, which is their id"
            for entry in entries:
                entry.errors["duplicate_id"] = f"rows {row_numbers} have {subject}{error}."
            return entries
        return [ParsedRecord(rows[0].file, rows[0].number, record)]

    def _parse_row(self, record_id: str, row: Row, has_position: bool) -> ParsedRecord:
        fields: dict[str, Any] = {}
        message = row.error
        for name in () if row.error else self.columns:
            cell = self.structure.get_cell(row, name)
            try:
                if name == "position":
                    if has_position and self.long_format_fields:
                        _parse_position(cell)
                elif not is_blank(cell):
                    fields[name] = self._parse_field(name, cell, row)
            except (BadCellError, InputError) as error:
                message = message or f"{name} {str(error).rstrip('.')}"
        if self.config.metadata:
            try:
                fields["metadata"] = parse_metadata(row, self.config.metadata)
            except BadCellError as error:
                message = message or str(error)
        fields["id"] = record_id
        record = Record(**fields)
        if not message and not record.id:
            message = "it has no id"
        if not message and record.image_ingredients and len(record.image_ingredients) != len(record.images):
            message = f"image_ingredients has {len(record.image_ingredients)} entries for {len(record.images)} images"
        entry = ParsedRecord(row.file, row.number, record)
        if message:
            entry.errors["malformed_record"] = f"{message}."
        elif row.is_shifted:
            entry.errors["shifted_cells"] = ""
        return entry

    def _parse_field(self, name: str, cell: Any, row: Row) -> Any:
        if name == "id":
            return parse_key(cell)
        if name == "group":
            return strip_float_suffix(parse_key(cell)) or None
        if name == "title":
            return parse_text(cell) or None
        if name == "text":
            return _parse_captions(cell)
        if name == "split":
            return _parse_split(cell)
        if name == "image_ingredients":
            return _parse_image_ingredients(cell, "images" in self.long_format_fields)
        if name == "images":
            return tuple(self._reference_image(image, row) for image in self.structure.list_images(row))
        if name == "labels" and self.config.label_flags:
            return parse_flags(cell, self.config.label_flags)
        texts = filter(None, map(parse_text, parse_list(cell, self.structure.separators.get(name))))
        if name == "labels":
            return tuple(sorted(set(map(strip_float_suffix, texts))))
        return tuple(texts if name == "steps" else dict.fromkeys(texts))

    def _reference_image(self, image: str | EmbeddedImage, row: Row) -> ImageRef:
        if isinstance(image, EmbeddedImage):
            # With a row per caption, each row has its own copy of the image.
            return self._embedded_images.setdefault(image, ImageRef("", image.location))
        return ImageRef("", self.locator.resolve_path(image, self.structure.image_directories[row.subdirectory]))

    def _merge_rows(self, rows: list[Row], row_records: list[Record]) -> Record:
        """Merge the records of one id. A BadCellError's message continues the sentence "rows N have this id"."""
        # Two annotators can write the same caption.
        can_repeat = "position" in self.columns or "text" in self.long_format_fields
        if not self.long_format_fields or (len(set(row_records)) == 1 and not can_repeat):
            raise BadCellError("")
        positions = [
            _parse_position(self.structure.get_cell(row, "position")) if "position" in self.columns else index
            for index, row in enumerate(rows)
        ]
        positioned_parts = sorted(zip(positions, row_records, strict=True), key=lambda pair: pair[0])
        if len(set(positioned_parts)) < len(positioned_parts):
            raise BadCellError(", and one of them is repeated")
        parts = [part for _, part in positioned_parts]
        fields: dict[str, Any] = {
            "labels": tuple(sorted({label for part in parts for label in part.labels})),
            "ingredients": tuple(dict.fromkeys(name for part in parts for name in part.ingredients)),
        }
        if "steps" in self.long_format_fields:
            # A step with two photos has two rows.
            steps = dict.fromkeys((position, step) for position, part in positioned_parts for step in part.steps)
            if len({position for position, _ in steps}) < len(steps):
                raise BadCellError(", and give two steps the same position")
            fields["steps"] = tuple(step for _, step in steps)
        if "text" in self.long_format_fields:
            fields["text"] = "\n".join(part.text for part in parts if part.text) or None
        if "images" in self.long_format_fields:
            fields["images"] = tuple(image for part in parts for image in part.images)
            name_lists = tuple(names for part in parts for names in part.image_ingredients or [None] * len(part.images))
            fields["image_ingredients"] = name_lists if any(names is not None for names in name_lists) else ()
        for name in ("text", "title", "group", "split", "steps", "images", "image_ingredients"):
            if name in fields:
                continue
            values = {getattr(part, name) for part in parts} - {None, ()}
            if len(values) > 1:
                raise BadCellError(f", but differ in their {name}")
            if values:
                fields[name] = values.pop()
        fields["metadata"] = {}
        for name in self.config.metadata:
            values = {part.metadata[name] for part in parts} - {None}
            if len(values) > 1:
                raise BadCellError(f", but differ in their {name}")
            fields["metadata"][name] = next(iter(values), None)
        return replace(parts[0], **fields)


def _parse_position(cell: Any) -> float:
    with suppress(ValueError):
        if math.isfinite(position := float(parse_string(cell))):
            return position
    raise BadCellError("is not a number; list its column in data.ignore_columns if it does not give the order")


def _parse_split(cell: Any) -> Split:
    text = parse_text(cell)
    if split := match_split(text):
        return split
    raise BadCellError(f'is "{text[:40]}", and must be train, val or test')


def _parse_captions(cell: Any) -> str | None:
    """Parse a text, or a list of captions, which become its lines."""
    try:
        captions = parse_list_literal(cell)
    except BadCellError:
        captions = None  # Prose may start with a bracket.
    if captions is None or (isinstance(cell, str) and not all(isinstance(caption, str) for caption in captions)):
        return parse_text(cell)
    return "\n".join(filter(None, map(parse_text, captions))) or None


def _parse_image_ingredients(cell: Any, has_row_per_image: bool) -> tuple[tuple[str, ...] | None, ...]:
    items = parse_list_literal(cell)
    if items is None:
        parts = re.split(r"[|\n]", parse_text(cell))
        items = [re.split("[,;，；、]", part) if part.strip() else None for part in parts]
    elif (items or has_row_per_image) and all(isinstance(name, str) for name in items):
        items = [items]  # A flat list has the names for one image.
    name_lists = tuple(
        None if is_blank(item) else tuple(dict.fromkeys(filter(None, map(parse_text, parse_list(item, None)))))
        for item in items
    )
    return name_lists if any(names is not None for names in name_lists) else ()
