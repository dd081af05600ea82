"""The prior of ITML and SDML, in the units of the scaled rows."""

from typing import Any

import numpy as np

from convexdml._base.backend import Data, Floats, is_sparse, to_dense
from convexdml._base.linalg import Spectrum, eigh
from convexdml._base.memory import require_memory
from convexdml._base.moments import Moments
from convexdml._base.validation import check_choice
from convexdml._program.prior import check_prior

_SINGULAR = 1e-12
_RIDGE = 0.1


def scaled_prior(prior: Any, rows: Data, scales: Floats) -> Floats | None:
    """Return the matrix that `prior` stands for on the scaled `rows`, or None for the identity."""
    if isinstance(prior, str):
        check_choice(prior, "prior", ("identity", "covariance"))
        return None if prior == "identity" else _inverse_covariance(rows)
    return None if prior is None else check_prior(prior, len(scales)) / np.outer(scales, scales)


def shrunk_inverse_covariance(rows: Data) -> Floats:
    """Return the inverse of the covariance, with a share of its mean eigenvalue as a ridge."""
    covariance = _scatter(rows) / rows.shape[0]
    ridge = _RIDGE * np.trace(covariance) / min(rows.shape) or 1.0
    return np.linalg.inv(covariance + ridge * np.eye(len(covariance)))


def _inverse_covariance(rows: Data) -> Floats:
    n_rows, n_features = rows.shape
    if n_rows > n_features:
        require_memory(6 * n_features**2, "The inverse covariance", "Use fewer features.")
        values, vectors = eigh(_scatter(rows) / (n_rows - 1))
        if values[0] > _SINGULAR * values[-1]:
            return np.asarray(Spectrum(1 / values, vectors).to_dense())
    raise ValueError(
        "prior='covariance' needs a covariance that can be inverted, but there are too few rows, "
        "or features that are constant, depend on others or differ hugely in size. Drop those, "
        "set scale='features', or pass a matrix."
    )


def _scatter(rows: Data) -> Any:
    if not is_sparse(rows):
        return Moments.of(rows, full=True).scatter
    sums = np.ravel(rows.sum(axis=0))
    return to_dense(rows.T @ rows) - np.outer(sums, sums) / rows.shape[0]
