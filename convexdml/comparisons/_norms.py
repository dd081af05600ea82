"""Squared norms of rows: what distances become once their differences are formed."""

from convexdml._base.backend import Array, Backend, Data, take_rows
from convexdml._base.linalg import row_products
from convexdml.comparisons._base import Comparisons, Operator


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
