"""Run on a GPU what only large problems reach, and confirm each answer on the host."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from unittest import mock

import numpy as np
import scipy.sparse

from convexdml import Problem, objectives, solve
from convexdml._base.backend import Backend
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import nearest
from convexdml._problem.problem import place
from convexdml.comparisons import Distances
from convexdml.constraints import (
    BlockDiagonal,
    ComparisonBounds,
    Constraint,
    Diagonal,
    EigenvalueBounds,
    TraceBound,
)
from convexdml.solvers import Factored, MatrixFree, Solver
from convexdml.solvers._factored import screening
from solvers.gpu.problems import gaussian_classes, generate_softmax, mdml
from solvers.gpu.timing import Timing
from solvers.measure import timed

_AGREEMENT = 1e-6
# A limit on the steps bounds the time without failing a slow card.
_MOST_STEPS = 2000
# On fewer rows, `factored` does not take all pairs in tiles.
_LEAST_ROWS = 520
_N_NEIGHBORS, _N_CONFIRMED = 10, 100

_BLOCKS = BlockDiagonal([feature % 4 for feature in range(30)])
_HARD_PAIRS = ComparisonBounds(Distances([[0, 1], [2, 3]]), lower=10)

Finding = tuple[bool, str]


def check_paths(device: str, shrink: int) -> bool:
    """Print what each path did, and return whether all were right."""
    checks: dict[str, tuple[Callable[[str, int], Finding], int]] = {
        "factored in tiles": (partial(_all_pairs, Factored()), 5000),
        "matrix_free": (partial(_all_pairs, MatrixFree()), 5000),
        "matrix_free on wide sparse data": (_sparse_all_pairs, 2500),
        "Screening": (_screening, 20_000),
        "The softmax loss": (_softmax, 5000),
        "Bounds on the spectrum": (
            partial(_constrained, [TraceBound(3), EigenvalueBounds(0, 0.2)]),
            5000,
        ),
        "A diagonal M": (partial(_constrained, [Diagonal()]), 5000),
        "Blocks and hard pairs": (partial(_constrained, [_BLOCKS, _HARD_PAIRS]), 5000),
        "A repeated column": (_repeated_column, 200_000),
        "The neighbour search": (_neighbors, 100_000),
    }
    print()
    passed = []
    for name, (check, size) in checks.items():
        n_rows = max(size // shrink, _LEAST_ROWS)
        is_right, text = check(device, n_rows)
        print(f"{name}, {n_rows:,} rows: {text}{'' if is_right else ' FAILED'}", flush=True)
        passed.append(is_right)
    return all(passed)


def _certify(problem: Problem, solver: Solver, device: str, tol: float) -> Finding:
    """Solve on the device, and work out the objective and the bound again on the host."""
    run = partial(solve, problem, solver, tol=tol, max_iter=_MOST_STEPS, random_state=0)
    seconds, result = timed(partial(run, device=device))
    text = str(Timing(result, seconds, None))
    if result.status != "optimal":
        return False, text
    if find_spec("numba") is None:
        return True, f"{text}, and not confirmed, since the host needs Numba at this size"
    value, bound = problem.value(result.metric), problem.dual_value(result.dual)
    # The host may find a better bound in the same multipliers.
    is_confirmed = math.isclose(value, result.objective, rel_tol=_AGREEMENT) and (
        result.lower_bound <= bound + _AGREEMENT * abs(value)
    )
    return is_confirmed, f"{text}, and the host {'agrees' if is_confirmed else 'disagrees'}"


def _all_pairs(solver: Solver, device: str, n_rows: int) -> Finding:
    X, labels = gaussian_classes(n_rows, 30, spread=2)
    return _certify(objectives.lrsml(X, labels, alpha=n_rows / 5), solver, device, 1e-2)


def _sparse_all_pairs(device: str, n_rows: int) -> Finding:
    X, labels = gaussian_classes(n_rows, 2 * n_rows, spread=1)
    words = scipy.sparse.csr_array(X * (2 * X.std() < X))
    problem = objectives.lrsml(words, labels, alpha=n_rows / 150)
    return _certify(problem, MatrixFree(), device, 1e-2)


def _screening(device: str, n_rows: int) -> Finding:
    problem = mdml(*gaussian_classes(n_rows, 30, spread=2), 20 * n_rows)
    # A screen pays on a card only from millions of pairs, so here it is taken whatever it costs.
    with (
        mock.patch.object(screening, "_MOST_FIXED_COST", math.inf),
        mock.patch.object(screening.Screen, "of", wraps=screening.Screen.of) as screens,
    ):
        is_right, text = _certify(problem, Factored(), device, 1e-8)
    return is_right and screens.called, f"cycles screened: {screens.call_count}, {text}"


def _softmax(device: str, n_rows: int) -> Finding:
    return _certify(generate_softmax(n_rows, 30), Factored(), device, 1e-3)


def _constrained(constraints: list[Constraint], device: str, n_rows: int) -> Finding:
    problem = mdml(*gaussian_classes(n_rows, 30, spread=2), 4 * n_rows)
    return _certify(replace(problem, constraints=constraints), Factored(), device, 1e-3)


def _repeated_column(device: str, n_rows: int) -> Finding:
    """Reduce rows so many that cuSOLVER's SVD has failed on a matrix as tall."""
    X, labels = gaussian_classes(n_rows, 30)
    problem, backend = mdml(np.c_[X, X[:, 0]], labels, 2 * n_rows), Backend.choose(device, X)
    with backend.session():
        order = place(problem, backend).reduction().program.order
    is_right, text = _certify(problem, Factored(), device, 1e-3)
    return is_right and order == X.shape[1], f"{order} of {X.shape[1] + 1} columns kept, {text}"


def _neighbors(device: str, n_rows: int) -> Finding:
    """Search rows that are far from the origin and have copies, and confirm some by brute force."""
    X = 1e4 + gaussian_classes(n_rows, 64)[0]
    X[1::7] = X[:-1:7]
    backend, own = Backend.choose(device, X), np.arange(n_rows)
    with backend.session():
        gallery = Gallery(X, backend=backend)
        seconds, found = timed(lambda: nearest(gallery, gallery.rows, _N_NEIGHBORS, own=own))
    queries, n_exact = own[:: -(-n_rows // _N_CONFIRMED)], 0
    for query in queries:
        distances = np.sum((X - X[query]) ** 2, axis=1)
        distances[query] = np.inf
        expected = np.argsort(distances, stable=True)[:_N_NEIGHBORS]
        n_exact += np.array_equal(found.rows[query], expected)
    return n_exact == len(queries), f"{seconds:.2f} s, {n_exact} of {len(queries)} queries exact"
