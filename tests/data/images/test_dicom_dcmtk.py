"""A property test: for seeded combinations of DICOM features, the decoder renders what DCMTK renders."""

import io
import random
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from support.dicom_files import build_lut_sequence, build_palette_fields, encode_dicom

from diptych.data.images.decoding import decode_image

pytestmark = pytest.mark.skipif(not shutil.which("dcmj2pnm"), reason="needs DCMTK")

SHAPE = 16, 32
LOSSLESS_CONVERTERS = [
    ["dcmconv", "+te"],
    ["dcmconv", "+ti"],
    ["dcmconv", "+tb"],
    ["dcmconv", "+td"],
    ["dcmcrle"],
    ["dcmcjpeg", "+e1"],
    ["dcmcjpeg", "+el"],
    ["dcmcjpls", "+el"],
]


def generate_lut(rng, low, high):
    """Return a gamma curve over most of the inputs `low` to `high`, and its largest possible entry."""
    bits = rng.choice([8, 9, 10, 12, 16])
    first_value = rng.choice([low, low + (high - low) // 5])
    count = min((high - first_value + 1) * rng.choice([3, 4]) // 8 * 2, 2**16)
    entries = np.rint(np.linspace(0, 1, count) ** rng.uniform(0.7, 1.5) * (2**bits - 1))
    return build_lut_sequence(entries, first_value, bits, as_bytes=count > 4096 or rng.random() < 0.5), 2**bits - 1


def generate_grayscale(rng):
    """Return a file, and the options with which dcmj2pnm selects the same VOI transform."""
    bits = rng.choice([8, 10, 12, 14, 16])
    is_signed = rng.random() < 0.4
    low = -(2 ** (bits - 1)) if is_signed else 0
    high = low + 2**bits - 1
    pixels = np.linspace(low, high, np.prod(SHAPE)).reshape(SHAPE).astype(f"{'ui'[is_signed]}{1 + (bits > 8)}")
    fields = {}
    modality = rng.choice(["none", "rescale", "lut"])
    if modality == "rescale":
        slope = rng.choice([1, 2, -1]) if bits < 16 else 1
        intercept = rng.choice([0, -1024, 100]) if bits < 16 else 0
        fields.update(RescaleSlope=slope, RescaleIntercept=intercept)
        low, high = sorted([low * slope + intercept, high * slope + intercept])
    elif modality == "lut":
        fields["ModalityLUTSequence"], high = generate_lut(rng, low, high)
        low = 0
    voi = rng.choice(["none", "LINEAR", "SIGMOID", "lut"])
    options = ["+Wm"]
    if voi == "lut":
        fields["VOILUTSequence"], _ = generate_lut(rng, low, high)
        options = ["+Wl", "1"]
    elif voi != "none":
        center = round(low + (high - low) * rng.uniform(0.3, 0.7))
        width = round((high - low) * rng.uniform(0.3, 1.2))
        fields.update(WindowCenter=[center, 0], WindowWidth=[width, 10], VOILUTFunction=voi)
        options = ["+Wi", "1"]
    # dcmj2pnm ignores a presentation LUT that is given as a table.
    if presentation := rng.choice([None, None, "IDENTITY", "INVERSE"]):
        fields["PresentationLUTShape"] = presentation
    return encode_dicom(pixels, rng.choice(["MONOCHROME1", "MONOCHROME2"]), bits, **fields), options


def generate_color(rng):
    interpretation = rng.choice(["RGB", "YBR_FULL", "PALETTE COLOR"])
    generator = np.random.default_rng(rng.getrandbits(32))
    if interpretation != "PALETTE COLOR":
        pixels = generator.integers(60, 200, (*SHAPE, 3), np.uint8)
        return encode_dicom(pixels, interpretation, PlanarConfiguration=rng.choice([0, 1]))
    bits = rng.choice([8, 12])
    dtype = np.dtype(rng.choice(["u1", "<u2"]))
    palette = generator.integers(256**dtype.itemsize, size=(2**bits - 32, 3))
    pixels = generator.integers(2**bits, size=SHAPE, dtype=f"u{1 + (bits > 8)}")
    return encode_dicom(pixels, interpretation, bits, **build_palette_fields(palette, rng.choice([0, 16]), dtype))


def convert_file(content, command, directory):
    (directory / "input.dcm").write_bytes(content)
    subprocess.run([*command, directory / "input.dcm", directory / "output"], check=True, capture_output=True)
    return (directory / "output").read_bytes()


def assert_rendered_alike(content, reference_content, options, directory, tolerance):
    expected = Image.open(io.BytesIO(convert_file(reference_content, ["dcmj2pnm", *options], directory)))
    actual = np.asarray(decode_image(content), int)
    np.testing.assert_allclose(actual, np.asarray(expected.convert("RGB"), int), atol=tolerance, rtol=0)


@pytest.mark.parametrize("seed", range(32))
def test_grayscale_pipeline_matches_dcmtk(seed, tmp_path):
    rng = random.Random(seed)
    content, options = generate_grayscale(rng)
    # DCMTK truncates where the decoder rounds.
    assert_rendered_alike(
        convert_file(content, rng.choice(LOSSLESS_CONVERTERS), tmp_path), content, options, tmp_path, 1
    )


@pytest.mark.parametrize("seed", range(10))
def test_color_matches_dcmtk(seed, tmp_path):
    rng = random.Random(seed)
    content = generate_color(rng)
    assert_rendered_alike(convert_file(content, rng.choice(LOSSLESS_CONVERTERS), tmp_path), content, [], tmp_path, 2)


@pytest.mark.parametrize(
    ("interpretation", "bits", "options"),
    [
        ("MONOCHROME2", 8, ["+eb"]),
        ("MONOCHROME1", 12, ["+ee", "+bt"]),
        ("RGB", 8, ["+eb", "+s2"]),
        ("RGB", 8, ["+eb", "+s4"]),
        ("RGB", 8, ["+eb", "+cr"]),
        ("RGB", 12, ["+ee", "+bt"]),
    ],
)
def test_lossy_jpeg_matches_dcmtk(interpretation, bits, options, tmp_path):
    rows, columns = np.mgrid[: SHAPE[0], : SHAPE[1]]
    values = np.stack([columns / 31, 0.2 + rows / 64, 0.7 - columns / 128], axis=2) * (2**bits - 1)
    pixels = (values if interpretation == "RGB" else values[..., 0]).astype(f"u{1 + (bits > 8)}")
    content = convert_file(encode_dicom(pixels, interpretation, bits), ["dcmcjpeg", *options], tmp_path)
    assert uid.ExplicitVRLittleEndian.encode() + b"\0" not in content
    assert_rendered_alike(content, content, ["+Wm"] if bits > 8 else [], tmp_path, 3)
