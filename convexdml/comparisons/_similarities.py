"""Bilinear similarities of pairs of rows."""

from typing import Any

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Indices, namespace, take_rows, to_dense
from convexdml._base.validation import check_count
from convexdml.comparisons._base import Comparisons, ListedPairs, Operator, PairOperator


class AllSimilarities(Comparisons):
    """Similarities ``x_i' M x_j`` of all ordered pairs, i = j included, at position ``i n + j``.

    Parameters
    ----------
    n_rows : int
        The number of rows, n.
    """

    is_translation_invariant = False
    is_selectable = True

    def __init__(self, n_rows: int) -> None:
        self.n_rows = check_count(n_rows, "n_rows")

    def __len__(self) -> int:
        return self.n_rows**2

    def check_n_rows(self, n_rows: int) -> None:
        if n_rows != self.n_rows:
            raise ValueError(f"The similarities are of {self.n_rows} rows, but X has {n_rows}.")

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        return _GramOperator()

    def select(self, positions: Indices) -> "Similarities":
        return Similarities(np.column_stack(np.divmod(positions, self.n_rows)))

    def to_cvxpy(self, X: Data, matrix: Any) -> Any:
        import cvxpy as cp

        X = to_dense(X)
        return cp.vec(X @ matrix @ X.T, order="C")


class _GramOperator(Operator):
    def measure(self, embedding: Array) -> Array:
        xp = namespace(embedding)
        # NumPy sees a product with its own transpose, computes half and mirrors it, and for a
        # thin embedding the mirroring costs several times the product. A copy avoids that.
        return xp.reshape(embedding @ xp.asarray(embedding, copy=True).T, (-1,))

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        square = _as_square(coefficients, embedding)
        return (square @ embedding + square.T @ embedding) / 2

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        n_rows = rows.shape[0]
        return take_rows(rows, positions // n_rows), take_rows(rows, positions % n_rows)

    def spread(self, coefficients: Array, embedding: Array) -> Array:
        xp = namespace(embedding)
        square = _as_square(coefficients, embedding)
        return (xp.sum(square, axis=0) + xp.sum(square, axis=1))[:, None] / 2 * embedding


def _as_square(coefficients: Array, embedding: Array) -> Array:
    n_rows = embedding.shape[0]
    return namespace(embedding).reshape(coefficients, (n_rows, n_rows))


class Similarities(ListedPairs):
    """Similarities ``x_i' M x_j`` of listed pairs.

    Parameters
    ----------
    pairs : array-like of shape (m, 2)
        The row indices (i, j).
    """

    is_translation_invariant = False

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        return _ProductOperator(backend, self.pairs, n_rows)


class _ProductOperator(PairOperator):
    def measure(self, embedding: Array) -> Array:
        return self._graph.products(embedding)

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        return self._graph.adjacency(coefficients / 2, embedding)

    def spread(self, coefficients: Array, embedding: Array) -> Array:
        return self._graph.degrees(coefficients / 2)[:, None] * embedding

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        return self._ends(rows, positions)
