"""Squared distances of listed pairs."""

import numpy as np
from numpy.typing import ArrayLike

from convexdml._backend import Array, Backend, Data, Indices, blocks, take_rows
from convexdml._linalg import row_products
from convexdml._sparse import SparsePattern
from convexdml._validation import check_indices
from convexdml.comparisons._base import Comparisons, Operator


class Distances(Comparisons):
    """Squared distances ``(x_i - x_j)' M (x_i - x_j)``.

    Parameters
    ----------
    pairs : array-like of shape (m, 2)
        The row indices (i, j).
    """

    _nonnegative = True

    def __init__(self, pairs: ArrayLike) -> None:
        self.pairs = check_indices(pairs, "pairs", 2)

    def __len__(self) -> int:
        return len(self.pairs)

    def _check_rows(self, n_rows: int) -> None:
        check_indices(self.pairs, "pairs", 2, n_rows)

    def _operator(self, backend: Backend, n_rows: int) -> Operator:
        return DistanceOperator(backend, self.pairs, n_rows)


class DistanceOperator(Operator):
    """Gathers rows to measure; multiplies by the pairs' graph Laplacian to pull back."""

    def __init__(self, backend: Backend, pairs: Indices, n_rows: int) -> None:
        first, second = np.ascontiguousarray(pairs.T)
        self._backend = backend
        self._first = backend.upload(first)
        self._second = backend.upload(second)
        # A row paired with itself adds nothing to the Laplacian, except rounding.
        edges = np.flatnonzero(first != second)
        self._adjacency = SparsePattern(
            backend,
            rows=np.concatenate([first[edges], second[edges]]),
            columns=np.concatenate([second[edges], first[edges]]),
            sources=np.tile(edges, 2),
            shape=(n_rows, n_rows),
        )

    def measure(self, embedding: Array) -> Array:
        xp = self._backend.xp
        if self._backend.is_host:
            embedding = np.ascontiguousarray(embedding)
        pairs_at_a_time = self._backend.cache_block // max(embedding.shape[1], 1)
        distances = []
        for block in blocks(self._first.shape[0], pairs_at_a_time):
            differences = xp.take(embedding, self._first[block], axis=0)
            differences -= xp.take(embedding, self._second[block], axis=0)
            distances.append(row_products(differences, differences))
        return xp.concat(distances)

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        ones = self._backend.xp.ones(
            (embedding.shape[0], 1), dtype=embedding.dtype, device=self._backend.device
        )
        degrees, neighbours = self._adjacency.multiply(coefficients, ones, embedding)
        product = degrees * embedding
        product -= neighbours
        return product

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        first, second = take_rows(self._first, positions), take_rows(self._second, positions)
        differences = take_rows(rows, first) - take_rows(rows, second)
        return differences, differences
