"""Between numbers that are held by tiles and matrices with a row and a column for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from convexdml._base.backend import Array, Floats, Indices, to_host
from convexdml._problem.tiles import Listed, Tile, TileValues, in_full


def sparse_symmetric(tiles: Sequence[Tile], parts: Sequence[TileValues], names: Indices) -> Any:
    """Return the symmetric part of listed numbers, as a float64 matrix with repeated entries.

    Row and column i go to ``names[i]``.
    """
    counts = np.zeros_like(names)
    for tile, part in zip(tiles, parts, strict=True):
        for side, ends in zip(tile, _entries(tile, part.read())[1], strict=True):
            counts[names[side]] += np.bincount(ends, minlength=side.stop - side.start)
    # The matrix can be the largest array of a solve, so each entry is written to its place.
    starts = np.r_[0, np.cumsum(counts)].astype(np.int32 if counts.sum() < 2**31 else np.int64)
    data, indices, free = np.empty(starts[-1]), np.empty(starts[-1], starts.dtype), starts.copy()
    for tile, part in zip(tiles, parts, strict=True):
        block = scipy.sparse.coo_array(_entries(tile, part.read()), tile.shape)
        for (own, other), mirror in ((tile, block.tocsr()), (tile[::-1], block.T.tocsr())):
            lengths = np.diff(mirror.indptr)
            places = np.repeat(free[names[own]] - mirror.indptr[:-1], lengths)
            places += np.arange(mirror.nnz, dtype=places.dtype)
            data[places], indices[places] = mirror.data / 2, names[other][mirror.indices]
            free[names[own]] += lengths
    return scipy.sparse.csr_array((data, indices, starts), shape=(len(names), len(names)))


def dense_symmetric(tiles: Sequence[Tile], parts: Sequence[TileValues], names: Indices) -> Floats:
    """Do as `sparse_symmetric`, for a number of each pair."""
    square = np.zeros((len(names), len(names)))
    for tile, part in zip(tiles, parts, strict=True):
        rows, columns = names[tile.rows], names[tile.columns]
        half = to_host(in_full(tile, part.read())).reshape(tile.shape) / 2
        square[np.ix_(rows, columns)] += half
        square[np.ix_(columns, rows)] += half.T
    return square


def symmetric_block(square: Any, rows: Indices, columns: Indices) -> Floats:
    """Return some rows and columns of the symmetric part of a dense or sparse matrix."""
    if scipy.sparse.issparse(square):
        both = (square[rows][:, columns] + square[columns][:, rows].T).toarray()
    else:
        both = square[np.ix_(rows, columns)] + square[np.ix_(columns, rows)].T
    return np.asarray(both / 2)


def _entries(tile: Tile, listed: Listed) -> tuple[Floats, tuple[Array, Array]]:
    """Return the values, and their rows and columns in the tile, on the host."""
    positions = to_host(listed.positions).astype(np.int32, copy=False)
    return to_host(listed.values)[:-1], np.divmod(positions, np.int32(tile.shape[1]))
