"""Taking the data's units out of a fit."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import row_norms
from sklearn.utils.sparsefuncs import mean_variance_axis

from convexdml._base.backend import Data, Floats, Indices, is_sparse
from convexdml._base.moments import Moments
from convexdml._base.stored import parts_of
from convexdml._base.validation import check_choice
from convexdml._kernels.gallery import squared_distances
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._terms.impostors import Impostors
from convexdml.comparisons import Triplets
from convexdml.estimators._mapping import Mapping, scale_features
from convexdml.estimators._units import has_mixed_units, may_gain_by_standardizing
from convexdml.tables._encoder import TableEncoder

_IMPOSTORS_FOR_SCALE = 20
_PAIRS_FOR_SCALE = 4096


def standardizes(X: Data, scale: str | None) -> bool:
    """Return whether each feature gets a factor of its own."""
    check_choice(scale, "scale", ("auto", "global", "features", None))
    return scale == "features" or (scale == "auto" and has_mixed_units(X))


def feature_scales(X: Data, scale: str | None) -> Floats:
    """Return one over each feature's standard deviation if that is asked for, or else ones."""
    if not standardizes(X, scale):
        return np.ones(X.shape[1])
    if is_sparse(X):
        return standardizing_scales(*mean_variance_axis(X.astype(np.float64), axis=0))
    moments = Moments.of(X, full=False)
    return standardizing_scales(moments.mean, moments.scatter / moments.count)


def column_scales(X: Data, scale: str | None, encoder: TableEncoder | None) -> Floats:
    """Return `feature_scales`, but leave indicators alone: a rare one would become huge."""
    scales = feature_scales(X, scale)
    if encoder is not None:
        scales[len(encoder.medians_) :] = 1.0
    return scales


def standardizing_scales(means: Floats, variances: Floats) -> Floats:
    """Return one over each feature's standard deviation."""
    deviations = np.sqrt(variances)
    # A constant feature has a deviation of rounding size, which must not be blown up.
    varies = deviations > 1e-13 * np.abs(means)
    typical = np.median(deviations[varies]) if varies.any() else 1.0
    scales: Floats = 1 / np.where(varies, deviations, np.maximum(typical, np.abs(means)))
    return scales


def total_variance(X: Data) -> float:
    """Return the sum of the variances of float64 features."""
    return float(np.sum(mean_variance_axis(X, axis=0)[1] if is_sparse(X) else X.var(axis=0)))


def root_mean_square(X: Data) -> float:
    """Return the root mean square of the rows' norms."""
    squares = np.concatenate([row_norms(part, squared=True) for part in parts_of(X)])
    return float(np.sqrt(squares.mean()))


def scaled_rows(
    X: Data, scale: str | None, far_pairs: Indices, rest_value: float
) -> tuple[Data, Floats]:
    """Return the float64 rows in the units of the problem, and each feature's factor."""
    scales = feature_scales(X, scale)
    rows = scale_features(X, scales)
    if scale is None:
        return rows, scales
    factor = unit_factor(mean_square(rows, far_pairs), rest_value)
    rows *= factor
    return rows, scales * factor


def mean_square(X: Data, far_pairs: Indices) -> float:
    """Estimate the mean squared distance of the pairs."""
    # A few thousand pairs fix a scale well enough. A whole-number stride could hit only copies.
    sample = far_pairs[np.linspace(0, len(far_pairs) - 1, min(len(far_pairs), 4093), dtype=int)]
    return float(squared_distances(X, sample).mean() or squared_distances(X, far_pairs).mean())


def unit_factor(mean: float, rest_value: float) -> float:
    """Return the factor that makes a mean squared distance 1 under ``M = rest_value * I``."""
    return float((mean * (rest_value or 1.0)) ** -0.5) if mean > 0 else 1.0


def nearest_impostor_pairs(problem: Problem, rows: Data) -> Indices:
    """Return each anchor of an LMNN problem with each of its nearest impostors."""
    triplets = problem.terms[-1].comparisons
    if isinstance(triplets, Impostors):
        triplets, _ = triplets.triplets(triplets.nearest_positions(problem.X, _IMPOSTORS_FOR_SCALE))
    assert isinstance(triplets, Triplets)
    pairs = triplets.indices[:, [0, 2]]
    # If every impostor is a copy of its anchor, the target pairs have to set the unit.
    step = 1 + len(pairs) // _PAIRS_FOR_SCALE
    is_apart = any(squared_distances(rows, part).any() for part in (pairs[::step], pairs))
    return pairs if is_apart else triplets.indices[:, :2]


def has_indicators(X: Data, encoder: TableEncoder | None) -> bool:
    """Tell whether some of the encoded columns stand for a level or a gap."""
    return encoder is not None and len(encoder.medians_) < X.shape[1]


def scalings_to_try(X: Data, encoder: TableEncoder | None = None) -> tuple[str, ...]:
    """Return the scalings between which a search has to choose."""
    if encoder is not None and has_indicators(X, encoder):
        # Beside indicators, even the numbers' common unit matters.
        return ("global", "features") if len(encoder.medians_) else ("global",)
    return ("global", "features") if may_gain_by_standardizing(X) else ("global",)


def euclidean_mapping(X: Data, scales: Floats, n_components: int | None) -> Mapping:
    """Return the Euclidean metric of the scaled rows, or that of their principal components."""
    identity = Mapping.of(scales, Metric(np.zeros((X.shape[1], 0)), [], 1.0))
    if n_components is None:
        return identity
    return identity.truncate(scale_features(X, scales), n_components, center=True)


def keep_euclidean(estimator: Any, X: Data, scales: Floats) -> None:
    """End a search that learned nothing, with the `euclidean_mapping` as the fitted metric."""
    estimator._mapping = euclidean_mapping(X, scales, estimator.n_components)
    estimator.problem_ = estimator.result_ = None
    estimator.scale_, estimator.n_iter_ = scales, 0
    estimator.truncation_cost_ = 0.0 if estimator.n_components in (None, len(scales)) else np.nan
