"""Squared distances of listed pairs."""

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Indices, take_rows
from convexdml._base.linalg import row_products, symmetrize
from convexdml.comparisons._base import Comparisons, ListedPairs, Operator, PairOperator, RowGather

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


class SquaredNorms(Comparisons):
    """``x' M x`` for each row x."""

    is_translation_invariant = False
    is_nonnegative = True

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    def __len__(self) -> int:
        return self.n_rows

    def check_n_rows(self, n_rows: int) -> None:
        assert n_rows == self.n_rows

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        return NormOperator()


class NormOperator(Operator):
    """Has a diagonal matrix in the place of the graph Laplacian."""

    def measure(self, embedding: Array) -> Array:
        return row_products(embedding, embedding)

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        return coefficients[:, None] * embedding

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        chosen = take_rows(rows, positions)
        return chosen, chosen
