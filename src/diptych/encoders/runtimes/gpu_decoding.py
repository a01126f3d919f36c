"""Decode and resize JPEGs on the GPU. Other formats, augmented images and failures fall back to `load_pixels`."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from diptych.data.images.decoding import count_plain_jpeg_pixels, read_image_bytes
from diptych.encoders.preprocessing import AugmentedImage, load_pixels

# Bounds each thread's memory, at 3 bytes per pixel. A larger JPEG goes to libjpeg, which downscales as it decodes.
_MAX_BATCH_PIXELS = 16_000_000
_INTERPOLATION_MODES = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}


def load_pixels_on_device(
    device: torch.device, items: Sequence[AugmentedImage], image_size: int, resample: Image.Resampling
) -> Tensor:
    """Return `load_pixels` of each item, up to rounding. Shape: (len(items), image_size, image_size, 3), uint8."""
    from torchcodec.decoders import decode_jpeg

    pixels: dict[int, Tensor] = {}
    if mode := _INTERPOLATION_MODES.get(resample):
        for batch in _batch_plain_jpegs(items):
            with suppress(RuntimeError):
                images = decode_jpeg(list(batch.values()), device=device)
                pixels.update(zip(batch, (_resize_image(image, image_size, mode) for image in images), strict=True))
    for index, item in enumerate(items):
        if index not in pixels:
            pixels[index] = torch.from_numpy(load_pixels(item, image_size, resample).copy()).to(device)
    return torch.stack([pixels[index] for index in range(len(items))])


def _batch_plain_jpegs(items: Sequence[AugmentedImage]) -> list[dict[int, bytes]]:
    """Return the files that the GPU can decode, by index in `items`, in batches of at most `_MAX_BATCH_PIXELS`."""
    batches: list[dict[int, bytes]] = []
    remaining_pixels = 0
    for index, item in enumerate(items):
        if item.augmentation_index:
            continue
        content = read_image_bytes(item.image)
        pixel_count = count_plain_jpeg_pixels(content)
        if not 0 < pixel_count <= _MAX_BATCH_PIXELS:
            continue
        if pixel_count > remaining_pixels:
            batches.append({})
            remaining_pixels = _MAX_BATCH_PIXELS
        batches[-1][index] = content
        remaining_pixels -= pixel_count
    return batches


def _resize_image(image: Tensor, image_size: int, mode: str) -> Tensor:
    resized = interpolate(image[None].float(), (image_size, image_size), mode=mode, antialias=True)
    return resized[0].round().clamp(0, 255).byte().permute(1, 2, 0)
