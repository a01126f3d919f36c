"""DICOM decoding. It returns only pixels: no header field appears in a message, a warning or a log."""

import io
import logging
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.pixels import as_pixel_options

from diptych.data.images import dicom_display, dicom_display_v1
from diptych.data.images.dicom_codecs import select_decoder
from diptych.data.limits import MAX_IMAGE_BYTES, BadImageError, check_pixel_count

# pydicom quotes header values when it finds them malformed.
warnings.filterwarnings("ignore", module=r"pydicom\.")
logging.getLogger("pydicom").propagate = False

_TWO_DIMENSIONAL_SCAN = 1
_PREAMBLE_SIZE = 132
_GROUP_LENGTH_ELEMENT_SIZE = 12
_INTERPRETATIONS = (
    *("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB"),
    *("YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT"),
)
_PIXEL_KEYWORDS = "PixelData", "FloatPixelData", "DoubleFloatPixelData"


def decode_dicom(content: bytes, max_frame_count: int, decoder_version: int) -> Iterator[Image.Image]:
    """Yield the scan region of evenly spaced frames in 8-bit RGB. A single frame is the middle one."""
    with _open_dicom(content) as dataset:
        frame_count = _get_frame_count(dataset)
        sample_count = min(frame_count, max_frame_count)
        for sample_index in range(sample_count):
            frame_index = (2 * sample_index + 1) * frame_count // (2 * sample_count)
            yield Image.fromarray(_render_frame(dataset, frame_index, decoder_version)).convert("RGB")


def count_dicom_pixels(content: bytes, max_frame_count: int) -> int:
    """Return the uncropped pixel count of the frames that `decode_dicom` decodes."""
    with _open_dicom(content) as dataset:
        return dataset.Columns * dataset.Rows * min(_get_frame_count(dataset), max_frame_count)


@contextmanager
def _open_dicom(content: bytes) -> Iterator[pydicom.Dataset]:
    with _translate_errors("whose header is truncated or damaged"):
        _check_inflated_size(content)
        dataset = pydicom.dcmread(io.BytesIO(content), force=True)
        if not any(keyword in dataset for keyword in _PIXEL_KEYWORDS):
            # pydicom drops every element of a file whose compressed pixel data is truncated.
            if "Rows" in dataset or not dataset:
                raise BadImageError("is a DICOM file that is truncated, or whose pixel data was removed")
            raise BadImageError("is a DICOM file that contains no image")
        if not dataset.file_meta.get("TransferSyntaxUID"):
            is_implicit, _ = dataset.original_encoding
            syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
            dataset.file_meta.TransferSyntaxUID = syntax
        check_pixel_count(dataset.Columns, dataset.Rows)
        yield dataset


@contextmanager
def _translate_errors(cause: str) -> Iterator[None]:
    """Replace a library's exception, whose message can quote the header, with one that gives `cause`."""
    try:
        yield
    except (BadImageError, MemoryError):
        raise
    except Exception:
        raise BadImageError(f"is a DICOM file {cause}") from None


def _check_inflated_size(content: bytes) -> None:
    """Limit the size of a deflated file, which pydicom would inflate in memory without bound."""
    meta_start = _GROUP_LENGTH_ELEMENT_SIZE + (_PREAMBLE_SIZE if content[128:_PREAMBLE_SIZE] == b"DICM" else 0)
    meta_end = meta_start + int.from_bytes(content[meta_start - 4 : meta_start], "little")
    if uid.DeflatedExplicitVRLittleEndian.encode() in content[: min(meta_end, 4096)]:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        remaining = content[meta_end:]
        size = 0
        while remaining and not inflater.eof:
            size += len(inflater.decompress(remaining, 2**24))
            remaining = inflater.unconsumed_tail
            if size > MAX_IMAGE_BYTES:
                raise BadImageError(f"unpacks to more than the limit of {MAX_IMAGE_BYTES:,} bytes")


def _get_frame_count(dataset: pydicom.Dataset) -> int:
    return max(int(dataset.get("NumberOfFrames") or 1), 1)


def _render_frame(dataset: pydicom.Dataset, frame_index: int, decoder_version: int) -> np.ndarray:
    declared_interpretation = dataset.get("PhotometricInterpretation")
    if declared_interpretation not in _INTERPRETATIONS:
        raise BadImageError("is a DICOM file whose photometric interpretation is not monochrome, RGB, YBR or a palette")
    pixels, dataset.PhotometricInterpretation = _decode_stored_values(dataset, frame_index, decoder_version)
    try:
        pixels = _crop_to_scan(pixels, dataset)
        if decoder_version == 1:
            # No version 1 index contains a file that version 1 rejected, so it can use the current pipeline.
            with suppress(Exception):
                return dicom_display_v1.convert_to_display_values(pixels, dataset)
        with _translate_errors("whose rescale, window, lookup table or palette is invalid"):
            return dicom_display.convert_to_display_values(pixels, dataset, frame_index)
    finally:
        dataset.PhotometricInterpretation = declared_interpretation


def _decode_stored_values(dataset: pydicom.Dataset, frame_index: int, decoder_version: int) -> tuple[np.ndarray, str]:
    """Return a frame's stored values and their photometric interpretation, which a codec can change."""
    syntax = dataset.file_meta.TransferSyntaxUID
    decoder = select_decoder(syntax)
    with _translate_errors(f"whose pixel data ({syntax.name}) is truncated, damaged or not as its header describes"):
        options = as_pixel_options(dataset, declared_interpretation=dataset.PhotometricInterpretation)
        options["correct_unused_bits"] = True
        # Older files may align the stored bits with a `HighBit` above them.
        shift = 0
        if decoder_version > 1 and not syntax.is_encapsulated and "PixelData" in dataset:
            shift = max((dataset.get("HighBit") or 0) + 1 - dataset.BitsStored, 0)
            options["bits_stored"] += shift
        pixels, properties = decoder.as_array(dataset, index=frame_index, raw=True, **options)
        return pixels >> shift if shift else pixels, str(properties["photometric_interpretation"])


def _crop_to_scan(pixels: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """Crop to the bounding box of the declared scan regions. The patient's name is burned in outside it."""
    regions = dataset.get("SequenceOfUltrasoundRegions") or ()
    scan_regions = [region for region in regions if region.get("RegionSpatialFormat") == _TWO_DIMENSIONAL_SCAN]
    boxes = [
        (region.RegionLocationMinX0, region.RegionLocationMinY0, region.RegionLocationMaxX1, region.RegionLocationMaxY1)
        # A Doppler spectrum or an M-mode trace may have no scan beside it.
        for region in scan_regions or regions
    ]
    if not boxes:
        return pixels
    left, top = np.min(boxes, axis=0)[:2]
    right, bottom = np.max(boxes, axis=0)[2:]
    scan = pixels[max(top, 0) : bottom + 1, max(left, 0) : right + 1]
    if not scan.size:
        raise BadImageError("is a DICOM file whose scan region lies outside its image")
    return scan
