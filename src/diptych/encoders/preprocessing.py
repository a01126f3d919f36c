"""Image resizing, deterministic augmentation and normalization."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from diptych.data.images.decoding import DECODER_VERSION, decode_frames, name_image_in_errors, read_image_bytes
from diptych.data.records import ImageRef

_MIN_CROP_SCALE = 0.65


class AugmentedImage(NamedTuple):
    """An image with one of its augmentations. They are deterministic, so that their features can be cached."""

    image: ImageRef
    augmentation_index: int = 0
    """0 is the unaugmented image. Any other value seeds a random resized crop."""
    flips: bool = False
    """Whether odd augmentation indices also flip the image horizontally."""
    decoder_version: int | None = None
    """Set by `EncoderSet`. None is the current version, for a file that every version decodes in the same way."""

    @property
    def view_key(self) -> str:
        """The file's hash and the augmentation."""
        if self.augmentation_index == 0:
            return self.image.sha256
        return f"{self.image.sha256}/{self.augmentation_index}/{self.flips}"

    @property
    def cache_key(self) -> str:
        return self.view_key if self.decoder_version in (None, 1) else f"{self.view_key}/v{self.decoder_version}"

    @property
    def may_have_frames(self) -> bool:
        """Whether `load_frames` may return more than one frame."""
        return self.decoder_version not in (None, 1)


def load_frames(item: AugmentedImage, image_size: int, resample: Image.Resampling) -> np.ndarray:
    """Decode, augment and resize an image, or each sampled frame of a cine loop with the same augmentation.

    There is no center crop, because a finding can lie at a scan's edge.

    Returns:
        Shape (frames, image_size, image_size, 3), uint8.
    """
    with name_image_in_errors(item.image):
        frames = decode_frames(read_image_bytes(item.image), image_size, item.decoder_version or DECODER_VERSION)
        return np.stack([_augment_and_resize(frame, item, image_size, resample) for frame in frames])


def load_pixels(item: AugmentedImage, image_size: int, resample: Image.Resampling) -> np.ndarray:
    """Return one frame of `load_frames`: the middle one, or another one for each augmentation index."""
    frames = load_frames(item, image_size, resample)
    return frames[(len(frames) // 2 + item.augmentation_index) % len(frames)]


def _augment_and_resize(
    image: Image.Image, item: AugmentedImage, image_size: int, resample: Image.Resampling
) -> np.ndarray:
    if item.augmentation_index == 0:
        return np.asarray(image.resize((image_size, image_size), resample))
    rng = random.Random(item.view_key)
    # Width and height are sampled independently, which also varies the aspect ratio.
    width = image.width * rng.uniform(_MIN_CROP_SCALE, 1)
    height = image.height * rng.uniform(_MIN_CROP_SCALE, 1)
    left = rng.uniform(0, image.width - width)
    top = rng.uniform(0, image.height - height)
    crop_box = (left, top, min(left + width, image.width), min(top + height, image.height))
    pixels = np.asarray(image.resize((image_size, image_size), resample, crop_box))
    return pixels[:, ::-1] if item.flips and item.augmentation_index % 2 else pixels


class NormalizeImage(torch.nn.Module):
    """Normalizes each channel inside the network, so that batches reach the device as uint8 instead of float.

    Shapes: (B, H, W, 3) uint8 -> (B, 3, H, W).
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean = torch.nn.Buffer(255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.std = torch.nn.Buffer(255 * torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) / self.std
