"""Which solver takes a problem, and which may finish where that one is stuck."""

from importlib.util import find_spec

from convexdml._base.backend import Backend
from convexdml._base.validation import check_choice
from convexdml._problem.problem import Problem, check_declared_parts, place
from convexdml._program.placement import Placement
from convexdml.solvers._admm import LinearizedADMM
from convexdml.solvers._base import Solver
from convexdml.solvers._cvxpy import CVXPY
from convexdml.solvers._factored import Factored
from convexdml.solvers._matrix_free import MatrixFree
from convexdml.solvers._prox_ssd import ProxSSD

_SOLVERS = (CVXPY(), Factored(), LinearizedADMM(), ProxSSD(), MatrixFree())
_BY_NAME: dict[str, Solver] = {"auto": Factored()} | {solver.name: solver for solver in _SOLVERS}


def solver_named(solver: str | Solver) -> Solver:
    """Return the solver of that name with its default options, or the object itself."""
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, type) and issubclass(solver, Solver):
        raise ValueError(f"solver must be an object, not a class: pass {solver.__name__}().")
    check_choice(solver, "solver", tuple(_BY_NAME))
    return _BY_NAME[solver]


def solvers_for(problem: Problem) -> list[Solver]:
    """Return each of our solvers that takes the problem where its rows are."""
    is_on_gpu, has_cvxpy = place(problem).backend.is_cuda, find_spec("cvxpy") is not None
    usable = (s for s in _SOLVERS if s.runs_on_gpu or (has_cvxpy and not is_on_gpu))
    return [solver for solver in usable if solver.refusal(problem) is None]


def choose_solver(problem: Problem, solver: str | Solver, backend: Backend, tol: float) -> Solver:
    """Return the solver to run, or raise with the reason why the one asked for cannot."""
    check_declared_parts(problem)
    if solver == "auto" and Factored().refusal(problem) and not LinearizedADMM().refusal(problem):
        return LinearizedADMM()
    solver = solver_named(solver)
    # A subclass of Factored is run as it is, since it may differ in any way.
    if type(solver) is Factored and MatrixFree().is_faster(problem, tol):
        return MatrixFree(precision=solver.precision)
    if backend.is_cuda and not solver.runs_on_gpu:
        raise ValueError(
            f"The {solver.name} solver runs on the CPU only. Pass NumPy data and device='cpu'."
        )
    if (refusal := solver.refusal(problem)) is not None:
        raise ValueError(f"The {solver.name} solver cannot take this problem: {refusal}.")
    return solver


def second_solver(placement: Placement) -> Solver | None:
    """Return the solver that "auto" turns to when the first is stuck, if there is one."""
    if placement.is_in_parts:
        return None
    is_small = CVXPY().refusal(placement.problem) is None
    if is_small and placement.backend.is_host and find_spec("cvxpy") is not None:
        # An interior-point method is not slowed by bad conditioning.
        return CVXPY()
    is_suited = LinearizedADMM().refusal(placement.problem) is None
    return LinearizedADMM() if is_suited and placement.regularizer.is_entrywise else None
