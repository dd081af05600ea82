"""Squared distances of listed pairs."""

from numpy.typing import ArrayLike

from convexdml._backend import Array, Backend, Data
from convexdml._linalg import row_products
from convexdml._validation import check_indices
from convexdml.comparisons._base import Comparisons, Operator
from convexdml.comparisons._pairs import PairOperator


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


class DistanceOperator(PairOperator):
    """Pulls back through the pairs' graph Laplacian."""

    # A row paired with itself adds nothing to the Laplacian, except rounding.
    _has_loops = False

    def _compare(self, first: Array, second: Array) -> Array:
        first -= second
        return row_products(first, first)

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        return self._multiply(-coefficients, self._degrees(coefficients), embedding)

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        first, second = self._ends(rows, positions)
        differences = first - second
        return differences, differences
