"""The GPU decoding path, run on the CPU and compared with `load_pixels`."""

import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageCms

from diptych.data.images.decoding import count_plain_jpeg_pixels, reference_image_bytes
from diptych.encoders.preprocessing import AugmentedImage, load_pixels
from diptych.encoders.runtimes import gpu_decoding
from diptych.errors import InputError

CPU = torch.device("cpu")
IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)).resize((90, 60))


def serialize_image(mode="RGB", file_format="JPEG", **options):
    buffer = io.BytesIO()
    IMAGE.convert(mode).save(buffer, file_format, **options)
    return buffer.getvalue()


def serialize_rotated_jpeg():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return serialize_image(exif=exif)


JPEG = serialize_image()
TRUNCATED_JPEG = JPEG[:-200]
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PLAIN_JPEGS = [JPEG, serialize_image("L"), serialize_image(progressive=True), serialize_image(icc_profile=SRGB_PROFILE)]
FALLBACK_FILES = [
    serialize_rotated_jpeg(),
    serialize_image("CMYK"),
    serialize_image(keep_rgb=True),
    serialize_image("RGBA", "PNG"),
    JPEG + b"trailing data",
]


def test_only_decoder_independent_jpegs_are_plain():
    assert list(map(count_plain_jpeg_pixels, PLAIN_JPEGS)) == [90 * 60] * len(PLAIN_JPEGS)
    assert not any(map(count_plain_jpeg_pixels, [*FALLBACK_FILES, TRUNCATED_JPEG, b"\xff\xd8\xff\xd9", b""]))


@pytest.mark.parametrize("resample", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS])
@pytest.mark.parametrize("max_batch_pixels", [100, 2 * 90 * 60, 10**6])
def test_pixels_match_cpu_loader(resample, max_batch_pixels, monkeypatch):
    monkeypatch.setattr(gpu_decoding, "_MAX_BATCH_PIXELS", max_batch_pixels)
    images = map(reference_image_bytes, FALLBACK_FILES + PLAIN_JPEGS)
    items = [AugmentedImage(image, augmentation_index) for image in images for augmentation_index in (0, 1)]
    expected = np.stack([load_pixels(item, 48, resample) for item in items])
    actual = gpu_decoding.load_pixels_on_device(CPU, items, 48, resample)
    assert np.abs(actual.numpy().astype(int) - expected).max() <= 2


def test_plain_jpegs_bypass_cpu_loader(monkeypatch):
    monkeypatch.delattr(gpu_decoding, "load_pixels")
    items = [AugmentedImage(reference_image_bytes(content)) for content in PLAIN_JPEGS]
    pixels = gpu_decoding.load_pixels_on_device(CPU, items, 48, Image.Resampling.BILINEAR)
    assert pixels.shape == (len(PLAIN_JPEGS), 48, 48, 3)


def test_truncated_jpeg_raises_cpu_loader_error():
    items = [AugmentedImage(reference_image_bytes(content)) for content in (JPEG, TRUNCATED_JPEG)]
    with pytest.raises(InputError, match="truncated or damaged"):
        gpu_decoding.load_pixels_on_device(CPU, items, 48, Image.Resampling.BILINEAR)
