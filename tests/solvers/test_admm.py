from functools import partial

import numpy as np
import pytest
import scipy.sparse

from convexdml import Problem, Term, comparisons, losses, objectives, regularizers, solve
from convexdml._problem.problem import place
from convexdml.solvers import LinearizedADMM
from convexdml.solvers._driver.steps import Start
from tests.problems import (
    LRSML_OPTIMA,
    MDML_OPTIMA,
    all_pairs,
    blobs,
    digit_rows,
    digits_lrsml,
    regularizer,
    wine_mdml,
    wine_rows,
)

X, Y = wine_rows()
DIGITS, DIGIT_Y = digit_rows()
SIMILAR, DISSIMILAR = all_pairs(Y)
admm = partial(solve, solver="linearized_admm")
PRINTED = LinearizedADMM(form="printed")
both_forms = pytest.mark.parametrize("solver", [LinearizedADMM(), PRINTED], ids=["auto", "printed"])


def mdml(rows, name, weight=0.01):
    return objectives.mdml(rows, SIMILAR, DISSIMILAR, regularizer=regularizer(name, weight))


def assert_solves(result, optimum):
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, rel=1e-4)
    assert result.lower_bound <= optimum * (1 + 1e-6)


@both_forms
@pytest.mark.parametrize("name", MDML_OPTIMA)
def test_mdml_optima(name, solver):
    problem = wine_mdml(name)
    result = solve(problem, solver)
    assert_solves(result, MDML_OPTIMA[name])
    assert result.n_iter < 2000
    assert result.admm.is_split == (name in ("L1", "L21"))
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-7)


@both_forms
@pytest.mark.parametrize("alpha", LRSML_OPTIMA)
def test_lrsml_optima(alpha, solver):
    assert_solves(solve(digits_lrsml(alpha), solver), LRSML_OPTIMA[alpha])


def test_iterates_are_those_of_the_paper():
    alpha, rho, tau, n_steps = 0.5, 0.3, 0.005, 60
    solver = LinearizedADMM(rho=rho, tau=tau, record=n_steps + 1)
    run = solve(digits_lrsml(alpha), solver, max_iter=n_steps).admm
    same = DIGIT_Y[:, None] == DIGIT_Y
    signs, targets = np.where(same, 1.0, -1.0), np.where(same, 1.0, -0.1)
    columns = run.rows.T
    np.testing.assert_allclose(columns.T @ columns, DIGITS @ DIGITS.T, atol=1e-12)
    W, Lambda, S = np.zeros((3, 15, 15))
    path = [(W, Lambda)]
    for _ in range(n_steps):
        V = targets - signs * S - Lambda / rho
        Z = V - np.clip(V, 0, 1 / rho)
        C = signs * (Z + Lambda / rho - targets)
        values, vectors = np.linalg.eigh(W - tau * columns @ (C + S) @ columns.T)
        W = (vectors * np.maximum(values - alpha * tau / rho, 0)) @ vectors.T
        S = columns.T @ W @ columns
        Lambda = Lambda + rho * (Z - targets + signs * S)
        path.append((W, Lambda))
    for (ours_W, ours_Lambda), (W, Lambda) in zip(run.path, path, strict=True):
        np.testing.assert_allclose(ours_W, W, atol=1e-11)
        np.testing.assert_allclose(ours_Lambda, Lambda.ravel(), atol=1e-11)
    np.testing.assert_allclose(run.Z, Z.ravel(), atol=1e-11)
    np.testing.assert_array_equal(run.W, run.path[-1][0])
    np.testing.assert_array_equal(run.Lambda, run.path[-1][1])
    assert (run.rho, run.tau) == (rho, tau)


def test_distance_to_the_optimum_never_grows():
    run = solve(digits_lrsml(1.0), LinearizedADMM(record=300)).admm
    distances = [
        run.rho / run.tau * np.sum((W - run.W) ** 2) + np.sum((Lambda - run.Lambda) ** 2) / run.rho
        for W, Lambda in run.path
    ]
    assert len(distances) == 300
    assert np.all(np.diff(distances) < 0)


def test_default_step_is_just_under_the_limit():
    run = solve(digits_lrsml(1.0), PRINTED, max_iter=1).admm
    assert run.tau * np.linalg.norm(DIGITS, 2) ** 4 == pytest.approx(0.99)
    assert run.path == ()
    differences = X[DISSIMILAR[:, 0]] - X[DISSIMILAR[:, 1]]
    squared_norm = np.linalg.eigvalsh((differences @ differences.T) ** 2)[-1]
    assert 0.98 < admm(wine_mdml("CVND"), max_iter=1).admm.tau * squared_norm < 0.9901


@pytest.mark.parametrize("tau", [0.05, 100.0])
def test_too_long_a_step_diverges(tau):
    with pytest.warns(UserWarning, match="tau = .* is not below") as caught:
        result = solve(digits_lrsml(1.0), LinearizedADMM(tau=tau))
    assert caught[0].filename == __file__
    assert result.status == "diverged"
    assert "tau" in result.message
    assert result.lower_bound <= LRSML_OPTIMA[1.0] <= result.objective


