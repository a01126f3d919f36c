"""Generates DICOM files."""

import io

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def encode_dicom(
    pixels, interpretation="MONOCHROME2", bits=8, syntax=uid.ExplicitVRLittleEndian, codestream=None, **fields
):
    """Return a file with `pixels`, or with the one compressed frame `codestream`, and with any header `fields`."""
    dataset = build_item(SOPClassUID=uid.UltrasoundImageStorage, PatientName="Confidential^Name")
    dataset.set_pixel_data(pixels, interpretation, bits)
    dataset.SOPInstanceUID = "1.2.3"
    dataset.update(fields)
    if codestream:
        dataset.PixelData = encapsulate([bytes(codestream)])
        dataset["PixelData"].VR = "OB"
    elif not syntax.is_little_endian:
        dataset.PixelData = pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def build_item(**fields):
    item = pydicom.Dataset()
    item.update(fields)
    return item


def build_lut_sequence(entries, first_value, bits, as_bytes=True):
    """Return a LUT sequence. As bytes, 8-bit entries are packed two to a word."""
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS" if first_value < 0 else "US", [len(entries) % 2**16, first_value, bits])
    if as_bytes:
        item.add_new("LUTData", "OW", np.asarray(entries, "u1" if bits == 8 else "<u2").tobytes())
    else:
        item.add_new("LUTData", "US", list(map(int, entries)))
    return [item]


def build_palette_fields(palette, first_value=0, dtype="<u2"):
    """Return the header fields of an (N, 3) palette."""
    fields = {}
    for color, entries in zip(("Red", "Green", "Blue"), np.asarray(palette, dtype).T, strict=True):
        fields[f"{color}PaletteColorLookupTableDescriptor"] = [len(entries), first_value, 8 * entries.itemsize]
        fields[f"{color}PaletteColorLookupTableData"] = entries.tobytes()
    return fields
