"""What the comparisons of listed pairs share."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from convexdml._backend import Array, Backend, Data, Indices, blocks, take_rows
from convexdml._sparse import BinSums, SparsePattern
from convexdml._threads import run_blocks
from convexdml._validation import check_indices
from convexdml.comparisons._base import Listed, Operator


class ListedPairs(Listed):
    """One comparison for each row of an (m, 2) array of row indices."""

    def __init__(self, pairs: ArrayLike) -> None:
        self.pairs = check_indices(pairs, "pairs", 2)

    @property
    def _indices(self) -> Indices:
        return self.pairs

    def _check_rows(self, n_rows: int) -> None:
        check_indices(self.pairs, "pairs", 2, n_rows)


class PairOperator(Operator):
    """Gathers rows to measure, and pulls back through a sparse matrix on the pairs' graph."""

    _has_loops: ClassVar[bool] = True

    def __init__(self, backend: Backend, pairs: Indices, n_rows: int) -> None:
        first, second = np.ascontiguousarray(pairs.T)
        self._backend = backend
        self._first = backend.upload(first)
        self._second = backend.upload(second)
        self._pairs, self._n_rows = pairs, n_rows

    @abstractmethod
    def _compare(self, first: Array, second: Array) -> Array:
        """Return one number for each pair of matching rows. It may overwrite `first`."""

    def measure(self, embedding: Array) -> Array:
        backend, xp = self._backend, self._backend.xp
        n_pairs, width = len(self._pairs), max(embedding.shape[1], 1)
        if embedding.shape[1]:
            # Gathering is quick only where each row is contiguous, which flattening ensures.
            embedding = xp.reshape(xp.reshape(embedding, (-1,)), embedding.shape)
        values = xp.empty(n_pairs, dtype=embedding.dtype, device=backend.device)

        def fill(block: slice) -> None:
            first = xp.take(embedding, self._first[block], axis=0)
            values[block] = self._compare(first, xp.take(embedding, self._second[block], axis=0))

        shared_work = n_pairs * width if backend.is_host else 0
        run_blocks(fill, blocks(n_pairs, backend.cache_block // width), shared_work)
        return values

    def _multiply(self, on_edges: Array, on_diagonal: Array, embedding: Array) -> Array:
        """Return the symmetric matrix with these entries, times the embedding."""
        return self._graph.multiply(self._backend.xp.concat([on_edges, on_diagonal]), embedding)

    def _degrees(self, coefficients: Array) -> Array:
        """Return for each row the sum of the coefficients of its pairs."""
        first_sums, second_sums = self._end_sums
        return (first_sums(coefficients) + second_sums(coefficients))[: self._n_rows]

    def _ends(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        first, second = take_rows(self._first, positions), take_rows(self._second, positions)
        return take_rows(rows, first), take_rows(rows, second)

    @property
    def _is_edge(self) -> Array:
        return (self._pairs[:, 0] != self._pairs[:, 1]) | self._has_loops

    @cached_property
    def _graph(self) -> SparsePattern:
        edges, diagonal = np.flatnonzero(self._is_edge), np.arange(self._n_rows)
        first, second = self._pairs[edges].T
        return SparsePattern.on(
            self._backend,
            rows=np.concatenate([first, second, diagonal]),
            columns=np.concatenate([second, first, diagonal]),
            sources=np.concatenate([edges, edges, len(self._pairs) + diagonal]),
            shape=(self._n_rows, self._n_rows),
        )

    @cached_property
    def _end_sums(self) -> list[BinSums]:
        # The pairs that are no edges go into a spare bin.
        ends = np.where(self._is_edge, self._pairs.T, self._n_rows)
        return [BinSums(self._backend, np.ascontiguousarray(end), self._n_rows + 1) for end in ends]
