"""SDML, SCML and diagonal MMC, against their formulas written out in CVXPY."""

import re

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from convexdml import (
    MMC,
    SCML,
    SDML,
    PairClassifier,
    TripletClassifier,
    constraints,
    load,
    objectives,
    solve,
    verify,
)
from convexdml.comparisons import Distances
from convexdml.storage import restore_problem
from tests.problems import all_pairs, blobs

X, Y = blobs(18, 4)
SIMILAR, DISSIMILAR = all_pairs(Y)
TRIPLETS = np.array(
    [(a, b, c) for a, b in SIMILAR[::3] for c in np.flatnonzero(Y[a] != Y)[::4]],
)
BASIS = np.random.default_rng(0).normal(size=(7, 4))


def scatter(pairs):
    differences = X[pairs[:, 0]] - X[pairs[:, 1]]
    return differences.T @ differences


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("prior", [None, np.diag([1.0, 2, 3, 4]) + 0.2])
def test_sdml_is_the_graphical_lasso(prior, container):
    inverse = np.eye(4) if prior is None else np.linalg.inv(prior)
    C, M = inverse + 3e-4 * (scatter(SIMILAR) - scatter(DISSIMILAR)), cp.Variable((4, 4), PSD=True)
    penalty = 0.02 * cp.sum(cp.abs(cp.multiply(1 - np.eye(4), M)))
    expected = cp.Problem(cp.Minimize(cp.trace(C @ M) - cp.log_det(M) + penalty)).solve("CLARABEL")
    problem = objectives.sdml(
        container(X), SIMILAR, DISSIMILAR, balance=3e-4, sparsity=0.02, prior=prior
    )
    result = solve(problem, tol=1e-7)
    assert result.objective == pytest.approx(expected, abs=1e-5)
    assert verify(problem, result).passed


def test_sdml_names_the_largest_balance():
    with pytest.raises(ValueError, match="balance=1 is too large") as caught:
        objectives.sdml(X, SIMILAR, DISSIMILAR, balance=1)
    limit = float(re.findall(r"below (\S+)\.$", str(caught.value))[0])
    largest = np.linalg.eigvalsh(scatter(DISSIMILAR) - scatter(SIMILAR))[-1]
    assert limit == pytest.approx(1 / largest, rel=1e-3)
    with pytest.raises(ValueError, match="balance_ratio must be below 1"):
        SDML(balance_ratio=1).fit(X, Y)


def test_a_large_sparsity_makes_sdml_diagonal():
    M = SDML(sparsity=10, tol=1e-7).fit(X, Y).get_mahalanobis_matrix()
    assert_allclose(M, np.diag(np.diag(M)), atol=1e-4 * M.max())


def test_scml_weights_the_unit_directions():
    units = BASIS / np.linalg.norm(BASIS, axis=1, keepdims=True)
    a, b, c = (X[column] @ units.T for column in TRIPLETS.T)
    m = cp.Variable(7, nonneg=True)
    loss = cp.mean(cp.pos(1 + ((a - b) ** 2 - (a - c) ** 2) @ m))
    expected = cp.Problem(cp.Minimize(loss + 0.01 * cp.sum(m))).solve("CLARABEL")
    problem = objectives.scml(X, TRIPLETS, BASIS, beta=0.01)
    result = solve(problem, tol=1e-7)
    assert result.objective == pytest.approx(expected, rel=1e-5)
    assert verify(problem, result).passed

    options = {"regularizer": "trace", "weight": 0.01, "scale": None, "tol": 1e-7}
    model = TripletClassifier(basis=BASIS, preprocessor=X, **options).fit(TRIPLETS)
    assert_allclose(model.get_mahalanobis_matrix(), (units.T * m.value) @ units, atol=1e-3)


def test_a_given_basis_is_in_the_units_of_the_input():
    direction = np.array([1.0, 2.0, 0.0, -1.0])
    L = SCML(basis=[direction], scale="features").fit(X * [1, 10, 0.1, 3], Y).components_
    assert_allclose(L[0] / L[0, 0], direction, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": BASIS.T}, "basis must have a direction in each row, of 4"),
        ({"basis": np.eye(5, 4)}, "row 4 is one"),
        ({"basis": "lda"}, "basis must be"),
        ({"constraints": [constraints.Diagonal()]}, "Diagonal is no linear condition"),
    ],
)
def test_scml_names_what_it_cannot_take(options, message):
    with pytest.raises(ValueError, match=message):
        SCML(**options).fit(X, Y)


@pytest.mark.parametrize("model", [SDML(), SCML(n_basis=20, random_state=0)], ids=repr)
def test_constraints_are_on_the_matrix_and_survive_a_file(model, tmp_path):
    rows, pair = X * [1, 10, 0.1, 3], [[0, 1]]
    model.set_params(scale="features").fit(rows, Y)
    trace = np.trace(model.get_mahalanobis_matrix()) / 2
    reach = model.pair_distance(rows[pair])[0] ** 2 / 4
    bounds = constraints.TraceBound(trace), constraints.ComparisonBounds(Distances(pair), 0, reach)
    model.set_params(constraints=bounds).fit(rows, Y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.trace(loaded.get_mahalanobis_matrix()) <= trace * (1 + 1e-5)
    assert loaded.pair_distance(rows[pair])[0] ** 2 <= reach * (1 + 1e-5)
    assert verify(restore_problem(loaded, rows[::-1]), loaded.result_, tol=1e-3).passed


def test_models_from_tuples_are_verified_from_their_files(tmp_path):
    pairs = np.vstack([SIMILAR, DISSIMILAR])
    signs = np.where(Y[pairs[:, 0]] == Y[pairs[:, 1]], 1, -1)
    for model in (
        PairClassifier(estimator=SDML()).fit(X[pairs], signs),
        TripletClassifier(basis="local", n_basis=12, random_state=0).fit(X[TRIPLETS]),
    ):
        model.save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert verify(restore_problem(loaded, X), loaded.result_).passed


def test_diagonal_mmc_is_mmc_with_the_constraint():
    M = MMC(diagonal=True, regularizer=None, scale=None).fit(X, Y).get_mahalanobis_matrix()
    m = cp.Variable(4, nonneg=True)
    spread = cp.sum(cp.sqrt((X[DISSIMILAR[:, 0]] - X[DISSIMILAR[:, 1]]) ** 2 @ m))
    # The optimum grows with the square of the spread, and a large one suits the solver.
    problem = cp.Problem(cp.Minimize(np.diag(scatter(SIMILAR)) @ m), [spread >= 100])
    assert np.sum(M * scatter(SIMILAR)) == pytest.approx(problem.solve("CLARABEL") / 1e4, rel=1e-3)
    assert np.count_nonzero(M) == np.count_nonzero(np.diag(M))
