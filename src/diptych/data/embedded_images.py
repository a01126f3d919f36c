"""Reads images that are stored inside a Parquet file or a tar archive.

Their locations are `FILE#cell=ROW:COLUMN:ITEM` in Parquet, and `FILE#bytes=OFFSET:SIZE` in an archive.
"""

import functools
import io
import os
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from diptych.data import storage
from diptych.data.limits import MAX_IMAGE_BYTES
from diptych.data.readers.files import read_content, split_suffix

BATCH_ROWS = 256


def is_image_type(data_type: pa.DataType) -> bool:
    """Return whether a column contains binary data or Hugging Face's `{bytes, path}`, or lists of either."""
    if pa.types.is_struct(data_type):
        return data_type.get_field_index("bytes") >= 0
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type):
        return is_image_type(data_type.value_type)
    return pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type)


def list_cell_images(cell: Any, row: int, column: int) -> dict[str, bytes | str]:
    """Return the content, or else the path, of each image in a Parquet cell, by the fragment of its location."""
    items = cell if isinstance(cell, list) else [cell]
    images = (item["bytes"] or item.get("path") if isinstance(item, dict) else item for item in items)
    return {f"cell={row}:{column}:{index}": image for index, image in enumerate(images) if image}


def get_member_fragment(member: tarfile.TarInfo) -> str:
    """Return the fragment of the location of an archive's member."""
    return f"bytes={member.offset_data}:{member.size}"


def read_image_content(location: str) -> bytes:
    """Return the content of an image file or an embedded image. Raises the errors of `storage.read_file`."""
    container = storage.get_container(location)
    if container == location:
        return storage.read_file(location, MAX_IMAGE_BYTES)
    try:
        return _read_embedded_image(container, location.removeprefix(f"{container}#"))
    except FileNotFoundError:
        raise
    except Exception as error:
        raise storage.translate_storage_error(location, error) from error


def _read_embedded_image(container: str, fragment: str) -> bytes:
    """Return the image at `container#fragment`. Raises FileNotFoundError if there is none."""
    filesystem, path = storage.get_filesystem(container)
    try:
        if container.lower().endswith(".tar"):
            offset, size = map(int, fragment.removeprefix("bytes=").split(":"))
            return filesystem.cat_file(path, start=offset, end=offset + min(size, MAX_IMAGE_BYTES))
        return _get_spool(os.getpid()).read_image(container, filesystem.ukey(path), fragment)
    except (KeyError, ValueError, EOFError, tarfile.TarError, pa.ArrowException):
        raise FileNotFoundError(f"{container}#{fragment}") from None


class _ImageSpool:
    """Random access to compressed containers: each is unpacked once per process, into an anonymous temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        self._ranges: dict[tuple[str, str], dict[str, tuple[int, int]]] = {}

    def read_image(self, container: str, version: str, fragment: str) -> bytes:
        with self._lock:
            if (container, version) not in self._ranges:
                self._ranges[container, version] = {
                    name: (self._file.seek(0, os.SEEK_END), self._file.write(image))
                    for name, image in _unpack_images(container)
                }
            offset, size = self._ranges[container, version][fragment]
            self._file.seek(offset)
            return self._file.read(size)


@functools.cache
def _get_spool(_process_id: int) -> _ImageSpool:
    """Return the spool of one process. A forked worker must not share its parent's file position."""
    return _ImageSpool()


def _unpack_images(container: str) -> Iterator[tuple[str, bytes]]:
    content = read_content(container)
    if split_suffix(container)[1] == ".parquet":
        yield from _unpack_parquet(pq.ParquetFile(pa.BufferReader(content)))
        return
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for member in archive:
            if member.isfile() and member.size <= MAX_IMAGE_BYTES and (file := archive.extractfile(member)):
                yield get_member_fragment(member), file.read()


def _unpack_parquet(file: pq.ParquetFile) -> Iterator[tuple[str, bytes]]:
    for column, field in enumerate(file.schema_arrow):
        if not is_image_type(field.type):
            continue
        batches = file.iter_batches(BATCH_ROWS, columns=[field.name])
        for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            images = list_cell_images(cell, row, column)
            yield from ((fragment, image) for fragment, image in images.items() if isinstance(image, bytes))
