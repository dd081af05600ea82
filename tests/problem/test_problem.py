import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from convexdml import Dual, Metric, Problem, Term, comparisons, losses, objectives, solve
from tests.problems import (
    LRSML_OPTIMA,
    MDML_OPTIMA,
    all_pairs,
    blobs,
    digits_lrsml,
    regularizer,
    wine_mdml,
    wine_rows,
)

EPS = 1e-5
PENALTIES = {
    "CSFN": lambda M, p: np.sum((M - np.eye(len(M))) ** 2) + np.trace(M),
    "CVND": lambda M, p: np.sum((p + EPS) * np.log(p + EPS) + 1 - EPS),
    "CLDD": lambda M, p: np.sum(np.log(1 / EPS) * p - np.log(p + EPS) - 1 + EPS),
    "Trace": lambda M, p: np.trace(M),
    "Frobenius": lambda M, p: np.sum(M**2),
    "LogDet": lambda M, p: np.trace(M) - np.linalg.slogdet(M)[1],
    "L1": lambda M, p: np.abs(M).sum(),
    "L21": lambda M, p: np.linalg.norm(M, axis=1).sum(),
    "none": lambda M, p: 0.0,
}
LAYOUTS = [np.asarray, scipy.sparse.csr_array]


def definite_matrix(order):
    factor = np.random.default_rng(0).normal(size=(order, order))
    return factor @ factor.T / order + 0.1 * np.eye(order)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", PENALTIES)
def test_mdml_value_is_the_papers_formula(name, layout):
    X, y = blobs(12, 4)
    M = definite_matrix(4)
    pairs = all_pairs(y)
    near, far = (np.array([(X[i] - X[j]) @ M @ (X[i] - X[j]) for i, j in p]) for p in pairs)
    assert 0 < np.mean(far < 2.5) < 1
    penalty = PENALTIES[name](M, np.linalg.eigvalsh(M))
    expected = near.mean() + np.maximum(2.5 - far, 0).mean() + 0.3 * penalty
    problem = objectives.mdml(layout(X), *pairs, regularizer=regularizer(name, 0.3), margin=2.5)
    assert problem.value(M) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dissimilar_max", [0.1, -0.2])
def test_lrsml_value_is_the_papers_formula(dissimilar_max, layout):
    X, y = blobs(12, 4)
    M = definite_matrix(4)
    S = X @ M @ X.T
    hinges = np.maximum(np.where(y[:, None] == y, 1 - S, S - dissimilar_max), 0)
    problem = objectives.lrsml(layout(X), y, alpha=0.3, dissimilar_max=dissimilar_max)
    assert problem.value(M) == pytest.approx(hinges.sum() + 0.3 * np.trace(M), rel=1e-12)


@pytest.mark.parametrize("name", ["CVND", "L1"])
def test_value_counts_the_rest_value_outside_the_basis(name):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 2)))[0]
    metric = Metric(basis, [2.0, 0.0], rest_value=0.05)
    problem = wine_mdml(name)
    assert problem.value(metric) == pytest.approx(problem.value(metric.to_dense()), rel=1e-10)


def test_value_is_infinite_off_the_cone():
    problem = wine_mdml("Trace")
    assert problem.value(np.diag([1.0, 1, 1, 1, 1, -0.1])) == np.inf
    assert problem.value(np.triu(np.ones((6, 6)))) == np.inf
    assert wine_mdml("LogDet").value(np.zeros((6, 6))) == np.inf


def test_gap_leaves_out_the_regularizers_constant():
    problem = wine_mdml("CSFN", weight=100.0)
    assert problem.floor == pytest.approx(100 * 6 * 0.75)
    assert problem.gap(problem.floor + 2, problem.floor + 1) == pytest.approx(0.5)
    assert problem.gap(np.inf, problem.floor) == np.inf


@pytest.fixture(scope="module", params=[*MDML_OPTIMA, "lrsml"])
def solved(request):
    if request.param == "lrsml":
        problem, optimum = digits_lrsml(1.0), LRSML_OPTIMA[1.0]
    else:
        problem, optimum = wine_mdml(request.param), MDML_OPTIMA[request.param]
    solver = "cvxpy" if request.param in ("L1", "L21") else "factored"
    return problem, optimum, solve(problem, solver, tol=1e-6).dual


@given(seed=st.integers(0, 2**16), noise=st.integers(-8, 3), stretch=st.floats(0.5, 2))
def test_any_dual_gives_a_valid_bound(solved, seed, noise, stretch):
    # A wrong bound shows only near the optimum, so the noise starts from the best dual.
    problem, optimum, best = solved
    rng = np.random.default_rng(seed)

    def disturb(array):
        size = 10.0**noise * np.abs(array).max()
        return stretch ** (seed % 2) * array + size * rng.normal(size=array.shape)

    matrix = None if best.matrix is None else disturb(best.matrix)
    dual = Dual(tuple(map(disturb, best.multipliers)), matrix)
    assert problem.floor <= problem.dual_value(dual) <= optimum * (1 + 1e-7)


def test_to_cvxpy_takes_a_users_constraint():
    problem = wine_mdml("Frobenius")
    free, M = problem.to_cvxpy()
    assert free.solve(solver="CLARABEL") == pytest.approx(MDML_OPTIMA["Frobenius"], rel=1e-6)
    limit = np.trace(M.value) / 2

    constrained = cp.Problem(free.objective, [*free.constraints, cp.trace(M) <= limit])
    value = constrained.solve(solver="CLARABEL")

    assert np.trace(M.value) == pytest.approx(limit, rel=1e-5)
    assert value > 1.01 * MDML_OPTIMA["Frobenius"]
    assert problem.value(M.value) == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("solver", ["cvxpy", "factored"])
def test_a_comparison_of_zero_weight_is_as_good_as_absent(solver):
    X, y = wine_rows()
    similar, dissimilar = all_pairs(y)
    weight = np.r_[np.full(len(dissimilar), 1 / len(dissimilar)), np.zeros(len(similar))]
    pull = Term(comparisons.Distances(similar), losses.Linear(), weight=1 / len(similar))
    pushed = comparisons.Distances(np.vstack([dissimilar, similar]))
    push = Term(pushed, losses.Hinge(), weight=weight, scale=-1, offset=1)
    result = solve(Problem(X, [pull, push], regularizer=regularizer("Trace")), solver, tol=1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(MDML_OPTIMA["Trace"], rel=2e-6)


@pytest.mark.parametrize("declare", [objectives.lrsml, objectives.lmnn])
def test_a_problem_that_was_used_can_be_pickled(declare):
    problem = declare(*wine_rows())
    value = problem.value(np.eye(6))
    assert pickle.loads(pickle.dumps(problem)).value(np.eye(6)) == value
