"""The "gradient" candidate: a prior from the gradients of a smooth fit, and a softmax near it.

A kernel ridge regression of the labels changes fastest along the directions that matter, wherever
in the data that is. The mean outer product of its gradients finds those (Trivedi et al., 2014), and
fitting again under the metric that it gives sharpens them (Radhakrishnan et al., 2024).
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

from convexdml._base.backend import Data, Floats, Indices, to_dense
from convexdml._base.linalg import definite_whitener, eigh
from convexdml._kernels.gallery import Gallery, squared_distances
from convexdml._kernels.nearest import nearest
from convexdml._problem.problem import Problem
from convexdml._terms.softmax import SoftmaxTerm
from convexdml._terms.term import Term
from convexdml.comparisons import Distances
from convexdml.estimators._kernel import LaplaceKernel, with_ranks
from convexdml.estimators._learner_cv.held_out import Labels
from convexdml.estimators._scaling import total_variance
from convexdml.losses import Linear
from convexdml.regularizers import CVND
from convexdml.selection._row_folds import thin

_MOST_FEATURES, _MOST_CLASSES = 500, 200
# A class needs a row for every two features.
_FEATURES_FOR_A_ROW = 2
_ROUNDS, _RIDGES = 4, 10.0 ** np.arange(-2, 2, 0.5)
# The Laplace kernel falls to 1/e at this many median distances.
_BANDWIDTH = 3.0
# The outer product is shrunk by this share towards its diagonal, which is far less noisy.
_SHRINKAGE = 0.1
# The next fit takes the root of the outer product. Neighbours gain from a higher power.
_POWER_FOR_FITS, _POWER_FOR_NEIGHBORS = 0.5, 0.75
_LEAST_EIGENVALUE, _JITTER = 1e-6, 1e-6
# An anchor chooses among this many neighbours, of which the last is exp(-3) as likely as the first.
_CANDIDATES, _FALL = 50, 3.0
_PULL = 2e-4
# The prior has learned from all rows, and more anchors would only slow the solve.
_MOST_ANCHORS = 3000
# Beside a fit of a standardised number, the rows keep this deviation.
_SHARE_OF_ROWS = 0.8
_N_QUANTILES = 65


class _Fit(NamedTuple):
    """The coefficients of the landmarks, and the mean squared leave-one-out error."""

    coefficients: Floats
    error: float


def has_enough_rows(X: Data, labels: Labels) -> bool:
    """Tell whether gradients can be estimated from these rows, at a bearable cost."""
    (n_rows, n_features), n_labels = X.shape, labels.n_columns
    has_rows = n_rows >= n_features * max(n_labels / _FEATURES_FOR_A_ROW, 1)
    return bool(has_rows and n_features <= _MOST_FEATURES and n_labels <= _MOST_CLASSES)


def declare_near_prior(
    rows: Data, labels: Labels, balanced: bool, root: Floats | None, rng: np.random.Generator
) -> Problem:
    """Return the problem for the prior ``root @ root.T``, or for the identity.

    It is one round of NCA from the prior: each row should favour, among its neighbours there,
    those with a label like its own.
    """
    mapped, n_rows = rows if root is None else rows @ root, rows.shape[0]
    count = min(_CANDIDATES, n_rows - 1)
    anchors = thin(np.arange(n_rows), labels.relation, _MOST_ANCHORS, balanced, rng)
    near, squares = nearest(Gallery(mapped), mapped[anchors], count, own=anchors)
    beyond = squares - squares[:, :1]
    # The second part keeps the unit positive where most neighbours are copies.
    unit = np.median(beyond[:, -1]) + 1e-3 * mapped.var(axis=0).sum() or 1.0
    targets = _likeness(labels, anchors, near) * np.exp(-np.minimum(_FALL * beyond / unit, 30))
    weights = labels[anchors].relation.balancing_weights() if balanced else np.ones(len(anchors))
    # A row with no similar neighbour has nothing to choose, and gets no weight.
    weights = weights * targets.any(axis=1) / weights.sum()
    targets[weights == 0, 0] = 1
    regularizer = CVND(1.0)
    scale = float(_FALL / (unit * regularizer.rest_value))
    term = SoftmaxTerm(anchors, near, targets, weight=weights, scale=scale)
    # The prior may fit the targets exactly, and no relative gap can be proved at an optimum of 0.
    pairs = np.c_[anchors, np.roll(anchors, len(anchors) // 2)]
    total = regularizer.rest_value * squared_distances(mapped, pairs).sum()
    pull = Term(Distances(pairs), Linear(), weight=_PULL / (total or 1.0))
    prior = None if root is None else root @ root.T
    return Problem(rows, [pull, term], regularizer=regularizer, prior=prior)


def fitted_kernel(
    rows: Data, labels: Labels, gamma: float, of_prior: Indices, landmarks: Indices
) -> LaplaceKernel:
    """Return as coordinates the smooth fit itself, beside the rows and ranks under their prior.

    The fit brings rows with the same prediction together, and the others keep them alike.
    """
    quantiles = np.quantile(to_dense(rows), np.linspace(0, 1, _N_QUANTILES), axis=0)
    rows = with_ranks(rows, quantiles)
    root = gradient_root(rows, labels, of_prior)
    root = root / np.sqrt(total_variance(rows @ root) or 1.0)
    mapped = rows @ root
    kernel = np.exp(-gamma * cdist(mapped, mapped[landmarks]))
    coefficients = _ridge(kernel, landmarks, labels.standardized()).coefficients
    projection = scipy.linalg.block_diag(coefficients, _SHARE_OF_ROWS * np.eye(len(root)))
    projection /= np.sqrt(total_variance(np.hstack([kernel, mapped]) @ projection) or 1.0)
    return LaplaceKernel(mapped[landmarks], gamma, projection, quantiles, root)


def gradient_root(rows: Data, labels: Labels, landmarks: Indices) -> Floats:
    """Return the R of the prior R R'. Rounds are added while the leave-one-out error falls."""
    rows, targets = to_dense(rows) - rows.mean(axis=0), labels.standardized()
    values, vectors, least_error = np.ones(rows.shape[1]), np.eye(rows.shape[1]), np.inf
    for _ in range(_ROUNDS):
        root = vectors * values ** (_POWER_FOR_FITS / 2)
        mapped = rows @ root
        distances = np.sqrt(Gallery(mapped[landmarks]).distances(mapped).clip(min=0))
        distances /= _BANDWIDTH * (np.median(distances[landmarks]) or distances.max() or 1.0)
        kernel = np.exp(-distances)
        fit = _ridge(kernel, landmarks, targets)
        if fit.error >= least_error:
            break
        # The kernel has a cusp at its landmark, so a row's own term and its copies' are left out.
        slopes = np.divide(kernel, distances, out=np.zeros_like(kernel), where=distances > 1e-4)
        outer = root @ _outer_product(mapped, landmarks, slopes, fit.coefficients) @ root.T
        if not outer.trace() > 0:
            break
        values, vectors = eigh((1 - _SHRINKAGE) * outer + _SHRINKAGE * np.diag(outer.diagonal()))
        values, least_error = np.maximum(values / values[-1], 0) + _LEAST_EIGENVALUE, fit.error
    return np.asarray(vectors * values ** (_POWER_FOR_NEIGHBORS / 2))


