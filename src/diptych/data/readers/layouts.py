"""Opens a dataset location: a manifest file, or a directory in a standard dataset layout."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from diptych.config.data import DataConfig
from diptych.data import storage
from diptych.data.readers.cells import is_image_name
from diptych.data.readers.columns import find_split_word, match_split, normalize_header
from diptych.data.readers.files import SHARD_SUFFIXES, TABLE_SUFFIXES, read_text, split_suffix
from diptych.data.readers.json_tables import read_document
from diptych.data.readers.rows import Row, convert_dataframe, convert_objects
from diptych.data.readers.tables import read_table
from diptych.data.readers.webdataset import read_sample_files, select_sample_files
from diptych.data.records import Split
from diptych.errors import InputError

logger = logging.getLogger(__name__)

# A shallow search comes first, because a tree of images can have a directory per patient.
_SEARCH_DEPTHS = 2, 6
_COCO_FILE = re.compile(r"(annotations/)?captions_(train|val|test)\w*\.json")
_CAPTION_STEM = re.compile(r"annotations?|dataset(_coco|_flickr\w+)?|results(_\d+)?|.*captions?|flickr8k\.token")
_DOCUMENTATION_STEM = re.compile(r"(readme|licen[sc]e|requirements).*|dataset_(infos?|dict)|state|\d+_stats")
_ANNOTATION_DIRECTORY = re.compile(r"annotations?|captions|flickr8k_text", re.IGNORECASE)
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class Manifest:
    rows: list[Row]
    source: str
    """The location that gives the same rows when opened again. Empty for a DataFrame."""
    base_directories: list[str]
    """The directories that image paths may be relative to, in order of precedence."""


def open_manifest(source: Any, config: DataConfig) -> Manifest:
    """Read the rows of a DataFrame, a manifest file or a dataset directory.

    Raises:
        InputError: `source` does not exist, is ambiguous, or has no supported format or layout.
    """
    if hasattr(source, "itertuples"):
        return Manifest(convert_dataframe(source), "", [storage.resolve_location(".")])
    location = storage.resolve_location(str(source))
    suffix = split_suffix(location)[1]
    try:
        names = {} if suffix in TABLE_SUFFIXES and suffix != ".parquet" else storage.list_directory(location)
        return _open_directory(location, names, config) if names else _open_file(location, config)
    except (KeyError, TypeError, AttributeError) as error:
        # Only the readers of these layouts index into the structure of a user's file.
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else f"a value has the wrong type ({error})"
        raise InputError(
            f"{location} does not follow the COCO, Karpathy or Recipe1M layout that it resembles: {cause}."
        ) from error


def _open_file(location: str, config: DataConfig) -> Manifest:
    directory = storage.get_parent(location)
    name = posixpath.basename(location)
    if name == "layer1.json":
        return _open_recipe1m(directory, config)
    if not posixpath.splitext(name)[1]:
        raise InputError(f"{location} does not exist or is empty. Give a manifest, or a directory that contains one.")
    rows = read_table(location, name, config)
    if name == "Flickr8k.token.txt":
        rows = _apply_flickr8k_splits(rows, directory, config)
    return Manifest(rows, location, _list_base_directories(directory))


def _open_directory(directory: str, names: Collection[str], config: DataConfig) -> Manifest:
    if "manifest.jsonl" in names:
        return _open_file(f"{directory}/manifest.jsonl", config)
    for stem in "manifest", "metadata":
        matches = sorted(name for name in names if split_suffix(name) in {(stem, suffix) for suffix in TABLE_SUFFIXES})
        if len(matches) > 1:
            raise InputError(f"{directory} contains {' and '.join(matches)}. Give the one to read.")
        if matches:
            return open_manifest(f"{directory}/{matches[0]}", config)
    if "layer1.json" in names:
        return _open_recipe1m(directory, config)

    for depth in _SEARCH_DEPTHS:
        paths = storage.list_files(directory, depth)
        sample_paths = select_sample_files(paths)
        table_paths = _select_tables(directory, [path for path in paths if path not in sample_paths])
        # Beside its directories of samples, img2dataset writes numbered tables that have no images.
        if not all(map(is_image_name, sample_paths)) and all(split_suffix(path)[0].isdecimal() for path in table_paths):
            if depth == _SEARCH_DEPTHS[-1]:
                return _open_sample_files(directory, sample_paths, config)
        elif len(table_paths) == 1 and not _is_shard(table_paths[0]):
            return _open_file(f"{directory}/{table_paths[0]}", config)
        elif table_paths:
            return _open_shards(directory, table_paths, config)
    raise InputError(
        f"{directory} contains no manifest and no known layout. Add manifest.jsonl, or give the manifest's own path."
    )


def _select_tables(directory: str, paths: list[str]) -> list[str]:
    """Return the one table among `paths`, or its parts. Raises InputError if several tables are equally likely."""
    paths_by_rank = defaultdict(list)
    for path in paths:
        if (rank := _rank_table(path)) is not None:
            paths_by_rank[rank].append(path)
    candidates = paths_by_rank[min(paths_by_rank, default=0)]
    if len(candidates) <= 1:
        return candidates
    split_words = {find_split_word(path) for path in candidates} - {None}
    are_parts = (
        split_suffix(candidates[0])[1] in SHARD_SUFFIXES
        or len(split_words) == len(candidates)
        or _COCO_FILE.fullmatch(candidates[0])
    )
    if not are_parts or len(set(map(_get_table_name, candidates))) > 1:
        raise InputError(f"{directory} contains several tables. Give the file itself: {', '.join(candidates[:10])}.")
    return candidates


def _rank_table(path: str) -> int | None:
    """Return the precedence of a file as a directory's table (0 is highest), or None if it cannot be the table."""
    stem, suffix = split_suffix(posixpath.basename(path))
    if suffix not in TABLE_SUFFIXES or _DOCUMENTATION_STEM.fullmatch(stem) or "/_" in f"/{path}":
        return None
    has_split = find_split_word(path) is not None
    conditions = (
        _COCO_FILE.fullmatch(path),
        stem == "metadata" and has_split,
        suffix not in SHARD_SUFFIXES and _CAPTION_STEM.fullmatch(stem) and (has_split or path.count("/") <= 1),
        suffix == ".tar" and re.search(r"\d{3}", stem),  # img2dataset writes a Parquet file beside each shard.
        suffix == ".parquet" or (suffix != ".tar" and "/" not in path),
        suffix == ".tar" or has_split,
    )
    return next((rank for rank, condition in enumerate(conditions) if condition), None)


