"""SCML: a sparse, non-negative combination of fixed directions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convexdml._base.backend import Backend, Floats, cast, to_dense, to_host
from convexdml._base.memory import require_memory
from convexdml._base.stored import loaded
from convexdml._base.validation import check_data, check_number
from convexdml._problem.problem import Problem
from convexdml.constraints import ComparisonBounds, Constraint, Diagonal, LinearBound, TraceBound
from convexdml.objectives._triplet_hinge import triplet_hinge
from convexdml.regularizers import Trace


def scml(
    X: Any,
    triplets: ArrayLike,
    basis: ArrayLike,
    *,
    beta: float = 1e-3,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare sparse compositional metric learning (Shi, Bellet and Sha, 2014).

    With unit vectors b_k, and squared distances d under ``M = sum of m_k b_k b_k'``, minimise
    over m >= 0::

        mean over the triplets (a, b, c) of max(1 + d(a, b) - d(a, c), 0)  +  beta * sum of m

    That is `triplet_hinge` with `Trace` and `Diagonal` on the rows' coordinates along the b_k. So
    the answer is ``diag(m)``, and ``result.metric.diagonal()`` is m.

    Parameters
    ----------
    X, triplets
        As for `triplet_hinge`.
    basis : array-like of shape (K, d)
        A direction in each row. They are scaled to unit length, and K may exceed d.
    beta : float, default=1e-3
        A larger one keeps fewer directions.
    constraints : sequence of Constraint, optional
        `TraceBound`, `ComparisonBounds` or `LinearBound`, on M.

    Returns
    -------
    Problem
    """
    regularizer = Trace(check_number(beta, "beta", minimum=0))
    problem = triplet_hinge(X, triplets, regularizer=regularizer, constraints=constraints)
    return on_basis(problem, unit_basis(basis, problem.X.shape[1]))


def unit_basis(basis: ArrayLike, n_features: int) -> Floats:
    """Return the checked directions, of shape (K, d), at unit length."""
    directions = cast(to_dense(to_host(check_data(basis, "basis"))), "float64")
    if directions.shape[1] != n_features:
        raise ValueError(
            f"basis must have a direction in each row, of {n_features} features, but has shape "
            f"{directions.shape}."
        )
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    if not lengths.all():
        raise ValueError(f"basis must have no row of zeros, but row {lengths.argmin()} is one.")
    return np.asarray(directions / lengths)


def on_basis(problem: Problem, basis: Floats) -> Problem:
    """Return the problem in the weights m of ``M = basis' diag(m) basis``, for unit rows."""
    require_memory(3 * problem.X.shape[0] * len(basis), "SCML", "Use a smaller basis.")
    restated: list[Constraint] = [Diagonal()]
    for each in problem.constraints:
        if isinstance(each, LinearBound):
            each = replace(each, A=np.diag(np.sum((each.A @ basis.T) * basis.T, axis=0)))
        elif not isinstance(each, TraceBound | ComparisonBounds):
            raise ValueError(
                f"{type(each).__name__} is no linear condition on the weights of a basis. Those "
                "take TraceBound, ComparisonBounds and LinearBound."
            )
        restated.append(each)
    coordinates = Backend.of(problem.X).upload(loaded(to_host(problem.X)) @ basis.T)
    return replace(problem, X=coordinates, constraints=restated)
