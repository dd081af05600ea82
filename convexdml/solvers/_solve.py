"""The entry point: checks the request, chooses a solver and starts the driver."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from convexdml._backend import is_sparse
from convexdml._collapse import describe_collapse
from convexdml._dual import from_dual, has_shape_of
from convexdml._memory import require_memory
from convexdml._problem import Problem
from convexdml._program import Program
from convexdml._result import Record, Result
from convexdml._validation import check_choice, check_count, check_number, check_random_state
from convexdml.solvers._base import Candidate, Solver, Start
from convexdml.solvers._cvxpy import CVXPY
from convexdml.solvers._driver import Driver
from convexdml.solvers._incumbent import Incumbent
from convexdml.solvers.factored import Factored

# "auto" takes the first of these that accepts the problem.
_SOLVERS: dict[str, Solver] = {solver.name: solver for solver in (Factored(), CVXPY())}


def solve(
    problem: Problem,
    solver: str | Solver = "auto",
    *,
    tol: float = 1e-4,
    max_iter: int | None = None,
    max_time: float | None = None,
    device: str = "cpu",
    random_state: Any = None,
    warm_start: Any = None,
    callback: Callable[[Record], bool | None] | None = None,
    progress: bool = False,
) -> Result:
    """Solve a declared problem, and prove how close to optimal the answer is.

    Ctrl-C ends the run and returns the best point so far, with the status "interrupted".

    Parameters
    ----------
    problem : Problem
        For example from `convexdml.objectives`.
    solver : str or Solver, default="auto"
        "auto", "factored", "cvxpy", or an object from `convexdml.solvers`. "auto" takes the
        fastest that applies, and lets "cvxpy" finish a small problem if that one stalls.
    tol : float, default=1e-4
        The relative duality gap at which the answer is "optimal". See `Problem.gap`.
    max_iter : int, optional
        The most iterations to take. None is the solver's own generous limit.
    max_time : float, optional
        Seconds after which no new iteration starts. The last certificate comes on top.
    device : str, default="cpu"
        Where to compute. Rows that are already on a device stay there.
    random_state : int or numpy.random.Generator, optional
        Seeds a stochastic solver. The others do not draw random numbers.
    warm_start : Result, Metric or array-like of shape (d, d), optional
        Where to start. A result's multipliers are used too, if the comparisons match in number.
    callback : callable, optional
        Called with a `Record` after each check of the gap. Returning True interrupts the run.
    progress : bool, default=False
        Show a progress bar with the gap.

    Returns
    -------
    Result

    Raises
    ------
    ValueError
        If an option is invalid or the solver cannot take the problem.
    MemoryError
        Before any work, if the job will not fit.

    Warns
    -----
    UserWarning
        If the optimum is M = 0. The warning gives the largest useful weight.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem, not {type(problem).__name__}.")
    method = _choose_solver(problem, solver)
    check_choice(device, "device", ("cpu",))
    if callback is not None and not callable(callback):
        raise ValueError(f"callback must be callable, not {callback!r}.")
    driver = Driver(
        solver_name=method.name,
        tol=check_number(tol, "tol", minimum=0),
        max_iter=method._default_max_iter
        if max_iter is None
        else check_count(max_iter, "max_iter", minimum=0),
        max_time=None if max_time is None else check_number(max_time, "max_time", minimum=0),
        callback=callback,
        progress=progress,
    )
    rng = check_random_state(random_state)
    earlier = warm_start if isinstance(warm_start, Result) else None
    if warm_start is not None:
        warm_start = problem._check_metric(earlier.metric if earlier else warm_start)
    _require_memory(problem, method)

    reduction = problem._reduce(reduce=method._reduces(problem))
    program = reduction.program
    incumbent = Incumbent(problem, reduction)
    spectrum = slopes = matrix = None
    if warm_start is not None:
        spectrum = reduction.restrict(warm_start)
        if earlier and has_shape_of(program, earlier.dual):
            slopes, matrix = from_dual(program, earlier.dual)
        incumbent.offer(Candidate(spectrum, slopes or program.zero_slopes(), matrix))
    start = Start(spectrum, slopes, driver.tol, driver.time_left, rng)
    result = driver.run(incumbent, method._steps(program, start))
    is_stuck = result.status in ("stalled", "diverged") or (
        result.status == "max_iter" and max_iter is None
    )
    if solver == "auto" and is_stuck and _can_fall_back(problem, method, program):
        driver.solver_name, driver.max_iter = CVXPY.name, driver.n_iter + 2
        result = driver.run(
            incumbent, CVXPY()._steps(program, start._replace(max_time=driver.time_left))
        )
    if result.metric.rank == 0 and (reason := describe_collapse(program, result.status)):
        warnings.warn(reason, UserWarning, stacklevel=2)
    return result


def _choose_solver(problem: Problem, solver: str | Solver) -> Solver:
    if isinstance(solver, Solver):
        candidates = [solver]
    else:
        check_choice(solver, "solver", ("auto", *_SOLVERS))
        candidates = list(_SOLVERS.values()) if solver == "auto" else [_SOLVERS[solver]]
    refusals = []
    for candidate in candidates:
        if (refusal := candidate.refusal(problem)) is None:
            return candidate
        refusals.append(f"The {candidate.name} solver cannot take this problem: {refusal}.")
    raise ValueError(" ".join(refusals))


def _can_fall_back(problem: Problem, tried: Solver, program: Program) -> bool:
    """Return whether the interior-point method, which minds no conditioning, is worth a try."""
    is_small = not isinstance(tried, CVXPY) and CVXPY().refusal(problem) is None
    return is_small and program.backend.is_host and find_spec("cvxpy") is not None


def _require_memory(problem: Problem, solver: Solver) -> None:
    n_rows, n_features = problem.X.shape
    order = problem._order
    copies_of_data = 0 if is_sparse(problem.X) else 2 * n_rows * n_features
    coordinates = n_rows * order if order < n_features else 0
    certificate = 8 * order**2 + 4 * problem._n_nonlinear
    require_memory(
        copies_of_data + coordinates + certificate + solver._memory(problem),
        f"Solving for a matrix of order {order:,} with {problem._n_nonlinear:,} comparisons",
        "Use fewer rows, fewer comparisons or fewer features (for example by PCA).",
    )
