"""The pair operations on the CPU, in compiled loops where a job is large enough to pay for them."""

from functools import cached_property
from typing import Any

import numpy as np

from convexdml._backend import Array, blocks
from convexdml._kernels.graph import PairGraph
from convexdml._sparse import sort_by_row
from convexdml._threads import run_blocks

# A pair's indices cost about as much as this many of its columns.
_COST_OF_PAIR = 16
_NUMBERS_A_TASK = 2**20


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

    def adjacency(self, weights: Array, embedding: Array) -> Array:
        if self._is_small(embedding):
            return super().adjacency(weights, embedding)
        return self._sum_neighbors(weights, embedding, subtract=False)

    def _is_small(self, embedding: Array) -> bool:
        return self._work(embedding) < self.backend.least_compiled

    def _work(self, embedding: Array) -> int:
        return len(self.pairs) * int(embedding.shape[1] + _COST_OF_PAIR)

    def _compare_rows(self, embedding: Array, *, subtract: bool) -> Array:
        from convexdml._kernels.pair_loops import compare_rows

        out = np.empty(len(self.pairs), dtype=embedding.dtype)
        return self._run(compare_rows, out, embedding, *self._sorted_pairs, subtract)

    def _sum_neighbors(self, weights: Array, embedding: Array, *, subtract: bool) -> Array:
        from convexdml._kernels.pair_loops import sum_neighbors

        if weights.shape != (len(self.pairs),):
            raise ValueError(f"{len(self.pairs)} pairs cannot have weights of {weights.shape}.")
        out = np.empty(embedding.shape, dtype=np.result_type(weights, embedding))
        weights = np.ascontiguousarray(weights, dtype=out.dtype)
        return self._run(sum_neighbors, out, embedding, weights, *self._neighbor_lists, subtract)

    def _run(self, loop: Any, out: Array, embedding: Array, *arguments: Any) -> Array:
        if len(embedding) != self.n_rows:
            raise ValueError(f"The pairs are of {self.n_rows} rows, not of {len(embedding)}.")
        rows, work = np.ascontiguousarray(embedding, dtype=out.dtype), self._work(embedding)
        run_blocks(
            lambda part: loop(part.start, part.stop, out, rows, *arguments),
            blocks(len(out), len(out) * _NUMBERS_A_TASK // max(work, 1)),
            work,
        )
        return out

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
