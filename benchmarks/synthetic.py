"""Generated inputs for the benchmarks that need no download."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

# Loaded by path, because the tests are not an installed package.
tiny_models = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests/support/tiny_models.py")))


def write_random_image(path: Path, rng: np.random.Generator, image_size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).resize((image_size, image_size)).save(path)


def generate_words(rng: np.random.Generator, word_count: int) -> list[str]:
    return ["".join(letters) for letters in rng.choice(list("abcdefghijklmnop"), (word_count, 6))]
