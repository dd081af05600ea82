"""Run every solver on one instance, and hold their answers against each other."""

import warnings
from typing import NamedTuple

from convexdml import Problem, Result, solve, solvers
from convexdml.verification import Report, verify
from verification.instances import Instance

# The budgets are small: a run that stops early must be as truthful as one that finishes.
SOLVERS: list[tuple[solvers.Solver, int | None]] = [
    (solvers.CVXPY(), None),
    (solvers.Factored(), 600),
    (solvers.LinearizedADMM(record=20), 400),
    (solvers.ProxSSD(), 150),
]

# On the scale of the gap, two float64 evaluations of the same number differ by less than this.
_ROUNDING = 1e-8


class Run(NamedTuple):
    """One solver on one instance. `excess` is its distance from the best objective of all."""

    objective: str
    solver: str
    is_optimal: bool
    excess: float
    mismatches: tuple[str, ...]


def cross_check(instance: Instance, tol: float) -> list[Run]:
    """Return a run for each solver that takes the instance."""
    problem = instance.problem
    results, runs = [], []
    for solver, max_iter in SOLVERS:
        if solver.refusal(problem) is not None:
            continue
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The learned matrix is M = 0")
                result = solve(problem, solver, tol=tol, max_iter=max_iter, random_state=0)
            report = verify(problem, result, tol=tol, reference=False, labels=instance.labels)
        except Exception as error:  # One crash must not hide the other instances' findings.
            runs.append(Run(instance.objective, solver.name, False, 0.0, (f"raised {error!r}",)))
        else:
            results.append((result, report))
    # These objectives are recomputed at feasible points, so each is above the optimum.
    best = min((report.objective for _, report in results), default=0.0)
    for result, report in results:
        excess = problem.gap(report.objective, best)
        mismatches = _mismatches(problem, result, report, best)
        is_optimal = result.status == "optimal"
        runs.append(Run(instance.objective, result.solver, is_optimal, excess, mismatches))
    return runs


def _mismatches(problem: Problem, result: Result, report: Report, best: float) -> tuple[str, ...]:
    found = []
    excess = problem.gap(report.objective, best)
    if result.status == "optimal" and not excess <= report.tol + _ROUNDING:
        found.append(f"false 'optimal': {excess:.1e} above the best objective")
    for source, bound in (("its", result.lower_bound), ("verify's", report.lower_bound)):
        if not (bound <= best or problem.gap(best, bound) <= _ROUNDING):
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
