"""How a symmetric matrix and its factor are held: whole, or as the blocks on its diagonal."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from convexdml._base import linalg
from convexdml._base.backend import Array, Backend, Data, Indices, namespace, to_dense, to_host
from convexdml._base.linalg import EPSILON, Spectrum


class Layout:
    """Whole matrices. A factor may have any number of columns."""

    is_whole = True

    def times(self, left: Array, right: Array) -> Array:
        """Return ``left @ right``."""
        return left @ right

    def transposed(self, matrix: Array) -> Array:
        return matrix.T

    def cross(self, left: Array, right: Array) -> Array:
        """Return ``left.T @ right``."""
        return self.times(self.transposed(left), right)

    def square(self, factor: Array) -> Array:
        """Return ``factor @ factor.T``."""
        return self.times(factor, self.transposed(factor))

    def embed(self, rows: Data, factor: Array) -> Array:
        """Return ``rows @ factor``, for ordinary rows."""
        return rows @ factor

    def outer(self, left: Array, right: Array) -> Array:
        """Return the sum of the outer products of each pair of columns, in a stack of matrices.

        `left` has shape (k, d, 2), and `right` (k, 2, r).
        """
        return linalg.stacked_products(left, right)

    def by_column(self, values: Array) -> Array:
        """Return one number for each column, in a shape that scales a matrix's columns."""
        return values

    def column_sums(self, matrix: Array) -> Array:
        return namespace(matrix).sum(matrix, axis=0)

    def quadratic_forms(self, matrix: Array, columns: Array) -> Array:
        """Return ``f' matrix f`` for each column f."""
        return self.column_sums(columns * self.times(matrix, columns))

    def identity(self, backend: Backend, order: int) -> Array:
        return backend.eye(order)

    def pack(self, matrix: Data) -> Data:
        """Return an ordinary matrix as it is held, without the entries that are not."""
        return matrix

    def unpack(self, matrix: Array) -> Array:
        """Return the ordinary matrix."""
        return matrix

    def eigh(self, matrix: Array) -> Spectrum:
        return linalg.eigh(matrix)

    def eigvalsh(self, matrix: Array) -> Array:
        """Return the eigenvalues, in ascending order."""
        return linalg.eigvalsh(matrix)

    def compose(self, spectrum: Spectrum) -> Array:
        """Return the matrix with these eigenpairs."""
        return spectrum.to_dense()

    def factor(self, spectrum: Spectrum) -> Array:
        return spectrum.factor()

    def spectrum(self, factor: Array) -> Spectrum:
        """Return the eigenpairs of ``factor @ factor.T``."""
        return linalg.factor_spectrum(factor)

    def whitener(self, matrix: Array) -> tuple[Array, int]:
        """Return T with ``T' matrix T = I`` outside the null space, and the matrix's rank."""
        frame = linalg.whitener(matrix)
        return frame, frame.shape[1]

    def definite_whitener(self, matrix: Array) -> Array:
        return linalg.definite_whitener(matrix)


WHOLE = Layout()


