"""Whether an answer is a positive semidefinite matrix that meets the constraints."""

import math
from typing import Any

import numpy as np

from convexdml._base.backend import Floats, is_sparse, to_dense, to_host
from convexdml._base.linalg import symmetrize
from convexdml._base.span import Basis
from convexdml._metric import Metric, all_eigenvalues, basis_of
from convexdml.constraints import TOLERANCE
from convexdml.verification._objective import Objective
from convexdml.verification._report import Check, compare, skip

SEMIDEFINITE = "semidefinite"
ORTHONORMAL = "orthonormal basis"
_PROBES = 64


def read_answer(objective: Objective, answer: Any, tol: float) -> tuple[Metric | None, list[Check]]:
    """Return the answer as a metric, or None if it is infeasible, and the checks that say which."""
    metric: Metric | None
    if isinstance(answer, Metric):
        if answer.n_features != objective.n_features:
            raise ValueError(
                f"M is of order {answer.n_features}, but X has {objective.n_features} features."
            )
        metric, checks = answer, [_check_eigenvalues(answer), _check_basis(answer, tol)]
    else:
        metric, violation = semidefinite_part(objective, _as_matrix(answer, objective.n_features))
        fault = "M is asymmetric, indefinite or not finite"
        checks = [
            compare(SEMIDEFINITE, violation, max(tol, 1e-12), fault),
            skip(ORTHONORMAL, "a bare matrix has no basis"),
        ]
    if metric is not None and not any(check.outcome == "failed" for check in checks):
        checks += objective.constraints.checks(
            metric, TOLERANCE if isinstance(answer, Metric) else max(tol / 10, TOLERANCE)
        )
    return (None if any(check.outcome == "failed" for check in checks) else metric), checks


def semidefinite_part(objective: Objective, matrix: Floats) -> tuple[Metric | None, float]:
    """Return a dense matrix without its asymmetric and negative parts, and their relative size.

    Each feature is measured in units of its own size, since a tiny negative entry matters on a
    huge feature. The units have a floor, so that a large one on a tiny feature shows too.
    """
    if not np.isfinite(matrix).all():
        return None, math.inf
    rows, unit = objective.terms.rows, objective.terms.argument_unit
    squares = (rows * rows).sum(axis=0) if is_sparse(rows) else np.einsum("ij,ij->j", rows, rows)
    squares = squares / rows.shape[0]
    largest = max(float(np.abs(matrix).max()), unit / (float(squares.max()) or 1.0))
    scales = np.sqrt(squares / unit + 1 / largest)
    scaled = matrix * scales[:, None] * scales
    if not np.isfinite(scaled).all():
        return None, math.inf
    values, vectors = np.linalg.eigh(symmetrize(scaled))
    violation = max(-values[0], np.abs(scaled - scaled.T).max()) / max(values[-1], 1.0)
    factor = vectors[:, values > 0] * np.sqrt(values[values > 0]) / scales[:, None]
    basis, roots, _ = np.linalg.svd(factor, full_matrices=False)
    return Metric(Basis(basis), roots**2), float(violation)


def _as_matrix(answer: Any, order: int) -> Floats:
    expected = f"answer must be a Result, a Metric or a real matrix of shape ({order}, {order})"
    matrix = np.asarray(to_dense(to_host(answer)))
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{expected}, not {type(answer).__name__} of dtype {matrix.dtype}.")
    if matrix.shape != (order, order):
        raise ValueError(f"{expected}, but has shape {matrix.shape}. For components L, pass L'L.")
    return matrix.astype(np.float64)


def _check_eigenvalues(metric: Metric) -> Check:
    values = all_eigenvalues(metric)
    violation = max(0.0, -values.min()) if np.isfinite(values).all() else math.inf
    return compare(SEMIDEFINITE, violation, 0.0, "an eigenvalue is negative or not finite")


def _check_basis(metric: Metric, tol: float) -> Check:
    """Measure ``V'V - I``, along random probes if V is large. An implicit V is never built."""
    basis = basis_of(metric)
    count = basis.shape[1]
    probes = np.eye(count) if count <= _PROBES else np.random.default_rng(0).normal(size=(count, 8))
    returned = basis.project(basis.combine(probes).features().T).T if count else probes
    error = float(np.abs(returned - probes).max(initial=0.0))
    # The error is also the relative one of the eigenvalues, so it must be small beside tol.
    threshold = max(tol / 100, 1e-8)
    return compare(ORTHONORMAL, error, threshold, "the stored eigenvalues are not those of M")
