"""The learned matrix, stored so that wide data never needs a d x d array."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from convexdml._base.backend import (
    Array,
    Backend,
    Data,
    Floats,
    blocks,
    cast,
    is_sparse,
    to_dense,
    to_host,
)
from convexdml._base.linalg import eigh, inner, symmetrize
from convexdml._base.memory import require_memory
from convexdml._base.span import Basis
from convexdml._base.stored import blocks_to_map, loaded
from convexdml._base.validation import check_data, check_number, check_rows

# Conic solvers at their default accuracy return eigenvalues about this far below zero.
_PSD_TOLERANCE = 1e-4


class NotSemidefiniteError(ValueError):
    """A matrix is asymmetric or has a negative eigenvalue, beyond rounding."""


class Metric:
    """The positive semidefinite matrix ``M = V diag(eigenvalues) V' + rest_value (I - V V')``.

    Parameters
    ----------
    basis : array-like of shape (d, k)
        The orthonormal columns V.
    eigenvalues : array-like of shape (k,)
        The eigenvalue along each column. None may be negative.
    rest_value : float, default=0
        The eigenvalue in all directions that V does not span.

    Attributes
    ----------
    eigenvalues : ndarray of shape (k,)
        In descending order.
    rest_value : float
        Zero where V spans every direction.
    """

    def __init__(self, basis: Any, eigenvalues: ArrayLike, rest_value: float = 0.0) -> None:
        values = np.asarray(eigenvalues, dtype=np.float64)
        if not isinstance(basis, Basis):
            basis = Basis(_check_orthonormal(basis))
        if values.shape != basis.shape[1:] or not np.all(np.isfinite(values) & (values >= 0)):
            raise ValueError(
                f"eigenvalues must be {basis.shape[1]} finite numbers, one for each column of the "
                "basis, and none may be negative."
            )
        rest_value = check_number(rest_value, "rest_value", minimum=0)
        self.rest_value = rest_value if len(values) < basis.shape[0] else 0.0
        order = np.argsort(-values, kind="stable")
        if self.rest_value == 0:
            order = order[: np.count_nonzero(values)]
        self.eigenvalues: Floats = values[order]
        columns = basis.coefficients[:, order]
        self._basis = Basis(
            columns if is_sparse(columns) else np.ascontiguousarray(columns), basis.rows
        )

    @classmethod
    def from_dense(cls, matrix: ArrayLike) -> "Metric":
        """Return the metric of a positive semidefinite (d, d) matrix.

        Negative eigenvalues down to -1e-4 times the largest are taken for rounding and set to
        zero. Lower ones raise a ValueError.
        """
        dense = cast(to_dense(to_host(check_data(matrix, "M"))), "float64")
        if dense.shape[0] != dense.shape[1]:
            raise ValueError(f"M must be square, but has shape {dense.shape}.")
        if np.abs(dense - dense.T).max() > _PSD_TOLERANCE * np.abs(dense).max():
            raise NotSemidefiniteError("M must be symmetric.")
        values, vectors = eigh(symmetrize(dense))
        if values[0] < -_PSD_TOLERANCE * values[-1]:
            raise NotSemidefiniteError(
                f"M must be positive semidefinite, but has the eigenvalue {values[0]:.3g}."
            )
        return cls(Basis(vectors), np.maximum(values, 0))

    @classmethod
    def from_diagonal(cls, weights: ArrayLike) -> "Metric":
        """Return the metric ``diag(weights)``, which holds no (d, d) array, given (d,) weights."""
        return cls(Basis(scipy.sparse.eye_array(np.size(weights), format="csr")), weights)

    @property
    def n_features(self) -> int:
        """The order d of M."""
        return self._basis.shape[0]

    @property
    def rank(self) -> int:
        """The number of positive eigenvalues of M."""
        outside = self.n_features - len(self.eigenvalues) if self.rest_value else 0
        return int(np.count_nonzero(self.eigenvalues)) + outside

    @property
    def basis(self) -> Floats:
        """The columns V, of shape (d, k). After a solve on sparse data they are built on demand."""
        if self._basis.rows is not None or is_diagonal(self):
            require_memory(math.prod(self._basis.shape), "The basis", "transform() needs none.")
        vectors: Floats = self._basis.features()
        return vectors

    def to_dense(self) -> Floats:
        """Return M, of shape (d, d)."""
        return matrix_power(self, 1.0)

    def diagonal(self) -> Floats:
        """Return the diagonal of M, of shape (d,). For a diagonal M it weights the features."""
        if is_diagonal(self):
            return np.asarray(self._basis.coefficients @ self.eigenvalues)
        excess = self.eigenvalues - self.rest_value
        ranges = blocks(self.n_features, Backend().memory_block // max(len(excess), 1))
        parts = [self._basis.features(features) ** 2 @ excess for features in ranges]
        return np.asarray(np.concatenate(parts) + self.rest_value)

    def transform(self, X: Any) -> Any:
        """Map rows to a space in which Euclidean distances and inner products are those of M.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows.

        Returns
        -------
        ndarray of shape (n, k) or (n, d)
            ``X V diag(eigenvalues)^(1/2)``, or ``X M^(1/2)`` where the rest value is positive.
            It is float32 if X is. M = 0 gives one column of zeros.
        """
        X = self._check_rows(X, "X")
        width = self.n_features if self.rest_value else max(len(self.eigenvalues), 1)
        require_memory(X.shape[0] * width, "The transformed data", "Take fewer rows at a time.")
        mapped = np.zeros((X.shape[0], width), dtype=X.dtype)
        for rows in blocks_to_map(X):
            block = cast(X[rows], "float64")
            coordinates = self._basis.project(block)
            if not self.rest_value:
                mapped[rows, : coordinates.shape[1]] = coordinates * np.sqrt(self.eigenvalues)
                continue
            root = math.sqrt(self.rest_value)
            coordinates *= np.sqrt(self.eigenvalues) - root
            for features in self._feature_blocks(block):
                inside = coordinates @ self._basis.features(features).T
                mapped[rows, features] = inside + root * to_dense(block[:, features])
        return mapped

    def similarity(self, A: Any, B: Any) -> Floats:
        """Return ``a' M b``, of shape (m,), for the matching rows of two (m, d) matrices."""
        A, B = self._check_pairs(A, B)
        if is_diagonal(self):
            return np.asarray((B * A if is_sparse(B) else A * B) @ self.diagonal())
        left = self._basis.project(A)
        right = left if B is A else self._basis.project(B)
        products: Floats = (left * right) @ (self.eigenvalues - self.rest_value)
        if self.rest_value:
            products += self.rest_value * (A * B).sum(axis=1)
        return products

    def distance(self, A: Any, B: Any) -> Floats:
        """Return ``sqrt((a - b)' M (a - b))`` for the matching rows of two (m, d) matrices."""
        A, B = self._check_pairs(A, B)
        differences = A - B
        return np.sqrt(np.maximum(self.similarity(differences, differences), 0))

    def __repr__(self) -> str:
        return (
            f"Metric(n_features={self.n_features}, rank={self.rank}, "
            f"rest_value={self.rest_value:.4g})"
        )

    def __getstate__(self) -> dict[str, Any]:
        # An implicit basis holds the training rows, which a stored metric must not.
        return self.__dict__ | ({} if is_diagonal(self) else {"_basis": Basis(self.basis)})

    def _feature_blocks(self, X: Data) -> Iterator[slice]:
        longest = max(X.shape[0], len(self.eigenvalues))
        return blocks(self.n_features, Backend().memory_block // longest)

    def _check_rows(self, X: Any, name: str) -> Data:
        X = check_rows(to_host(X), name)
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"{name} has {X.shape[1]} features, but the metric has {self.n_features}."
            )
        return X

    def _check_pairs(self, A: Any, B: Any) -> tuple[Data, Data]:
        first = cast(loaded(self._check_rows(A, "A")), "float64")
        second = first if B is A else cast(loaded(self._check_rows(B, "B")), "float64")
        if first.shape != second.shape:
            raise ValueError(f"A has {first.shape[0]} rows and B has {second.shape[0]}.")
        return first, second