def test_a_slightly_long_step_may_still_converge():
    with pytest.warns(UserWarning, match="tau"):
        result = solve(digits_lrsml(1.0), LinearizedADMM(tau=1.1 / np.linalg.norm(DIGITS, 2) ** 4))
    assert_solves(result, LRSML_OPTIMA[1.0])


def test_overflow_is_divergence():
    with pytest.warns(UserWarning, match="tau"):
        assert solve(digits_lrsml(1.0), LinearizedADMM(tau=1e308)).status == "diverged"


@pytest.mark.parametrize("name", ["L1", "L21"])
def test_norms_on_sixty_features(name):
    rows, y = blobs(90, 60, separation=0.4)
    result = admm(objectives.mdml(rows, *all_pairs(y), regularizer=regularizer(name, 0.003)))
    assert result.status == "optimal"
    assert result.n_iter < 4000


def test_a_given_penalty_stays_fixed_under_a_norm():
    result = solve(wine_mdml("L21"), LinearizedADMM(rho=0.003))
    assert_solves(result, MDML_OPTIMA["L21"])
    assert result.admm.rho == 0.003


@pytest.mark.parametrize("name", ["Trace", "L1"])
def test_the_unit_of_the_data_does_not_matter(name):
    expected = admm(wine_mdml(name), max_iter=100)
    result = admm(mdml(1e3 * X, name, weight=0.01 * 1e6), max_iter=100)
    assert result.objective == pytest.approx(expected.objective, rel=1e-8)
    assert result.lower_bound == pytest.approx(expected.lower_bound, rel=1e-8)


@pytest.mark.parametrize("name", ["CSFN", "L21"])
def test_several_terms_with_uneven_weights(name):
    rng = np.random.default_rng(0)
    weights = rng.uniform(size=len(DISSIMILAR)) * (np.arange(len(DISSIMILAR)) % 5 > 0) / 100
    terms = [
        Term(comparisons.Distances(DISSIMILAR), losses.Hinge(), weight=weights, scale=-1, offset=2),
        Term(comparisons.Distances(SIMILAR), losses.Hinge(), weight=0.02, offset=-0.5),
        Term(comparisons.Distances(SIMILAR), losses.Hinge(), weight=0.0),
    ]
    problem = Problem(X, terms, regularizer=regularizer(name))
    assert_solves(admm(problem), solve(problem, "cvxpy", tol=1e-7).objective)


@pytest.mark.parametrize("loss", [losses.Squared(), losses.Logistic()], ids=str)
@pytest.mark.parametrize("name", ["CSFN", "L1"])
def test_other_losses_on_triplets(loss, name):
    triplets = np.random.default_rng(0).integers(len(X), size=(60, 3))
    weights = np.linspace(0, 0.03, 60)
    term = Term(comparisons.Triplets(triplets), loss, weight=weights, offset=1)
    problem = Problem(X, [term], regularizer=regularizer(name))
    assert_solves(admm(problem), solve(problem, "cvxpy", tol=1e-6).objective)


def test_linear_terms_alone():
    pull = Term(comparisons.Distances(SIMILAR), losses.Linear(), weight=1e-3)
    problem = Problem(X, [pull], regularizer=regularizers.LogDet(1.0))
    differences = X[SIMILAR[:, 0]] - X[SIMILAR[:, 1]]
    optimum = 6 + np.linalg.slogdet(np.eye(6) + 1e-3 * differences.T @ differences)[1]
    assert_solves(admm(problem), optimum)


@pytest.mark.parametrize("name", ["CVND", "L1"])
def test_sparse_rows(name):
    assert_solves(admm(mdml(scipy.sparse.csr_array(X), name)), MDML_OPTIMA[name])


@pytest.mark.parametrize("name", ["CLDD", "Trace", "L1", "L21"])
def test_warm_start(name):
    earlier = admm(wine_mdml(name, 0.0101))
    assert_solves(admm(wine_mdml(name), warm_start=earlier), MDML_OPTIMA[name])
    cold, warm = (admm(wine_mdml(name), tol=0, max_iter=20, warm_start=s) for s in (None, earlier))
    optimum = earlier.metric.to_dense()
    assert np.linalg.norm(warm.admm.W - optimum) < np.linalg.norm(cold.admm.W - optimum) / 3


@pytest.mark.parametrize("name", ["CVND", "L1"])
def test_single_precision(name):
    solver = LinearizedADMM(precision="float32")
    assert_solves(solve(wine_mdml(name), solver), MDML_OPTIMA[name])
    start = Start(None, None, 1e-4, None, np.random.default_rng(0))
    steps = solver.steps(place(wine_mdml(name)).reduction().program, start)
    candidate = [next(steps) for _ in range(25)][-1].candidate()
    assert candidate.slopes[0].dtype == np.float32
    assert candidate.matrix is None or candidate.matrix.dtype == np.float32


@pytest.mark.parametrize(
    "options",
    [
        {"rho": 0},
        {"tau": -1},
        {"tau": np.nan},
        {"record": -1},
        {"record": True},
        {"precision": 32},
        {"form": "new"},
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        LinearizedADMM(**options)
