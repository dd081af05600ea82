"""Distances from queries to a gallery by matrix products, a block at a time, on any device.

A distance here is any number that is smaller for a nearer row: a squared Euclidean distance, a
negated cosine or a negated inner product.
"""

import math
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse

from convexdml._base.backend import (
    Array,
    Backend,
    Data,
    Floats,
    Indices,
    blocks,
    cast,
    is_sparse,
    namespace,
    take_rows,
    to_host,
)
from convexdml._base.linalg import EPSILON, row_products
from convexdml._base.stored import StoredRows, parts_of

Metric = Literal["euclidean", "cosine", "inner"]

_BLOCK_ENTRIES = 2**20
_ROWS_FOR_CENTER = 64
# Rows are scaled to entries below 2**40, so that float32 holds their squares. A squared length
# counts as at least 2**-80, which covers underflow in either precision.
_TOP_EXPONENT, _MOST_DOUBLINGS, _LEAST_SQUARE = 40, 450, 2.0**-80
_WIDEST_IN_FLOAT32 = 2**17


class Side(NamedTuple):
    """Some queries or gallery rows: in float64, and as a factor of the product.

    Two more columns bring the squared lengths into the product. Sparse rows keep them in `extra`.
    """

    rows: Data
    factor: Data
    extra: Array
    squares: Array

    def times(self, other: "Side") -> Array:
        """Return the block with a row for each of these rows."""
        if not is_sparse(self.factor):
            return self.factor @ other.factor.T
        block = self.extra @ other.extra.T
        block += (self.factor @ other.factor.T).toarray()
        return block


