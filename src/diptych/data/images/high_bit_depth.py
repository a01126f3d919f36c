"""PNG, TIFF and JPEG files with more than 8 bits per sample, which Pillow truncates, clips or cannot open."""

import io
import logging
import re
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from diptych.data.limits import check_pixel_count

# tifffile quotes tag values when it finds them malformed.
logging.getLogger("tifffile").propagate = False
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_MAX_16_BIT_VALUE = 65535
_MIN_16_BIT_SPAN = 2**13
_EIGHT_TO_16_BIT_FACTOR = 257
_PNG_SIGNIFICANT_BITS = re.compile(rb"\0\0\0[\x01-\x04]sBIT(.)", re.DOTALL)
_TIFF_PHOTOMETRICS = tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB


def decode_png(content: bytes) -> Image.Image:
    """Decode a 16-bit PNG to 8 bits. The result keeps the file's color profile and EXIF."""
    header = Image.open(io.BytesIO(content), formats=["PNG"])
    check_pixel_count(*header.size)
    # The specification scales samples to 16 bits whatever sBIT says, but some writers leave them unscaled.
    significant_bits = _PNG_SIGNIFICANT_BITS.search(content, 0, content.find(b"IDAT"))
    declared_max = 2 ** significant_bits[1][0] - 1 if significant_bits else None
    samples = np.atleast_3d(imagecodecs.png_decode(content))
    color_count = 3 if samples.shape[2] >= 3 else 1
    if declared_max and samples[..., :color_count].max() > declared_max:
        declared_max = _MAX_16_BIT_VALUE
    image = _build_image(samples, color_count, declared_max)
    image.info = {key: header.info[key] for key in ("icc_profile", "exif") if key in header.info}
    return image


def decode_jpeg(content: bytes, width: int, height: int, bit_count: int) -> Image.Image:
    """Decode a 12-bit or lossless JPEG, whose frame header has the given values, to 8 bits."""
    check_pixel_count(width, height)
    # The buffer bounds the decoded size. imagecodecs accepts any buffer, though its type stub requires an array.
    buffer: Any = bytearray(width * height * 3 * 2)
    samples = np.atleast_3d(imagecodecs.jpeg8_decode(content, out=buffer))
    return _build_image(samples, samples.shape[2], 2**bit_count - 1 if bit_count < 16 else None)


def read_tiff_size(content: bytes) -> tuple[int, int]:
    """Return the width and height of a TIFF's first page."""
    page = tifffile.TiffFile(io.BytesIO(content)).pages.first
    return page.imagewidth, page.imagelength


def decode_tiff(content: bytes, min_bit_count: int) -> Image.Image | None:
    """Decode a TIFF's first page to 8 bits. Returns None unless it is gray or RGB, with `min_bit_count` or more."""
    page = tifffile.TiffFile(io.BytesIO(content)).pages.first
    bit_count = int(np.max(page.bitspersample))
    if page.photometric not in _TIFF_PHOTOMETRICS or bit_count < min_bit_count:
        return None
    check_pixel_count(page.imagewidth, page.imagelength * page.imagedepth * -(-page.samplesperpixel // 4))
    # The axes are planes, depth, height, width and interleaved samples.
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.concatenate(list(planes), axis=2)
    color_count = 3 if page.photometric == tifffile.PHOTOMETRIC.RGB else 1
    has_alpha = bool(page.extrasamples) and page.extrasamples[0] != tifffile.EXTRASAMPLE.UNSPECIFIED
    declared_max = None
    if samples.dtype.kind == "u":
        declared_max = int(np.max(page.tags.valueof("MaxSampleValue", page.tags.valueof("SMaxSampleValue", 0))))
        # Writers often set MaxSampleValue to the container's maximum, which declares nothing.
        if not samples[..., :color_count].max() <= declared_max < 2**bit_count - 1:
            declared_max = 2**bit_count - 1 if bit_count < 16 else None
    is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
    image = _build_image(samples[..., : color_count + has_alpha], color_count, declared_max, is_inverted)
    image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def _build_image(
    samples: np.ndarray, color_count: int, declared_max: int | None, is_inverted: bool = False
) -> Image.Image:
    """Rescale (H, W, C) samples to 8 bits. A channel after the first `color_count` is alpha."""
    colors = samples[..., :color_count]
    low, high = (0, declared_max) if declared_max else _infer_range(colors)
    channels = (np.nan_to_num(colors.astype(np.float32), nan=low, posinf=high, neginf=low) - low) / (high - low or 1)
    if is_inverted:
        channels = 1 - channels
    if samples.shape[2] > color_count:
        alpha = samples[..., color_count:]
        # Opacity has the colors' range in some files, and the container's in others.
        channels = np.concatenate([channels, alpha / np.float32(max(high, alpha.max(), 1))], axis=2)
    pixels = np.rint(np.clip(channels, 0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _infer_range(values: np.ndarray) -> tuple[float, float]:
    """Return the type's range if the values use it, and otherwise their minimum and maximum."""
    finite_values = values[np.isfinite(values)]
    if not finite_values.size:
        return 0, 1
    low = float(finite_values.min())
    high = float(finite_values.max())
    if values.dtype.kind == "f" and low >= 0 and high <= 1:
        return 0, 1
    if values.dtype.kind == "u" and values.itemsize == 2:
        # A detector's 10 to 15 bits leave the top bit unused, or span a small part of the range around an offset.
        uses_16_bits = high > _MAX_16_BIT_VALUE / 2 and high - low >= _MIN_16_BIT_SPAN
        if uses_16_bits or low == high or not (values % _EIGHT_TO_16_BIT_FACTOR).any():
            return 0, _MAX_16_BIT_VALUE
    return low, high
