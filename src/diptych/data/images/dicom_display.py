"""The DICOM pixel pipeline (PS3.4 N.2): from one frame's stored values to 8-bit display values."""

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_windowing, convert_color_space

_WORD_VALUE_COUNT = 2**16


def convert_to_display_values(pixels: np.ndarray, dataset: Dataset, frame_index: int) -> np.ndarray:
    """Return uint8 gray or RGB values.

    Args:
        pixels: The stored values of a frame, (H, W) or (H, W, 3).
        dataset: The header, with the photometric interpretation of `pixels`.
        frame_index: Selects the per-frame functional group.
    """
    interpretation = dataset.PhotometricInterpretation
    if interpretation in ("MONOCHROME1", "MONOCHROME2"):
        return _quantize(_render_grayscale(pixels, dataset, frame_index))
    if interpretation == "PALETTE COLOR":
        palette = _quantize(_read_palette(dataset))
        return _apply_table(palette, pixels, dataset.RedPaletteColorLookupTableDescriptor[1])
    samples = _quantize(pixels / np.float32(2**dataset.BitsStored - 1))
    return samples if interpretation == "RGB" else convert_color_space(samples, "YBR_FULL", "RGB")


def _render_grayscale(pixels: np.ndarray, dataset: Dataset, frame_index: int) -> np.ndarray:
    """Apply the modality, VOI and presentation transforms, and return values in [0, 1]. Padding is black."""
    is_padding = _find_padding(pixels, dataset)
    modality = _find_attributes(dataset, frame_index, "PixelValueTransformationSequence")
    values, is_signed = _apply_modality_transform(pixels, modality, dataset)
    voi = _find_attributes(dataset, frame_index, "FrameVOILUTSequence")
    if voi.get("VOILUTSequence"):
        table, first_value, max_entry = _read_lut(voi.VOILUTSequence[0], dataset, is_signed)
        display_values = _apply_table(table / max_entry, values, first_value)
    elif window := _read_window(voi, values):
        display_values = apply_windowing(values, window)
    elif values is pixels and pixels.dtype.kind == "u" and dataset.BitsStored <= 8:
        display_values = values / (2**dataset.BitsStored - 1)
    else:
        visible_values = values if is_padding.all() else values[~is_padding]
        low = float(visible_values.min())
        display_values = (values - low) / (float(visible_values.max()) - low or 1)
    return np.where(is_padding, 0, _apply_presentation_transform(display_values, dataset))


def _find_attributes(dataset: Dataset, frame_index: int, macro: str) -> Dataset:
    """Return the frame's item of a functional group macro, or else the shared item, or else `dataset`."""
    frame_groups = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame_index : frame_index + 1]
    for group in (*frame_groups, *(dataset.get("SharedFunctionalGroupsSequence") or [])):
        if group.get(macro):
            return group.get(macro)[0]
    return dataset