class Gallery:
    """Rows to search: dense, sparse or stored. Queries may be any of those too."""

    def __init__(
        self, rows: Data, metric: Metric = "euclidean", backend: Backend | None = None
    ) -> None:
        self.backend, self.metric = backend or Backend.of(rows), metric
        self.rows = rows if isinstance(rows, StoredRows) else self.backend.upload(rows)
        self.is_euclidean = metric == "euclidean"

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    @property
    def block_entries(self) -> int:
        """How many distances a block may hold."""
        return _BLOCK_ENTRIES if self.backend.is_host else self.backend.memory_block

    def distances(self, queries: Data) -> Array:
        """Return the float64 distances of a few queries to all rows, for a whole ranking.

        They are rounded in proportion to the squared distances from the gallery's middle.
        """
        return self.side(queries, is_query=True).times(self._whole)

    def measure(self, queries: Data, rows: Data, first: Indices, second: Indices) -> Floats:
        """Return the exact distances of ``queries[first]`` to ``rows[second]``, both as read."""
        width = rows.nnz // rows.shape[0] if is_sparse(rows) else rows.shape[1]
        values, upload = np.empty(len(first)), self.backend.upload
        size = self.backend.memory_block // 8 if is_sparse(rows) else self.backend.cache_block
        for part in blocks(len(first), size // max(width, 1)):
            left = take_rows(queries, upload(first[part]))
            right = take_rows(rows, upload(second[part]))
            if self.is_euclidean:
                left = right = left - right
            values[part] = to_host(_row_sums(left * right))
        return values if self.is_euclidean else -values

    def read(self, rows: Data) -> Data:
        """Return float64 rows on the device, which for cosines have a length of one or zero."""
        rows = self.backend.upload(rows)
        if is_sparse(self.rows):
            rows = scipy.sparse.csr_array(rows, dtype=np.float64)
        elif self.backend.is_host:
            rows = rows.toarray() if is_sparse(rows) else rows
            rows = np.ascontiguousarray(rows, dtype=np.float64)
        rows = cast(rows, "float64")
        if self.metric != "cosine":
            return rows
        xp, squares = self.backend.xp, _row_sums(rows * rows)
        # A product with the reciprocal would round twice, and break the tie of rows on one axis.
        lengths = xp.sqrt(xp.where(squares > 0, squares, 1.0))
        if not is_sparse(rows):
            return rows / lengths[:, None]
        data = rows.data / np.repeat(lengths, np.diff(rows.indptr))
        return scipy.sparse.csr_array((data, rows.indices, rows.indptr), shape=rows.shape)

    def side(
        self,
        rows: Data,
        *,
        is_query: bool,
        scale: float = 1.0,
        slack: float = 0.0,
        dtype: str = "float64",
    ) -> Side:
        """Prepare rows so that a product gives ``scale**2`` times their distances, less a slack.

        That is `slack` times the sum of the two squared lengths, or for an inner product, times
        the product of the lengths.
        """
        xp, rows = self.backend.xp, self.read(rows)
        sign = (-2.0 if self.is_euclidean else -1.0) if is_query else 1.0
        if self.is_euclidean and not is_sparse(rows):
            moved = rows - self._center
            moved *= sign * scale
        else:
            moved = rows * (sign * scale)
        squares = _row_sums(moved * moved) if is_sparse(rows) else row_products(moved, moved)
        squares = squares / sign**2
        padded = squares + _LEAST_SQUARE
        if self.is_euclidean:
            columns = [squares - slack * padded, xp.ones_like(squares)][:: -1 if is_query else 1]
        else:
            columns = [xp.sqrt(padded) * (-slack if is_query else 1.0)]
        extra = xp.stack(columns, axis=1)
        if is_sparse(rows):
            # The product takes the transpose of the gallery's factor by rows.
            return Side(rows, moved if is_query else moved.tocsc(), extra, padded)
        factor = xp.concat([cast(moved, dtype), cast(extra, dtype)], axis=1)
        return Side(rows, factor, None, padded)

    @cached_property
    def largest(self) -> float:
        return _largest_entry(self.rows)

    @cached_property
    def _center(self) -> Array:
        """The medians of a few rows. Far from the origin, ``|q|^2 + |g|^2 - 2 q.g`` cancels.

        Unlike a mean, a median ignores outliers and keeps the ties of whole numbers exact.
        """
        sample = self.read(self.rows[:: -(-len(self) // _ROWS_FOR_CENTER), :])
        return at_rank(sample.T, sample.shape[0] // 2)

    @cached_property
    def _whole(self) -> Side:
        return self.side(self.rows[:, :], is_query=False)._replace(rows=None)


class LowerBounds:
    """Float32 products that never exceed `unit` times the exact distances, whatever the rounding.

    They are in float64 for sparse rows, and for so many columns that float32 would bound nothing.
    The distances may be up to ``1 + tilt`` times the exact ones.
    """

    def __init__(self, gallery: Gallery, queries: Data, tilt: float = 0.0) -> None:
        self.gallery, width = gallery, gallery.rows.shape[1]
        is_double = is_sparse(gallery.rows) or width > _WIDEST_IN_FLOAT32
        self.dtype = "float64" if is_double else "float32"
        # A sum of n products is off by at most n half-units of rounding, in any order.
        self._slack = 1.1 * (width + 8) * (float(np.finfo(self.dtype).eps) + 4 * EPSILON) + tilt
        largest = 1.0
        if gallery.metric != "cosine":
            largest = max(gallery.largest, _largest_entry(queries))
        self._scale = 2.0 ** min(_TOP_EXPONENT - math.frexp(largest)[1], _MOST_DOUBLINGS)
        self.unit = self._scale**2

    def side(self, rows: Data, *, is_query: bool) -> Side:
        return self.gallery.side(
            rows, is_query=is_query, scale=self._scale, slack=self._slack, dtype=self.dtype
        )

    def looseness(self, queries: Side, rows: Side) -> tuple[Floats, float]:
        """Return a for each query, and b, with ``unit * distance <= (bound + a) * b``."""
        squares = to_host(queries.squares)
        if self.gallery.is_euclidean:
            # A row's squared length is at most twice the query's plus twice their distance.
            return 6 * self._slack * squares, 1 / (1 - 4 * self._slack)
        longest = float(self.gallery.backend.xp.max(rows.squares))
        return 2 * self._slack * np.sqrt(squares * longest), 1.0


def squared_distances(X: Data, pairs: Indices) -> Floats:
    """Return the squared Euclidean distance of each listed pair of rows, on the host."""
    width = max(X.nnz // X.shape[0], 1) if is_sparse(X) else X.shape[1]
    distances = np.empty(len(pairs))
    for block in blocks(len(pairs), Backend().memory_block // (8 * width)):
        differences = cast(X[pairs[block, 0]], "float64") - X[pairs[block, 1]]
        distances[block] = (differences * differences).sum(axis=1)
    return distances


def at_rank(values: Array, rank: int) -> Array:
    """Return the entry of each row that has this rank, where 0 is the smallest."""
    xp = namespace(values)
    if xp is np:
        return np.sort(values, axis=1)[:, rank]
    return xp.take_along_axis(values, xp.argsort(values, axis=1)[:, rank : rank + 1], axis=1)[:, 0]


def _row_sums(terms: Data) -> Array:
    # BLAS may round by position, which would break the tie between two copies of a row.
    return terms.sum(axis=1) if is_sparse(terms) else namespace(terms).sum(terms, axis=1)


def _largest_entry(rows: Data) -> float:
    if is_sparse(rows):
        return float(np.abs(to_host(rows).data).max(initial=0))
    xp = namespace(rows)
    return max(max(float(xp.max(part)), -float(xp.min(part))) for part in parts_of(rows))
