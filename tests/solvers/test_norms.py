"""L1 and L21 in the factored solver."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from convexdml import objectives, regularizers, solve, verify
from convexdml._base.stored import StoredRows
from convexdml.sampling import sample_pairs
from convexdml.solvers import CVXPY, Factored
from tests.problems import MDML_OPTIMA, blobs, regularizer, wine_mdml

X, Y = blobs(30, 5)
PAIRS = sample_pairs(Y, 60, 60, random_state=0)
PROBLEMS = {
    "mdml": objectives.mdml(X, *PAIRS),
    "sparse": objectives.mdml(scipy.sparse.csr_array(X * (X > 0)), *PAIRS),
    "stored": objectives.mdml(StoredRows(X), *PAIRS),
    "all impostors": objectives.lmnn(X, Y),
    "all pairs": objectives.lrsml(X, Y),
}


@pytest.mark.parametrize("norm", [regularizers.L1, regularizers.L21])
@pytest.mark.parametrize("name", PROBLEMS)
def test_reaches_the_optimum_of_cvxpy(name, norm):
    problem = replace(PROBLEMS[name], regularizer=norm(0.05))
    result, reference = solve(problem), solve(problem, "cvxpy")
    assert (result.status, result.solver) == ("optimal", "factored")
    assert result.lower_bound <= reference.objective <= result.objective * (1 + 1e-7)
    assert verify(problem, result, reference=False).passed


@pytest.mark.parametrize("name", ["L1", "L21"])
def test_goes_on_from_an_earlier_answer(name):
    problem = wine_mdml(name)
    result = solve(problem, "factored", tol=1e-6, warm_start=solve(problem, tol=1e-2))
    assert result.status == "optimal"
    assert result.objective == pytest.approx(MDML_OPTIMA[name], rel=2e-6)


@pytest.mark.parametrize("name", ["L1", "L21"])
def test_features_that_the_optimum_leaves_out_are_zero(name):
    noise = np.random.default_rng(1).normal(size=(30, 4)) / 30
    problem = objectives.mdml(np.hstack([X, noise]), *PAIRS, regularizer=regularizer(name, 0.1))
    found, expected = (np.diag(solve(problem, s).metric.to_dense()) for s in ("factored", "cvxpy"))
    assert expected[5:].max() < 1e-9
    assert found[5:].max() < 1e-15
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_admm_finishes_what_is_too_large_for_cvxpy(monkeypatch):
    monkeypatch.setattr(Factored, "default_max_iter", 3)
    monkeypatch.setattr(CVXPY, "refusal", lambda *_: "too large")
    result = solve(wine_mdml("L21"))
    assert (result.status, result.solver) == ("optimal", "linearized_admm")
