"""Synthetic datasets for the demo and for tests. Scores on them say nothing about performance on real data.

A record depends only on the seed and its index, so a larger sample contains every smaller one.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from diptych.data.sample.recipes import generate_recipe
from diptych.data.sample.ultrasound import generate_exam
from diptych.utils.files import write_atomically

_RecordGenerator = Callable[[int, np.random.Generator, int], tuple[dict[str, Any], list[Image.Image]]]

# Each split is assigned four consecutive records at a time, which balances the four classes within it.
_SPLIT_CYCLE = "train", "val", "test", "train", "train", "train", "test", "train", "train", "train"


def write_report_sample(folder: Path, records: int = 240, seed: int = 0, size: int = 128) -> Path:
    """Write ultrasound-like phantoms with Chinese and English reports, in four classes.

    Args:
        folder: The output directory, which receives `manifest.jsonl` and `images/`.
        records: The number of records.
        seed: The random seed.
        size: The width and height of each image, in pixels.

    Returns:
        The output directory.
    """
    return _write_sample(folder, "phantom", generate_exam, records, seed, size)


def write_procedure_sample(folder: Path, records: int = 160, seed: int = 0, size: int = 96) -> Path:
    """Write recipes of three to five ordered steps, with an image of each. See `write_report_sample`."""
    return _write_sample(folder, "recipe", generate_recipe, records, seed, size)


def _write_sample(
    directory: Path, id_prefix: str, generate_record: _RecordGenerator, record_count: int, seed: int, image_size: int
) -> Path:
    (directory / "images").mkdir(parents=True, exist_ok=True)
    with (
        write_atomically(directory / "manifest.jsonl") as temporary_path,
        temporary_path.open("w", encoding="utf-8") as manifest,
    ):
        for index in range(record_count):
            record_id = f"{id_prefix}-{index:04}"
            fields, images = generate_record(index, np.random.default_rng([seed, index]), image_size)
            paths = [f"images/{record_id}_{image_index}.jpg" for image_index in range(len(images))]
            for image, path in zip(images, paths, strict=True):
                image.save(directory / path, quality=90)
            split = _SPLIT_CYCLE[index // 4 % len(_SPLIT_CYCLE)]
            row = {"id": record_id, **fields, "images": paths, "split": split}
            manifest.write(json.dumps(row, ensure_ascii=False) + "\n")
    return directory
