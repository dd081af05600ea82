"""Run every solver on one instance, and hold their answers against each other."""

import warnings
from typing import Any, NamedTuple

from convexdml import Metric, Problem, Result, solve, solvers
from convexdml.verification import Report, verify
from verification.instances import Instance

# The budgets are small: a run that stops early must be as truthful as one that finishes.
SOLVERS: list[tuple[solvers.Solver, int | None]] = [
    (solvers.CVXPY(), None),
    (solvers.Factored(), 600),
    (solvers.LinearizedADMM(), 400),
    (solvers.LinearizedADMM(form="printed", record=20), 400),
    (solvers.ProxSSD(), 150),
    (solvers.ProxSSD(form="printed"), 150),
]

# As a share of the objective, two float64 evaluations differ by less than this.
_ROUNDING = 1e-8
# A point that barely misses a heavy hinge is much better when it is stretched a little.
_STRETCHES = (1 + 1e-9, 1 + 1e-6, 1 + 1e-3, 2.0)


class Run(NamedTuple):
    """One solver on one instance. `excess` is its distance from the best objective of all."""

    objective: str
    stress: str
    solver: str
    is_optimal: bool
    excess: float
    mismatches: tuple[str, ...]


def cross_check(instance: Instance, tol: float) -> list[Run]:
    """Return a run for each solver that takes the instance."""
    problem, names = instance.problem, (instance.objective, instance.stress)
    results, runs = [], []
    for solver, max_iter in SOLVERS:
        if solver.refusal(problem) is not None:
            continue
        name = solver.name + (" as printed" if getattr(solver, "form", "") == "printed" else "")
        try:
            result = _solve(problem, solver, tol=tol, max_iter=max_iter)
            report = verify(problem, result, tol=tol, reference=False, labels=instance.labels)
        except Exception as error:  # One crash must not hide the other instances' findings.
            runs.append(Run(*names, name, False, 0.0, (f"raised {error!r}",)))
        else:
            results.append((name, result, report))
    if not results:
        return runs
    best = _best_objective(instance, [outcome[1:] for outcome in results])
    for name, result, report in results:
        excess = _excess(problem, report.objective, best)
        mismatches = _mismatches(instance, result, report, best)
        runs.append(Run(*names, name, result.status == "optimal", excess, mismatches))
    return runs


def _solve(problem: Problem, solver: solvers.Solver, **options: Any) -> Result:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The learned matrix is M = 0")
        return solve(problem, solver, random_state=0, **options)


def _best_objective(instance: Instance, results: list[tuple[Result, Report]]) -> float:
    """Return the least objective at any feasible point that is at hand."""
    result, report = min(results, key=lambda pair: pair[1].objective)
    if instance.stress == "plain":
        return report.objective
    gentle = _solve(instance.gentle, solvers.CVXPY(check_size=False), tol=1e-8)
    points = (
        Metric(metric.basis, stretch * metric.eigenvalues, stretch * metric.rest_value)
        for metric in (result.metric, gentle.metric)
        for stretch in _STRETCHES
    )
    return min(report.objective, *map(instance.problem.value, points))


def _excess(problem: Problem, value: float, best: float) -> float:
    """Return how far `value` is above `best`, as a share of its height above the floor.

    This is the promise in its own words, and uses nothing of the package's gap. The allowance is
    the last digits of the floor or, with no regulariser, of losses whose margins are near one.
    """
    rounding = 1e-14 * abs(problem.floor) if problem.regularizer else 1e-12
    difference = value - best - rounding
    return difference / max(value - problem.floor, difference) if difference > 0 else 0.0


def _mismatches(instance: Instance, result: Result, report: Report, best: float) -> tuple[str, ...]:
    problem, found = instance.problem, []
    # A stress magnifies the rounding of a bound, which must still be small beside tol.
    overshoot = _ROUNDING if instance.stress == "plain" else max(report.tol / 10, _ROUNDING)
    excess = _excess(problem, report.objective, best)
    is_missed = not excess <= report.tol + _ROUNDING
    if result.status == "optimal" and is_missed:
        found.append(f"false 'optimal': {excess:.1e} above the best objective")
    if report.passed and is_missed:
        found.append(f"false 'passed': {excess:.1e} above the best objective")
    for source, bound in (("its", result.lower_bound), ("verify's", report.lower_bound)):
        if not _excess(problem, bound, best) <= overshoot:
            found.append(f"{source} lower bound {bound:.12g} is above the objective {best:.12g}")
    failed = [check for check in report.checks if check.outcome == "failed"]
    if result.status == "optimal":
        if not report.passed:
            found.append(f"verify rejects a certified answer: {failed or report.verdict}")
    else:
        # An unfinished run may miss the optimum, but what it says and its path must be right.
        binding = ("semidefinite", "orthonormal", "operators", "claimed", "ADMM: contraction")
        if false := [check for check in failed if check.name.startswith(binding)]:
            found.append(f"verify finds a false statement: {false}")
    return tuple(found)
