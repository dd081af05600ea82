"""The entry point: checks the request, chooses a solver and starts the driver."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from convexdml._base.atomic import FilePath
from convexdml._base.backend import Backend
from convexdml._base.memory import reuse_temporaries
from convexdml._base.validation import check_count, check_number, check_random_state
from convexdml._metric import check_metric
from convexdml._problem.problem import Problem, place
from convexdml._problem.result import Record, Result
from convexdml._program.collapse import CollapseWarning, describe_collapse
from convexdml._program.placement import regularizer_of
from convexdml.solvers._base import Solver
from convexdml.solvers._choice import choose_solver, second_solver
from convexdml.solvers._driver.checkpoint import Checkpoint
from convexdml.solvers._driver.driver import Driver
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.steps import Start
from convexdml.solvers._driver.unchecked import Unchecked


class Outcome(NamedTuple):
    """A result and, if its matrix is zero, the weight from which on zero is optimal."""

    result: Result
    largest_useful_weight: float | None


def solve(
    problem: Problem,
    solver: str | Solver = "auto",
    *,
    tol: float = 1e-4,
    max_iter: int | None = None,
    max_time: float | None = None,
    device: str | Backend = "cpu",
    random_state: Any = None,
    warm_start: Any = None,
    callback: Callable[[Record], bool | None] | None = None,
    progress: bool = False,
    checkpoint: FilePath | None = None,
) -> Result:
    """Solve a declared problem, and prove how close to optimal the answer is.

    Ctrl-C ends the run and returns the best point so far, with the status "interrupted".

    Parameters
    ----------
    problem : Problem
        For example from `convexdml.objectives`.
    solver : str or Solver, default="auto"
        "auto", "factored", "cvxpy", "prox_ssd", "linearized_admm", "matrix_free", or an object from
        `convexdml.solvers`, or your own. "auto" takes the fastest that applies, and lets another
        finish if that one stalls: "cvxpy" a small problem, or "linearized_admm" one with `L1` or
        `L21`.
    tol : float, default=1e-4
        The relative duality gap at which the answer is "optimal". See `Problem.gap`.
    max_iter : int, optional
        The most iterations to take. None is the solver's own generous limit.
    max_time : float, optional
        Seconds after which no new iteration starts. The last certificate comes on top.
    device : str, default="cpu"
        "cpu", "cuda" or such as "cuda:1". With the default, rows that are CuPy arrays or CuPy
        sparse matrices are solved on their own GPU. The result holds NumPy arrays in any case.
    random_state : int or numpy.random.Generator, optional
        Seeds a stochastic solver. The others do not draw random numbers.
    warm_start : Result, Metric or array-like of shape (d, d), optional
        Where to start. A result's multipliers are used too, if the comparisons match in number.
    callback : callable, optional
        Called with a `Record` after each check of the gap. Returning True interrupts the run.
    progress : bool, default=False
        Show a progress bar with the gap.
    checkpoint : str or path-like, optional
        A file in which to keep the best metric and multipliers as the run goes. If it exists,
        the run starts from it, and not from `warm_start`.

    Returns
    -------
    Result

    Raises
    ------
    ValueError
        If an option is invalid, the solver cannot take the problem, or the checkpoint is of
        another problem.
    MemoryError
        Before any work, if the job will not fit.

    Warns
    -----
    CollapseWarning
        If the optimum is M = 0. The warning gives the largest useful weight.
    """
    result, limit = solve_silently(
        problem,
        solver,
        tol=tol,
        max_iter=max_iter,
        max_time=max_time,
        device=device,
        random_state=random_state,
        warm_start=warm_start,
        callback=callback,
        progress=progress,
        checkpoint=checkpoint,
        catches_ctrl_c=True,
    )
    if limit is not None:
        weight = regularizer_of(problem).weight
        if reason := describe_collapse(limit, weight, result.status):
            warnings.warn(reason, CollapseWarning, stacklevel=2)
    return result


def solve_path(
    problem: Problem, weights: Iterable[float], solver: str | Solver = "auto", **options: Any
) -> list[Result]:
    """Solve a problem for several weights of its regulariser, each from the last one's answer.

    Parameters
    ----------
    problem : Problem
        It must have a regulariser.
    weights : iterable of float
        Each takes the place of the regulariser's `weight`. In a sum it is the total of the parts'
        weights, which keep their proportions. They are solved from the largest down.
    solver : str or Solver, default="auto"
    **options
        As for `solve`. The limits are those of each solve, and M = 0 gives no warning.

    Returns
    -------
    list of Result
        In the order of `weights`.
    """
    if not isinstance(problem, Problem) or problem.regularizer is None:
        raise ValueError("problem must be a Problem with a regulariser, whose weight is to vary.")
    if options.get("checkpoint") is not None:
        raise ValueError("A checkpoint belongs to one problem, so a path cannot have one.")
    unit = replace(problem.regularizer, weight=1.0)
    total = sum(part.weight for part in unit.summands)
    regularizers = [replace(unit, weight=weight) * (1 / total) for weight in weights]
    results, start = {}, options.pop("warm_start", None)
    for index in sorted(range(len(regularizers)), key=lambda i: -regularizers[i].weight):
        weighted = replace(problem, regularizer=regularizers[index])
        start = results[index] = solve_silently(
            weighted, solver, warm_start=start, **options
        ).result
    return [results[i] for i in range(len(regularizers))]


def solve_silently(
    problem: Problem,
    solver: str | Solver = "auto",
    *,
    tol: float = 1e-4,
    max_iter: int | None = None,
    max_time: float | None = None,
    device: str | Backend = "cpu",
    random_state: Any = None,
    warm_start: Any = None,
    callback: Callable[[Record], bool | None] | None = None,
    progress: bool = False,
    checkpoint: FilePath | None = None,
    catches_ctrl_c: bool = False,
    certify: bool = True,
) -> Outcome:
    """Do as `solve`, for a caller that has more to do.

    The warning of M = 0 is left to it, and Ctrl-C is passed on once the checkpoint is written.
    Without `certify`, a problem of smooth terms gets `max_iter` steps and no check, and the
    result's gap is infinite.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem, not {type(problem).__name__}.")
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be callable, not {callback!r}.")
    backend, tol = Backend.choose(device, problem.X), check_number(tol, "tol", minimum=0)
    method = choose_solver(problem, solver, backend, tol)
    budget = method.default_max_iter if max_iter is None else max_iter
    driver = Driver(
        solver_name=method.name,
        tol=tol,
        max_iter=check_count(budget, "max_iter", minimum=0),
        max_time=None if max_time is None else check_number(max_time, "max_time", minimum=0),
        callback=callback,
        progress=progress,
    )
    rng = check_random_state(random_state)
    metric, dual = warm_start, None
    if isinstance(warm_start, Result):
        metric, dual = warm_start.metric, warm_start.dual
    if metric is not None:
        metric = check_metric(metric, problem.X.shape[1])

    reuse_temporaries()
    with backend.session():
        if checkpoint is not None:
            driver.checkpoint = Checkpoint(checkpoint, problem)
            metric, dual = driver.checkpoint.read() or (metric, dual)
        placement = place(problem, backend, in_parts=method.takes_parts(problem))
        scorer: Scorer
        if not certify:
            scorer = Unchecked(placement, method.peak_floats(placement.sizes))
        elif method.finds_multipliers:
            scorer = method.scorer(placement, tol, metric, dual)
        else:
            half = None if driver.time_left is None else max(driver.time_left / 2, 0.0)
            proof, _ = solve_silently(problem, tol=tol / 10, max_time=half, device=backend)
            scorer = method.scorer(placement, tol, proof.metric, proof.dual)
            scorer.adopt_bound(proof.metric, proof.dual)
            driver.restart_clock()
        start = Start(None, None, tol, driver.time_left, rng)
        if metric is not None:
            start = start._replace(**scorer.warm_start(metric, dual)._asdict())
        result = driver.run(scorer, scorer.steps(method.steps, start))
        is_stuck = result.status in ("stalled", "diverged") or (
            result.status == "max_iter" and max_iter is None
        )
        if solver == "auto" and certify and is_stuck and (second := second_solver(placement)):
            driver.solver_name = second.name
            if max_iter is None:
                driver.max_iter = driver.n_iter + second.default_max_iter
            start = Start(None, None, tol, driver.time_left, rng)
            result = driver.run(scorer, scorer.steps(second.steps, start))
        if driver.saw_ctrl_c and not catches_ctrl_c:
            raise KeyboardInterrupt
        is_collapsed = result.metric.rank == 0 and result.objective < math.inf
        return Outcome(result, scorer.largest_useful_weight() if is_collapsed else None)
