"""Cross-check the solvers on one instance, and judge them by what the sweep knows besides."""

import math
import warnings
from typing import NamedTuple

from convexdml import CrossCheck, Metric, Problem, Result, cross_check, solve, solvers
from convexdml._problem.problem import place
from convexdml.verification import Report
from verification.instances import Instance

# The budgets are small: a run that stops early must be as truthful as one that finishes.
SOLVERS: dict[str, tuple[solvers.Solver, int | None]] = {
    "cvxpy": (solvers.CVXPY(), None),
    "factored": (solvers.Factored(), 600),
    "linearized_admm": (solvers.LinearizedADMM(), 400),
    "admm as printed": (solvers.LinearizedADMM(form="printed", record=20), 400),
    "prox_ssd": (solvers.ProxSSD(), 150),
    "ssd as printed": (solvers.ProxSSD(form="printed"), 150),
}

_DEFAULT_SECONDS = 3.0
_PROVED = ("optimal", "infeasible")

# As a share of the objective, two float64 evaluations differ by less than this.
_ROUNDING = 1e-8
# A point that barely misses a heavy hinge is much better when it is stretched a little.
_STRETCHES = (1 + 1e-9, 1 + 1e-6, 1 + 1e-3, 2.0)


class Run(NamedTuple):
    """One solver on one instance. `excess` is its distance from the best objective of all."""

    objective: str
    stress: str
    variant: str
    solver: str
    is_proved: bool
    excess: float


def judge(instance: Instance, tol: float) -> tuple[list[Run], list[str]]:
    """Return a run for each solver that takes the instance, and the mismatches."""
    problem, names = instance.problem, (instance.objective, instance.stress, instance.variant)
    takers = {name: pair for name, pair in SOLVERS.items() if pair[0].refusal(problem) is None}
    try:
        check = cross_check(
            problem,
            {name: solver for name, (solver, _) in takers.items()},
            tol,
            max_iter={name: budget for name, (_, budget) in takers.items()},
            reference=False,
        )
        # The default solver starts as "factored", so it has to run only where that fell short.
        is_proved = "factored" in takers and check.results["factored"].status in _PROVED
        default = (
            None
            if is_proved
            else cross_check(problem, ["auto"], tol, max_time=_DEFAULT_SECONDS, reference=False)
        )
    except Exception as error:  # One crash must not hide the other instances' findings.
        return [], [f"raised {error!r}"]
    points, runs, mismatches = _points_at_hand(instance, check), [], list(check.mismatches)
    answers = {name: (result, check.reports[name]) for name, result in check.results.items()}
    if default is None:
        answers["auto"] = answers["factored"]
    else:
        answers["auto"] = default.results["auto"], default.reports["auto"]
        mismatches += default.mismatches
    points += [(report.objective, result.metric) for result, report in answers.values()]
    gain = place(problem).gain
    for name, (result, report) in answers.items():
        # A point must not refute a bound by what the tolerance on the constraints gains it.
        best = min(
            (value + gain(metric, result.dual) for value, metric in points if value < math.inf),
            default=math.inf,
        )
        excess = _excess(problem, report.objective, best)
        runs.append(Run(*names, name, result.status in _PROVED, excess))
        mismatches += [f"{name}: {fault}" for fault in _faults(instance, result, report, best)]
    return runs, mismatches


def _points_at_hand(instance: Instance, check: CrossCheck) -> list[tuple[float, Metric]]:
    """Return good points that no solver gave, with their objectives."""
    if instance.stress == "plain" or not instance.is_feasible:
        return []
    best = min(check.results, key=lambda name: check.reports[name].objective)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The learned matrix is M = 0")
        gentle = solve(instance.gentle, solvers.CVXPY(check_size=False), tol=1e-8)
    # A stretch must not pass for feasible by the tolerance on the constraints.
    stretches = (1.0,) if instance.problem.constraints else _STRETCHES
    points = (
        Metric(metric.basis, stretch * metric.eigenvalues, stretch * metric.rest_value)
        for metric in (check.results[best].metric, gentle.metric)
        for stretch in stretches
    )
    return [(instance.problem.value(point), point) for point in points]


def _excess(problem: Problem, value: float, best: float) -> float:
    """Return how far `value` is above `best`, as a share of its height above the floor.

    This is the promise in its own words, and uses nothing of the package's gap. The allowance is
    the last digits of the floor or, with no regulariser, of losses whose margins are near one.
    """
    rounding = 1e-14 * abs(problem.floor) if problem.regularizer else 1e-12
    difference = value - best - rounding if best < math.inf else 0.0
    return difference / max(value - problem.floor, difference) if difference > 0 else 0.0


def _faults(instance: Instance, result: Result, report: Report, best: float) -> list[str]:
    problem, found = instance.problem, []
    if not instance.is_feasible:
        return ["a feasible point of an infeasible problem"] * (report.objective < math.inf)
    if result.status == "infeasible":
        return ["false 'infeasible'"]
    # A stress magnifies the rounding of a bound, and a constraint has a tolerance of its own.
    # Both must still be small beside tol.
    is_plain = instance.stress == "plain" and not problem.constraints
    overshoot = _ROUNDING if is_plain else max(report.tol / 10, _ROUNDING)
    excess = _excess(problem, report.objective, best)
    is_missed = not excess <= report.tol + _ROUNDING
    if result.status == "optimal" and is_missed:
        found.append(f"false 'optimal': {excess:.1e} above the best objective")
    if report.passed and is_missed:
        found.append(f"false 'passed': {excess:.1e} above the best objective")
    for source, bound in (("its", result.lower_bound), ("verify's", report.lower_bound)):
        if not _excess(problem, bound, best) <= overshoot:
            found.append(f"{source} lower bound {bound:.12g} is above the objective {best:.12g}")
    return found
