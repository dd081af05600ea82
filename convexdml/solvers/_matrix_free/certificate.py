"""The largest eigenvalue of ``-X' V X``, for a sparse symmetric V = T + T' of pulls.

Pulls prove a bound once that eigenvalue is at most alpha. Lanczos estimates it quickly, but
only from below, so a Cholesky factorisation has to confirm a value before a bound rests on it.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from convexdml._base.backend import Backend, Data, Floats, blocks, to_dense
from convexdml._base.linalg import Spectrum, eigh
from convexdml._base.threads import one_blas_thread
from convexdml.solvers._driver.steps import DivergenceError


class Certifier:
    """Estimates and confirms that eigenvalue, for one set of float64 rows."""

    def __init__(self, rows: Data, tol: float) -> None:
        self._rows = rows
        self._jitter = max(tol / 1000, 1e-7)
        self._start = np.random.default_rng(0).normal(size=rows.shape[1])

    @property
    def cost(self) -> float:
        """About how many operations `confirms` takes."""
        return float(min(self._rows.shape)) ** 3 / 3

    def estimate(self, half: Any, accuracy: float) -> Spectrum:
        """Return the largest eigenpair, to about the given relative accuracy."""
        rows, order = self._rows, self._rows.shape[1]
        if order <= 64 or half.nnz == 0:
            values, vectors = (
                eigh(self._gradient(half)) if half.nnz else ([0.0], self._start[:, None])
            )
            return Spectrum(np.array(values[-1:]), vectors[:, -1:])

        other_half = half.T

        def multiply(vector: Floats) -> Any:
            mapped = rows @ vector
            return -(self._columns @ (half @ mapped + other_half @ mapped))

        operator = LinearOperator((order, order), multiply, dtype=np.float64)
        try:
            # SciPy and NumPy each bring a pool of threads, and the two would fight for the cores.
            with one_blas_thread():
                pair = eigsh(operator, 1, which="LA", v0=self._start, tol=accuracy, ncv=24)
            return Spectrum(*pair)
        except ArpackError as error:
            raise DivergenceError(f"Lanczos failed: {error}") from error

    def confirms(self, half: Any, ceiling: float) -> bool:
        """Return whether no eigenvalue exceeds `ceiling`."""
        n_rows, order = self._rows.shape
        if order <= n_rows:
            slack = np.asfortranarray(-self._gradient(half))
            slack[np.diag_indices(order)] += ceiling
            return bool(lapack.dpotrf(slack, overwrite_a=True, clean=False)[1] == 0)
        # With K = X X', that is ceiling K^-1 + V >= 0. The inverse stays in the upper triangle of
        # the buffer, and the lower one is worked on, so that one n x n array is enough.
        buffer, inverse_diagonal = self._inverse_gram
        for block in blocks(n_rows, 256):
            below = slice(block.stop, n_rows)
            np.multiply(buffer[block, below].T, ceiling, out=buffer[below, block])
            upper = np.triu(buffer[block, block], 1)
            buffer[block, block] = upper + ceiling * (upper.T + np.diag(inverse_diagonal[block]))
        entries = half.tocoo()
        buffer[entries.col, entries.row] += entries.data
        buffer[np.diag_indices(n_rows)] += half.diagonal()
        return bool(lapack.dpotrf(buffer, lower=True, overwrite_a=True, clean=False)[1] == 0)

    def release(self) -> None:
        """Give back the n x n array."""
        vars(self).pop("_inverse_gram", None)

    @cached_property
    def _columns(self) -> Data:
        return self._rows.T.tocsr() if scipy.sparse.issparse(self._rows) else self._rows.T

    @cached_property
    def _inverse_gram(self) -> tuple[Floats, Floats]:
        n_rows = self._rows.shape[0]
        gram = np.empty((n_rows, n_rows), order="F")
        for block in blocks(n_rows, Backend().memory_block // n_rows):
            gram[:, block] = to_dense(self._rows[block] @ self._columns).T
        # A larger K is a stricter test, so the bound stays valid, and equal rows do no harm.
        diagonal = np.diagonal(gram)
        gram[np.diag_indices(n_rows)] += self._jitter * np.where(
            diagonal > 0, diagonal, diagonal.mean() or 1.0
        )
        gram, failure = lapack.dpotrf(gram, overwrite_a=True, clean=False)
        if not failure:
            gram, failure = lapack.dpotri(gram, overwrite_c=True)
        if failure:
            raise DivergenceError("the rows' Gram matrix could not be inverted")
        return gram, np.diagonal(gram).copy()

    def _gradient(self, half: Any) -> Floats:
        product: Floats = to_dense(self._columns @ (half @ self._rows))
        return -(product + product.T)
