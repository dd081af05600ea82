"""A metric on the coordinates of a Gaussian or a Laplace kernel."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import row_norms

from convexdml._base.backend import Data, Floats, blocks, fetch, is_sparse, to_dense
from convexdml._base.linalg import definite_whitener, eigh
from convexdml._base.memory import require_memory
from convexdml.estimators._mapping import Mapping, NoMatrixError, scale_features
from convexdml.estimators._scaling import total_variance

# Along a direction with less than this share of the largest variance, coordinates are rounding.
_LEAST_VARIANCE = 1e-10
# This outweighs the rounding of the landmarks' kernel matrix, which may be singular.
_JITTER = 1e-11
_ROWS_AT_A_TIME = 2048


@dataclass(frozen=True, eq=False)
class Kernel:
    """The coordinates ``exp(-gamma |x - landmark|^2) @ projection``."""

    landmarks: Data
    gamma: float
    projection: Floats

    def __post_init__(self) -> None:
        is_sound = self.landmarks.ndim == self.projection.ndim == 2 and 0 < self.gamma < np.inf
        if not (is_sound and self._n_functions == len(self.projection)):
            raise ValueError("the parts of a kernel do not fit together")

    @classmethod
    def fit(cls, rows: Data, gamma: float, n_landmarks: int, seed: int) -> Self:
        """Return Nystroem's coordinates, as principal components with a total variance of one.

        `gamma` is for rows whose own total variance is one. With no more rows than landmarks,
        the coordinates are exact.
        """
        gamma /= total_variance(rows) or 1.0
        landmarks = rows[np.random.RandomState(seed).permutation(rows.shape[0])[:n_landmarks]]
        origin = _origin(landmarks)
        centered = landmarks if origin is None else landmarks - origin
        gram = _gaussian(centered, centered, gamma)
        # Any root of the inverse gives the same principal components, and Cholesky's is quickest.
        kernel = cls(landmarks, gamma, definite_whitener(gram + _JITTER * np.eye(len(gram))))
        coordinates = kernel.coordinates(rows)
        coordinates -= coordinates.mean(axis=0)
        variances, axes = eigh(coordinates.T @ coordinates / len(coordinates))
        n_kept = max(int(np.count_nonzero(variances > _LEAST_VARIANCE * variances[-1])), 1)
        axes = axes[:, -n_kept:] / np.sqrt(variances.sum() if variances.sum() > 0 else 1.0)
        return replace(kernel, projection=kernel.projection @ axes)

    def coordinates(self, rows: Data, then: Floats | None = None) -> Floats:
        """Return the coordinates of float64 rows, times `then` if that is given."""
        matrix = self.projection if then is None else self.projection @ then
        found = np.empty((rows.shape[0], matrix.shape[1]))
        for block in blocks(rows.shape[0], _ROWS_AT_A_TIME):
            found[block] = self._functions(rows[block]) @ matrix
        return found

    @property
    def _n_functions(self) -> int:
        return int(self.landmarks.shape[0])

    def _functions(self, rows: Data) -> Floats:
        if (origin := _origin(self.landmarks)) is None:
            return _gaussian(rows, self.landmarks, self.gamma)
        return _gaussian(to_dense(rows) - origin, self.landmarks - origin, self.gamma)


@dataclass(frozen=True, eq=False)
class LaplaceKernel(Kernel):
    """The coordinates ``[exp(-gamma |z - landmark|), z] @ projection``.

    Here z is ``with_ranks(x, quantiles) @ root``.
    """

    quantiles: Floats
    root: Floats

    @property
    def _n_functions(self) -> int:
        return int(len(self.landmarks) + self.root.shape[1])

    def _functions(self, rows: Data) -> Floats:
        mapped = with_ranks(rows, self.quantiles) @ self.root
        # Near zero, the root of a distance from matrix products would have only half the digits.
        return np.hstack([np.exp(-self.gamma * cdist(mapped, self.landmarks)), mapped])


def with_ranks(rows: Data, quantiles: Floats) -> Floats:
    """Append the rank of each column that has more than two values, on that column's scale.

    A skewed column, such as an age or an income, often acts more evenly through its rank.
    """
    rows, ranks = to_dense(rows), []
    for column, knots in zip(rows.T, quantiles.T, strict=True):
        values, counts = np.unique(knots, return_counts=True)
        if len(values) > 2:
            middles = np.cumsum(counts) - counts / 2
            size = knots[1:-1].std() / np.repeat(middles, counts).std()
            ranks.append(size * np.interp(column, values, middles))
    return np.column_stack([rows, *ranks])


def _gaussian(rows: Data, landmarks: Data, gamma: float) -> Floats:
    exponents: Floats = to_dense((2 * gamma * rows) @ landmarks.T)
    exponents -= gamma * row_norms(rows, squared=True)[:, None]
    exponents -= gamma * row_norms(landmarks, squared=True)
    return np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)


def _origin(rows: Data) -> Floats | None:
    """Return a point to measure dense rows from, since an offset costs a distance its digits."""
    return None if is_sparse(rows) else np.asarray(rows.mean(axis=0))


@dataclass(frozen=True, eq=False)
class KernelMapping(Mapping):
    """Feature scales, then a kernel's coordinates, then a `Metric` on those."""

    kernel: Kernel

    def __call__(self, u: ArrayLike, v: ArrayLike, squared: bool = False) -> float:
        first, second = (np.ravel(to_dense(fetch(row)))[None, :] for row in (u, v))
        if not first.shape == second.shape == (1, len(self.scales)):
            raise ValueError(f"The metric takes two vectors of {len(self.scales)} features.")
        return float(self.distance(first, second)[0] ** (2 if squared else 1))

    @property
    def n_coordinates(self) -> int:
        return int(self.kernel.projection.shape[1])

    def coordinates(self, scaled_rows: Data) -> Data:
        return self.kernel.coordinates(scaled_rows)

    def transform(self, X: Data) -> Any:
        return self._mapped(X, X.dtype)

    def distance(self, A: Data, B: Data) -> Floats:
        if A.shape[0] != B.shape[0]:
            raise ValueError(f"A has {A.shape[0]} rows and B has {B.shape[0]}.")
        differences = self._mapped(A, np.float64) - self._mapped(B, np.float64)
        return np.asarray(np.linalg.norm(differences, axis=1))

    def components(self) -> NoReturn:
        raise NoMatrixError(
            "A kernel model is not linear in X, so it has no matrix. Use the output of transform, "
            "which any index can hold, or fit with kernel='linear'."
        )

    matrix = components

    def _mapped(self, X: Data, dtype: Any) -> Any:
        require_memory(X.shape[0] * self.width, "The transformed data", "Set n_components.")
        factor = self.metric.basis * np.sqrt(self.metric.eigenvalues)
        mapped = np.zeros((X.shape[0], self.width), dtype=dtype)
        for block in blocks(X.shape[0], 4 * _ROWS_AT_A_TIME):
            rows = scale_features(X[block], self.scales)
            rows = scipy.sparse.csr_array(rows) if is_sparse(self.kernel.landmarks) else rows
            mapped[block, : factor.shape[1]] = self.kernel.coordinates(rows, factor)
        return mapped
