"""What a problem and a result show of themselves."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from convexdml import Problem, SoftmaxTerm, objectives, solve, solve_path
from convexdml.regularizers import CVND, L1, Frobenius, Trace
from tests.constraints.cases import DISSIMILAR, SIMILAR, TOGETHER, X, Y, wine

ROWS = np.arange(len(X))
TARGETS = (Y[:, None] == Y) & (ROWS[:, None] != ROWS)
LISTS = (ROWS[:, None] + np.arange(1, len(X))) % len(X)
PROBLEMS = {
    "mdml": wine(*TOGETHER),
    "lmnn": objectives.lmnn(X, Y, regularizer=Trace(0.1) + Frobenius(1e-6)),
    "lrsml": objectives.lrsml(X / 3, Y),
    "itml": objectives.itml(X, SIMILAR, DISSIMILAR, prior=2 * np.eye(6)),
    "mmc": objectives.mmc(X, SIMILAR, DISSIMILAR),
    "mlr": objectives.mlr(X, Y, C=50, n_triplets=50, random_state=0),
    "softmax": Problem(X, [SoftmaxTerm(ROWS, ROWS, TARGETS)], regularizer=CVND(0.1)),
    "lists": Problem(
        X,
        [SoftmaxTerm(ROWS, LISTS, TARGETS[ROWS[:, None], LISTS], score="similarity")],
        regularizer=CVND(0.1),
    ),
}


def test_a_problem_prints_its_formula():
    problem = replace(wine(*TOGETHER), regularizer=CVND(0.01) + L1(0.001))
    assert str(problem).splitlines() == [
        "  minimise  mean over 139 pairs of d(i, j)",
        "         +  mean over 296 pairs of max(1 - d(i, j), 0)",
        "         +  0.01 * CVND(M)",
        "         +  0.001 * ||M||_1",
        "subject to  M positive semidefinite, 6 x 6",
        "            tr(M) <= 1.5",
        "            0.01 <= eigenvalues of M <= 0.4",
        "            M block-diagonal, in 2 groups",
        "            2 <= d(i, j) for 10 pairs",
        "            <A, M> = 0.02",
        "     where  d(i, j) = (x_i - x_j)' M (x_i - x_j)",
    ]


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_notebook_gets_the_same_lines_in_latex(name):
    latex = PROBLEMS[name]._repr_latex_()
    assert latex.count("&") == len(str(PROBLEMS[name]).splitlines())
    assert "#" not in latex
    assert latex.count("{") == latex.count("}")


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_comparisons_add_up_to_the_terms_and_those_to_the_objective(name):
    result = solve(PROBLEMS[name], tol=1e-2)
    assert sum(result.term_values) + result.regularizer_value == pytest.approx(result.objective)
    losses = PROBLEMS[name].losses(result.metric)
    assert_allclose([part.sum() for part in losses], result.term_values, rtol=1e-9, atol=1e-12)


def test_the_losses_are_those_of_each_pair():
    differences = X[DISSIMILAR[:, 0]] - X[DISSIMILAR[:, 1]]
    expected = np.maximum(1 - 0.1 * np.sum(differences**2, axis=1), 0) / len(DISSIMILAR)
    assert_allclose(wine().losses(0.1 * np.eye(6))[1], expected, atol=1e-15)


def test_a_path_gives_each_weights_optimum_in_fewer_steps():
    weights = np.geomspace(0.005, 0.02, 6)
    path = solve_path(wine(), weights, tol=1e-3)
    cold = [
        solve(replace(wine(), regularizer=100 * w * wine().regularizer), tol=1e-3) for w in weights
    ]
    assert_allclose([r.objective for r in path], [r.objective for r in cold], rtol=1e-3)
    assert {result.status for result in path} == {"optimal"}
    assert sum(r.n_iter for r in path) < sum(r.n_iter for r in cold)
    with pytest.raises(ValueError, match="with a regulariser"):
        solve_path(wine(regularizer="none"), weights)


def test_a_part_with_no_formula_of_its_own_shows_its_parameters():
    assert "ScaledLogDet(M, price=1)" in str(objectives.sdml(X, SIMILAR, DISSIMILAR, balance=0))


@pytest.mark.parametrize("second", [L1(0.001), Frobenius(0.001)], ids=repr)
def test_a_paths_weight_is_the_total_of_a_sum(second):
    problem = replace(wine(), regularizer=Trace(0.01) + second)
    (result,) = solve_path(problem, [0.011])
    assert result.objective == pytest.approx(solve(problem).objective, rel=2e-4)
