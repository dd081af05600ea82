"""Selecting each row's nearest neighbours while a tile of distances is still in the cache.

A float32 product gives lower bounds on the distances, which rule out nearly all pairs. The few
others are measured in float64, so the answer is that of an exact search.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from convexdml._base.backend import Array, Floats, Indices, blocks
from convexdml._kernels.jit import kernel

_TILE_WIDTH = 1024
_FLOAT32 = np.finfo(np.float32)


class Gallery:
    """Rows ``tilt * [x, |x|^2, 1]``, whose products with ``[-2 q, 1, |q|^2]`` are distances.

    They stand at the positions from `first` on. Two positions are similar if the `label_bits` of
    their `groups` share a bit, or where those have no columns, if they are of one group.
    """

    def __init__(self, rows: Floats, first: int, groups: Indices, label_bits: Array) -> None:
        self._rows, self._first = np.ascontiguousarray(rows), first
        self._labels = groups, label_bits
        # In this unit no number leaves the range of float32.
        self._unit = float(rows[:, -2].max()) or 1.0
        self._rough = self._round_down(rows, norms=-2)

    def merge(
        self,
        queries: Floats,
        first: int,
        among: slice,
        columns: Indices,
        values: Floats,
        *,
        similar: bool,
    ) -> None:
        """Merge the rows `among` into each query's ascending `values` and their `columns`.

        The queries stand at the positions from `first` on. Only other rows of that kind count.
        """
        queries = np.ascontiguousarray(queries)
        rough, rough_rows = self._round_down(queries, norms=-1), self._rough[among]
        for part in blocks(len(rough_rows), _TILE_WIDTH):
            with np.errstate(all="ignore"):
                bounds = rough @ rough_rows[part].T
            start = among.start + part.start
            exact = queries, first, self._rows[start:], self._first + start
            _insert(bounds, self._unit, *exact, *self._labels, similar, columns, values)

    def _round_down(self, rows: Floats, norms: int) -> Array:
        """Return float32 rows whose squared norms are short by more than a product's rounding."""
        width = rows.shape[1]
        factors = np.r_[np.full(width - 2, self._unit**-0.5), 1.0, 1.0]
        factors[norms] = (1 - 2 * (width + 4) * float(_FLOAT32.eps)) / self._unit
        rough = np.empty(rows.shape, dtype=np.float32)
        with np.errstate(all="ignore"):
            np.multiply(rows, factors, out=rough, casting="same_kind")
        rough[:, norms] -= width * _FLOAT32.tiny
        # A query that is out of range even so is measured against all rows.
        rough[~np.isfinite(rough[:, norms])] = np.nan
        return rough


@kernel
def _precedes(value: float, column: int, other_value: float, other_column: int) -> bool:
    return value < other_value or (value == other_value and column < other_column)


@kernel
def _insert(
    bounds: Array,
    unit: float,
    queries: Floats,
    first_query: int,
    rows: Floats,
    first_row: int,
    groups: Indices,
    label_bits: Array,
    similar: bool,
    columns: Indices,
    values: Floats,
) -> None:
    n_queries, n_rows = bounds.shape
    last, n_words = values.shape[1] - 1, label_bits.shape[1]
    words = np.zeros(8 * ((n_rows + 63) // 64), dtype=np.uint64)
    is_hopeful = words.view(np.bool_)
    for query in range(n_queries):
        group, limit = groups[first_query + query], np.float32(values[query, last] / unit)
        for row in range(n_rows):
            is_hopeful[row] = not bounds[query, row] > limit
        # Nearly all rows are ruled out, so 64 flags are read at once. Each is the lowest bit of
        # its byte, which lets eight shifted words share one.
        for run in range(len(words) // 8):
            flags = np.uint64(0)
            for shift in range(8):
                flags |= words[np.uint64(8 * run + shift)] << np.uint64(shift)
            while flags:
                bit = int(np.int64(trailing_zeros(flags)))
                row = 64 * run + 8 * (bit & 7) + (bit >> 3)
                flags &= flags - np.uint64(1)
                if bounds[query, row] > limit:
                    continue
                column = first_row + row
                other = groups[column]
                is_related = n_words == 0 and other == group
                for word in range(n_words):
                    is_related |= (label_bits[group, word] & label_bits[other, word]) != 0
                if is_related != similar or column == first_query + query:
                    continue
                value = 0.0
                for feature in range(queries.shape[1]):
                    value += queries[query, feature] * rows[row, feature]
                if not _precedes(value, column, values[query, last], columns[query, last]):
                    continue
                rank = last
                while rank and _precedes(
                    value, column, values[query, rank - 1], columns[query, rank - 1]
                ):
                    values[query, rank] = values[query, rank - 1]
                    columns[query, rank] = columns[query, rank - 1]
                    rank -= 1
                values[query, rank], columns[query, rank] = value, column
                limit = np.float32(values[query, last] / unit)
