"""Boolean matrices with each row packed into 64-bit words."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from convexdml._base.backend import Indices

Bits: TypeAlias = NDArray[np.uint64]


def pack(matrix: NDArray[np.bool_]) -> Bits:
    """Return the rows as words, padded with zeros. Their bytes sort as the rows do."""
    packed = np.packbits(matrix, axis=1)
    padded = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8)))
    return np.ascontiguousarray(padded).view(np.uint64)


def count_bits(bits: Bits) -> Indices:
    """Return how many bits are set in each row."""
    counts: Indices = np.bitwise_count(bits).sum(axis=1, dtype=np.int64)
    return counts


def select_bits(bits: Bits, rows: Indices, ranks: Indices) -> Indices:
    """Return the column of the set bit of each rank, counted from zero, in its row of `bits`."""
    before = np.zeros(bits.size + 1, dtype=np.int64)
    np.cumsum(np.bitwise_count(bits), dtype=np.int64, out=before[1:])
    starts = rows * bits.shape[1]
    overall = before[starts] + ranks
    words = np.searchsorted(before, overall, side="right") - 1
    unpacked = np.unpackbits(bits.ravel()[words][..., None].view(np.uint8), axis=-1)
    counts = np.cumsum(unpacked, axis=-1, dtype=np.uint8)
    is_passed = counts <= (overall - before[words])[..., None]
    columns: Indices = 64 * (words - starts) + is_passed.sum(axis=-1)
    return columns
