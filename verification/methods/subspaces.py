"""The span of the rows, and that of the class means."""

from typing import Any

import numpy as np
from scipy import sparse

from convexdml._base.backend import Floats, Indices, to_dense
from convexdml.estimators._base import parameters
from verification.methods.base import LinearMethod

_NEGLIGIBLE = 1e-10


def span_basis(X: Any) -> Floats:
    """Return all right singular vectors of a few (n, d) rows, as (m, d), the strongest first."""
    values, vectors = np.linalg.eigh(to_dense(X @ X.T))
    kept = np.flatnonzero(values > _NEGLIGIBLE * values[-1])[::-1]
    return np.asarray(X.T @ (vectors[:, kept] / np.sqrt(values[kept]))).T


def class_means(X: Any, codes: Indices) -> Floats:
    """Return the dense (n_classes, d) means of (n, d) rows."""
    shares = 1 / np.bincount(codes)[codes]
    return np.asarray(to_dense(sparse.csr_array((shares, (codes, np.arange(len(codes))))) @ X))


@parameters
class ClassMeans(LinearMethod):
    """Project on an orthonormal basis of the class means."""

    _sparse_format = "csr"

    def _learn(self, X: Any, codes: Indices, rng: np.random.Generator) -> None:
        self.components_ = span_basis(class_means(X, codes))
