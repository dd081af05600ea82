"""Other answers to the same problem, from the public `solve`. They are scored afresh too."""

import math
from dataclasses import replace
from importlib.util import find_spec
from time import perf_counter
from typing import Any, NamedTuple

from convexdml._metric import Metric
from convexdml._problem.problem import Problem, place
from convexdml._problem.result import Result
from convexdml.solvers._solve import solve_silently
from convexdml.verification._feasibility import read_answer
from convexdml.verification._lower_bound import bound_of
from convexdml.verification._objective import Evaluation, Objective
from convexdml.verification._optimality import Evidence
from convexdml.verification._report import Check, compare, skip

REFERENCE = "CVXPY reference"

# Within these limits the reference takes a second or two.
_QUICK_ORDER_SHARE = 0.4
_QUICK_COMPARISONS = 3_000
_QUICK_COEFFICIENTS = 200_000
_QUICK_SECONDS = 10.0


class Reference(NamedTuple):
    """The objective of CVXPY's point, and why it is missing or not known to be optimal."""

    value: float = math.inf
    shortfall: str = ""


def find_multipliers(
    problem: Problem,
    objective: Objective,
    point: Evaluation,
    best: float,
    tol: float,
    max_time: float | None,
) -> Evidence:
    """Solve the problem tightly enough to judge `point`, going on only if the first try is not."""
    started = perf_counter()
    earlier = None
    for share in (1e-1, 1e-3):
        left = None if max_time is None else max(max_time - (perf_counter() - started), 0.0)
        earlier = quiet_solve(problem, "auto", tol=share * tol, max_time=left, warm_start=earlier)
        best = min(best, value_of(objective, earlier.metric, tol))
        if earlier.status == "infeasible":
            # The point is feasible only within the tolerance, so a ray bounds nothing.
            earlier = replace(earlier, dual=replace(earlier.dual, constraints=()))
        evidence = Evidence(objective, point, bound_of(objective, earlier.dual), best, tol)
        if evidence.is_certified or evidence.is_refuted or earlier.status != "optimal":
            break
    return evidence


def run_reference(
    problem: Problem, objective: Objective, wanted: bool | None, tol: float, max_time: float | None
) -> Reference:
    """Solve with CVXPY if that is wanted, or is quick and was not ruled out."""
    if wanted is False:
        return Reference(shortfall="reference=False")
    if wanted is None:
        if not _is_quick(problem, objective):
            return Reference(shortfall="it would be slow (reference=True runs it)")
        max_time = _QUICK_SECONDS if max_time is None else min(max_time, _QUICK_SECONDS)
    try:
        if find_spec("cvxpy") is None:
            return Reference(shortfall="CVXPY is not installed")
        result = quiet_solve(problem, "cvxpy", tol=tol, max_time=max_time)
    except Exception as error:  # Whatever goes wrong in there says nothing about the answer.
        return Reference(shortfall=f"it did not run ({type(error).__name__}: {error})")
    shortfall = "" if result.status == "optimal" else f"it ended as {result.status!r}"
    return Reference(value_of(objective, result.metric, tol), shortfall)


def check_reference(evidence: Evidence, reference: Reference) -> Check:
    """Check that the reference found nothing better. A poor reference proves nothing."""
    if not math.isfinite(reference.value):
        return skip(REFERENCE, reference.shortfall or "its point is infeasible")
    excess = evidence.relative(evidence.point.value - reference.value)
    if reference.shortfall and excess <= evidence.threshold:
        return skip(REFERENCE, reference.shortfall)
    return compare(REFERENCE, excess, evidence.threshold, f"it reaches {reference.value:.8g}")


def _is_quick(problem: Problem, objective: Objective) -> bool:
    limit = objective.regularizer.max_cvxpy_order
    # The reference leaves a problem unreduced for as long as it can.
    order = objective.n_features if objective.n_features <= limit else place(problem).sizes.order
    count = place(problem).sizes.n_listed
    return (
        order <= _QUICK_ORDER_SHARE * limit
        and count <= _QUICK_COMPARISONS
        and count * order**2 <= _QUICK_COEFFICIENTS
    )


def quiet_solve(problem: Problem, solver: str, **options: Any) -> Result:
    """Solve with no advice on the weight, and pass an interruption on."""
    result, _ = solve_silently(problem, solver, random_state=0, **options)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    return result


def value_of(objective: Objective, answer: Metric, tol: float) -> float:
    """Return the objective at a rival's metric, which is infinite if that is infeasible."""
    metric, _ = read_answer(objective, answer, tol)
    return math.inf if metric is None else objective.at(metric).value
