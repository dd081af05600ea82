"""From a declared problem and a warm start to what a solver works on."""

import numpy as np

from convexdml._base.backend import Array, Backend, Indices, is_sparse
from convexdml._base.linalg import Spectrum
from convexdml._base.memory import require_memory, reuse_temporaries
from convexdml._problem.impostors import ImpostorProblem
from convexdml._problem.problem import Problem
from convexdml._problem.tiled import tiled_if_worthwhile
from convexdml._program.dual import Dual, from_dual, has_shape_of
from convexdml._program.metric import Metric
from convexdml._program.program import Slopes
from convexdml._program.shard import Shard
from convexdml.regularizers import SpectralRegularizer
from convexdml.solvers import _matrix_free as matrix_free
from convexdml.solvers._base import Candidate, Solver
from convexdml.solvers._cvxpy import CVXPY
from convexdml.solvers._driver.incumbent import Incumbent
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.working_set import WorkingSet
from convexdml.solvers._factored import Factored

_FIRST_IMPOSTORS = 10


def prepare(
    problem: Problem,
    solver: Solver,
    backend: Backend,
    tol: float,
    metric: Metric | None,
    dual: Dual | None,
) -> tuple[Scorer, Spectrum | None, Slopes | None, Array | None]:
    """Return the incumbent, which has scored the warm start, and that start in its coordinates."""
    reuse_temporaries()
    is_sharded = takes_any_program(solver, problem) and problem._shards is not None
    if not is_sharded:
        problem = problem._in_memory()
    if isinstance(solver, Factored) and not is_sharded and matrix_free.suits(problem, backend, tol):
        scorer = matrix_free.MatrixFreeIncumbent(problem, tol, solver.precision)
        if metric is None:
            return scorer, None, None, None
        start = scorer.restrict(metric, dual)
        scorer.offer(start)
        return scorer, start.spectrum, start.slopes, None
    if is_sharded:
        _require_memory_beside_shards(problem)
    elif not isinstance(problem, ImpostorProblem):
        _require_memory(problem, solver, backend)
    problem = problem._on(backend)
    if takes_any_program(solver, problem):
        problem = tiled_if_worthwhile(problem)
    listed = problem
    if isinstance(problem, ImpostorProblem):
        dual = dual if dual is not None and problem._fits(dual) else None
        positions = _first_triplets(problem, solver, metric, dual)
        listed = problem._listed(positions)
        dual = None if dual is None else problem._listed_dual(dual, positions)
        _require_memory(listed, solver, backend)
    reduction = listed._reduce(reduce=solver.reduces(listed))
    if isinstance(problem, ImpostorProblem):
        incumbent: Incumbent = WorkingSet(problem, reduction, positions)
    else:
        incumbent = Incumbent(problem, reduction)
    if metric is None:
        return incumbent, None, None, None
    program, spectrum = reduction.program, reduction.restrict(metric)
    slopes = matrix = None
    if dual is not None and has_shape_of(program, dual):
        slopes, matrix = from_dual(program, dual)
    incumbent.offer(Candidate(spectrum, slopes or program.zero_slopes(), matrix))
    return incumbent, spectrum, slopes, matrix


def takes_any_program(solver: Solver, problem: Problem) -> bool:
    """Return whether the solver can work on shards or tiles of this problem's comparisons."""
    return isinstance(solver, Factored) and isinstance(problem._regularizer, SpectralRegularizer)


def _first_triplets(
    problem: ImpostorProblem, solver: Solver, metric: Metric | None, dual: Dual | None
) -> Indices:
    if isinstance(solver, CVXPY):
        # The reference takes the problem whole, and so checks the working set too.
        return problem._impostors.all_positions()
    if metric is None or dual is None:
        return problem._impostors.nearest_positions(problem.X, _FIRST_IMPOSTORS)
    return np.union1d(problem._support(dual), problem._scan(metric).near)


def _require_memory_beside_shards(problem: Problem) -> None:
    order = problem.X.shape[1]
    n_here = problem._n_nonlinear if isinstance(problem._shards, Shard) else 0
    require_memory(
        32 * order**2 + 12 * n_here,
        f"Solving for a matrix of order {order:,} with {problem._n_nonlinear:,} comparisons",
        "Use fewer comparisons or fewer features (for example by PCA).",
    )


def _require_memory(problem: Problem, solver: Solver, backend: Backend) -> None:
    n_rows, n_features = problem.X.shape
    order = problem._order
    is_kept_sparse = (
        is_sparse(problem.X) and problem.prior is None and (backend.is_host or order < n_features)
    )
    copies_of_data = 0 if is_kept_sparse else 2 * n_rows * n_features
    coordinates = n_rows * order if order < n_features else 0
    certificate = 8 * order**2 + 4 * problem._n_nonlinear
    require_memory(
        copies_of_data + coordinates + certificate + solver.peak_floats(problem),
        f"Solving for a matrix of order {order:,} with {problem._n_nonlinear:,} comparisons",
        "Use fewer rows, fewer comparisons or fewer features (for example by PCA).",
        backend,
    )
