"""The targets of the papers' own solvers, as ratios to the time that `factored` takes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from convexdml import Problem, Record, Result, solve
from solvers.measure import Figure, certified, timed
from solvers.workloads import WORKLOADS

_SSD_GAP, _SSD_EXCESS = 5e-2, 2e-2
# A run is given up at this many times the time of `factored`.
_PATIENCE = 15


def linearized_admm(folder: Path, repeats: int) -> Iterator[Figure]:
    """To the same gap as `factored`."""
    for name, most in (("reuters-28", 3), ("news-1500", 10)):
        workload = WORKLOADS[name]
        problem = workload.declare(workload.load(folder, 0))
        unit, _ = _time_factored(problem, workload.tol, repeats)
        run = partial(solve, problem, "linearized_admm", tol=workload.tol)
        seconds, result = timed(partial(run, max_time=_PATIENCE * unit), repeats)
        measured = f"{_ratio(seconds, unit, result)}, gap {result.gap:.1e}"
        is_met = result.status == "optimal" and seconds <= most * unit
        target = f"{most} times, at gap {workload.tol:.0e}"
        yield Figure(f"{name}, linearized_admm", measured, target, is_met)


def prox_ssd(name: str, folder: Path, repeats: int) -> Iterator[Figure]:
    """Until it has certified a gap of 5e-2 and is within 2% of the lower bound of `factored`."""
    split = WORKLOADS[name].load(folder, 0)
    for regularizer in ("CVND", "CLDD", "CSFN"):
        problem = WORKLOADS[name].declare(split, regularizer)
        unit, reference = _time_factored(problem, 1e-3, repeats)
        is_there = partial(_is_near, problem, reference.lower_bound)
        run = partial(solve, problem, "prox_ssd", callback=is_there, random_state=0)
        seconds, result = timed(partial(run, max_time=_PATIENCE * unit), repeats)
        excess = problem.gap(result.objective, reference.lower_bound)
        measured = f"{_ratio(seconds, unit, result)}, {excess:.1%} above, gap {result.gap:.1e}"
        is_met = is_there(result.history[-1]) and seconds <= 5 * unit
        yield Figure(f"{name}, {regularizer}, prox_ssd", measured, "5 times", is_met)


def _time_factored(problem: Problem, tol: float, repeats: int) -> tuple[float, Result]:
    # Loading the compiled kernels must not count against whichever solver is first.
    solve(problem, "factored", tol=tol, max_iter=1)
    return timed(lambda: certified(solve(problem, "factored", tol=tol)), repeats)


def _is_near(problem: Problem, lower_bound: float, record: Record) -> bool:
    return record.gap <= _SSD_GAP and problem.gap(record.objective, lower_bound) <= _SSD_EXCESS


def _ratio(seconds: float, unit: float, result: Result) -> str:
    return f"{seconds / unit:.1f} times ({seconds:.1f} s, {result.n_iter} iterations)"
