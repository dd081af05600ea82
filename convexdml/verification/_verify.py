"""The entry point: runs every check and gives the verdict."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from convexdml._base.validation import check_choice, check_number
from convexdml._problem.problem import Problem, check_declared_parts, in_memory, place
from convexdml._problem.result import Result
from convexdml._program.dual import Dual
from convexdml._program.unlisted import UnlistedPlacement
from convexdml.verification import _optimality, _reference
from convexdml.verification._admm import check_admm
from convexdml.verification._all_impostors import list_triplets
from convexdml.verification._feasibility import read_answer
from convexdml.verification._generalization import check_generalization, read_held_out
from convexdml.verification._imbalance import check_theorem_1, read_labels
from convexdml.verification._lower_bound import bound_of
from convexdml.verification._objective import Objective
from convexdml.verification._ray import RAY, check_ray
from convexdml.verification._report import Check, Report, Verdict, compare, skip
from convexdml.verification._smooth import SmoothObjective, linearize


def verify(
    problem: Problem,
    answer: Any,
    *,
    tol: float = 1e-4,
    dual: Dual | None = None,
    reference: bool | None = None,
    labels: Any = None,
    held_out: tuple[Any, Any, Any] | None = None,
    max_time: float | None = None,
) -> Report:
    """Check an answer against the declared problem, recomputing everything in float64.

    Parameters
    ----------
    problem : Problem
        What the answer should solve.
    answer : Result, Metric or array-like of shape (d, d)
        From `solve` or from any other package. Nothing that a result says is taken on trust.
    tol : float, default=1e-4
        The relative duality gap that counts as optimal. See `Problem.gap`.
    dual : Dual, optional
        The multipliers to take the lower bound from. The default is a result's own. For a
        metric or a matrix, the problem is solved to get some.
    reference : bool, optional
        Whether to compare with CVXPY. By default that is done where it takes a second or two.
    labels : array-like of shape (n,), optional
        The class of each row, for the bound on the imbalance of the class means.
    held_out : tuple of (X, similar, dissimilar), optional
        New rows and pairs of them, as for `objectives.mdml`, for the generalisation bounds.
    max_time : float, optional
        Seconds for the search for multipliers, and again for the reference.

    Returns
    -------
    Report
        Its verdict is "failed" if the answer is infeasible, a better point is known or a claim
        is false, and "inconclusive" if the lower bound is too loose to decide. A result that says
        "infeasible" passes if its ray proves that.

    Raises
    ------
    ValueError
        If an option is invalid, or a shape does not fit the problem.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem, not {type(problem).__name__}.")
    tol = check_number(tol, "tol", minimum=0)
    check_choice(reference, "reference", (None, True, False))
    if max_time is not None:
        max_time = check_number(max_time, "max_time", minimum=0)
    if isinstance(answer, Result) and answer.status == "closed_form":
        answer = answer.metric  # It claims nothing about this problem, and has no multipliers.
    # Labels are for all rows. Without them, only those that are compared need be loaded.
    problem = in_memory(problem, all_rows=labels is not None)
    placement = place(problem, in_parts=False)
    check_declared_parts(problem)
    is_smooth = any(term.loss.is_smooth for term in problem.terms)
    if isinstance(answer, Result) and answer.status == "infeasible":
        return _judge_ray(problem, dual or answer.dual, tol)
    # A wild answer may overflow. No infinity or NaN passes a check.
    with np.errstate(all="ignore"):
        if isinstance(placement, UnlistedPlacement):
            objective, answer, dual, found = list_triplets(placement, answer, dual, tol, max_time)
        elif is_smooth:
            objective, dual, found = linearize(problem, answer, dual, tol, max_time)
        else:
            objective, found = Objective(problem), None
        codes, test_terms = read_labels(objective, labels), read_held_out(objective, held_out)
        result = answer if isinstance(answer, Result) else None
        metric, checks = read_answer(objective, result.metric if result else answer, tol)
        if metric is None:
            return _infeasible(objective, checks, tol)

        point = objective.at(metric)
        structured = _optimality.structured_value(objective, point)
        claimed = None
        if result is not None:
            # Another dual point has other tangents.
            is_own = dual is None or not is_smooth
            own = objective if is_own else SmoothObjective(problem, result.dual)
            claimed = bound_of(own, result.dual)
        bound = claimed if dual is None else bound_of(objective, dual)
        rival = _reference.run_reference(problem, objective, reference, tol, max_time)
        best = min(point.value, rival.value, math.inf if structured is None else structured)
        if found is not None:
            best = min(best, _reference.value_of(objective, found, tol))
        if bound is None:
            evidence = _reference.find_multipliers(problem, objective, point, best, tol, max_time)
        else:
            evidence = _optimality.Evidence(objective, point, bound, best, tol)

        checks += [_check_shared_code(objective), _optimality.check_gap(evidence)]
        checks += _optimality.check_kkt(evidence)
        if result is None or claimed is None:
            checks += [skip(name, "only a Result makes claims") for name in _optimality.CLAIMS]
        else:
            checks += _optimality.check_claims(replace(evidence, bound=claimed), result)
        checks.append(_reference.check_reference(evidence, rival))
        checks.append(_optimality.check_structure(evidence, structured))
        checks += check_admm(problem, evidence, result.admm if result else None)
        # The papers' bounds square the eigenvalues.
        if np.isfinite(np.sum(metric.eigenvalues**2) + np.square(metric.rest_value)):
            checks += check_generalization(objective, point, test_terms)
            checks += check_theorem_1(objective, metric, codes)

    verdict: Verdict = "passed" if evidence.is_certified else "inconclusive"
    return Report(
        verdict="failed" if any(check.outcome == "failed" for check in checks) else verdict,
        checks=tuple(checks),
        objective=point.value,
        lower_bound=evidence.bound.value,
        gap=evidence.gap,
        excess=evidence.excess,
        tol=tol,
    )


def _check_shared_code(objective: Objective) -> Check:
    """Test the two parts that the solvers use too, since a fault there would fool both sides."""
    error = float(np.max([objective.terms.operator_error(), objective.span_error()]))
    fault = "an operator of the comparisons, or the span of the rows, is wrong"
    return compare("operators", error, 1e-8, fault)


def _judge_ray(problem: Problem, ray: Dual, tol: float) -> Report:
    # The terms play no part in whether the constraints can be met.
    bare = replace(problem, terms=()) if problem.constraints else None
    with np.errstate(all="ignore"):
        check = (
            check_ray(Objective(bare), ray)
            if bare
            else Check(RAY, "failed", reason="there are no constraints")
        )
    return Report(
        verdict="passed" if check.outcome == "passed" else "failed",
        checks=(check,),
        objective=math.inf,
        lower_bound=math.inf if check.outcome == "passed" else problem.floor,
        gap=math.inf,
        excess=0.0,
        tol=tol,
    )


def _infeasible(objective: Objective, checks: list[Check], tol: float) -> Report:
    gap = Check(_optimality.GAP, "failed", math.inf, tol, "the answer is infeasible")
    return Report(
        verdict="failed",
        checks=(*checks, gap),
        objective=math.inf,
        lower_bound=objective.floor,
        gap=math.inf,
        excess=math.inf,
        tol=tol,
    )