def _find_padding(pixels: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Return the mask of the pixels that have a padding value, or that are not finite."""
    is_float = pixels.dtype.kind == "f"
    prefix = {4: "Float", 8: "DoubleFloat"}[pixels.itemsize] if is_float else ""
    value = dataset.get(f"{prefix}PixelPaddingValue")
    if value is None:
        return ~np.isfinite(pixels)
    limit = dataset.get(f"{prefix}PixelPaddingRangeLimit")
    bounds = np.array([value, value if limit is None else limit])
    if pixels.itemsize == 2:
        # Scanners often write these with the wrong signedness.
        bounds = bounds.astype(pixels.dtype)
    return ~np.isfinite(pixels) | ((bounds.min() <= pixels) & (pixels <= bounds.max()))


def _apply_modality_transform(pixels: np.ndarray, attributes: Dataset, dataset: Dataset) -> tuple[np.ndarray, bool]:
    """Return the modality values (`pixels` itself for an identity transform), and whether they can be negative."""
    is_signed = pixels.dtype.kind != "u"
    if attributes.get("ModalityLUTSequence"):
        table, first_value, _ = _read_lut(attributes.ModalityLUTSequence[0], dataset, is_signed)
        return _apply_table(table, pixels, first_value), False
    slope = float(attributes.get("RescaleSlope") or 1)
    intercept = float(attributes.get("RescaleIntercept") or 0)
    if (slope, intercept) == (1, 0):
        return pixels, is_signed
    return pixels * slope + intercept, is_signed or min(slope, intercept) < 0


def _read_window(attributes: Dataset, values: np.ndarray) -> Dataset | None:
    """Return the first window as an argument of `apply_windowing` whose output range is [0, 1], or None."""
    if attributes.get("WindowCenter") in (None, "") or attributes.get("WindowWidth") in (None, ""):
        return None
    width = float(np.ravel(attributes.WindowWidth)[0])
    if not width > 0:
        return None
    function = attributes.get("VOILUTFunction")
    if function not in ("SIGMOID", "LINEAR_EXACT"):
        # LINEAR is defined for integers: it subtracts 1 from the width, which leaves fractional values no range.
        is_fractional = width < 1 or (width == 1 and bool((values % 1).any()))
        function = "LINEAR_EXACT" if is_fractional else "LINEAR"
    window = Dataset()
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored = 1
    window.PixelRepresentation = 0
    window.WindowCenter = float(np.ravel(attributes.WindowCenter)[0])
    window.WindowWidth = width
    window.VOILUTFunction = function
    return window


def _apply_presentation_transform(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Map [0, 1] to [0, 1]. pydicom's function would use each frame's own range, and so undo the window."""
    if dataset.get("PresentationLUTSequence"):
        table, _, max_entry = _read_lut(dataset.PresentationLUTSequence[0], dataset, is_signed=False)
        values = _apply_table(table / max_entry, np.rint(values * (len(table) - 1)), 0)
    # A shape of INVERSE restates MONOCHROME1, so the two do not cancel.
    shape = dataset.get("PresentationLUTShape")
    is_inverted = shape == "INVERSE" if shape else dataset.PhotometricInterpretation == "MONOCHROME1"
    return 1 - values if is_inverted else values


def _read_lut(item: Dataset, dataset: Dataset, is_signed: bool) -> tuple[np.ndarray, int, int]:
    """Return a LUT's entries, the input value of its first entry, and the largest value that an entry can have."""
    entry_count, first_value, bit_count = item.LUTDescriptor
    table = _read_entries(item.LUTData, entry_count, dataset)
    if is_signed and first_value >= _WORD_VALUE_COUNT // 2:
        # With implicit VR, only the LUT's input range shows that this value is signed.
        first_value -= _WORD_VALUE_COUNT
    return table, first_value, 2 ** max(bit_count, int(table.max()).bit_length(), 1) - 1


def _read_palette(dataset: Dataset) -> np.ndarray:
    """Return the (N, 3) palette, with values in [0, 1]."""
    entry_count, first_value, _ = dataset.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" in dataset:
        channels = (dataset.get(f"{color}PaletteColorLookupTableData") for color in ("Red", "Green", "Blue"))
        palette = np.stack([_read_entries(channel, entry_count, dataset) for channel in channels], axis=1)
    else:
        palette = apply_color_lut(first_value + np.arange(entry_count or _WORD_VALUE_COUNT), dataset)[:, :3]
    # Some scanners store an 8-bit palette in 16-bit entries.
    return palette / (65535 if palette.max() > 255 else 255)


def _read_entries(data: bytes | int | list[int], entry_count: int, dataset: Dataset) -> np.ndarray:
    """Parse LUT data: 16-bit words in the file's byte order, each of which holds one entry or two 8-bit entries."""
    if isinstance(data, bytes):
        data = np.frombuffer(data, "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2")  # type: ignore[assignment]
    words = np.ravel(data).astype("<u2")
    entry_count = entry_count % _WORD_VALUE_COUNT or _WORD_VALUE_COUNT
    is_packed = len(words) == (entry_count + 1) // 2 < entry_count
    return (words.view(np.uint8) if is_packed else words)[:entry_count]


def _apply_table(table: np.ndarray, values: np.ndarray, first_value: int) -> np.ndarray:
    """Look up `values`, clamped to the table. pydicom's LUT functions index in the entries' type, which overflows."""
    return table.take(np.nan_to_num(values).astype(np.int64) - first_value, axis=0, mode="clip")


def _quantize(values: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8)
