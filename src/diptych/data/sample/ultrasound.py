"""Generates synthetic ultrasound exams: a phantom image, and the report that describes it."""

from typing import Any

import numpy as np
from PIL import Image

# Each phrase as (English, Chinese). None depends on laterality, so a horizontal flip preserves its meaning.
_FINDINGS = {
    "cyst": ("anechoic cyst{} with posterior enhancement", "无回声囊肿，后方回声增强"),
    "nodule": ("hyperechoic solid nodule{} with smooth margins", "高回声实性结节，边界清晰"),
    "calcification": ("bright calcification{} with acoustic shadowing", "强回声钙化，后方伴声影"),
    "ring": ("ring lesion{} with dark centre and bright rim", "环状病灶，中心低回声"),
}
_COUNTS = ("One", "一个"), ("Two", "两个"), ("Three", "三个")
_SIZES = ("small", "较小"), ("large", "较大")
_DEPTHS = ("superficial", "浅部"), ("deep", "深部")
_TEXTURES = ("fine", "细密"), ("coarse", "粗糙")
_BANDS = ("No fascial band is seen", "未见筋膜带"), ("A fascial band crosses the field", "可见筋膜带")


def generate_exam(index: int, rng: np.random.Generator, image_size: int) -> tuple[dict[str, Any], list[Image.Image]]:
    """Return the manifest fields of the exam `index`, and its one image."""
    label = list(_FINDINGS)[index % len(_FINDINGS)]
    count, large, deep, coarse, band = rng.integers([3, 2, 2, 2, 2]).tolist()
    phrases = _COUNTS[count], _SIZES[large], _FINDINGS[label], _DEPTHS[deep], _TEXTURES[coarse], _BANDS[band]
    english, chinese = zip(*phrases, strict=True)
    if rng.random() < 0.5:
        text = "Synthetic phantom. {} {} {}, in the {} layer. The background is {}. {}.".format(*english)
        text = text.format("s" if count else "")
    else:
        text = "合成 phantom 图像。{3}可见{0}{1}的{2}。背景回声{4}。{5}。".format(*chinese)
    fields = {"text": text, "labels": [label], "group": f"subject-{index // 2:04}"}
    return fields, [_draw_phantom(rng, image_size, label, count + 1, large, deep, coarse, band)]


def _draw_phantom(
    rng: np.random.Generator, image_size: int, label: str, count: int, large: int, deep: int, coarse: int, band: int
) -> Image.Image:
    y, x = np.mgrid[:image_size, :image_size] / image_size
    echo = 0.42 - 0.1 * y + 0.08 * _generate_noise(rng, 9, image_size)
    if band:
        echo += 0.45 * np.exp(-(((y - 0.5 - rng.uniform(-0.1, 0.1) * (x - 0.5)) / 0.025) ** 2))
    radius = 0.125 if large else 0.07
    for center_x in rng.permutation([0.22, 0.5, 0.78])[:count]:
        offset_x = x - center_x - rng.uniform(-0.02, 0.02)
        offset_y = y - (0.72 if deep else 0.26) - rng.uniform(-0.04, 0.04)
        distance = np.hypot(offset_x, offset_y) / radius
        posterior_mask = (abs(offset_x) < 0.8 * radius) & (offset_y > 0)
        if label == "cyst":
            echo[posterior_mask] *= 1.4
            echo[distance < 1] = 0.02
        elif label == "nodule":
            echo[distance < 1] = 0.85
        elif label == "calcification":
            echo[posterior_mask] *= 0.15
            echo[(distance < 1) & (abs(offset_y) < 0.4 * radius)] = 1.2
        else:
            echo[distance < 1] = 1.0
            echo[distance < 0.6] = 0.08
    speckle = 1 + 0.22 * _generate_noise(rng, image_size // (5 if coarse else 1), image_size)
    sector = abs(x - 0.5) < 0.4 + 0.25 * y
    return Image.fromarray((255 * np.clip(echo * speckle * sector, 0, 1)).astype(np.uint8))


def _generate_noise(rng: np.random.Generator, grid_size: int, image_size: int) -> np.ndarray:
    grid = Image.fromarray(rng.standard_normal((grid_size, grid_size), np.float32))
    return np.asarray(grid.resize((image_size, image_size), Image.Resampling.BICUBIC))
