"""The softmax candidate of `MetricLearnerCV`, for Gaussian kernels and for numbers on wide rows."""

import math

import numpy as np
import scipy.sparse

from convexdml._base.backend import Floats, Indices
from convexdml._base.linalg import factor_spectrum
from convexdml._base.span import Basis
from convexdml._metric import Metric
from convexdml._terms.softmax import SoftmaxTerm
from convexdml.estimators._learner_cv.held_out import Labels
from convexdml.regularizers import Frobenius, Regularizer, Trace
from convexdml.selection._row_folds import in_bundles

_ROWS_OF_A_BATCH = 1500
# A target falls to 1/e at this squared difference of standardised numbers.
_BANDWIDTH = 0.25
_LEAST_EXPONENT = -9.0
_RIDGE = 1e-4
_VARIANCE_OF_START = 8.0


def softmax_terms(labels: Labels, balanced: bool, rng: np.random.Generator) -> list[SoftmaxTerm]:
    """Return MCML's loss as a mean over the rows, which choose among those of their batch."""
    relation, terms = labels.relation, []
    weights = relation.balancing_weights() if balanced else np.ones(len(relation))
    order = in_bundles(np.arange(len(relation)), relation, False, rng)
    for batch in map(np.sort, np.array_split(order, math.ceil(len(order) / _ROWS_OF_A_BATCH))):
        targets = _targets(labels, batch)
        if (is_anchor := targets.any(axis=1)).any():
            anchors, targets = batch[is_anchor], scipy.sparse.csr_array(targets[is_anchor])
            terms.append(
                SoftmaxTerm(anchors, batch, targets, weight=weights[anchors] / weights.sum())
            )
    return terms


def _targets(labels: Labels, batch: Indices) -> Floats:
    if labels.numbers is None:
        return labels.relation.related(batch, batch) & ~np.eye(len(batch), dtype=bool)  # type: ignore[return-value]
    numbers = labels.numbers[batch] / (labels.numbers.std() or 1.0)
    exponents = -((numbers[:, None] - numbers) ** 2) / _BANDWIDTH
    np.fill_diagonal(exponents, -np.inf)
    # An outlier still has its nearest numbers as targets.
    exponents -= exponents.max(axis=1, keepdims=True)
    return np.where(exponents > _LEAST_EXPONENT, np.exp(exponents), 0.0)


def elastic_net(weight: float) -> Regularizer:
    """Return the trace, and enough of the Frobenius norm to make the certificate quick.

    M's eigenvalues grow about as the inverse root of the weight, so the two parts keep in step.
    """
    return Trace(weight) + Frobenius(0.1 * weight**1.5)


def ridge_metric(coordinates: Floats, labels: Labels) -> Metric:
    """Return the metric of a ridge regression of the labels on uncorrelated coordinates."""
    relation, centered = labels.relation, coordinates - coordinates.mean(axis=0)
    if labels.numbers is not None:
        products = centered.T @ labels.numbers[:, None]
    else:
        rows = np.arange(len(relation))
        members = scipy.sparse.csr_array((np.ones(len(rows)), (relation.groups, rows)))
        products = (members @ centered).T
        products = products if relation.label_sets is None else products @ relation.label_sets
    variances = centered.var(axis=0)
    factor = products / (variances + _RIDGE)[:, None]
    factor *= math.sqrt(_VARIANCE_OF_START / (variances @ np.sum(factor**2, axis=1) or 1.0))
    values, vectors = factor_spectrum(factor)
    return Metric(Basis(vectors), np.where(values > 1e-12 * values.max(), values, 0.0))
