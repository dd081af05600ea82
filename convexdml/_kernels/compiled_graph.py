"""The pair operations on the CPU, in compiled loops where a job is large enough to pay for them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from convexdml._base.backend import Array, Data, Indices, blocks
from convexdml._base.linalg import symmetrize
from convexdml._base.sparse import sort_by_row
from convexdml._base.stored import StoredRows
from convexdml._base.threads import map_blocks, run_blocks
from convexdml._kernels.graph import PairGraph
from convexdml._kernels.sandwich import fill_strips, has_cheap_slices

# A pair's indices cost about as much as this many of its columns.
_COST_OF_PAIR = 16
# From this many rows on, array code fetches both rows of a pair from beyond the cache, and
# LMNN's search for neighbours has loaded the compiler already.
_MANY_ROWS = 2**13
_COST_OF_MISSES = 2
_NUMBERS_A_TASK = 2**20
_ROWS_A_FORM = 2048


class CompiledPairGraph(PairGraph):
    """Walks the pairs in the order of their rows, so that only one row of each is a cache miss."""

    def distances(self, embedding: Array) -> Array:
        if self._is_small(embedding):
            return super().distances(embedding)
        return self._compare_rows(embedding, subtract=True)

    def products(self, embedding: Array) -> Array:
        if self._is_small(embedding):
            return super().products(embedding)
        return self._compare_rows(embedding, subtract=False)

    def laplacian(self, weights: Array, embedding: Array) -> Array:
        if self._is_small(embedding):
            return super().laplacian(weights, embedding)
        return self._sum_neighbors(weights, embedding, subtract=True)

    def laplacian_form(self, weights: Array, X: Data) -> Array:
        if not self._is_worth_row_blocks(X):
            return super().laplacian_form(weights, X)
        fill = self._neighbor_sums(weights, X, subtract=True)

        def share_of(part: slice) -> Array:
            applied, product = np.empty_like(X[part]), np.empty_like(X, shape=(X.shape[1],) * 2)
            fill(part, applied)
            fill_strips(product, X[part], applied)
            return product

        # The rows of L X are multiplied while they are in the cache, and never held all at once.
        parts = list(blocks(self.n_rows, max(_ROWS_A_FORM, 2 * X.shape[1])))
        return symmetrize(sum(map_blocks(share_of, parts)))

    def adjacency(self, weights: Array, embedding: Array) -> Array:
        if self._is_small(embedding):
            return super().adjacency(weights, embedding)
        return self._sum_neighbors(weights, embedding, subtract=False)

    def _is_small(self, embedding: Array) -> bool:
        slowdown = _COST_OF_MISSES if self.n_rows >= _MANY_ROWS else 1
        return slowdown * self._work(embedding) < self.backend.least_compiled

    def _work(self, embedding: Array) -> int:
        return len(self.pairs) * int(embedding.shape[1] + _COST_OF_PAIR)

    def _is_worth_row_blocks(self, X: Data) -> bool:
        is_plain = has_cheap_slices(X) and X.flags.c_contiguous
        is_tall = self.n_rows >= 8 * max(_ROWS_A_FORM, 2 * X.shape[1])
        return is_plain and is_tall and not self._is_small(X)

    def _compare_rows(self, embedding: Array, *, subtract: bool) -> Array:
        from convexdml._kernels.pair_loops import compare_rows

        rows, (order, pairs) = self._checked(embedding), self._sorted_pairs
        out = np.empty(len(pairs), dtype=rows.dtype)

        def fill(part: slice) -> None:
            compare_rows(part.start, part.stop, out, rows, order, pairs, subtract)

        self._share_out(fill, len(out), embedding)
        return out

    def _sum_neighbors(self, weights: Array, embedding: Array, *, subtract: bool) -> Array:
        out = np.empty(embedding.shape, dtype=embedding.dtype)
        fill = self._neighbor_sums(weights, embedding, subtract=subtract)
        self._share_out(lambda part: fill(part, out[part]), len(out), embedding)
        return out

    def _neighbor_sums(
        self, weights: Array, embedding: Array, *, subtract: bool
    ) -> Callable[[slice, Array], None]:
        """Return a function that writes a range of the rows of L E, or of A E, to an array."""
        from convexdml._kernels.pair_loops import sum_neighbors

        if weights.shape != (len(self.pairs),):
            raise ValueError(f"{len(self.pairs)} pairs cannot have weights of {weights.shape}.")
        rows = self._checked(embedding)
        shared = rows, np.ascontiguousarray(weights, rows.dtype), *self._neighbor_lists, subtract
        return lambda part, out: sum_neighbors(part.start, part.stop, out, *shared)

    def _checked(self, embedding: Array) -> Array:
        """Return contiguous rows that no pair can reach beyond, since the loops check nothing."""
        if len(embedding) != self.n_rows:
            raise ValueError(f"The pairs are of {self.n_rows} rows, not of {len(embedding)}.")
        return np.ascontiguousarray(embedding)

    def _share_out(self, fill: Callable[[slice], None], length: int, embedding: Array) -> None:
        work = self._work(embedding)
        run_blocks(fill, blocks(length, length * _NUMBERS_A_TASK // max(work, 1)), work)

    @cached_property
    def _sorted_pairs(self) -> tuple[Array, Array]:
        """The positions of the pairs, by their first rows, and the pairs in that order."""
        order, _ = sort_by_row(self.pairs[:, 0], self.n_rows)
        return self._compact(order), self._compact(self.pairs)[order]

    @cached_property
    def _neighbor_lists(self) -> tuple[Array, Array, Array]:
        """Where each row's list starts, and each entry's other row and pair."""
        ends = self.pairs.ravel()
        order, starts = sort_by_row(ends, self.n_rows)
        return starts.astype(np.int64), self._compact(ends)[order ^ 1], self._compact(order >> 1)

    def _compact(self, indices: Array) -> Array:
        is_short = max(self.n_rows, len(self.pairs)) < 2**32
        return np.ascontiguousarray(indices, dtype=np.uint32 if is_short else np.uint64)


def gather_vectors(rows: StoredRows, first: Indices, second: Indices | None, dtype: str) -> Array:
    """Do as `StoredRows.vectors`, in one pass with no temporaries where the rows allow it."""
    source = rows.source
    is_plain = isinstance(source, np.ndarray) and source.flags.c_contiguous and source.flags.aligned
    if second is None or not is_plain or source.dtype not in (np.float32, np.float64):
        return rows.vectors(first, second, dtype)
    from convexdml._kernels.pair_loops import subtract_rows

    ends = (end if rows.positions is None else rows.positions[end] for end in (first, second))
    left, right = (np.array(end, dtype=np.uint64) for end in np.broadcast_arrays(*ends))
    scales = np.ones(rows.shape[1]) if rows.scales is None else np.array(rows.scales)
    out = np.empty((len(first), rows.shape[1]), dtype=dtype)
    subtract_rows(out, np.asarray(source), left, right, scales)
    return out
