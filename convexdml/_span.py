"""An orthonormal basis U of the span of the data's rows, and their coordinates X U."""

from dataclasses import dataclass
from typing import NamedTuple

from convexdml._backend import (
    Array,
    Backend,
    Data,
    blocks,
    is_sparse,
    namespace,
    to_dense,
    to_host,
)
from convexdml._linalg import (
    EPSILON,
    GRAM_RESOLUTION,
    complete_basis,
    count_null,
    count_true,
    eigh,
    equilibrated_eigh,
    qr,
    svd,
)

# A direction is outside the span if the data's extent along it is this small a share.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal columns: `coefficients` itself, or ``rows.T @ coefficients`` for sparse rows."""

    coefficients: Array
    rows: Data | None = None

    @property
    def shape(self) -> tuple[int, int]:
        length = self.coefficients.shape[0] if self.rows is None else self.rows.shape[1]
        return length, self.coefficients.shape[1]

    def project(self, X: Data) -> Array:
        """Return the coordinates of the rows of X."""
        if self.rows is None:
            return X @ self.coefficients
        rows_at_a_time = Backend.of(X).memory_block // self.rows.shape[0]
        return namespace(self.coefficients).concat(
            [
                to_dense(self.rows @ X[block, :].T).T @ self.coefficients
                for block in blocks(X.shape[0], rows_at_a_time)
            ]
        )

    def features(self, block: slice = slice(None)) -> Array:
        """Return the rows of the basis for a range of features."""
        if self.rows is None:
            return self.coefficients[block, :]
        return self.rows[:, block].T @ self.coefficients

    def combine(self, vectors: Array) -> "Basis":
        """Return the basis times `vectors`."""
        return Basis(self.coefficients @ vectors, self.rows)

    def to_host(self) -> "Basis":
        return Basis(to_host(self.coefficients), None if self.rows is None else to_host(self.rows))


class Span(NamedTuple):
    """The basis U and the coordinates X U."""

    basis: Basis
    coordinates: Array


def find_span(X: Data) -> Span | None:
    """Return the span of the rows of a float64 matrix, or None if there is nothing to gain."""
    n_rows, n_features = X.shape
    if n_rows < n_features:
        return _span_of_wide(X)
    # The coordinates of tall sparse data would be larger than the data.
    return None if is_sparse(X) else _span_of_tall(X)


def _span_of_wide(X: Data) -> Span:
    xp = namespace(X)
    left, extents = _left_singular_from_gram(X) or _left_singular_from_qr(X)
    if extents.shape[0] == 0:
        backend = Backend.of(X)
        first_axis = xp.eye(X.shape[1], 1, dtype=xp.float64, device=backend.device)
        return Span(Basis(first_axis), backend.zeros(X.shape[0], 1))
    if is_sparse(X):
        return Span(Basis(left / extents, X), left * extents)
    # Dividing by a small extent magnifies rounding, which QR takes out again.
    basis, _ = qr(X.T @ (left / extents))
    return Span(Basis(basis), X @ basis)


def _left_singular_from_gram(X: Data) -> tuple[Array, Array] | None:
    """Take the quick way, or return None if the Gram matrix cannot resolve the data."""
    xp = namespace(X)
    values, vectors = eigh(to_dense(X @ X.T))
    largest = float(values[-1])
    n_small = count_true(values <= GRAM_RESOLUTION * largest)
    if n_small == values.shape[0]:
        return vectors[:, :0], values[:0]
    for block in blocks(n_small, Backend.of(X).memory_block // X.shape[1]):
        leftover = float(xp.max(xp.abs(X.T @ vectors[:, block])))
        if leftover > _NEGLIGIBLE * largest**0.5:
            return None
    return vectors[:, n_small:], xp.sqrt(values[n_small:])


def _left_singular_from_qr(X: Data) -> tuple[Array, Array]:
    """Fold the features into a triangle a block at a time, which keeps small extents exact."""
    backend = Backend.of(X)
    xp = backend.xp
    n_rows, n_features = X.shape
    triangle = backend.zeros(0, n_rows)
    for block in blocks(n_features, max(2 * n_rows, backend.memory_block // n_rows)):
        _, triangle = qr(xp.concat([triangle, to_dense(X[:, block]).T]))
    left, extents, _ = svd(triangle.T)
    rank = count_true(extents > max(n_rows, 64) * EPSILON * extents[0])
    return left[:, :rank], extents[:rank]


def _span_of_tall(X: Array) -> Span | None:
    xp = namespace(X)
    values, vectors = equilibrated_eigh(X.T @ X)
    n_null = count_null(values)
    if n_null in (0, X.shape[1]):
        return None
    # Columns that nearly depend on each other look the same in the Gram matrix: ask the data.
    null = vectors[:, :n_null]
    if float(xp.max(xp.linalg.vector_norm(X @ null, axis=0))) > _NEGLIGIBLE:
        return None
    basis = complete_basis(qr(null)[0])
    return Span(Basis(basis), X @ basis)
