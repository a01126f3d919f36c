"""The image decoder for training, embedding and serving. Its output matches what an image viewer displays."""

import functools
import hashlib
import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike, fspath

import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin, UnidentifiedImageError

from diptych.data import storage
from diptych.data.embedded_images import read_image_content
from diptych.data.limits import MAX_IMAGE_BYTES, MAX_PIXELS, BadImageError, check_pixel_count
from diptych.data.records import ImageRef
from diptych.errors import BadDataError, InputError

DECODER_VERSION = 2
"""See `decoder_versions`."""
MAX_FRAME_COUNT = 8

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_BIT_DEPTH_OFFSET = 24
_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
# The first tag of a DICOM file without a preamble is one of the first of group 0002 or 0008.
_DICOM_FIRST_TAG = re.compile(rb"[\x02\x08]\0[\0-\x18]\0")
_HIGH_PRECISION_JPEG_HEADER = re.compile(rb"\xff[\xc1-\xc3]\0[\x0b\x11]([\x09-\x10].{4})", re.DOTALL)
# Pillow supports many more formats, and some (EPS) start external programs.
_FORMATS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is below Pillow's threshold, so every image that it would warn about is rejected.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Image editors write metadata chunks above Pillow's default limit of 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


def build_image_error(location: str, predicate: str) -> BadDataError:
    """Build the error "LOCATION PREDICATE", whose public message omits the location."""
    return BadDataError(f"{location or 'The image'} {predicate}", f"An image {predicate}")


def reference_image_file(path: str | PathLike[str]) -> ImageRef:
    """Hash the image file at a path or URL. Raises InputError if it does not exist or is too large."""
    location = storage.resolve_location(fspath(path))
    try:
        return ImageRef(hashlib.sha256(read_image_content(location)).hexdigest(), location)
    except FileNotFoundError:
        raise InputError(f"{location} does not exist. Give the path of an image file.") from None


def reference_image_bytes(content: bytes) -> ImageRef:
    """Hash an uploaded image file, keeping its content in memory. Raises InputError if it is too large."""
    if len(content) > MAX_IMAGE_BYTES:
        raise InputError(f"The image has {len(content):,} bytes, and the limit is {MAX_IMAGE_BYTES:,}.")
    return ImageRef(hashlib.sha256(content).hexdigest(), content=content)


def read_image_bytes(image: ImageRef) -> bytes:
    """Return the content of `image`, verified against its hash, so that a model trains only on its recorded data.

    Raises:
        BadDataError: The file was removed or changed after it was hashed.
    """
    if image.content is not None:
        return image.content
    suffix = "after the data was read. Run the command again when nothing is writing to the dataset."
    try:
        content = read_image_content(image.location)
    except FileNotFoundError:
        raise build_image_error(image.location, f"was removed {suffix}") from None
    if hashlib.sha256(content).hexdigest() != image.sha256:
        raise build_image_error(image.location, f"changed {suffix}")
    return content


def load_image(image: ImageRef, min_size: int | None = None) -> Image.Image:
    """Read, verify and decode `image`, as `decode_image` does. Raises BadDataError if any of these fails."""
    with name_image_in_errors(image):
        return decode_image(read_image_bytes(image), min_size)


@contextmanager
def name_image_in_errors(image: ImageRef) -> Iterator[None]:
    """Convert a BadImageError to a BadDataError that names the location of `image`."""
    try:
        yield
    except BadImageError as error:
        raise build_image_error(image.location, f"{error}.") from error


def decode_image(content: bytes, min_size: int | None = None, decoder_version: int = DECODER_VERSION) -> Image.Image:
    """Decode an image file to 8-bit sRGB, with its EXIF orientation applied and transparency composited onto white.

    Args:
        content: The file's bytes. The format is detected from them. Of a cine loop, the middle frame is decoded.
        min_size: If given, a JPEG may be downscaled while decoding, but neither dimension to less than this.
        decoder_version: The version to reproduce. For a file that it rejected, the current one is used.

    Raises:
        BadImageError: The format is not supported, the file is damaged, or it exceeds `MAX_PIXELS`.
    """
    (image,) = decode_frames(content, min_size, decoder_version, max_frame_count=1)
    return image


def decode_frames(
    content: bytes,
    min_size: int | None = None,
    decoder_version: int = DECODER_VERSION,
    max_frame_count: int = MAX_FRAME_COUNT,
) -> Iterator[Image.Image]:
    """Yield up to `max_frame_count` evenly spaced frames of a DICOM file, or any other image. See `decode_image`."""
    if _is_dicom(content):
        from diptych.data.images.dicom import decode_dicom

        yield from decode_dicom(content, max_frame_count if decoder_version > 1 else 1, decoder_version)
        return
    with _translate_decoder_errors(content):
        image = _decode_raster(content, min_size, decoder_version)
        transpose = _get_exif_transpose(image)
        image = _convert_to_srgb(image if transpose is None else image.transpose(transpose))
    yield image


def depends_on_decoder_version(content: bytes) -> bool:
    """Return whether two decoder versions may give different pixels for a file."""
    return _is_dicom(content) or _is_16_bit_png(content) or content.startswith(_TIFF_SIGNATURES)


def count_pixels(content: bytes) -> int:
    """Return an upper bound on the pixel count of `decode_frames`, reading only the header. Raises BadImageError."""
    if _is_dicom(content):
        from diptych.data.images.dicom import count_dicom_pixels

        return count_dicom_pixels(content, MAX_FRAME_COUNT)
    with _translate_decoder_errors(content):
        width, height = _read_size(content)
    check_pixel_count(width, height)
    return width * height