def _get_table_name(path: str) -> str:
    """Return what the parts of one table have in common: the path without partitions, split, numbers and hashes."""
    stem, suffix = split_suffix(_PARTITION.sub("", path))
    words = [word for word in re.split(r"[\W_]+", stem) if not re.fullmatch(r".*\d.*|[a-f]{4,}|of", word)]
    return " ".join(word for word in words if not match_split(word)) + ("" if suffix not in SHARD_SUFFIXES else suffix)


def _is_shard(path: str) -> bool:
    """Return whether a table is in a subdirectory as a partition or a split, and so relative to the dataset's root."""
    return "/" in path and bool(_PARTITION.search(path) or find_split_word(path))


def _map_split_words(words: set[str | None]) -> dict[str | None, Split | None]:
    """Return the split of each word from the parts' paths. If all parts have the same split, none is declared."""
    splits = {word: match_split(word) if word else None for word in words}
    if set(splits.values()) == {"train", "val"}:
        # Where test is not published, as in COCO, val serves as test by convention.
        return {word: "test" if split == "val" else split for word, split in splits.items()}
    return splits if len(set(splits.values())) > 1 else {}


def _open_sample_files(directory: str, paths: set[str], config: DataConfig) -> Manifest:
    rows = read_sample_files(directory, paths, config)
    words = [find_split_word(posixpath.dirname(row.cells["images"][0])) for row in rows]
    splits = _map_split_words(set(words))
    for row, word in zip(rows, words, strict=True):
        row.cells.setdefault("split", splits.get(word))
    return Manifest(rows, directory, [directory])


