"""The entry point: checks the request, chooses a solver and starts the driver."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from convexdml._base.atomic import FilePath
from convexdml._base.backend import Backend
from convexdml._base.validation import check_choice, check_count, check_number, check_random_state
from convexdml._problem.collapse import describe_collapse
from convexdml._problem.problem import Problem
from convexdml._problem.result import Record, Result
from convexdml.regularizers._norms import GroupNorm
from convexdml.solvers._admm.solver import LinearizedADMM
from convexdml.solvers._base import Solver, Start
from convexdml.solvers._cvxpy import CVXPY
from convexdml.solvers._driver.checkpoint import Checkpoint
from convexdml.solvers._driver.driver import Driver
from convexdml.solvers._driver.prepare import prepare, takes_any_program
from convexdml.solvers._factored import Factored
from convexdml.solvers._prox_ssd.solver import ProxSSD

_SOLVERS: dict[str, Solver] = {
    solver.name: solver for solver in (Factored(), CVXPY(), LinearizedADMM(), ProxSSD())
}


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
        "auto", "factored", "cvxpy", "prox_ssd", "linearized_admm", or an object from
        `convexdml.solvers`. "auto" takes the fastest that applies, and lets another finish
        if that one stalls: "cvxpy" a small problem, or "linearized_admm" one with `L1` or `L21`.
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
    UserWarning
        If the optimum is M = 0. The warning gives the largest useful weight.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem, not {type(problem).__name__}.")
    backend = Backend.choose(device, problem.X)
    method = _choose_solver(problem, solver, backend)
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be callable, not {callback!r}.")
    budget = method.default_max_iter if max_iter is None else max_iter
    driver = Driver(
        solver_name=method.name,
        tol=check_number(tol, "tol", minimum=0),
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
        metric = problem._check_metric(metric)

    with backend.session():
        if checkpoint is not None:
            driver.checkpoint = Checkpoint(checkpoint, problem)
            metric, dual = driver.checkpoint.read() or (metric, dual)
        incumbent, spectrum, slopes, matrix = prepare(
            problem, method, backend, driver.tol, metric, dual
        )
        start = Start(spectrum, slopes, driver.tol, driver.time_left, rng, matrix)
        result = driver.run(incumbent, incumbent.steps(method.steps, start))
        is_stuck = result.status in ("stalled", "diverged") or (
            result.status == "max_iter" and max_iter is None
        )
        if solver == "auto" and is_stuck and (second := _second_solver(problem, method, backend)):
            driver.solver_name = second.name
            if isinstance(second, CVXPY):
                driver.max_iter = driver.n_iter + 100
            elif max_iter is None:
                driver.max_iter = driver.n_iter + second.default_max_iter
            start = Start(None, None, driver.tol, driver.time_left, rng)
            result = driver.run(incumbent, incumbent.steps(second.steps, start))
        if result.metric.rank == 0:
            limit, weight = incumbent.largest_useful_weight(), problem._regularizer.weight
            if reason := describe_collapse(limit, weight, result.status):
                warnings.warn(reason, UserWarning, stacklevel=2)
    return result


def _choose_solver(problem: Problem, solver: str | Solver, backend: Backend) -> Solver:
    if not isinstance(solver, Solver):
        check_choice(solver, "solver", ("auto", *_SOLVERS))
        if solver != "auto":
            solver = _SOLVERS[solver]
        elif Factored().refusal(problem) is None or not _suits_cvxpy(problem, backend):
            solver = Factored()
        else:
            solver = CVXPY()
    if isinstance(solver, CVXPY) and backend.is_cuda:
        raise ValueError("The cvxpy solver runs on the CPU only. Pass NumPy data and device='cpu'.")
    if (refusal := solver.refusal(problem)) is not None:
        raise ValueError(f"The {solver.name} solver cannot take this problem: {refusal}.")
    return solver


def _second_solver(problem: Problem, first: Solver, backend: Backend) -> Solver | None:
    """Return the solver that may finish where the first is stuck."""
    if isinstance(first, CVXPY) or (takes_any_program(first, problem) and problem._shards):
        return None
    if _suits_cvxpy(problem, backend):
        # An interior-point method minds no conditioning.
        return CVXPY()
    return LinearizedADMM() if isinstance(problem._regularizer, GroupNorm) else None


def _suits_cvxpy(problem: Problem, backend: Backend) -> bool:
    is_small = CVXPY().refusal(problem) is None
    return is_small and backend.is_host and find_spec("cvxpy") is not None
