"""The residuals (A.6)-(A.8) and Lemma 2 of Liu et al. (2015), on a run of linearized ADMM."""

import math
from itertools import pairwise

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from convexdml._base.backend import Floats
from convexdml._base.linalg import symmetrize
from convexdml._problem.problem import Problem
from convexdml._problem.result import AdmmRun
from convexdml.verification._feasibility import semidefinite_part
from convexdml.verification._lower_bound import lower_bound
from convexdml.verification._objective import Objective
from convexdml.verification._optimality import Evidence
from convexdml.verification._report import Check, compare, skip
from convexdml.verification._terms import Terms, subtract

_LOSSES, _STATIONARITY, _LINK = "ADMM: (A.6)", "ADMM: (A.7)", "ADMM: (A.8)"
_CONTRACTION = "ADMM: contraction"
_NAMES = (_LOSSES, _STATIONARITY, _LINK, _CONTRACTION)
_SPLIT = "the paper does not cover the second copy of W that a norm of entries needs"


def check_admm(problem: Problem, evidence: Evidence, run: AdmmRun | None) -> list[Check]:
    """Check the last iterate and the recorded path."""
    if run is None:
        return [skip(name, "not a run of linearized ADMM") for name in _NAMES]
    if problem.constraints:
        return [skip(name, "the paper has no constraints") for name in _NAMES]
    if not all(np.isfinite(part).all() for part in (run.W, run.Z, run.Lambda)):
        return [skip(name, "the run diverged") for name in _NAMES]
    if run.rows.shape[0] != problem.X.shape[0]:
        return [skip(name, "the run was on another selection of the rows") for name in _NAMES]
    objective = Objective(problem, run.rows)
    if run.Z.shape != objective.terms.join(objective.terms.offsets).shape:
        return [skip(name, "the run belongs to another problem") for name in _NAMES]
    checks = [
        _judge(name, residual, evidence) for name, residual in _residuals(objective, run).items()
    ]
    return [*checks, _check_contraction(objective, run)]


def _residuals(objective: Objective, run: AdmmRun) -> dict[str, float | None]:
    """Return how far each inclusion is from being a fixed point of its prox, without units."""
    terms = objective.terms
    arguments = terms.arguments(terms.measure_matrix(run.W))
    slopes = terms.admm_slopes(-run.Lambda)
    size = max(_norm(run.Z), _norm(terms.join(terms.offsets))) or 1.0
    unit = terms.argument_unit
    shifted = [z + unit * a for z, a in zip(terms.split(run.Z, arguments), slopes, strict=True)]
    stationarity = None
    if not run.is_split:
        base = terms.gradient(terms.rows, terms.anchors)
        move = terms.gradient(terms.rows, subtract(slopes, terms.anchors))
        length = _norm(run.W) or 1.0
        step = length / ((_norm(base) + _norm(move)) or 1.0)
        nearest = objective.regularizer.prox(run.W - step * (base + move), step)
        stationarity = _norm(run.W - nearest) / length
    return {
        _LOSSES: _norm(run.Z - terms.join(terms.prox(shifted, unit))) / size,
        _STATIONARITY: stationarity,
        _LINK: _norm(run.Z - terms.join(arguments)) / size,
    }


def _judge(name: str, residual: float | None, evidence: Evidence) -> Check:
    if residual is None:
        return skip(name, _SPLIT)
    # Near a smooth optimum, the gap is the square of the residuals.
    threshold = math.sqrt(evidence.threshold)
    if evidence.is_certified:
        reason = "the gap proves the answer, which need not be the last iterate"
        return compare(name, residual, threshold, reason, "not applicable")
    return compare(name, residual, threshold, "the run has not converged", evidence.blame)


def _check_contraction(objective: Objective, run: AdmmRun) -> Check:
    """Check (A.5), with the last iterate made feasible in the place of the unknown optimum.

    For a primal-dual pair with the absolute gap g, the monotonicity steps (A.11) and (A.14)
    together lose at most g. So (A.5) holds for that pair with a slack of 2 g.
    """
    if run.is_split:
        return skip(_CONTRACTION, _SPLIT)
    if len(run.path) < 2:
        return skip(_CONTRACTION, "no path was recorded (see LinearizedADMM's record)")
    terms = objective.terms
    if any(np.ptp(weights) for weights in terms.weights):
        return skip(_CONTRACTION, "the lemma takes the comparisons of a term as equally weighted")
    step_ratio = run.tau * _squared_operator_norm(terms)
    if not step_ratio < 1:
        return skip(_CONTRACTION, f"tau is {step_ratio:.3g} times the limit of Lemma 2")
    metric, _ = semidefinite_part(objective, run.W)
    bound = lower_bound(objective, terms.admm_slopes(-run.Lambda), None)
    gap = math.inf if metric is None else abs(objective.at(metric).value - bound.value)
    if metric is None or not math.isfinite(gap):
        return skip(_CONTRACTION, "the last iterate has no finite objective")
    optimum = metric.to_dense(), -terms.join(terms.weights) * terms.join(bound.slopes)

    def squared_distance(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> float:
        primal, dual = (_norm(a - b) ** 2 for a, b in zip(first, second, strict=True))
        return run.rho / run.tau * primal + dual / run.rho

    distances = np.array([squared_distance(iterate, optimum) for iterate in run.path])
    steps = np.array([squared_distance(*pair) for pair in pairwise(run.path)])
    shortfalls = np.diff(distances) + (1 - step_ratio) / 2 * steps
    worst = int(np.argmax(shortfalls))
    rounding = 1e-9 * (distances[0] + squared_distance(optimum, (0 * run.W, 0 * run.Lambda)))
    fault = f"iteration {worst + 1} does not move towards the optimum"
    return compare(_CONTRACTION, shortfalls[worst], 2 * gap + rounding, fault)


def _squared_operator_norm(terms: Terms) -> float:
    """Return the squared norm of the map from W to Z, which for LRSML is ``||X||^4``."""
    order = terms.rows.shape[1]
    zeros = [np.zeros(size) for size in terms.sizes]

    def normal_map(flat: Floats) -> Floats:
        measured = terms.join(terms.measure_matrix(symmetrize(flat.reshape(order, order))))
        return terms.adjoint(terms.rows, terms.split(measured, zeros)).ravel()

    start = normal_map(np.random.default_rng(0).normal(size=order**2))
    if order == 1 or not start.any():
        return float(normal_map(np.eye(order).ravel())[0])
    operator = LinearOperator((order**2, order**2), matvec=normal_map, dtype=np.float64)
    return float(eigsh(operator, k=1, v0=start, tol=1e-10, return_eigenvectors=False)[0])


def _norm(array: Floats) -> float:
    return float(np.linalg.norm(array))
