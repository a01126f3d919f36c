import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from support.dicom_files import RAMP, build_item, build_lut_sequence, build_palette_fields, encode_dicom

from diptych.data.images import dicom
from diptych.data.images.decoding import count_pixels, decode_frames, decode_image
from diptych.errors import InputError

# Read from the wheel: pydicom's own getter would download what it does not find.
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
RAMP_12_BIT = np.rint(RAMP * (4095 / 255)).astype("u2")


def read_sample(name):
    return (SAMPLES / f"{name}.dcm").read_bytes()


def decode_pixels(content):
    return np.asarray(decode_image(content))


def assert_gray_levels(content, expected, tolerance=0):
    np.testing.assert_allclose(decode_pixels(content)[..., 0].astype(int), expected, atol=tolerance, rtol=0)


def build_region(spatial_format, left, top, right, bottom):
    item = pydicom.Dataset()
    item.RegionSpatialFormat = spatial_format
    item.RegionLocationMinX0 = left
    item.RegionLocationMinY0 = top
    item.RegionLocationMaxX1 = right
    item.RegionLocationMaxY1 = bottom
    return item


@pytest.mark.parametrize("name", ["examples_rgb_color", "examples_jpeg2k", "ExplVR_BigEnd"])
def test_real_color_scans(name):
    assert np.array_equal(decode_pixels(read_sample(name)), pydicom.dcmread(SAMPLES / f"{name}.dcm").pixel_array)


def test_a_real_ybr_cine_loop_gives_its_middle_frame_cropped():
    frames = pydicom.dcmread(SAMPLES / "examples_ybr_color.dcm").pixel_array
    pixels = decode_pixels(read_sample("examples_ybr_color"))
    assert np.array_equal(pixels, frames[15, 31:, 84:])
    assert np.median(pixels, axis=(0, 1)).max() < 20  # YBR read as RGB has a teal background.


def test_a_real_palette_scan_is_looked_up_and_cropped():
    dataset = pydicom.dcmread(SAMPLES / "examples_palette.dcm")
    red = np.frombuffer(dataset.RedPaletteColorLookupTableData, "<u2")[dataset.pixel_array[60:, 120:]]
    assert np.array_equal(decode_pixels(read_sample("examples_palette"))[..., 0], np.rint(red / 257))


@pytest.mark.parametrize("name", ["MR_small_RLE", "MR_small_jp2klossless", "MR_small_jpeg_ls_lossless"])
def test_lossless_compression_changes_nothing(name):
    assert np.array_equal(decode_pixels(read_sample(name)), decode_pixels(read_sample("MR_small")))


def test_lossless_jpeg():
    assert np.array_equal(decode_pixels(read_sample("SC_rgb_jpeg_gdcm")), decode_pixels(read_sample("SC_rgb_rle")))


