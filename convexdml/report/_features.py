"""Which features the distances rest on."""

import numpy as np
from sklearn.utils.sparsefuncs import mean_variance_axis

from convexdml._base.backend import Data, cast, is_sparse
from convexdml._base.html import Markup, table
from convexdml._base.stored import sample_of
from convexdml.estimators._base import MetricEstimator, mapping_of

_MOST_FEATURES = 10


def feature_table(estimator: MetricEstimator, rows: Data) -> Markup:
    """Return the features with the largest shares of ``M_jj * variance_j``, before and after."""
    rows, mapping = cast(rows[sample_of(rows)], "float64"), mapping_of(estimator)
    variances = mean_variance_axis(rows, axis=0)[1] if is_sparse(rows) else rows.var(axis=0)
    metric, basis = mapping.metric, mapping.metric.basis
    inside = np.einsum("jk,jk,k->j", basis, basis, metric.eigenvalues - metric.rest_value)
    diagonal = np.maximum(inside + metric.rest_value, 0)
    sizes = np.array([variances, variances * mapping.scales**2 * diagonal])
    before, after = sizes / np.maximum(sizes.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    names = getattr(estimator, "feature_names_in_", None)
    return table(
        [
            (f"column {j}" if names is None else names[j], _bar(before[j]), _bar(after[j]))
            for j in np.argsort(-after, kind="stable")[:_MOST_FEATURES]
        ],
        header=("feature", "before", "after"),
    )


def _bar(share: float) -> Markup:
    return Markup(f'<span class="bar" style="--share:{share:.1%}">{share:.1%}</span>')
