"""The DICOM pixel pipeline of decoder version 1. Models trained with it need queries decoded identically."""

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, convert_color_space


def convert_to_display_values(pixels: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return uint8 gray or RGB values. Stored indexes depend on the result, including its errors: do not change it."""
    interpretation = dataset.PhotometricInterpretation
    low = 0
    if interpretation == "PALETTE COLOR":
        palette = apply_color_lut(np.arange(2**dataset.BitsStored, dtype=pixels.dtype), dataset)[:, :3]
        pixels = palette[pixels]
        # Some scanners store an 8-bit palette in 16-bit entries.
        high = 65535 if palette.max() > 255 else 255
    elif pixels.ndim == 3:
        if interpretation != "RGB":
            pixels = convert_color_space(pixels, "YBR_FULL", "RGB")
        high = 2**dataset.BitsStored - 1
    else:
        pixels = apply_modality_lut(pixels, dataset)
        if dataset.get("VOILUTSequence") or (dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None):
            pixels = apply_voi_lut(pixels, dataset)
            low, high = sorted(apply_voi_lut(np.array([-(2**30), 2**30]), dataset).tolist())
        elif pixels.dtype == np.uint8:
            high = 2**dataset.BitsStored - 1
        else:
            low = pixels.min().item()
            high = pixels.max().item()
    scaled = (pixels.astype(np.float32) - low) * (255 / (high - low or 1))
    display_values = np.rint(np.clip(scaled, 0, 255)).astype(np.uint8)
    return 255 - display_values if interpretation == "MONOCHROME1" else display_values
