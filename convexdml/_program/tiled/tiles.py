"""A square of pairs cut into tiles, and numbers for a tile's pairs that are held only if needed."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from convexdml._base.backend import Array, Backend, Floats, Indices, blocks, namespace, to_host
from convexdml._base.linalg import scatter

# A tile of this order stays in the cache of a core, or of a card.
HOST_ORDER, DEVICE_ORDER = 384, 2048


class Tile(NamedTuple):
    """The pairs of some rows with some others. Off the diagonal it stands for its mirror too."""

    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def multiplicity(self) -> float:
        return 1.0 if self.rows == self.columns else 2.0


def upper_tiles(n_rows: int, backend: Backend) -> list[Tile]:
    """Cover the upper triangle with tiles of about equal size."""
    n_parts = -(-n_rows // (DEVICE_ORDER if backend.is_cuda else HOST_ORDER))
    parts = blocks(n_rows, -(-n_rows // n_parts))
    return [Tile(*sides) for sides in combinations_with_replacement(parts, 2)]


class Listed(NamedTuple):
    """The numbers of the pairs at some ascending `positions`, and last the one that the rest share.

    Under a hinge the listed pairs are the active ones, which are few. All others have no loss
    and a slope of zero, so one of them can stand for all.
    """

    positions: Array
    is_similar: Array
    values: Array

    @classmethod
    def of(cls, positions: Array, is_similar: Array, values: Array) -> "Listed":
        """Take what the listed pairs have, and give the rest a value of zero."""
        xp = namespace(values)
        rest = (xp.zeros(1, dtype=part.dtype, device=part.device) for part in (is_similar, values))
        return cls(positions, *map(xp.concat, zip((is_similar, values), rest, strict=True)))


class TileValues:
    """One number for each pair of a tile, as a formula that is worked out when it is read.

    So a pass holds the numbers of one tile at a time. Multipliers are the exception, since each
    estimate of them depends on all earlier ones. They are kept, and their formula is let go.
    """

    def __init__(self, formula: Callable[[], Array | Listed], *, is_kept: bool = False) -> None:
        self._formula, self._is_kept = formula, is_kept

    def read(self) -> Array | Listed:
        """Return the listed numbers, or else all of them, row after row."""
        values = self._formula()
        if self._is_kept:
            self._formula = lambda: values
        return values

    def keep(self) -> Array | Listed:
        self._is_kept = True
        return self.read()


def in_full(tile: Tile, numbers: Array | Listed) -> Array:
    """Return a number for each pair, row after row."""
    if not isinstance(numbers, Listed):
        return numbers
    xp, values = namespace(numbers.values), numbers.values
    rest = xp.asarray(xp.broadcast_to(values[-1], (math.prod(tile.shape),)), copy=True)
    return scatter(rest, numbers.positions, values[:-1])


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