def test_monochrome():
    assert np.array_equal(decode_pixels(encode_dicom(RAMP // 2))[..., 0], RAMP // 2)
    assert np.array_equal(decode_pixels(encode_dicom(RAMP, "MONOCHROME1"))[..., 0], 255 - RAMP)
    assert np.array_equal(decode_pixels(encode_dicom(RAMP.astype("u2") * 16, bits=12))[..., 0], RAMP)


def test_the_declared_window_is_used():
    pixels = np.array([[0, 1100, 1151, 1355, 4000]], "u2")
    fields = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 228, "WindowWidth": 256}
    assert decode_pixels(encode_dicom(pixels, bits=12, **fields))[0, :, 0].tolist() == [0, 0, 51, 255, 255]


@pytest.mark.parametrize("bits", [8, 9, 12, 16])
def test_voi_lut_of_any_depth_keeps_every_level(bits):
    lut = build_lut_sequence(np.rint(np.linspace(0, 2**bits - 1, 4096)), 0, bits)
    assert_gray_levels(encode_dicom(RAMP_12_BIT, bits=12, VOILUTSequence=lut), RAMP)


def test_presentation_lut_spans_the_window():
    lut = build_lut_sequence(np.rint(np.linspace(0, 1, 256) ** 2 * 4095), 0, 12)
    content = encode_dicom(RAMP.astype("u2"), bits=12, WindowCenter=128, WindowWidth=256, PresentationLUTSequence=lut)
    assert_gray_levels(content, (RAMP / 255) ** 2 * 255, tolerance=0.6)


def test_frame_group_overrides_shared_group():
    def build_group(center):
        return build_item(FrameVOILUTSequence=[build_item(WindowCenter=center, WindowWidth=256)])

    shared_group = build_group(228)
    shared_group.PixelValueTransformationSequence = [build_item(RescaleSlope=1, RescaleIntercept=100)]
    content = encode_dicom(
        np.stack([RAMP, RAMP]).astype("u2"),
        bits=12,
        SharedFunctionalGroupsSequence=[shared_group],
        PerFrameFunctionalGroupsSequence=[build_item(), build_group(128)],
    )
    first, second = (np.asarray(frame)[..., 0] for frame in decode_frames(content))
    assert np.array_equal(first, RAMP)
    assert np.array_equal(second, np.minimum(RAMP.astype(int) + 100, 255))


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("dtype", "padding", "fields"),
    [
        ("i2", [-32768], {"PixelPaddingValue": -32768}),
        ("i2", [-2000, -1900], {"PixelPaddingValue": -1900, "PixelPaddingRangeLimit": -2000}),
        ("u2", [65535], {"PixelPaddingValue": 65535}),
    ],
)
def test_padding_is_black_and_does_not_reduce_contrast(interpretation, dtype, padding, fields):
    pixels = np.vstack([np.resize(padding, 16), RAMP_12_BIT]).astype(dtype)
    expected = np.vstack([np.zeros(16), RAMP if interpretation == "MONOCHROME2" else 255 - RAMP])
    assert_gray_levels(encode_dicom(pixels, interpretation, 16, **fields), expected)


@pytest.mark.parametrize(
    "fields",
    [
        {"RescaleSlope": 0.0002, "RescaleIntercept": 0, "WindowCenter": 0.4095, "WindowWidth": 0.819},
        {"RescaleSlope": "0.0002442", "WindowCenter": 0.5, "WindowWidth": 1},
        {"WindowCenter": 0, "WindowWidth": 0},
        {"WindowCenter": None, "WindowWidth": None, "RescaleSlope": None, "RescaleIntercept": None},
        {"WindowCenter": 2048, "WindowWidth": 4096, "VOILUTFunction": "", "VOILUTSequence": []},
        {"NumberOfFrames": 0},
    ],
)
def test_irregular_attributes_leave_the_pixels_readable(fields):
    assert_gray_levels(encode_dicom(RAMP_12_BIT, bits=12, **fields), RAMP)


def test_stored_bits_follow_the_high_bit():
    assert_gray_levels(encode_dicom(RAMP_12_BIT << 4 | 9, bits=16, BitsStored=12), RAMP)


@pytest.mark.parametrize(("syntax", "dtype"), [(uid.ExplicitVRLittleEndian, "<u2"), (uid.ExplicitVRBigEndian, ">u2")])
def test_palette_in_either_byte_order(syntax, dtype):
    palette = np.stack([RAMP.ravel(), 255 - RAMP.ravel(), RAMP.ravel() // 2], axis=1)
    fields = build_palette_fields(palette.astype(int) * 256 + 127, dtype=dtype)
    content = encode_dicom(RAMP.astype("u2"), "PALETTE COLOR", 16, syntax, **fields)
    assert np.array_equal(decode_pixels(content), palette[RAMP])


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12)),
        (uid.JPEGExtended12Bit, lambda pixels: imagecodecs.jpeg8_encode(pixels, 100, bitspersample=12)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=12)),
        (uid.HTJ2KLossless, lambda pixels: imagecodecs.htj2k_encode(pixels, reversible=True)),
    ],
)
def test_12_bit_compression(syntax, encode):
    content = encode_dicom(RAMP_12_BIT, bits=12, syntax=syntax, codestream=encode(RAMP_12_BIT))
    assert_gray_levels(content, RAMP)
    with pytest.raises(InputError, match="truncated"):
        decode_pixels(content[:-40])
    with pytest.raises(InputError, match="not as its header describes"):
        decode_pixels(encode_dicom(RAMP_12_BIT[:4], bits=12, syntax=syntax, codestream=encode(RAMP_12_BIT)))


