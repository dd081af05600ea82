"""What the operators on listed pairs share."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from convexdml._backend import Array, Backend, Data, Indices, blocks, take_rows
from convexdml._sparse import SparsePattern
from convexdml.comparisons._base import Operator


class PairOperator(Operator):
    """Gathers rows to measure, and multiplies by the pairs' adjacency matrix to pull back."""

    _has_loops: ClassVar[bool] = True

    def __init__(self, backend: Backend, pairs: Indices, n_rows: int) -> None:
        first, second = np.ascontiguousarray(pairs.T)
        self._backend = backend
        self._first = backend.upload(first)
        self._second = backend.upload(second)
        self._pairs, self._n_rows = pairs, n_rows

    @cached_property
    def _adjacency(self) -> SparsePattern:
        edges = np.flatnonzero((self._pairs[:, 0] != self._pairs[:, 1]) | self._has_loops)
        first, second = self._pairs[edges].T
        return SparsePattern.on(
            self._backend,
            rows=np.concatenate([first, second]),
            columns=np.concatenate([second, first]),
            sources=np.tile(edges, 2),
            shape=(self._n_rows, self._n_rows),
        )

    @abstractmethod
    def _compare(self, first: Array, second: Array) -> Array:
        """Return one number for each pair of matching rows. It may overwrite `first`."""

    def measure(self, embedding: Array) -> Array:
        xp = self._backend.xp
        # Gathering rows is quick only where each row is contiguous.
        embedding = (
            xp.reshape(xp.reshape(embedding, (-1,)), embedding.shape)
            if embedding.shape[1]
            else embedding
        )
        pairs_at_a_time = self._backend.cache_block // max(embedding.shape[1], 1)
        return xp.concat(
            [
                self._compare(
                    xp.take(embedding, self._first[block], axis=0),
                    xp.take(embedding, self._second[block], axis=0),
                )
                for block in blocks(self._first.shape[0], pairs_at_a_time)
            ]
        )

    def _ends(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        first, second = take_rows(self._first, positions), take_rows(self._second, positions)
        return take_rows(rows, first), take_rows(rows, second)

    def _ones(self, embedding: Array) -> Array:
        shape = (embedding.shape[0], 1)
        return self._backend.xp.ones(shape, dtype=embedding.dtype, device=self._backend.device)
