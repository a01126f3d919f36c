"""Reads JSON Lines, and JSON documents of records: plain, by split, COCO captions and Karpathy splits."""

import json
import posixpath
import re
from collections import defaultdict
from typing import Any

from diptych.config.data import DataConfig
from diptych.data import storage
from diptych.data.readers.cells import is_image_name
from diptych.data.readers.columns import match_field, match_split, normalize_header
from diptych.data.readers.files import read_text, split_suffix
from diptych.data.readers.rows import Row, convert_object, convert_objects
from diptych.errors import BadDataError, InputError


def read_json_rows(location: str, file: str, config: DataConfig) -> list[Row]:
    """Read one JSON document, or a document per line. Raises InputError if it contains no records."""
    text = read_text(location, config)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        is_json_lines = split_suffix(file)[1] != ".json" or getattr(error, "msg", "") == "Extra data"
        if text.strip() and not is_json_lines:
            raise _build_syntax_error(file, error) from None
        # Not splitlines(), which also breaks at characters that JSON allows inside a string.
        lines = enumerate(re.split(r"\r*\n|\r", text), 1)
        return [_parse_line(line, file, number) for number, line in lines if line.strip()]
    if not isinstance(document, dict):
        return convert_objects(document if isinstance(document, list) else [document], file)
    if {"images", "annotations"} <= document.keys() and _is_object_list(document["annotations"]):
        return _convert_coco(document, location, file, config)
    if _is_object_list(document.get("images")) and "sentences" in document["images"][0]:
        return convert_objects(map(_convert_karpathy_image, document["images"]), file)
    return convert_objects(_list_records(document, file, config), file)


def read_document(location: str, config: DataConfig) -> Any:
    """Read the JSON file at `location`, in the encoding of `config`. Raises InputError if that fails."""
    try:
        return json.loads(read_text(location, config))
    except (ValueError, RecursionError) as error:
        raise _build_syntax_error(posixpath.basename(location), error) from None


def _build_syntax_error(file: str, error: Exception) -> InputError:
    return InputError(f"{file} is not valid JSON ({error}). Correct it, or export it again.")


def _parse_line(line: str, file: str, number: int) -> Row:
    try:
        return convert_object(json.loads(line.removeprefix("\ufeff")), file, number)
    except (ValueError, RecursionError) as error:
        return Row(file, number, {}, f"it is not valid JSON ({getattr(error, 'msg', 'too long or too deep')})")


def _is_object_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _list_records(document: dict[str, Any], file: str, config: DataConfig) -> list[Any]:
    """Unpack a map from id to record or from image to captions, lists of records by split, one list, or one record."""
    if document and all(isinstance(value, dict) for value in document.values()):
        if all(match_field(normalize_header(key), config) != "images" for key in document) and "id" not in document:
            return [{"id": key, **value} for key, value in document.items()]
        raise InputError(f'{file} contains columns, not records. Write it with to_json(orient="records").')
    if all(map(is_image_name, document)):
        return [{"image": path, "text": captions} for path, captions in document.items()]
    list_keys = [key for key, value in document.items() if _is_object_list(value)]
    if len(list_keys) <= 1:
        return document[list_keys[0]] if list_keys else [document]
    if not all(map(match_split, list_keys)):
        raise BadDataError(
            f"{file} contains several lists of records ({', '.join(list_keys[:5])}). Join them into one.",
            f"{file} contains several lists of records. Join them into one.",
        )
    return [{"split": key} | item if isinstance(item, dict) else item for key in list_keys for item in document[key]]


def _convert_karpathy_image(image: dict[str, Any]) -> dict[str, Any]:
    # The ids are those that COCO's annotations and Flickr's caption files give.
    return {
        "id": image.get("cocoid", image["filename"]),
        "images": [posixpath.join(image.get("filepath", ""), image["filename"])],
        "text": [item["raw"] if isinstance(item, dict) else item for item in image["sentences"]],
        "split": image.get("split"),
    }


def _convert_coco(document: dict[str, Any], location: str, file: str, config: DataConfig) -> list[Row]:
    if "caption" not in document["annotations"][0]:
        raise InputError(f"{file} has COCO annotations without captions. Give a captions_*.json file.")
    captions = defaultdict(list)
    for annotation in sorted(document["annotations"], key=lambda annotation: annotation.get("id", 0)):
        captions[annotation["image_id"]].append(annotation["caption"])
    labels = defaultdict(list)
    directory, name = posixpath.split(location)
    instances_name = name.replace("captions", "instances")
    if instances_name != name and instances_name in storage.list_directory(directory):
        instances = read_document(f"{directory}/{instances_name}", config)
        categories = {category["id"]: category["name"] for category in instances["categories"]}
        for annotation in instances["annotations"]:
            labels[annotation["image_id"]].append(categories[annotation["category_id"]])
    records = (
        {
            "id": image["id"],
            "images": [image["file_name"]],
            "text": captions[image["id"]],
            "labels": labels[image["id"]],
        }
        for image in document["images"]
    )
    rows = convert_objects(records, file)
    for row in rows:
        row.subdirectory = name.partition(".json")[0].removeprefix("captions_")
    return rows