def test_file_without_a_preamble():
    content = encode_dicom(RAMP, syntax=uid.ImplicitVRLittleEndian)
    assert_gray_levels(content[132:], RAMP)
    assert_gray_levels(content[content.index(b"\x08\x00\x16\x00") :], RAMP)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_dicom(RAMP, syntax=uid.MPEG4HP41, codestream=b"video "), r"syntax \(MPEG-4 AVC/H.264 .* not supported"),
        (encode_dicom(RAMP, VOILUTSequence=[build_item(LUTExplanation="empty")]), "lookup table or palette is invalid"),
        (encode_dicom(RAMP)[:-1], "pixel data .* is truncated"),
        (read_sample("test-SR"), "contains no image"),
    ],
    ids=["video", "lut", "truncated", "report"],
)
def test_a_rejection_names_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        decode_pixels(content)


@pytest.mark.parametrize(("frame_count", "expected"), [(3, [0, 1, 2]), (80, [5, 15, 25, 35, 45, 55, 65, 75])])
def test_cine_frames_are_evenly_spaced(frame_count, expected):
    content = encode_dicom(np.arange(frame_count, dtype="u1").repeat(16).reshape(-1, 4, 4))
    assert [frame.getpixel((0, 0))[0] for frame in decode_frames(content)] == expected
    assert count_pixels(content) == 16 * len(expected)
    assert [frame.getpixel((0, 0))[0] for frame in decode_frames(content, decoder_version=1)] == [frame_count // 2]


def test_decoder_version_1_keeps_its_pixels_and_reads_what_it_rejected():
    def decode_version_1(**fields):
        return np.asarray(decode_image(encode_dicom(RAMP_12_BIT, bits=12, **fields), decoder_version=1))[..., 0]

    assert np.array_equal(decode_version_1(PresentationLUTShape="INVERSE"), RAMP)
    assert np.array_equal(decode_version_1(RescaleSlope=0.0002, WindowCenter=0.4095, WindowWidth=0.819), RAMP)


def test_image_is_cropped_to_the_scan_regions():
    regions = [build_region(1, 2, 4, 6, 9), build_region(1, 8, 4, 12, 10), build_region(4, 0, 0, 15, 15)]
    assert np.array_equal(
        decode_pixels(encode_dicom(RAMP, SequenceOfUltrasoundRegions=regions))[..., 0], RAMP[4:11, 2:13]
    )
    with pytest.raises(InputError, match="scan region lies outside"):
        decode_pixels(encode_dicom(RAMP, SequenceOfUltrasoundRegions=[build_region(1, 20, 20, 30, 30)]))


def test_pixel_and_inflated_size_limits(monkeypatch):
    assert count_pixels(encode_dicom(RAMP)) == 256
    with pytest.raises(InputError, match="60,000 x 60,000 pixels"):
        decode_pixels(encode_dicom(RAMP, Rows=60_000, Columns=60_000))
    deflated = encode_dicom(np.tile(RAMP, (64, 64)), syntax=uid.DeflatedExplicitVRLittleEndian)
    assert decode_pixels(deflated).shape == (1024, 1024, 3)
    monkeypatch.setattr(dicom, "MAX_IMAGE_BYTES", 2**19)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        decode_pixels(deflated)


def test_no_header_field_reaches_a_message(capfd):
    content = encode_dicom(RAMP).replace(b"MONOCHROME2 ", b"Confidential")
    with pytest.raises(InputError, match="photometric interpretation is not") as caught:
        decode_pixels(content)
    assert "Confidential" not in str(caught.value) + "".join(capfd.readouterr())
    assert caught.value.__context__ is None or caught.value.__suppress_context__


def test_no_header_field_reaches_a_warning_or_a_log():
    content = encode_dicom(RAMP, SpecificCharacterSet="ISO 2022 IR 6").replace(b"ISO 2022 IR 6", b"Confidential!")

    def capture_stderr(script):
        # In a subprocess, since pytest replaces the warning filters.
        script = f"import io, logging, sys; logging.basicConfig(); content = sys.stdin.buffer.read(); {script}"
        return subprocess.run([sys.executable, "-c", script], input=content, capture_output=True, check=True).stderr

    assert b"Confidential" in capture_stderr("import pydicom; pydicom.dcmread(io.BytesIO(content))")
    assert capture_stderr("from diptych.data.images.decoding import decode_image; decode_image(content)") == b""
