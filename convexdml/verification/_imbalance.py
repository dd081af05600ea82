"""Theorem 1 of Xie et al. (2018), for the A of full row rank with ``A'A = M``."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import pdist

from convexdml._base.backend import Data, Floats, Indices, is_sparse, to_dense
from convexdml._metric import Metric, all_eigenvalues, basis_of
from convexdml._supervision.labels import encode_labels
from convexdml.verification import bounds
from convexdml.verification._objective import Objective
from convexdml.verification._report import Check, compare, skip

_LDD, _VND, _IMBALANCE = "condition number: LDD", "condition number: VND", "imbalance"
# Eigenvalues below this share of the largest do not count towards the rank.
_RANK_THRESHOLD = 1e-10
# The share of a difference of means, in squared length, that may lie outside the range of M.
_SPAN_THRESHOLD = 1e-9
_ROUNDING = 1 + 1e-6


def read_labels(objective: Objective, labels: Any) -> Indices | None:
    """Return the position of each row's class."""
    if labels is None:
        return None
    codes, n_rows = encode_labels(labels)[1], objective.terms.rows.shape[0]
    if len(codes) != n_rows:
        raise ValueError(f"There are {len(codes)} labels, but X has {n_rows} rows.")
    return codes


def check_theorem_1(objective: Objective, metric: Metric, codes: Indices | None) -> list[Check]:
    """Check the two bounds on the condition number, and the bound on the imbalance."""
    values = all_eigenvalues(metric)
    values = np.sort(values[values > _RANK_THRESHOLD * values.max()])[::-1]
    if not len(values):
        return [skip(name, "M is zero") for name in (_LDD, _VND, _IMBALANCE)]
    condition = float(values[0] / values[-1])
    ldd = max(float(np.sum((values - 1) - np.log(values))), 0.0)
    vnd = max(float(np.sum(values * np.log(values) - (values - 1))), 0.0)
    fault = "the divergence is below what the lemma proves"
    checks = [compare(_LDD, condition, bounds.condition_bound("ldd", ldd), fault)]
    if vnd < 1:
        limit = bounds.condition_bound("vnd", vnd) * _ROUNDING
        checks.append(compare(_VND, condition, limit, fault))
    else:
        checks.append(skip(_VND, f"needs a divergence below 1, and it is {vnd:.3g}"))
    return [*checks, _check_imbalance(objective.terms.rows, metric, values, codes)]


def _check_imbalance(rows: Data, metric: Metric, values: Floats, codes: Indices | None) -> Check:
    if codes is None:
        return skip(_IMBALANCE, "needs labels")
    counts = np.bincount(codes)
    if len(counts) < 2:
        return skip(_IMBALANCE, "needs two classes")
    averaging = scipy.sparse.csr_array((1 / counts[codes], (codes, np.arange(len(codes)))))
    means = to_dense(averaging @ rows)
    squares = (rows * rows).sum(axis=1) if is_sparse(rows) else np.vecdot(rows, rows)
    noise = math.sqrt(max(float(np.max(averaging @ squares - np.vecdot(means, means))), 0.0))
    shares = counts / len(codes)
    means = means - shares @ means
    euclidean = pdist(means, "sqeuclidean")
    if euclidean.min() <= 1e-20 * euclidean.max():
        return skip(_IMBALANCE, "two class means coincide")
    projector = Metric(
        basis_of(metric),
        1.0 * (metric.eigenvalues >= values[-1]),
        float(metric.rest_value >= values[-1]),
    )
    residual = max(
        float(np.max(1 - pdist(projector.transform(means), "sqeuclidean") / euclidean)), 0
    )
    limit = _noise_limit(means, shares, values, float(euclidean.max()))
    hypotheses = f"span residual {residual:.1e}; noise {noise:.2g}, Lemma 1 asks for {limit:.2g}"
    if residual > _SPAN_THRESHOLD:
        return skip(_IMBALANCE, f"M does not span the differences of the means ({hypotheses})")
    learned = pdist(metric.transform(means), "sqeuclidean")
    imbalance = float(learned.max() / learned.min())
    threshold = bounds.imbalance_bound(float(values[0] / values[-1]), means) * _ROUNDING
    outcome = compare(_IMBALANCE, imbalance, threshold, hypotheses).outcome
    return Check(_IMBALANCE, outcome, imbalance, threshold, hypotheses)


def _noise_limit(means: Floats, shares: Floats, values: Floats, squared_diameter: float) -> float:
    """Return the most noise under which Lemma 1 derives the span, for centred class means."""
    last = len(shares) - 2
    if last >= len(values):
        return 0.0
    # The feature values are the eigenvalues of the sum of p_jk (mu_j - mu_k)(mu_j - mu_k)'.
    extents = np.linalg.svd(means * np.sqrt(shares)[:, None], compute_uv=False)
    feature_value = 2 * extents[last] ** 2 / (1 - shares @ shares)
    room = values[last] * feature_value / (2 * values.sum())
    return (math.sqrt(squared_diameter + room) - math.sqrt(squared_diameter)) / 4
