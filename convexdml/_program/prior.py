"""A prior metric P, as the change of variable ``M = P^(1/2) W P^(1/2)``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Floats, to_dense, to_host
from convexdml._base.linalg import EPSILON, Spectrum, eigh, eigvalsh, factor_spectrum, symmetrize
from convexdml._base.span import Basis
from convexdml._base.validation import check_data
from convexdml._metric import Metric, factor_of


def check_prior(prior: Any, n_features: int) -> Floats:
    """Return a float64 copy of a symmetric positive definite matrix of the data's order."""
    prior = prior.to_dense() if isinstance(prior, Metric) else prior
    matrix = np.array(to_dense(to_host(check_data(prior, "prior"))), dtype=np.float64)
    if matrix.shape != (n_features, n_features):
        raise ValueError(f"prior has shape {matrix.shape}, but X has {n_features} features.")
    if np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
        raise ValueError("prior must be symmetric.")
    values = eigvalsh(symmetrize(matrix))
    if values[0] <= n_features * EPSILON * values[-1]:
        raise ValueError(
            f"prior must be positive definite, but its eigenvalues run from {values[0]:.3g} to "
            f"{values[-1]:.3g}. Add a small multiple of the identity, as in "
            "metric.to_dense() + 1e-3 * np.eye(metric.n_features)."
        )
    checked: Floats = symmetrize(matrix)
    return checked


@dataclass(frozen=True, eq=False)
class Prior:
    """The square root of P, and its inverse."""

    root: Floats
    inverse_root: Floats

    @classmethod
    def of(cls, matrix: Floats) -> "Prior":
        values, vectors = eigh(matrix)
        return cls(*(Spectrum(values**power, vectors).to_dense() for power in (0.5, -0.5)))

    def whiten_rows(self, X: Data) -> Array:
        """Return the rows on which W gives the comparisons that M gives on X."""
        return X @ Backend.of(X).upload(self.root)

    def to_relative(self, metric: Metric) -> Metric:
        """Return W, given M."""
        return _congruence(self.inverse_root, metric)

    def from_relative(self, metric: Metric) -> Metric:
        """Return M, given W."""
        return _congruence(self.root, metric)


def _congruence(root: Floats, metric: Metric) -> Metric:
    values, vectors = factor_spectrum(root @ factor_of(metric))
    return Metric(Basis(vectors), values)
