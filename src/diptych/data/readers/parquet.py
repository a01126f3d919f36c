"""Reads Parquet files, including Hugging Face and img2dataset exports with embedded images."""

import hashlib
import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from diptych.data.embedded_images import BATCH_ROWS, is_image_type, list_cell_images
from diptych.data.readers.cells import EmbeddedImage
from diptych.data.readers.files import check_unpacked_size, read_content
from diptych.data.readers.rows import Row, convert_objects, parse_header
from diptych.errors import InputError


def read_parquet(location: str, file: str) -> list[Row]:
    """Read the rows, with an EmbeddedImage in place of each image's bytes. Raises InputError if that fails."""
    try:
        table = pq.ParquetFile(pa.BufferReader(read_content(location)))
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        check_unpacked_size(sum(group.total_byte_size for group in groups), file)
        parse_header(table.schema_arrow.names, file)
        if any(map(is_image_type, table.schema_arrow.types)):
            return _read_image_rows(table, location, file)
        return convert_objects(table.read().to_pylist(), file)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is not a readable Parquet file ({error}). Export it again.") from None


def _read_image_rows(table: pq.ParquetFile, location: str, file: str) -> list[Row]:
    schema = table.schema_arrow
    image_columns = {field.name: column for column, field in enumerate(schema) if is_image_type(field.type)}
    class_names = _read_class_names(schema)

    def reference_image(fragment: str, image: bytes | str) -> EmbeddedImage | str:
        if isinstance(image, str):
            return image
        return EmbeddedImage(hashlib.sha256(image).hexdigest(), f"{location}#{fragment}")

    def convert_cells(row: int, cells: dict[str, Any]) -> dict[str, Any]:
        for name, column in image_columns.items():
            images = [reference_image(*item) for item in list_cell_images(cells[name], row, column).items()]
            cells[name] = images[0] if len(images) == 1 else images or None
        for name, names in class_names.items():
            cells[name] = list(map(names.get, cells[name])) if isinstance(cells[name], list) else names.get(cells[name])
        return cells

    objects = (cells for batch in table.iter_batches(BATCH_ROWS) for cells in batch.to_pylist())
    rows = convert_objects((convert_cells(*item) for item in enumerate(objects)), file)
    # img2dataset also writes a row for each URL that it failed to download.
    return [row for row in rows if not (row.cells.get("error_message") and "fail" in str(row.cells.get("status")))]


def _read_class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """Return the name of each class index, for Hugging Face's ClassLabel columns. The index -1 means unlabeled."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    class_names = {}
    for name, feature in metadata.get("info", {}).get("features", {}).items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and name in schema.names:
            class_names[name] = dict(enumerate(feature["names"]))
    return class_names