def count_plain_jpeg_pixels(content: bytes) -> int:
    """Return the pixel count of a complete JPEG that needs no rotation or color conversion, and otherwise 0."""
    with suppress(BadImageError), _translate_decoder_errors(content):
        if content.startswith(b"\xff\xd8") and content.endswith(b"\xff\xd9") and not _is_dicom(content):
            image = _open_image(content)
            profile = image.info.get("icc_profile")
            # Adobe's marker can declare that the channels are not the usual luma and chroma.
            has_standard_channels = image.format == "JPEG" and image.mode in ("RGB", "L") and "adobe" not in image.info
            if (
                has_standard_channels
                and _get_exif_transpose(image) is None
                and not (profile and _build_srgb_transform(profile, "RGB"))
            ):
                return image.width * image.height
    return 0


def _is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM" or _DICOM_FIRST_TAG.match(content) is not None


def _is_16_bit_png(content: bytes) -> bool:
    return content.startswith(_PNG_SIGNATURE) and content.startswith(b"\x10", _PNG_BIT_DEPTH_OFFSET)


@contextmanager
def _translate_decoder_errors(content: bytes) -> Iterator[None]:
    try:
        yield
    except (BadImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        if content.startswith(b"version https://git-lfs"):
            raise BadImageError("is a Git LFS pointer and not the image; run `git lfs pull`") from None
        if content.startswith((b"\xff\xd8\xff\xf7", b"\xff\xd8\xff\xe8")):
            raise BadImageError("is a JPEG-LS image, which is supported only within DICOM") from None
        if content.startswith((b"\xff\xd8", _PNG_SIGNATURE, *_TIFF_SIGNATURES)):
            raise BadImageError("has a header that is truncated or damaged, or of an unsupported variant") from None
        raise BadImageError("is not a JPEG, PNG, WebP, AVIF, TIFF, BMP, GIF, HEIC or DICOM image") from None
    except Image.DecompressionBombError:
        raise BadImageError(f"has more pixels than the limit of {MAX_PIXELS:,}") from None
    except Exception as error:  # Decoders raise nearly every kind of exception on damaged input.
        raise BadImageError(f"is truncated or damaged ({str(error).strip()})") from error


def _decode_raster(content: bytes, min_size: int | None, decoder_version: int) -> Image.Image:
    """Decode a file other than DICOM, in its own orientation and color space."""
    if decoder_version > 1 and depends_on_decoder_version(content):
        from diptych.data.images.high_bit_depth import decode_png, decode_tiff

        if image := decode_png(content) if _is_16_bit_png(content) else decode_tiff(content, min_bit_count=9):
            return image
    try:
        image = _open_image(content)
        check_pixel_count(*image.size)
        if min_size and image.format in ("JPEG", "MPO"):
            # libjpeg scales by 1/2, 1/4 or 1/8 as it decodes, which skips most of the work.
            image.draft(None, (min_size, min_size))
        image.load()
    except OSError:
        from diptych.data.images.high_bit_depth import decode_jpeg, decode_tiff

        # Pillow lacks some of TIFF's compressions and sample layouts, and JPEG with more than 8 bits.
        if content.startswith(_TIFF_SIGNATURES) and (image := decode_tiff(content, min_bit_count=1)):
            return image
        if header := _read_high_precision_jpeg_header(content):
            return decode_jpeg(content, *header)
        raise
    return image


def _read_size(content: bytes) -> tuple[int, int]:
    try:
        return _open_image(content).size
    except UnidentifiedImageError:
        from diptych.data.images.high_bit_depth import read_tiff_size

        if content.startswith(_TIFF_SIGNATURES):
            return read_tiff_size(content)
        if header := _read_high_precision_jpeg_header(content):
            return header[:2]
        raise


def _read_high_precision_jpeg_header(content: bytes) -> tuple[int, int, int] | None:
    """Return the width, height and bit count of a JPEG with more than 8 bits, or None for any other file."""
    match = _HIGH_PRECISION_JPEG_HEADER.search(content) if content.startswith(b"\xff\xd8") else None
    return struct.unpack(">BHH", match[1])[::-1] if match else None


def _open_image(content: bytes) -> Image.Image:
    if content[4:8] != b"ftyp":
        return Image.open(io.BytesIO(content), formats=_FORMATS)
    import pillow_heif

    pillow_heif.register_heif_opener()
    return Image.open(io.BytesIO(content), formats=["AVIF", "HEIF"])


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    # Not ImageOps.exif_transpose, which writes the EXIF back and fails on some cameras' tags.
    try:
        return _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except SyntaxError:
        return None  # Image viewers also ignore damaged EXIF.


def _convert_to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _convert_to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _build_srgb_transform(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {}
    return image


def _convert_to_eight_bits(image: Image.Image) -> Image.Image:
    """Rescale a 16-bit, 32-bit or floating-point grayscale image as decoder version 1 does."""
    values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    low = 0.0
    high = 1.0 if image.mode == "F" else 65535.0
    # 32-bit and floating-point files declare no range, so viewers apply min-max scaling.
    if image.mode == "I" or values.min() < low or values.max() > high:
        low = float(values.min())
        high = float(values.max())
    gray = np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8)
    if "transparency" in image.info:
        gray[values == image.info["transparency"]] = 255
    return Image.fromarray(gray)


@functools.lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in (source_profile.profile.profile_description or ""):
            return None
        # Without its one-pixel cache, a transform can be shared by threads.
        return ImageCms.buildTransform(
            source_profile, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None  # Image viewers also ignore a profile that is damaged or for another color space.
