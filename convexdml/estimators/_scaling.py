"""Taking the data's units out of a fit."""

import numpy as np
from sklearn.utils.sparsefuncs import mean_variance_axis

from convexdml._backend import Data, Floats, Indices, is_sparse
from convexdml._pair_distances import squared_distances
from convexdml._validation import check_choice


def feature_scales(X: Data, scale: str | None) -> Floats:
    """Return one over each feature's standard deviation if that is asked for, or else ones."""
    check_choice(scale, "scale", ("global", "features", None))
    if scale != "features":
        return np.ones(X.shape[1])
    if is_sparse(X):
        means, variances = mean_variance_axis(X.astype(np.float64), axis=0)
    else:
        means, variances = X.mean(axis=0, dtype=np.float64), X.var(axis=0, dtype=np.float64)
    deviations = np.sqrt(variances)
    # A constant feature has a deviation of rounding size, which must not be blown up.
    varies = deviations > 1e-13 * np.abs(means)
    typical = np.median(deviations[varies]) if varies.any() else 1.0
    scales: Floats = 1 / np.where(varies, deviations, np.maximum(typical, np.abs(means)))
    return scales


def unit_factor(X: Data, far_pairs: Indices, rest_value: float) -> float:
    """Return the factor that puts the pairs at mean squared distance 1 under the rest metric."""
    # A few thousand pairs fix a scale well enough. A fixed stride could fall in step with them.
    sample = far_pairs[np.linspace(0, len(far_pairs) - 1, min(len(far_pairs), 4093), dtype=int)]
    mean = squared_distances(X, sample).mean() or squared_distances(X, far_pairs).mean()
    return float((mean * (rest_value or 1.0)) ** -0.5) if mean > 0 else 1.0
