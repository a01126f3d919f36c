"""Reads WebDataset samples: files with one key, as in `KEY.jpg`, `KEY.txt`, `KEY.cls` and `KEY.json`."""

import io
import json
import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from diptych.config.data import DataConfig
from diptych.data.embedded_images import get_member_fragment
from diptych.data.readers.cells import EmbeddedImage, is_image_name
from diptych.data.readers.columns import match_field
from diptych.data.readers.files import read_content
from diptych.data.readers.rows import Row, convert_object
from diptych.errors import InputError
from diptych.utils.files import hash_json

_FIELD_BY_SUFFIX = {"txt": "text", "text": "text", "caption": "text", "cls": "labels"}


def read_shard(location: str, file: str, config: DataConfig) -> list[Row]:
    """Read the samples of a tar archive. Raises InputError if it is not one."""
    content = read_content(location)
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            members = {posixpath.normpath(member.name): member for member in archive if member.isfile()}
    except tarfile.TarError as error:
        raise InputError(f"{file} is not a readable tar archive ({error}). Download or write it again.") from None

    def read_member(name: str) -> bytes:
        return content[members[name].offset_data : members[name].offset_data + members[name].size]

    def reference_image(name: str) -> EmbeddedImage:
        image_location = f"{location}#{get_member_fragment(members[name])}"
        return EmbeddedImage(image_location, image_location)

    # In a shard, a key ends at the first period of the file name, so that `KEY.front.jpg` is part of the sample.
    return _convert_samples(members, lambda name: name.index("."), read_member, reference_image, file, config)


def select_sample_files(paths: Sequence[str]) -> set[str]:
    """Return the images among `paths`, and the files that describe one of them."""
    keys = {path.rpartition(".")[0] for path in paths if is_image_name(path)}
    descriptions = {f"{key}.{suffix}" for key in keys for suffix in (*_FIELD_BY_SUFFIX, "json")}
    return {path for path in paths if is_image_name(path) or path in descriptions}


def read_sample_files(directory: str, paths: Iterable[str], config: DataConfig) -> list[Row]:
    """Read samples that are separate files, at `paths` relative to `directory`."""

    def read_member(path: str) -> bytes:
        return read_content(f"{directory}/{path}")

    return _convert_samples(paths, lambda name: name.rindex("."), read_member, str, "caption files", config)


def _convert_samples(
    paths: Iterable[str],
    find_key_end: Callable[[str], int],
    read_member: Callable[[str], bytes],
    reference_image: Callable[[str], object],
    file: str,
    config: DataConfig,
) -> list[Row]:
    paths_by_key = defaultdict(list)
    for path in sorted(paths):
        directory, name = posixpath.split(path)
        if "." in name and not name.startswith("."):
            paths_by_key[posixpath.join(directory, name[: find_key_end(name)])].append(path)
    # A non-image file whose key no other file shares, such as a README, is not a sample.
    samples = {key: paths for key, paths in paths_by_key.items() if len(paths) > 1 or is_image_name(paths[0])}
    rows = []
    for number, (key, sample_paths) in enumerate(samples.items(), 1):
        paths_by_suffix = {path.rpartition(".")[2].lower(): path for path in sample_paths}
        # The shortest first, so that `KEY.2.jpg` precedes `KEY.10.jpg`.
        image_paths = sorted(filter(is_image_name, sample_paths), key=len)
        try:
            document = json.loads(read_member(paths_by_suffix["json"])) if "json" in paths_by_suffix else {}
            row = convert_object(document, file, number)
            for suffix, field in _FIELD_BY_SUFFIX.items():
                if suffix in paths_by_suffix:
                    row.cells[field] = read_member(paths_by_suffix[suffix]).decode(config.encoding)
        except (ValueError, RecursionError) as error:
            cause = f"is not {config.encoding}; set data.encoding" if isinstance(error, UnicodeError) else "is not JSON"
            row = Row(file, number, {}, f"a file of the sample {key} {cause}")
        row.cells["images"] = list(map(reference_image, image_paths))
        if not any(match_field(name, config, use_fallbacks=False) == "id" for name in row.cells):
            # A key that is not a serial number may be a name, so the id is the path, which `data.hash_path_ids` hashes.
            row.cells["id"] = key if key.isdecimal() else next(iter(image_paths), f"sample-{hash_json(key)[:16]}")
        rows.append(row)
    return rows
