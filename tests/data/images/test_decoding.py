import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from diptych.data import limits
from diptych.data.images.decoding import (
    count_pixels,
    decode_image,
    load_image,
    reference_image_bytes,
    reference_image_file,
)
from diptych.errors import InputError

RED = (255, 0, 0)
GREEN = (0, 255, 0)
BLUE = (0, 0, 255)
WHITE = (255, 255, 255)
QUADRANTS = Image.fromarray(np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8)).resize(
    (96, 64), Image.Resampling.NEAREST
)


def encode_image(image, file_format, **options):
    pillow_heif.register_heif_opener()
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def load_from_bytes(content, min_size=None):
    image = load_image(reference_image_bytes(content), min_size)
    assert image.mode == "RGB"
    return image


def assert_images_close(image, expected, tolerance=6):
    """Compare the center of each quadrant, which lossy formats preserve."""
    assert image.size == expected.size
    for x in image.width // 4, 3 * image.width // 4:
        for y in image.height // 4, 3 * image.height // 4:
            assert image.getpixel((x, y)) == pytest.approx(expected.getpixel((x, y)), abs=tolerance)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF"])
def test_format_is_detected_from_content(file_format, tmp_path):
    path = tmp_path / "scan.txt"
    path.write_bytes(encode_image(QUADRANTS, file_format))
    assert_images_close(load_image(reference_image_file(path)), QUADRANTS)
    assert count_pixels(path.read_bytes()) == 96 * 64


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(file_format, orientation):
    tagged = QUADRANTS.copy()
    exif = tagged.getexif()
    exif[0x0112] = orientation
    assert_images_close(
        load_from_bytes(encode_image(QUADRANTS, file_format, exif=exif.tobytes())), ImageOps.exif_transpose(tagged)
    )


def test_damaged_exif_is_ignored():
    assert_images_close(load_from_bytes(encode_image(QUADRANTS, "PNG", exif=b"Exif\0\0nonsense here")), QUADRANTS)


@pytest.mark.parametrize(("mode", "file_format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("P", "BMP")])
def test_color_modes(mode, file_format):
    assert_images_close(load_from_bytes(encode_image(QUADRANTS.convert(mode), file_format)), QUADRANTS)


def test_grayscale_and_bilevel():
    assert load_from_bytes(encode_image(Image.new("L", (4, 4), 90), "PNG")).getpixel((0, 0)) == (90, 90, 90)
    assert load_from_bytes(encode_image(Image.new("1", (4, 4), 1), "TIFF")).getpixel((0, 0)) == WHITE


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), {}, WHITE),
        (Image.new("RGBA", (4, 4), (255, 0, 0, 51)), {}, (255, 204, 204)),
        (Image.new("LA", (4, 4), (0, 102)), {}, (153, 153, 153)),
        (Image.new("P", (4, 4), RED), {"transparency": 0}, WHITE),
        (Image.new("RGB", (4, 4), BLUE), {"transparency": BLUE}, WHITE),
    ],
)
def test_transparency_is_composited_onto_white(image, options, expected):
    assert load_from_bytes(encode_image(image, "PNG", **options)).getpixel((1, 1)) == expected


@pytest.mark.parametrize(
    ("dtype", "step", "file_format"),
    [("<u2", 257, "PNG"), ("<u2", 257, "TIFF"), (">u2", 257, "TIFF"), ("<i4", 9000, "TIFF"), ("<f4", 1 / 255, "TIFF")],
)
def test_a_high_bit_depth_ramp_keeps_every_level(dtype, step, file_format):
    ramp = Image.fromarray((np.arange(256)[None] * step).astype(dtype))
    assert np.asarray(load_from_bytes(encode_image(ramp, file_format)))[0, :, 1].tolist() == list(range(256))


def build_ramp(max_value, low=0):
    return np.rint(np.linspace(low, max_value, 256)).astype("u2")[None].repeat(2, axis=0)


def encode_tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def encode_png_with_significant_bits(samples, bits):
    png = imagecodecs.png_encode(samples)
    chunk = b"sBIT" + bytes([bits])
    return png[:33] + struct.pack(">I", 1) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]


def read_gray_levels(content):
    assert count_pixels(content) == 512
    return np.asarray(load_from_bytes(content))[0, :, 1].tolist()


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, encode_tiff])
@pytest.mark.parametrize("is_color", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 1023), (0, 4095), (200, 16383), (31744, 35839), (0, 65535)])
def test_undeclared_depth_keeps_its_contrast(encode, is_color, low, high):
    ramp = build_ramp(high, low)
    assert read_gray_levels(encode(np.stack([ramp] * 3, axis=2) if is_color else ramp)) == list(range(256))


