"""A learned metric in the input's units: feature scales, then a `Metric`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from convexdml._base.backend import Data, Floats, Indices, cast, fetch, is_sparse, to_dense, to_host
from convexdml._base.linalg import eigh, factor_spectrum
from convexdml._base.memory import require_memory
from convexdml._base.moments import Moments
from convexdml._base.span import Basis, find_span
from convexdml._base.stored import StoredRows, blocks_to_map
from convexdml._base.validation import check_data
from convexdml._metric import Metric, basis_of, matrix_power

# A dense matrix of this order takes half a gigabyte.
_MAX_DENSE_ORDER = 8192


class NoMatrixError(AttributeError, ValueError):
    """The model is no matrix on X. As an AttributeError, this lets `hasattr` say no."""


def scale_features(X: Data, scales: Floats) -> Data:
    """Return the float64 rows ``X diag(scales)``, sparse or stored if X is."""
    if is_sparse(X):
        return scipy.sparse.csr_array(X, dtype=np.float64) @ scipy.sparse.diags_array(scales)
    return np.multiply(X, scales, order="C")


@dataclass(frozen=True, eq=False)
class Mapping:
    """The map ``x -> metric.transform(x * scales)``, padded with zeros to `width` columns.

    Called with two vectors, it returns their distance, and it can be pickled.
    """

    scales: Floats
    metric: Metric
    width: int

    @classmethod
    def of(cls, scales: Floats, metric: Metric) -> "Mapping":
        return cls(scales, metric, metric.n_features if metric.rest_value else max(metric.rank, 1))

    def __call__(self, u: ArrayLike, v: ArrayLike, squared: bool = False) -> float:
        # A ball tree calls this for one pair at a time, so it skips the checks of `distance`.
        first, second = np.ravel(to_dense(fetch(u))), np.ravel(to_dense(fetch(v)))
        if not first.shape == second.shape == self.scales.shape:
            raise ValueError(
                f"The metric takes two vectors of {len(self.scales)} features, "
                f"but got {len(first)} and {len(second)} numbers."
            )
        difference = np.subtract(first, second, dtype=float) * self.scales
        metric = self.metric
        inside = basis_of(metric).project(difference[None, :])[0] ** 2
        square = inside @ (metric.eigenvalues - metric.rest_value)
        square = max(float(square + metric.rest_value * (difference @ difference)), 0.0)
        return square if squared else square**0.5

    @property
    def n_coordinates(self) -> int:
        """The order of the metric."""
        return len(self.scales)

    def coordinates(self, scaled_rows: Data) -> Data:
        """Return what the metric is applied to."""
        return scaled_rows

    def transform(self, X: Data) -> Any:
        require_memory(X.shape[0] * self.width, "The transformed data", "Set n_components.")
        mapped = np.zeros((X.shape[0], self.width), dtype=X.dtype)
        for rows in blocks_to_map(X):
            block = self.metric.transform(scale_features(X[rows], self.scales))
            mapped[rows, : block.shape[1]] = block
        return mapped

    def transform_block(self, block: Any) -> Any:
        """Check and map one block of a Dask array."""
        return self.transform(check_data(to_host(block), "A block of X"))

    def distance(self, A: Data, B: Data) -> Floats:
        return self._of_pairs(self.metric.distance, A, B)

    def similarity(self, A: Data, B: Data) -> Floats:
        return self._of_pairs(self.metric.similarity, A, B)

    def components(self) -> Floats:
        """Return the L with ``transform(X) = X @ L.T``."""
        metric = self.metric
        if metric.rest_value:
            self._guard_dense("components_")
            return matrix_power(metric, 0.5) * self.scales
        components = np.zeros((self.width, metric.n_features))
        components[: metric.rank] = (metric.basis * np.sqrt(metric.eigenvalues)).T * self.scales
        return components

    def matrix(self) -> Floats:
        self._guard_dense("The Mahalanobis matrix")
        return self.metric.to_dense() * np.outer(self.scales, self.scales)

    def truncate(self, rows: Data | Moments, n_components: int, *, center: bool) -> "Mapping":
        """Keep the directions in which the mapped training rows vary most.

        The largest eigenvalues of M would be the wrong choice: they belong to directions in
        which the data hardly varies, and which the regulariser therefore leaves at rest.
        """
        metric = self.metric
        if n_components >= metric.rank:
            return replace(self, width=n_components)
        if isinstance(rows, StoredRows):
            rows = Moments.of(rows, full=True)
        if isinstance(rows, Moments):
            rows, center = rows.stand_in(center=center), False
        rows = cast(rows, "float64")
        basis, roots = basis_of(metric), np.sqrt(metric.eigenvalues)
        if len(roots) == 0:
            # A learned basis spans the training rows, but a multiple of the identity has none.
            span = find_span(rows)
            basis = Basis(np.eye(metric.n_features)) if span is None else span.basis
            roots = np.full(basis.shape[1], metric.rest_value**0.5)
        embedding = basis.project(rows) * roots
        if center:
            embedding -= embedding.mean(axis=0)
        directions = eigh(embedding.T @ embedding).vectors[:, ::-1][:, :n_components]
        values, vectors = factor_spectrum(roots[:, None] * directions)
        basis = Basis(basis.combine(vectors).features())
        return Mapping(self.scales, Metric(basis, values), n_components)

    def _of_pairs(self, measure: Callable[[Data, Data], Floats], A: Data, B: Data) -> Floats:
        if A.shape[0] != B.shape[0]:
            raise ValueError(f"A has {A.shape[0]} rows and B has {B.shape[0]}.")
        return np.concatenate(
            [
                measure(*(scale_features(X[rows], self.scales) for X in (A, B)))
                for rows in blocks_to_map(A)
            ]
        )

    def _guard_dense(self, what: str) -> None:
        order = self.metric.n_features
        if order > _MAX_DENSE_ORDER:
            raise MemoryError(
                f"{what} would be a {order:,} x {order:,} array of {8 * order**2 / 1e9:.1f} GB. "
                "transform and pair_distance work without it, and n_components makes "
                "components_ small."
            )


@dataclass(frozen=True, eq=False)
class OnColumns:
    """A map that takes vectors of `n_features` entries, and ignores all but some `columns`."""

    mapping: Mapping
    columns: Indices
    n_features: int

    def __call__(self, u: ArrayLike, v: ArrayLike, squared: bool = False) -> float:
        first, second = (np.reshape(fetch(each), self.n_features)[self.columns] for each in (u, v))
        return self.mapping(first, second, squared)

    def transform_block(self, block: Any) -> Any:
        return self.mapping.transform_block(block[:, self.columns])

    def components(self) -> Floats:
        return self._widened(self.mapping.components())

    def matrix(self) -> Floats:
        return self._widened(self._widened(self.mapping.matrix()).T)

    def _widened(self, matrix: Floats) -> Floats:
        wide = np.zeros((len(matrix), self.n_features))
        wide[:, self.columns] = matrix
        return wide
