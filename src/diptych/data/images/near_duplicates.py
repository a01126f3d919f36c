"""Near-duplicate detection: finds copies of an image that were recompressed, resized or brightened."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

SIGNATURE_BYTES = 256
NEAR_DUPLICATE_THRESHOLD = 0.92
STRICT_NEAR_DUPLICATE_THRESHOLD = 0.98
"""The cosine similarity threshold that applies within a large cluster of similar images."""
MAX_NEIGHBORS = 64

_THUMBNAIL_SIZE = 64
_FREQUENCY_COUNT = 16
_BLOCK_SIZE = 256
_LSH_ROUND_COUNT = 12
_MAX_EXHAUSTIVE_COUNT = 3_072
_DCT_BASIS = np.cos(
    np.pi * np.outer(np.arange(_FREQUENCY_COUNT), np.arange(_THUMBNAIL_SIZE) + 0.5) / _THUMBNAIL_SIZE
).astype(np.float32)
# Scans from one machine share their coarse layout. Weighting by frequency emphasizes their detail instead.
_FREQUENCY_WEIGHTS = np.hypot(*np.mgrid[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]) ** 1.5
# Black bars and layers of tissue are horizontal or vertical, and are not distinctive.
_FREQUENCY_WEIGHTS[0] *= 0.3
_FREQUENCY_WEIGHTS[:, 0] *= 0.3

_HASH_BITS = 128
# Stored hashes depend on these planes, so they come from SHAKE, whose output no library upgrade can change.
_PLANE_BITS = np.unpackbits(np.frombuffer(hashlib.shake_128(b"diptych").digest(SIGNATURE_BYTES * 16), np.uint8))
_HASH_PLANES = _PLANE_BITS.reshape(SIGNATURE_BYTES, _HASH_BITS).astype(np.float32) * 2 - 1


def compute_signature(image: Image.Image) -> bytes:
    """Return the 16 x 16 lowest DCT coefficients of a grayscale thumbnail, frequency-weighted and quantized to int8."""
    gray = np.asarray(
        image.convert("L").resize((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), Image.Resampling.BILINEAR), np.float32
    )
    spectrum = _DCT_BASIS @ (gray - gray.mean()) @ _DCT_BASIS.T * _FREQUENCY_WEIGHTS
    return np.rint(spectrum * (127 / max(np.abs(spectrum).max(), 1e-6))).astype(np.int8).tobytes()


def compute_perceptual_hashes(signatures: Sequence[bytes]) -> list[str]:
    """Return each signature's SimHash in hex: 128 signs of random projections, too few to reconstruct the image."""
    bits = _normalize_signatures(signatures) @ _HASH_PLANES > 0
    return [row.tobytes().hex() for row in np.packbits(bits, axis=1)]


def count_matches(
    queries: Sequence[bytes], signatures: Sequence[bytes], hashes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the signatures in `queries` with reference images, each given by its signature or its perceptual hash.

    Returns:
        For each query, the number of references above `NEAR_DUPLICATE_THRESHOLD`, and the number above
        `STRICT_NEAR_DUPLICATE_THRESHOLD`.
    """
    vectors = _normalize_signatures(queries)
    references = _normalize_signatures(signatures)
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8))
    signs = bits.reshape(-1, _HASH_BITS).astype(np.float32) * 2 - 1
    projections = vectors @ _HASH_PLANES
    # With this scale, the product with a hash's signs estimates the cosine between the two signatures.
    projections /= np.maximum(np.abs(projections).sum(axis=1, keepdims=True), 1e-6)
    counts = np.zeros(len(queries), np.int64)
    strict_counts = np.zeros(len(queries), np.int64)
    for start in range(0, len(queries), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        for cosines in vectors[block] @ references.T, projections[block] @ signs.T:
            counts[block] += np.count_nonzero(cosines > NEAR_DUPLICATE_THRESHOLD, axis=1)
            strict_counts[block] += np.count_nonzero(cosines > STRICT_NEAR_DUPLICATE_THRESHOLD, axis=1)
    return counts, strict_counts


def find_similar_pairs(signatures: Sequence[bytes], threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Find the images whose cosine is above `threshold`. An empty signature matches nothing.

    Returns:
        Pairs of indices, (P, 2), and their cosines, (P,). Each pair occurs in both orders, except that an image with
        many matches lists only the first `MAX_NEIGHBORS` of each block, which keeps them connected.
    """
    vectors = _normalize_signatures([signature or bytes(SIGNATURE_BYTES) for signature in signatures])
    pair_codes = [np.zeros(0, np.int64)]
    similarities = [np.zeros(0, np.float32)]
    for rows, columns in _iterate_blocks(vectors):
        cosines = vectors[rows] @ vectors[columns].T
        row_offsets, column_offsets = np.divmod(np.flatnonzero(cosines > threshold), len(columns))
        ranks = np.arange(len(row_offsets)) - np.searchsorted(row_offsets, row_offsets)
        is_kept = (ranks < MAX_NEIGHBORS) & (rows[row_offsets] != columns[column_offsets])
        pair_codes.append((rows[row_offsets] * len(vectors) + columns[column_offsets])[is_kept])
        similarities.append(cosines[row_offsets, column_offsets][is_kept])
    unique_codes, first_indices = np.unique(np.concatenate(pair_codes), return_index=True)
    return np.column_stack(np.divmod(unique_codes, len(vectors))), np.concatenate(similarities)[first_indices]


def _iterate_blocks(vectors: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the row and column indices of the blocks to compare: all of them, up to `_MAX_EXHAUSTIVE_COUNT` images.

    Above that, each round sorts the images by a random-hyperplane hash (LSH), which places similar ones
    together, and compares them within blocks. The cost is linear, however similar the images are.
    """
    indices = np.arange(len(vectors))
    if len(vectors) <= _MAX_EXHAUSTIVE_COUNT:
        for start in range(0, len(vectors), _BLOCK_SIZE):
            yield indices[start : start + _BLOCK_SIZE], indices
        return
    rng = np.random.default_rng(0)
    for _ in range(_LSH_ROUND_COUNT):
        projections = vectors @ rng.standard_normal((SIGNATURE_BYTES, 32), np.float32)
        order = np.argsort((projections > projections.mean(axis=0)) @ (1 << np.arange(32)), kind="stable")
        for block in np.array_split(order, -(-len(order) // _BLOCK_SIZE)):
            yield block, block


def _normalize_signatures(signatures: Sequence[bytes]) -> np.ndarray:
    vectors = np.frombuffer(b"".join(signatures), np.int8).reshape(-1, SIGNATURE_BYTES).astype(np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    return vectors
