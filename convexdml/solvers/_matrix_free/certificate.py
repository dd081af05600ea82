"""The largest eigenvalue of ``-X' V X``, for the gradient V of the hinges in the similarities.

Slopes prove a bound once that eigenvalue is at most alpha. Lanczos estimates it quickly, but
only from below, so a Cholesky factorisation has to confirm a value before a bound rests on it.
"""

import itertools
import operator
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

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
from convexdml._base.lanczos import lanczos
from convexdml._base.linalg import Spectrum, eigh, is_definite
from convexdml._base.sparse import multiplier_on
from convexdml._kernels.sandwich import sandwich
from convexdml._program.tiled.all_pairs import AllPairs, PerTile
from convexdml.solvers._driver.steps import DivergenceError


class Rows(NamedTuple):
    """X and its transpose on a device. Each can multiply a dense matrix there."""

    matrix: Any
    transpose: Any

    @classmethod
    def on(cls, backend: Backend, X: Data, dtype: str) -> Self:
        X = cast(X, dtype)
        matrix = multiplier_on(backend, X)
        return cls(matrix, multiplier_on(backend, X.T) if is_sparse(X) else matrix.T)


_SMALL_ORDER = 64
# A start can be nearly orthogonal to the eigenvector, and then the first residuals are small too.
_LANCZOS_STEPS = range(16, 300)


class Certifier:
    """Estimates and confirms that eigenvalue, for float64 rows in the order of the `pairs`."""

    def __init__(self, X: Data, pairs: AllPairs, tol: float) -> None:
        self._X, self._pairs, self._backend = X, pairs, pairs.backend
        self.rows = Rows.on(self._backend, X, "float64")
        self._jitter = max(tol / 1000, 1e-7)
        start = np.random.default_rng(0).normal(size=(X.shape[1], 1))
        self._start = self._backend.upload(start / np.linalg.norm(start))

    def estimate(self, slopes: PerTile, accuracy: float) -> Spectrum:
        """Return the largest eigenpair, to about the given relative accuracy."""
        if self._X.shape[1] <= _SMALL_ORDER:
            values, vectors = eigh(-self._gradient(slopes))
            return Spectrum(values[-1:], vectors[:, -1:])
        (X, transpose), pull_back, basis = self.rows, self._product_with(slopes), []
        pairs = lanczos(lambda vector: -(transpose @ pull_back(X @ vector)), self._start)
        for k, ritz in enumerate(itertools.islice(pairs, _LANCZOS_STEPS.stop)):
            basis.append(ritz.newest_basis_vector[:, 0])
            if k in _LANCZOS_STEPS and ritz.residual <= accuracy * abs(ritz.value):
                break
        xp, upload = self._backend.xp, self._backend.upload
        vector = upload(ritz.weights) @ xp.stack(basis)
        vector /= xp.linalg.vector_norm(vector)
        return Spectrum(upload(np.array([ritz.value])), vector[:, None])

    def confirms(self, slopes: PerTile, ceiling: float) -> bool:
        """Return whether no eigenvalue exceeds `ceiling`."""
        n_rows, order = self._X.shape
        if order <= n_rows:
            return is_definite(self._gradient(slopes) + ceiling * self._backend.eye(order))
        # With K = X X', that is ceiling K^-1 + V >= 0. The inverse stays in the upper triangle of
        # the buffer, and the lower one is worked on, so that one n x n array on the host is enough.
        buffer, inverse_diagonal = self._inverse_gram
        for block in blocks(n_rows, 256):
            below = slice(block.stop, n_rows)
            np.multiply(buffer[block, below].T, ceiling, out=buffer[below, block])
            upper = np.triu(buffer[block, block], 1)
            buffer[block, block] = upper + ceiling * (upper.T + np.diag(inverse_diagonal[block]))
        gradient = self._pairs.gradient(slopes)
        for block in blocks(n_rows, 256):
            buffer[block.start :, block] += np.tril(gradient[block, block.start :].toarray().T)
        return bool(lapack.dpotrf(buffer, lower=True, overwrite_a=True, clean=False)[1] == 0)

    def release(self) -> None:
        """Give back the n x n array."""
        vars(self).pop("_inverse_gram", None)

    @cached_property
    def _inverse_gram(self) -> tuple[Floats, Floats]:
        rows, columns = Rows.on(Backend(), to_host(self._X), "float64")
        n_rows = rows.shape[0]
        gram = np.empty((n_rows, n_rows), order="F")
        for block in blocks(n_rows, Backend().memory_block // n_rows):
            gram[:, block] = to_dense(rows[block] @ columns).T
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

    def _gradient(self, slopes: PerTile) -> Array:
        if not is_sparse(self._X):
            return sandwich(self._X, partial(self._pairs.pull_back, slopes))
        return self._backend.upload(to_dense(self._X.T @ (self._pairs.gradient(slopes) @ self._X)))

    def _product_with(self, slopes: PerTile) -> Callable[[Array], Array]:
        """Return the function that multiplies by V."""
        if self._backend.is_host:
            return partial(operator.matmul, self._pairs.gradient(slopes))
        return partial(self._pairs.pull_back, slopes)