@pytest.mark.parametrize(
    "content",
    [
        encode_png_with_significant_bits(build_ramp(2047), 12),
        encode_png_with_significant_bits(build_ramp(2047) << 4, 12),
        encode_tiff(build_ramp(511), bitspersample=10),
        encode_tiff(build_ramp(8191), bitspersample=14),
        encode_tiff(build_ramp(2047), extratags=[(281, "H", 1, 4095)]),
        imagecodecs.jpeg8_encode(build_ramp(2047), lossless=True, bitspersample=12),
    ],
    ids=["unscaled sBIT", "scaled sBIT", "10-bit TIFF", "14-bit TIFF", "MaxSampleValue", "12-bit JPEG"],
)
def test_declared_depth_sets_the_range(content):
    assert read_gray_levels(content) == pytest.approx(np.linspace(0, 127.5, 256), abs=1)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    "samples", [build_ramp(255).astype("u1"), build_ramp(4095), build_ramp(65535), build_ramp(255) / 255]
)
def test_white_is_zero(samples, byteorder):
    content = encode_tiff(samples, photometric="miniswhite", byteorder=byteorder)
    assert read_gray_levels(content) == list(range(255, -1, -1))


def test_16_bit_planes_alpha_and_orientation():
    samples = np.asarray(QUADRANTS.convert("RGBA"), "u2") * 257
    samples[:32, :48, 3] = 0
    expected = QUADRANTS.copy()
    expected.paste(WHITE, (0, 0, 48, 32))
    assert_images_close(load_from_bytes(imagecodecs.png_encode(samples)), expected, tolerance=0)
    options = {"photometric": "rgb", "planarconfig": "separate", "extratags": [(274, "H", 1, 3)]}
    content = encode_tiff(samples.transpose(2, 0, 1), extrasamples=["unassalpha"], **options)
    assert_images_close(load_from_bytes(content), expected.rotate(180), tolerance=0)


def test_valid_files_that_pillow_rejects_are_decoded():
    assert read_gray_levels(encode_tiff(build_ramp(255).astype("u1"), compression="jpeg2000")) == list(range(256))
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("history", "x" * 2**21, zip=True)
    assert_images_close(load_from_bytes(encode_image(QUADRANTS, "PNG", pnginfo=metadata)), QUADRANTS)


def test_decoder_version_1_keeps_its_pixels():
    assert decode_image(imagecodecs.png_encode(build_ramp(4095)), decoder_version=1).getextrema()[0] == (0, 16)


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, encode_tiff])
def test_a_truncated_16_bit_file_is_rejected(encode):
    content = encode(np.random.default_rng(0).integers(4096, size=(64, 64), dtype="u2"))
    with pytest.raises(InputError, match="truncated or damaged"):
        load_from_bytes(content[: len(content) // 2])


def test_a_color_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = srgb.replace("sRGB".encode("utf-16-be"), "test".encode("utf-16-be"))
    swapped = renamed.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert_images_close(
        load_from_bytes(encode_image(QUADRANTS, "PNG", icc_profile=swapped)),
        Image.merge("RGB", QUADRANTS.split()[::-1]),
    )
    assert_images_close(load_from_bytes(encode_image(QUADRANTS, "PNG", icc_profile=b"damaged")), QUADRANTS, tolerance=0)


@pytest.mark.parametrize(("min_size", "size"), [(None, (2400, 1600)), (200, (300, 200)), (201, (600, 400))])
def test_jpeg_is_downscaled_no_further_than_min_size(min_size, size):
    assert_images_close(
        load_from_bytes(encode_image(QUADRANTS.resize((2400, 1600)), "JPEG"), min_size),
        QUADRANTS.resize(size),
        tolerance=12,
    )


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF"])
def test_a_truncated_file_is_rejected(file_format):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8))
    content = encode_image(noise, file_format)
    with pytest.raises(InputError, match="truncated or damaged"):
        load_from_bytes(content[: len(content) * 9 // 10], min_size=32)


@pytest.mark.parametrize(
    "content", [b"", b"<html>404</html>", encode_image(QUADRANTS, "EPS")], ids=["empty", "html", "eps"]
)
def test_other_content_is_rejected(content):
    with pytest.raises(InputError, match="is not a JPEG, PNG"):
        load_from_bytes(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("image_size", [9_000, 10_000, 100_000])
def test_too_many_pixels_are_rejected_from_the_header(image_size):
    png = encode_image(QUADRANTS, "PNG")
    header = b"IHDR" + struct.pack(">II", image_size, image_size) + png[24:29]
    content = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    for read_image in load_from_bytes, count_pixels:
        with pytest.raises(InputError, match=r"limit .. 80,000,000"):
            read_image(content)


def test_a_huge_file_is_rejected_unread(tmp_path):
    path = tmp_path / "huge.png"
    with path.open("wb") as file:
        file.truncate(limits.MAX_IMAGE_BYTES + 1)
    with pytest.raises(InputError, match="1,073,741,825 bytes, and the limit is"):
        reference_image_file(path)


def test_data_that_changes_after_it_was_hashed_is_an_error(tmp_path):
    path = tmp_path / "patient-17.png"
    path.write_bytes(encode_image(QUADRANTS, "PNG"))
    image = reference_image_file(path)
    path.write_bytes(encode_image(QUADRANTS.rotate(180), "PNG"))
    with pytest.raises(InputError, match=r"patient-17\.png changed after the data was read") as caught:
        load_image(image)
    assert "patient" not in caught.value.public
    path.unlink()
    with pytest.raises(InputError, match="was removed"):
        load_image(image)
