"""NumPy helpers."""

from collections.abc import Hashable, Iterable

import numpy as np


def factorize(keys: Iterable[Hashable], dtype: type[np.integer] = np.int32) -> np.ndarray:
    """Encode `keys` as integer codes from 0, in order of first appearance."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(key, len(codes)) for key in keys], dtype=dtype)
