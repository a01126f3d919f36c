"""A pydicom decoding plugin for the JPEG family, on imagecodecs. pydicom's own plugin for 12-bit JPEG is under GPL."""

import functools
import io
from typing import Any

import imagecodecs
from PIL import Image
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

from diptych.data.limits import BadImageError, check_pixel_count

_LOSSLESS_JPEG_SYNTAXES = uid.JPEGLossless, uid.JPEGLosslessSV1
_JPEG_2000_SYNTAXES = uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K
_SYNTAXES = *uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *_JPEG_2000_SYNTAXES
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe"
_ADOBE_TRANSFORM_OFFSET = 15


@functools.lru_cache(maxsize=32)
def select_decoder(syntax: uid.UID) -> Decoder:
    """Return the decoder of a transfer syntax. Raises BadImageError if there is none."""
    if is_available(syntax):
        # A dedicated decoder, so that the result does not depend on which other plugins are installed.
        decoder = Decoder(syntax)
        decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
        return decoder
    if syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        return get_decoder(syntax)
    name = syntax.name if syntax.is_valid and not syntax.is_private else "private"
    raise BadImageError(f"is a DICOM file whose transfer syntax ({name}) is not supported; export it uncompressed")


def is_available(syntax: str) -> bool:
    """Return whether `decode_frame` supports a transfer syntax. pydicom requires this function of a plugin."""
    return syntax in _SYNTAXES


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytes:
    """Decode one frame to interleaved samples, and tell `runner` their color space.

    `runner` must have the option `declared_interpretation`: the header's photometric interpretation.
    """
    # A codestream that is larger than the header declares does not fit this buffer, and is rejected.
    sample_count = runner.rows * runner.columns * runner.samples_per_pixel
    buffer: Any = bytearray(sample_count * max(runner.bits_allocated // 8, 2))
    interpretation = runner.photometric_interpretation
    if runner.transfer_syntax in _JPEG_2000_SYNTAXES:
        check_pixel_count(*Image.open(io.BytesIO(codestream), formats=["JPEG2000"]).size)
        samples = imagecodecs.jpeg2k_decode(codestream)
        if interpretation in ("YBR_ICT", "YBR_RCT"):
            interpretation = "RGB"
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(codestream, out=buffer)
    elif runner.samples_per_pixel == 1:
        samples = imagecodecs.jpeg8_decode(codestream, out=buffer)
    else:
        # Equal color spaces disable libjpeg's conversion, which would guess the color space.
        samples = imagecodecs.jpeg8_decode(codestream, colorspace="RGB", outcolorspace="RGB", out=buffer)
        if runner.transfer_syntax in _LOSSLESS_JPEG_SYNTAXES:
            # pydicom infers YBR from a JFIF marker, which lossless encoders also write for RGB.
            interpretation = runner.get_option("declared_interpretation")
        elif (position := codestream.find(_ADOBE_MARKER, 0, codestream.find(b"\xff\xda"))) >= 0:
            interpretation = "YBR_FULL" if codestream[position + _ADOBE_TRANSFORM_OFFSET] else "RGB"
    runner.set_option("photometric_interpretation", interpretation)
    runner.set_option("planar_configuration", 0)
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    return samples.tobytes()
