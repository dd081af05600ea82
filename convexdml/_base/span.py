"""An orthonormal basis U of the span of the data's rows, and their coordinates X U."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from convexdml._base.backend import (
    Array,
    Backend,
    Data,
    blocks,
    is_sparse,
    namespace,
    to_dense,
    to_host,
)
from convexdml._base.linalg import (
    EPSILON,
    GRAM_RESOLUTION,
    count_true,
    eigh,
    equilibrated_eigh,
    is_definite,
    qr,
    svd,
)
from convexdml._base.memory import require_memory

# A direction is outside the span if the data's extent along it is this small a share.
_NEGLIGIBLE = 1e-12
# Singular vectors are trusted if they keep about this share of each feature and each direction.
_RESOLUTION = 1e-8
# Along an eigenvalue of the Gram matrix below this share, a bound would lose most of its digits.
_WEAK = 1e-10
_TALLEST_BLOCK = 2**15


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal columns: `coefficients` itself, or ``rows.T @ coefficients`` for sparse rows.

    The coefficients of a diagonal matrix are sparse, with a single one in each column.
    """

    coefficients: Array
    rows: Data | None = None

    @property
    def shape(self) -> tuple[int, int]:
        length = self.coefficients.shape[0] if self.rows is None else self.rows.shape[1]
        return length, self.coefficients.shape[1]

    def project(self, X: Data) -> Array:
        """Return the coordinates of the rows of X."""
        if self.rows is None:
            return to_dense(X @ self.coefficients)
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
            return to_dense(self.coefficients[block, :])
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


def find_span(X: Data, backend: Backend | None = None) -> Span | None:
    """Return the span of the rows of a float64 matrix, or None if there is nothing to gain.

    Sparse rows are on the host, and so is their span, but it is decomposed on `backend`.
    """
    n_rows, n_features = X.shape
    if n_rows < n_features:
        return _span_of_wide(X, backend or Backend.of(X))
    if is_sparse(X) and n_rows * n_features > Backend.of(X).memory_block:
        # The coordinates would be larger than the data.
        return None
    return _span_of_tall(to_dense(X))


def _span_of_wide(X: Data, worker: Backend) -> Span:
    xp = namespace(X)
    left, extents = _left_singular_from_gram(X, worker) or _left_singular_from_qr(X)
    if extents.shape[0] == 0:
        backend = Backend.of(X)
        first_axis = xp.eye(X.shape[1], 1, dtype=xp.float64, device=backend.device)
        return Span(Basis(first_axis), backend.zeros(X.shape[0], 1))
    if float(xp.min(extents) / xp.max(extents)) < _RESOLUTION or _drops_a_feature(X, left):
        return _span_of_badly_scaled(X)
    if is_sparse(X):
        return Span(Basis(left / extents, X), left * extents)
    # Dividing by a small extent magnifies rounding, which QR takes out again.
    basis, _ = qr(X.T @ (left / extents))
    return Span(Basis(basis), X @ basis)


def _drops_a_feature(X: Data, left: Array) -> bool:
    """Return whether what `left` omits is more than rounding in some feature's own units."""
    n_rows, rank = left.shape
    if rank == n_rows:
        return False
    backend = Backend.of(X)
    xp = backend.xp
    # One generic direction stands for all the omitted ones. A common seed could repeat the data.
    omitted = backend.upload(np.random.default_rng(0x9E3779B97F4A7C15).normal(size=n_rows))
    omitted -= left @ (omitted @ left)
    sizes = abs(X).sum(axis=0) if is_sparse(X) else xp.sum(xp.abs(X), axis=0)
    return bool(xp.any(xp.abs(X.T @ omitted) > _RESOLUTION * sizes))


def _span_of_badly_scaled(X: Data) -> Span:
    """Keep one direction for each row, since rounding in a large feature can hide a small one.

    With sorted features and pivoting, QR errs in each feature only by a share of its own size.
    """
    require_memory(
        4 * X.shape[0] * X.shape[1], "The span of badly scaled data", "Standardise the features."
    )
    rows = to_dense(to_host(X))
    by_size = np.argsort(-np.abs(rows).max(axis=0), kind="stable")
    vectors, triangle, pivots = scipy.linalg.qr(rows[:, by_size].T, mode="economic", pivoting=True)
    upload = Backend.of(X).upload
    return Span(Basis(upload(vectors[np.argsort(by_size)])), upload(triangle.T[np.argsort(pivots)]))


def _left_singular_from_gram(X: Data, worker: Backend) -> tuple[Array, Array] | None:
    """Take the quick way, or return None if the Gram matrix cannot resolve the data."""
    xp = namespace(X)
    values, vectors = map(Backend.of(X).upload, eigh(worker.upload(to_dense(X @ X.T))))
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
    """Go through the triangle of a QR decomposition, which keeps small extents exact."""
    left, extents, _ = svd(_triangle(X.T).T)
    rank = count_true(extents > max(X.shape[0], 64) * EPSILON * extents[0])
    return left[:, :rank], extents[:rank]


def _triangle(tall: Data, directions: Array | None = None) -> Array:
    """Return the R of the QR decomposition of ``tall @ directions``, a block of rows at a time.

    It has the same singular values, and a GPU's SVD can fail on a matrix as tall as the data.
    """
    backend, width = Backend.of(tall), (tall if directions is None else directions).shape[1]
    triangle = backend.zeros(0, width)
    height = max(2 * width, min(backend.memory_block // width, _TALLEST_BLOCK))
    for block in blocks(tall.shape[0], height):
        rows = to_dense(tall[block, :]) if directions is None else tall[block, :] @ directions
        _, triangle = qr(backend.xp.concat([triangle, rows]))
    return triangle


def _span_of_tall(X: Array) -> Span | None:
    xp = namespace(X)
    gram = X.T @ X
    if _is_well_conditioned(gram):
        return None
    values, vectors = equilibrated_eigh(gram)
    n_weak = count_true(values <= _WEAK * xp.maximum(values[-1], 1.0))
    if n_weak in (0, X.shape[1]):
        return None
    # Columns that depend on each other exactly and nearly look the same in the Gram matrix: ask
    # the data. What is only weak gets an axis of its own, where its size is a matter of units.
    _, extents, mix = svd(_triangle(X, vectors[:, :n_weak]))
    weakest_first = vectors[:, :n_weak] @ xp.flip(mix.T, axis=1)
    basis = qr(weakest_first, mode="complete")[0][:, count_true(extents <= _NEGLIGIBLE) :]
    return Span(Basis(basis), X @ basis)


def _is_well_conditioned(gram: Array) -> bool:
    """Return True only if no direction is weak, at a tenth of the cost of finding such ones."""
    order = gram.shape[0]
    # At a unit diagonal, no eigenvalue is above the order.
    return is_definite(gram * (1 - _WEAK * order * Backend.of(gram).eye(order)))
