"""Squared distances of listed pairs."""

from convexdml._backend import Array, Backend, Data, Indices
from convexdml.comparisons._base import Operator, Reading
from convexdml.comparisons._norms import SquaredNorms
from convexdml.comparisons._pairs import ListedPairs, PairOperator


class Distances(ListedPairs):
    """Squared distances ``(x_i - x_j)' M (x_i - x_j)``.

    Parameters
    ----------
    pairs : array-like of shape (m, 2)
        The row indices (i, j).
    """

    _nonnegative = True

    def _operator(self, backend: Backend, n_rows: int) -> Operator:
        return DistanceOperator(backend, self.pairs, n_rows)

    def _reading(self, positions: slice | Indices) -> Reading:
        first, second = self.pairs[positions].T
        return Reading(first, second, SquaredNorms(len(first)))


class DistanceOperator(PairOperator):
    """Pulls back through the pairs' graph Laplacian."""

    def measure(self, embedding: Array) -> Array:
        return self._graph.distances(embedding)

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        return self._graph.laplacian(coefficients, embedding)

    def adjoint(self, coefficients: Array, X: Data) -> Array:
        return self._graph.laplacian_form(coefficients, X)

    scatter = adjoint

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        first, second = self._ends(rows, positions)
        differences = first - second
        return differences, differences
