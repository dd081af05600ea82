"""Formulas on each entry of some arrays, which take one launch on a GPU."""

import numpy as np

from convexdml._base import cuda
from convexdml._base.backend import Array, namespace


def can_fuse(first: Array, *others: Array) -> bool:
    """Return whether a kernel can take these arrays. It neither broadcasts nor promotes."""
    if isinstance(first, np.ndarray) or not cuda.owns(first):
        return False
    xp = namespace(first)
    return first.dtype in (xp.float32, xp.float64) and all(
        cuda.owns(other) and (other.shape, other.dtype) == (first.shape, first.dtype)
        for other in others
    )


def fuse(
    kernel: str, arrays: tuple[Array, ...], numbers: tuple[float, ...], n_results: int = 1
) -> list[Array]:
    """Return the results of a kernel of `entrywise.cu`, for arrays that pass `can_fuse`."""
    like, xp = arrays[0], namespace(arrays[0])
    results = [xp.empty(like.shape, dtype=like.dtype, device=like.device) for _ in range(n_results)]
    arguments = *map(cuda.packed, arrays), *map(float, numbers), *results, like.size
    cuda.launch(kernel, arguments, like.size)
    return results


def add_scaled(base: Array, length: float, move: Array) -> Array:
    """Return ``base + length * move``."""
    if can_fuse(base, move):
        return fuse("add_scaled", (base, move), (length,))[0]
    return base + length * move


def towards(start: Array, end: Array, share: float) -> Array:
    """Return ``start + share (end - start)`` with one temporary, since these can hold all pairs."""
    if can_fuse(start, end):
        return fuse("towards", (start, end), (share,))[0]
    moved = end - start
    moved *= share
    moved += start
    return moved
