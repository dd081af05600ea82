import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

from convexdml import Metric, objectives, solve, verify
from convexdml.regularizers import CVND, L1
from tests.objectives.plain import random_metric
from tests.problems import all_pairs, blobs, regularizer

X, Y = blobs(18, 4)
PAIRS = all_pairs(Y)
PRIOR = random_metric(4) + 0.2 * np.eye(4)


def mdml(name, weight=0.05, prior=PRIOR, rows=X):
    return objectives.mdml(rows, *PAIRS, regularizer=regularizer(name, weight), prior=prior)


@pytest.mark.parametrize("name", ["CSFN", "CVND", "CLDD", "LogDet", "Trace"])
def test_the_regularizer_sees_the_matrix_relative_to_the_prior(name):
    M, inverse_root = random_metric(4, seed=1), np.linalg.inv(scipy.linalg.sqrtm(PRIOR))
    penalty = regularizer(name, 0.05).value(inverse_root @ M @ inverse_root)
    assert mdml(name).value(M) == pytest.approx(objectives.mdml(X, *PAIRS).value(M) + penalty)


@pytest.mark.parametrize("name", ["CSFN", "CVND", "CLDD", "LogDet"])
def test_solvers_agree_with_the_cvxpy_form(name):
    problem = mdml(name)
    form = problem.to_cvxpy()[0]
    form.solve(solver="CLARABEL")
    for solver in ("factored", "cvxpy"):
        result = solve(problem, solver)
        assert result.status == "optimal"
        assert result.objective == pytest.approx(form.value, rel=1e-4)
        assert verify(problem, result).passed


@pytest.mark.parametrize("name", ["CSFN", "CVND", "LogDet"])
def test_a_large_weight_gives_a_multiple_of_the_prior(name):
    M = solve(mdml(name, 1e4)).metric.to_dense()
    np.testing.assert_allclose(M, regularizer(name).rest_value * PRIOR, atol=1e-3)


def test_the_identity_is_no_prior_and_a_metric_is_its_matrix():
    M = random_metric(4, 2)
    assert mdml("CVND", prior=np.eye(4)).value(M) == pytest.approx(
        mdml("CVND", prior=None).value(M)
    )
    from_metric = mdml("CVND", prior=Metric.from_dense(PRIOR))
    assert from_metric.value(M) == pytest.approx(mdml("CVND").value(M))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_a_prior_on_wide_rows(container):
    rows = container(blobs(18, 30)[0])
    problem = mdml("CVND", prior=random_metric(30) + np.eye(30), rows=rows)
    result = solve(problem)
    assert result.status == "optimal"
    assert problem.value(result.metric.to_dense()) == pytest.approx(result.objective)
    assert solve(problem, warm_start=result).n_iter < result.n_iter


def test_lmnn_with_a_prior():
    problem = objectives.lmnn(X, Y, regularizer=CVND(1.0), prior=PRIOR)
    form = problem.to_cvxpy()[0]
    form.solve(solver="CLARABEL")
    result = solve(problem)
    assert result.objective == pytest.approx(form.value, rel=1e-4)
    assert result.status == "optimal"


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (np.eye(3), "X has 4 features"),
        (np.triu(np.ones((4, 4))), "symmetric"),
        (np.ones((4, 4)), "positive definite"),
        (-np.eye(4), "positive definite"),
        (np.diag([1, 1, np.nan, 1]), "prior contains NaN at row 2, column 2"),
    ],
)
def test_a_bad_prior_is_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        mdml("CVND", prior=prior)


def test_a_prior_needs_a_spectral_regularizer():
    with pytest.raises(ValueError, match="spectral"):
        objectives.mdml(X, *PAIRS, regularizer=L1(0.1), prior=PRIOR)