def _check_orthonormal(basis: ArrayLike) -> Floats:
    vectors = np.asarray(basis, dtype=np.float64)
    if vectors.ndim != 2 or not np.allclose(
        vectors.T @ vectors, np.eye(vectors.shape[1]), rtol=0, atol=1e-8
    ):
        raise ValueError("basis must be a (d, k) matrix with orthonormal columns.")
    return vectors


def check_metric(M: Any, n_features: int) -> Metric:
    """Return a metric or a dense matrix as a metric of that order."""
    metric = M if isinstance(M, Metric) else Metric.from_dense(M)
    if metric.n_features != n_features:
        raise ValueError(f"M is of order {metric.n_features}, but X has {n_features} features.")
    return metric


def basis_of(metric: Metric) -> Basis:
    """Return the columns V as they are stored, which for sparse rows is without a (d, k) array."""
    return metric._basis


def is_diagonal(metric: Metric) -> bool:
    """Return whether the metric is held as a weight for each feature."""
    return is_sparse(metric._basis.coefficients)


def all_eigenvalues(metric: Metric) -> Floats:
    """Return the d eigenvalues of M."""
    outside = np.full(metric.n_features - len(metric.eigenvalues), metric.rest_value)
    return np.concatenate([metric.eigenvalues, outside])


