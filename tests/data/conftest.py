import json

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def _isolated_home(tmp_path, monkeypatch):
    monkeypatch.setenv("DIPTYCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DIPTYCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("DIPTYCH_GROUP_SECRET", raising=False)


class DatasetDirectory:
    """Writes a small dataset in which no two images are similar."""

    def __init__(self, path):
        self.path = path
        self.image_count = 0

    def write_image(self, name):
        """Write a new random image, and return `name`."""
        self.image_count += 1
        pixels = np.random.default_rng(self.image_count).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC).save(self._prepare_path(name))
        return name

    def generate_reports(self, count=40, start=0):
        """Write images and return valid manifest rows: of every ten, six in train, one in val and three in test."""
        splits = ["train"] * 6 + ["val"] + ["test"] * 3
        return [
            {
                "id": f"r{number:03}",
                "text": f"finding number {number} in the left lobe",
                "images": [self.write_image(f"images/{number}.png")],
                "labels": ["even" if number % 2 == 0 else "odd"],
                "split": splits[number % 10],
            }
            for number in range(start, start + count)
        ]

    def write_manifest(self, rows, name="manifest.jsonl"):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        return self.write_text(name, "\n".join(lines) + "\n")

    def write_text(self, name, text, encoding="utf-8"):
        path = self._prepare_path(name)
        path.write_bytes(text.encode(encoding))
        return path

    def _prepare_path(self, name):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


@pytest.fixture
def dataset_directory(tmp_path):
    (tmp_path / "data set").mkdir()
    return DatasetDirectory(tmp_path / "data set")
