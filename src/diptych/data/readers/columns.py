"""Maps a table's columns to record fields."""

import functools
import re
import unicodedata
from collections.abc import Collection

from diptych.config.data import DataConfig
from diptych.data.readers.groups import is_group_name
from diptych.data.records import Split
from diptych.errors import BadDataError, InputError

# An alias is used only if no column has the field's own name.
_ALIASES = {
    "id": "record_id recipe_id exam_id 编号",
    "images": "image image_path image_paths image_file image_files file_name file_names filename photo photos 图片",
    "text": "caption captions report sentence findings 文本 报告",
    "steps": "step step_text instructions instruction directions 步骤",
    "title": "标题",
    "labels": "label class category categories 标签 类别",
    "ingredients": "ingredient 食材",
    "image_ingredients": "",
    "group": "group_id patient patient_id patientid patient_no patient_number subject_id mrn 患者id 患者编号",
    "split": "partition subset",
    "position": "step_number step_num step_no step_index step_order image_index image_number order sequence",
}
# Less specific names, in order of precedence. One is used only if the field has no other column.
_FALLBACK_ALIASES = {
    "images": "image_name image_filename img img_path img_name image_bytes jpg jpeg png webp",
    "text": "sentences comment txt raw",
    "id": "uid image_id img_id imgid key",
    "position": "caption_number caption_index comment_number",
}
CAPTION_NUMBER_COLUMNS = frozenset(_FALLBACK_ALIASES["position"].split())
_SPLIT_ALIASES: dict[Split, str] = {
    "train": "train training restval 训练 训练集",
    "val": "val valid validation validate dev 验证 验证集",
    "test": "test testing 测试 测试集",
}
_SPLIT_BY_ALIAS = {alias: split for split, aliases in _SPLIT_ALIASES.items() for alias in aliases.split()}
_FIELD_BY_FALLBACK = {name: field for field, aliases in _FALLBACK_ALIASES.items() for name in aliases.split()}
_FIELD_BY_NAME = {name: field for field, aliases in _ALIASES.items() for name in (field, *aliases.split())}
_NUMBERED_COLUMN = re.compile(r"(image|photo|step|label|ingredient)s?_?(\d+)")


@functools.lru_cache(maxsize=4096)
def normalize_header(header: str) -> str:
    """Case-fold `header`, and replace each run of white space, hyphens and underscores with one underscore."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "_", unicodedata.normalize("NFKC", header).casefold()).strip("_")


def is_ignored(name: str, config: DataConfig) -> bool:
    """Return whether `data.ignore_columns` lists the column with this normalized name."""
    return name in map(normalize_header, config.ignore_columns)


def match_split(name: str) -> Split | None:
    """Return the split that a name such as "Training set" means, or None."""
    return _SPLIT_BY_ALIAS.get(normalize_header(name).removesuffix("set").rstrip("_."))


def find_split_word(path: str) -> str | None:
    """Return the last word of `path` that names a split, in lowercase, or None."""
    return next((word for word in reversed(re.findall(r"[^\W\d_]+", path.lower())) if match_split(word)), None)


def match_field(name: str, config: DataConfig, use_fallbacks: bool = True) -> str | None:
    """Return the field that a column with the normalized header `name` could contain, or None."""
    for field, column in config.columns.items():
        if normalize_header(column) == name:
            return field
    if is_ignored(name, config):
        return None
    numbered = _NUMBERED_COLUMN.fullmatch(name)
    return _FIELD_BY_NAME.get(numbered[1] if numbered else name) or (
        _FIELD_BY_FALLBACK.get(name) if use_fallbacks else None
    )


def assign_columns(names: Collection[str], config: DataConfig, file: str) -> dict[str, list[str]]:
    """Return each field's column, or its numbered columns (`image_1`, `image_2`) in order.

    Raises:
        InputError: `names` lacks a required column, or has several for one field. The message names `file`.
    """
    assigned: dict[str, list[str]] = {}
    field: str
    for field, column in config.columns.items():
        if normalize_header(column) not in names:
            raise build_missing_column_error(
                f'{file} has no column "{column}", which data.columns.{field} names.', names
            )
        assigned[field] = [normalize_header(column)]
    flag_columns = list(map(normalize_header, config.label_flags))
    if flag_columns and set(flag_columns) <= set(names):
        assigned["labels"] = flag_columns
    available = [name for name in names if [name] not in assigned.values() and not is_ignored(name, config)]
    for field in _ALIASES:
        if field in assigned:
            continue
        candidates = (
            [field]
            if field in available
            else [name for name in available if match_field(name, config, use_fallbacks=False) == field]
        )
        numbers = {name: int(match[2]) for name in candidates if (match := _NUMBERED_COLUMN.fullmatch(name))}
        if len(candidates) > 1 and len(numbers) < len(candidates):
            raise InputError(
                f"{file} has several candidate columns for the {field}: {', '.join(candidates)}. "
                f"Name one with data.columns.{field}."
            )
        if candidates:
            assigned[field] = sorted(candidates, key=lambda name: numbers.get(name, 0))
    # If several columns identify the patient, validation reports `possible_group_column`.
    group_columns = list(filter(is_group_name, available))
    if "group" not in assigned and len(group_columns) == 1:
        assigned["group"] = group_columns
    for field, aliases in _FALLBACK_ALIASES.items():
        # The id of an imagefolder table is its `file_name`, and steps take the place of a text.
        is_covered = (field == "text" and "steps" in assigned) or (
            field == "id" and bool({"file_name", "file_names"} & set(names))
        )
        if (
            field not in assigned
            and not is_covered
            and (name := next((alias for alias in aliases.split() if alias in available), None))
        ):
            assigned[field] = [name]
    if "file_name" in available and assigned.get("images") == ["images"]:
        assigned.setdefault("id", ["file_name"])
    if config.image_suffix and "id" in assigned:
        assigned.setdefault("images", assigned["id"])
    if flag_columns and "labels" not in assigned:
        raise build_missing_column_error(
            f"{file} has no labels column, and not all columns of data.label_flags.", names
        )
    if not assigned.keys() & {"images", "text", "steps"}:
        raise build_missing_column_error(
            f"{file} has no images, text or steps column. Name them in data.columns or, with no header, data.header.",
            names,
        )
    return assigned


def build_missing_column_error(message: str, names: Collection[str]) -> BadDataError:
    """Build an error that follows `message` with the table's column `names`."""
    # The names are private: in a headerless table, they are a record's cells.
    return BadDataError(f"{message} It has: {', '.join(name[:40] for name in list(names)[:30])}.", message)