def _open_shards(directory: str, paths: list[str], config: DataConfig) -> Manifest:
    """Concatenate tables, with the split that each one's path names and the columns of its Hive partition."""
    split_words = {path: find_split_word(_PARTITION.sub("", path)) for path in paths}
    splits = _map_split_words(set(split_words.values()))
    rows = []
    for number, path in enumerate(paths, 1):
        word = split_words[path]
        partition = {normalize_header(unquote(name)): unquote(value) for name, value in _PARTITION.findall(path)}
        cells: dict[str, Any] = {name: None if value == _NULL_PARTITION else value for name, value in partition.items()}
        if word in splits:
            cells["split"] = splits[word]
        # File names reach MLflow, and a partition's value may be a patient.
        file = f"partition {number}/{posixpath.basename(path)}" if partition else path
        for row in read_table(f"{directory}/{path}", file, config):
            if row.is_blank:
                continue
            row.cells = cells | row.cells
            row.subdirectory = row.subdirectory or ("" if partition else posixpath.dirname(path) or word or "")
            if word in splits and split_suffix(path)[1] == ".tar" and "id" in row.cells:
                row.cells["id"] = f"{word}/{row.cells['id']}"  # The keys of each split start from 0.
            rows.append(row)
    is_one_table = directory.lower().endswith(".parquet") or _PARTITION.search(paths[0])
    base_directories = [storage.get_parent(directory), directory] if is_one_table else _list_base_directories(directory)
    return Manifest(rows, directory, base_directories)


def _list_base_directories(directory: str) -> list[str]:
    is_beside_images = _ANNOTATION_DIRECTORY.fullmatch(posixpath.basename(directory))
    return [directory, storage.get_parent(directory)] if is_beside_images else [directory]


def _apply_flickr8k_splits(rows: list[Row], directory: str, config: DataConfig) -> list[Row]:
    """Keep the images of the published split lists, if those are in `directory`."""
    splits = {
        image: match[1]
        for name in storage.list_directory(directory)
        if (match := re.fullmatch(r"Flickr_8k\.(train|dev|test)Images\.txt", name))
        for image in read_text(f"{directory}/{name}", config).split()
    }
    for row in rows:
        row.cells["split"] = splits.get(row.cells.get("image", ""))
    listed_rows = [row for row in rows if row.cells["split"]] or rows
    if len(listed_rows) < len(rows):
        logger.info(f"Flickr8k: {len(rows) - len(listed_rows):,} captions are in no split list, and are not read.")
    return listed_rows


def _open_recipe1m(directory: str, config: DataConfig) -> Manifest:
    recipes = read_document(f"{directory}/layer1.json", config)
    photos = {recipe["id"]: recipe["images"] for recipe in read_document(f"{directory}/layer2.json", config)}
    # The ingredient lines of layer1.json include quantities. det_ingrs.json has only the names.
    detections = []
    if "det_ingrs.json" in storage.list_directory(directory):
        detections = read_document(f"{directory}/det_ingrs.json", config)
    ingredients = {
        recipe["id"]: [
            item["text"] for item, valid in zip(recipe["ingredients"], recipe["valid"], strict=False) if valid
        ]
        for recipe in detections
    }
    records = (
        {
            "id": recipe["id"],
            "title": recipe["title"],
            "steps": [step["text"] for step in recipe["instructions"]],
            "ingredients": ingredients.get(recipe["id"]),
            "images": [
                "/".join([recipe["partition"], *photo["id"][:4], photo["id"]]) for photo in photos.get(recipe["id"], ())
            ],
            "split": recipe["partition"],
        }
        for recipe in recipes
    )
    rows = [row for row in convert_objects(records, "layer1.json") if row.cells["images"]]
    if len(rows) < len(recipes):
        skipped_count = len(recipes) - len(rows)
        logger.info(f"Recipe1M: {skipped_count:,} of {len(recipes):,} recipes have no photo, and are not read.")
    return Manifest(rows, f"{directory}/layer1.json", [directory])
