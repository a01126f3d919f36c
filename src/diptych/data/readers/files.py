"""Reads the bytes or text of a manifest file, which may be compressed."""

import bz2
import gzip
import io
import lzma
import posixpath
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from diptych.config.data import DataConfig
from diptych.data import storage
from diptych.data.limits import MAX_MANIFEST_BYTES
from diptych.errors import InputError

DELIMITED_SUFFIXES = ".csv", ".tsv", ".txt", ".token"
JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
SHARD_SUFFIXES = ".parquet", ".tar"
TABLE_SUFFIXES = *JSON_SUFFIXES, *DELIMITED_SUFFIXES, ".xlsx", *SHARD_SUFFIXES

_CHUNK_BYTES = 2**24


def _open_zip_member(file: io.BytesIO) -> Any:
    archive = zipfile.ZipFile(file)
    members = [member for member in archive.infolist() if not (member.is_dir() or "__MACOSX/" in member.filename)]
    if len(members) != 1:
        raise zipfile.BadZipFile(f"it contains {len(members):,} files, not one")
    return archive.open(members[0])


_DECOMPRESSORS: dict[str, Callable[[io.BytesIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".zip": _open_zip_member,
}


def split_suffix(name: str) -> tuple[str, str]:
    """Return the lowercase stem and format suffix of a file name: "A.csv.gz" gives ("a", ".csv")."""
    stem, suffix = posixpath.splitext(name.lower())
    if suffix in _DECOMPRESSORS:
        return posixpath.splitext(stem)
    return stem, ".tar" if suffix == ".tgz" else suffix


def read_content(location: str) -> bytes:
    """Return the decompressed content of a file. Raises InputError if it is missing, too large or truncated."""
    try:
        content = storage.read_file(location, MAX_MANIFEST_BYTES)
    except FileNotFoundError:
        raise InputError(f"{location} does not exist. Give a manifest, or a directory that contains one.") from None
    decompress = _DECOMPRESSORS.get(posixpath.splitext(location.lower().replace(".tgz", ".gz"))[1])
    if decompress is None:
        return content
    unpacked = io.BytesIO()
    try:
        with decompress(io.BytesIO(content)) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                check_unpacked_size(unpacked.tell() + len(chunk), location)
                unpacked.write(chunk)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{location} cannot be decompressed ({error}). Unpack it, or download it again.") from None
    return unpacked.getvalue()


def read_text(location: str, config: DataConfig) -> str:
    """Return the text of a file in `data.encoding`. Raises InputError if it cannot be read or decoded."""
    content = read_content(location)
    try:
        return content.decode(config.encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{location}, row {line}: the file is not {config.encoding} text. Set data.encoding: gb18030 for a file "
            'from Chinese Excel, cp1252 from Western Excel, utf-16 for "Unicode text".'
        ) from None


def check_unpacked_size(size: int, file: str) -> None:
    """Raise InputError if `size` exceeds `MAX_MANIFEST_BYTES`."""
    if size > MAX_MANIFEST_BYTES:
        raise InputError(f"{file} unpacks to at least {size:,} bytes, and the limit is {MAX_MANIFEST_BYTES:,}.")