def _ridge(kernel: Floats, landmarks: Indices, targets: Floats) -> _Fit:
    """Fit on Nystroem's features. One decomposition gives the leave-one-out error of any ridge."""
    whitener = definite_whitener(kernel[landmarks] + _JITTER * np.eye(len(landmarks)))
    features = (kernel - kernel.mean(axis=0)) @ whitener
    variances, axes = eigh(features.T @ features)
    features = features @ axes
    products, inverses = features.T @ targets, 1 / (variances + _RIDGES[:, None])
    leverages = inverses @ (features**2).T + 1 / len(targets)
    errors = [
        np.mean(((targets - features @ (inverse[:, None] * products)) / (1 - own[:, None])) ** 2)
        for inverse, own in zip(inverses, leverages, strict=True)
    ]
    best = int(np.argmin(errors))
    return _Fit(whitener @ (axes @ (inverses[best, :, None] * products)), float(errors[best]))


def _outer_product(
    rows: Floats, landmarks: Indices, slopes: Floats, coefficients: Floats
) -> Floats:
    """Return the sum of g g' over rows and targets, for ``g = sum_j slope_j a_j (x - x_j)``.

    Expanded like this, the cost does not grow with the number of targets.
    """
    ends = rows[landmarks]
    shares = slopes * (slopes @ coefficients @ coefficients.T)
    cross = rows.T @ (shares @ ends)
    among_ends = (slopes.T @ slopes) * (coefficients @ coefficients.T)
    return np.asarray(
        (rows.T * shares.sum(axis=1)) @ rows - cross - cross.T + ends.T @ among_ends @ ends
    )


def _likeness(labels: Labels, anchors: Indices, near: Indices) -> Floats:
    """Return how alike each anchor's label is to those of its neighbours, from 0 to 1."""
    if labels.numbers is None:
        are_related = labels.relation.are_related(anchors.repeat(near.shape[1]), near.ravel())
        return are_related.reshape(near.shape).astype(float)
    squares = (labels.numbers[near] - labels.numbers[anchors, None]) ** 2
    return np.asarray(np.exp(-squares / (2 * squares.mean() or 1.0)))
