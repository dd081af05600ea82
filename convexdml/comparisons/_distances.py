"""Squared distances of listed pairs."""

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Indices
from convexdml._base.linalg import symmetrize
from convexdml.comparisons._base import Operator, RowGather
from convexdml.comparisons._norms import SquaredNorms
from convexdml.comparisons._pairs import ListedPairs, PairOperator

_WORTH_LAPLACIAN = 2**18


class Distances(ListedPairs):
    """Squared distances ``(x_i - x_j)' M (x_i - x_j)``.

    Parameters
    ----------
    pairs : array-like of shape (m, 2)
        The row indices (i, j).
    """

    is_nonnegative = True

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        return DistanceOperator(backend, self.pairs, n_rows)

    def gather(self, positions: slice | Indices) -> RowGather:
        first, second = self.pairs[positions].T
        return RowGather(first, second, SquaredNorms(len(first)))


class DistanceOperator(PairOperator):
    """Pulls back through the pairs' graph Laplacian."""

    def measure(self, embedding: Array) -> Array:
        return self._graph.distances(embedding)

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        return self._graph.laplacian(coefficients, embedding)

    def adjoint(self, coefficients: Array, X: Data) -> Array:
        if isinstance(X, np.ndarray) and len(coefficients) * X.shape[1] ** 2 <= _WORTH_LAPLACIAN:
            # This keeps the digits of differences that are tiny beside their rows.
            differences, _ = self.sides(X, np.arange(len(coefficients)))
            return symmetrize(differences.T @ (coefficients[:, None] * differences))
        return self._graph.laplacian_form(coefficients, X)

    scatter = adjoint

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        first, second = self._ends(rows, positions)
        differences = first - second
        return differences, differences