class Blocks(Layout):
    """Block-diagonal matrices with square factors, as arrays of shape (d, largest block).

    Row i holds row i of its block, followed by zeros. The features are taken in the order of
    `features`, in which blocks of one size lie together, and so form one stack.
    """

    is_whole = False

    def __init__(self, codes: Indices, backend: Backend) -> None:
        sizes = np.bincount(codes)[codes]
        self.features = np.lexsort((codes, sizes))
        self.codes, sizes = codes[self.features], sizes[self.features]
        self.order, self.width, self.backend = len(codes), int(sizes[-1]), backend
        runs = np.unique(sizes, return_index=True, return_counts=True)
        self._runs = [(slice(i, i + n), size) for size, i, n in np.column_stack(runs).tolist()]
        is_first = np.diff(self.codes, prepend=-1) != 0
        starts = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        self._is_held = np.arange(self.width) < sizes[:, None]
        # For each entry, its column in the ordinary matrix.
        self._columns = starts[:, None] + np.arange(self.width) * self._is_held
        self._device_columns = backend.upload(self._columns.ravel())
        self._device_is_held = backend.upload(self._is_held)

    @staticmethod
    def of(codes: Indices, backend: Backend) -> "Blocks":
        """Return the layout with a block for each code."""
        is_diagonal = np.bincount(codes).max() == 1
        return (Diagonal if is_diagonal else Blocks)(codes, backend)

    def times(self, left: Array, right: Array) -> Array:
        return self._map(lambda a, b: a @ b, left, right)

    def transposed(self, matrix: Array) -> Array:
        return self._map(namespace(matrix).matrix_transpose, matrix)

    def embed(self, rows: Data, factor: Array) -> Array:
        xp, n_rows = namespace(factor), rows.shape[0]
        products = (a @ b for a, b in zip(self._split(rows), self._stacks(factor), strict=True))
        parts = [xp.reshape(xp.permute_dims(part, (1, 0, 2)), (n_rows, -1)) for part in products]
        return xp.concat(parts, axis=1)

    def gather(self, rows: Data, others: Array) -> Array:
        """Return the blocks of the symmetric part of ``rows.T @ others``."""
        xp, pairs = namespace(others), zip(self._split(rows), self._split(others), strict=True)
        product = self._join([xp.matrix_transpose(left) @ right for left, right in pairs])
        return (product + self.transposed(product)) / 2

    def outer(self, left: Array, right: Array) -> Array:
        xp = namespace(left)
        taken = xp.take(right, self._device_columns, axis=2)
        taken = xp.reshape(taken, (*right.shape[:2], self.order, self.width))
        return self._masked(sum(left[:, :, i, None] * taken[:, i, :, :] for i in range(2)))

    def by_column(self, values: Array) -> Array:
        xp = namespace(values)
        return self._masked(xp.reshape(xp.take(values, self._device_columns), self._columns.shape))

    def column_sums(self, matrix: Array) -> Array:
        return namespace(matrix).sum(self.transposed(matrix), axis=1)

    def identity(self, backend: Backend, order: int) -> Array:
        return backend.upload(1.0 * (self._is_held & (self._columns == np.arange(order)[:, None])))

    def pack(self, matrix: Data) -> Array:
        rows = np.broadcast_to(np.arange(self.order)[:, None], self._columns.shape).ravel()
        if scipy.sparse.issparse(matrix):
            entries = self.backend.upload(matrix.tocsr()[rows, self._columns.ravel()])
        else:
            xp, places = self.backend.xp, rows * self.order + self._columns.ravel()
            flat = xp.reshape(self.backend.upload(matrix), (-1,))
            entries = xp.take(flat, self.backend.upload(places))
        return self._masked(self.backend.xp.reshape(entries, self._columns.shape))

    def unpack(self, matrix: Array) -> Array:
        return self.embed(self.backend.eye(self.order), matrix)

    def to_sparse(self, matrix: Array) -> Any:
        """Return the ordinary matrix on the host, with its rows in the features' own order."""
        cells = self.features[np.nonzero(self._is_held)[0]], self._columns[self._is_held]
        return scipy.sparse.csr_array((to_host(matrix)[self._is_held], cells), (self.order,) * 2)

    def eigh(self, matrix: Array) -> Spectrum:
        xp = namespace(matrix)
        values, vectors = zip(*map(xp.linalg.eigh, self._stacks(matrix)), strict=True)
        return Spectrum(xp.concat([xp.reshape(v, (-1,)) for v in values]), self._join(vectors))

    def eigvalsh(self, matrix: Array) -> Array:
        return namespace(matrix).sort(self.eigh(matrix).values)

    def compose(self, spectrum: Spectrum) -> Array:
        values, vectors = spectrum
        return self.times(vectors * self.by_column(values), self.transposed(vectors))

    def factor(self, spectrum: Spectrum) -> Array:
        return spectrum.vectors * self.by_column(namespace(spectrum.values).sqrt(spectrum.values))

    def spectrum(self, factor: Array) -> Spectrum:
        xp = namespace(factor)
        vectors, roots, _ = zip(*map(xp.linalg.svd, self._stacks(factor)), strict=True)
        return Spectrum(xp.concat([xp.reshape(r**2, (-1,)) for r in roots]), self._join(vectors))

    def whitener(self, matrix: Array) -> tuple[Array, int]:
        xp, (values, vectors) = namespace(matrix), self._equilibrated_eigh(matrix)
        is_kept = values > 64 * EPSILON * self.width
        scales = xp.where(is_kept, xp.maximum(values, EPSILON) ** -0.5, xp.zeros_like(values))
        return vectors * self.by_column(scales), linalg.count_true(is_kept)

    def definite_whitener(self, matrix: Array) -> Array:
        values, vectors = self._equilibrated_eigh(matrix)
        return vectors * self.by_column(namespace(matrix).maximum(abs(values), 1e-12) ** -0.5)

    def _equilibrated_eigh(self, matrix: Array) -> Spectrum:
        xp = namespace(matrix)
        diagonal = xp.sum(matrix * self.identity(self.backend, self.order), axis=1)
        scales = xp.where(diagonal > 0, diagonal, xp.ones_like(diagonal)) ** -0.5
        values, vectors = self.eigh(scales[:, None] * matrix * self.by_column(scales))
        return Spectrum(values, scales[:, None] * vectors)

    def _masked(self, entries: Array) -> Array:
        xp = namespace(entries)
        return xp.where(self._device_is_held, entries, xp.zeros_like(entries))

    def _stacks(self, matrix: Array) -> Iterator[Array]:
        xp = namespace(matrix)
        return (xp.reshape(matrix[run, :size], (-1, size, size)) for run, size in self._runs)

    def _split(self, rows: Data) -> Iterator[Array]:
        """Yield stacks with each block's columns of the rows."""
        xp = self.backend.xp
        for run, size in self._runs:
            columns = xp.reshape(to_dense(rows[:, run]), (rows.shape[0], -1, size))
            yield xp.permute_dims(columns, (1, 0, 2))

    def _join(self, stacks: Any) -> Array:
        xp = self.backend.xp
        matrix = self.backend.zeros(self.order, self.width)
        for (run, size), stack in zip(self._runs, stacks, strict=True):
            matrix[run, :size] = xp.reshape(stack, (-1, size))
        return matrix

    def _map(self, function: Callable[..., Array], *matrices: Array) -> Array:
        return self._join(list(map(function, *map(self._stacks, matrices))))


class Diagonal(Blocks):
    """Blocks of one entry each, on which matrix algebra is that of numbers."""

    def times(self, left: Array, right: Array) -> Array:
        return left * right

    def transposed(self, matrix: Array) -> Array:
        return matrix

    def embed(self, rows: Data, factor: Array) -> Array:
        return to_dense(rows) * factor[:, 0]

    def gather(self, rows: Data, others: Array) -> Array:
        return namespace(others).sum(to_dense(rows) * others, axis=0)[:, None]

    def by_column(self, values: Array) -> Array:
        return values[:, None]

    def eigh(self, matrix: Array) -> Spectrum:
        return Spectrum(matrix[:, 0], namespace(matrix).ones_like(matrix))

    def spectrum(self, factor: Array) -> Spectrum:
        return self.eigh(factor**2)