def inner_product(metric: Metric, matrix: Data) -> float:
    """Return ``<matrix, M>``, for a dense or sparse matrix on the host."""
    if is_diagonal(metric):
        return float(matrix.diagonal() @ metric.diagonal())
    vectors, excess = metric.basis, metric.eigenvalues - metric.rest_value
    return float(
        np.sum((vectors * (matrix @ vectors)) @ excess) + metric.rest_value * matrix.trace()
    )


def factor_of(metric: Metric) -> Floats:
    """Return an F with ``F F' = M``."""
    return (
        matrix_power(metric, 0.5)
        if metric.rest_value
        else metric.basis * np.sqrt(metric.eigenvalues)
    )


def matrix_power(metric: Metric, exponent: float) -> Floats:
    """Return a power of M as a dense matrix."""
    require_memory(
        metric.n_features * (metric.n_features + 2 * len(metric.eigenvalues)),
        f"A dense matrix of order {metric.n_features:,}",
        "transform() and distance() work without it.",
    )
    vectors = metric.basis
    rest = metric.rest_value**exponent
    matrix: Floats = (vectors * (metric.eigenvalues**exponent - rest)) @ vectors.T
    matrix[np.diag_indices_from(matrix)] += rest
    for rows in blocks(len(matrix), Backend().memory_block // len(matrix)):
        # Callers test for exact symmetry, which the product does not give.
        mean = (matrix[rows, rows.start :] + matrix[rows.start :, rows].T) / 2
        matrix[rows, rows.start :], matrix[rows.start :, rows] = mean, mean.T
    return matrix


def embedding_blocks(metric: Metric, X: Data) -> Iterator[Array]:
    """Yield blocks of columns of an E with ``E E' = X M X'``, on the float64 rows' device."""
    backend = Backend.of(X)
    basis = metric._basis if backend.is_host else Basis(backend.upload(metric.basis))
    roots = backend.upload(np.sqrt(metric.eigenvalues))
    width = max(2 * backend.memory_block // X.shape[0], 128)
    if not metric.rest_value and basis.rows is None and len(metric.eigenvalues) > width:
        for columns in blocks(len(metric.eigenvalues), width):
            yield to_dense(X @ (basis.coefficients[:, columns] * roots[columns]))
        return
    coordinates = basis.project(X)
    inside = coordinates * roots
    yield inside
    if not metric.rest_value:
        return
    negligible = 1e-20 * float(inner(inside, inside)) / metric.n_features
    for features in metric._feature_blocks(X):
        outside = to_dense(X[:, features]) - coordinates @ basis.features(features).T
        # The training rows lie inside the span, so for them this is rounding.
        if metric.rest_value * float(inner(outside, outside)) > negligible * outside.shape[1]:
            yield math.sqrt(metric.rest_value) * outside
