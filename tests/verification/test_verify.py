import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

from convexdml import Dual, Metric, losses, objectives, solve
from convexdml._base.backend import Backend
from convexdml._metric import basis_of
from convexdml.verification import verify
from tests.problems import LRSML_OPTIMA, MDML_OPTIMA, all_pairs, blobs
from tests.verification.answers import check, failures, solved, wide_mdml

OPTIMA = {**MDML_OPTIMA, "lrsml": LRSML_OPTIMA[1.0]}


@pytest.mark.parametrize("name", OPTIMA)
def test_a_certified_result_passes_and_brackets_the_known_optimum(name):
    problem, result = solved(name)
    report = check(problem, result)
    assert report.passed, str(report)
    assert report.lower_bound - 1e-6 <= OPTIMA[name] <= report.objective + 1e-6
    shares = report["KKT: losses"].value, report["KKT: stationarity"].value
    assert min(shares) >= -1e-12
    assert sum(shares) == pytest.approx(report.gap, abs=1e-12)


@pytest.mark.parametrize("name", ["CVND", "CLDD", "L21", "none", "lrsml"])
def test_the_optimum_passes_as_a_bare_matrix(name):
    problem, result = solved(name)
    assert check(problem, result.metric.to_dense(), dual=result.dual).passed
    assert check(problem, result.metric.to_dense(), tol=1e-3).passed


@pytest.mark.parametrize("name", ["CSFN", "CLDD", "Trace", "lrsml"])
@pytest.mark.parametrize("kind", ["scaled", "identity", "another weight"])
def test_a_wrong_matrix_is_rejected_with_its_distance(name, kind):
    problem, result = solved(name)
    matrix = {
        "scaled": 1.2 * result.metric.to_dense(),
        "identity": np.eye(problem.X.shape[1]),
        "another weight": solved(name, 0.1)[1].metric.to_dense(),
    }[kind]
    report = check(problem, matrix)
    assert report.verdict == "failed"
    assert "duality gap" in failures(report)
    distance = problem.gap(problem.value(matrix), OPTIMA[name])
    assert report.excess - 1e-6 <= distance <= report.gap + 1e-6
    assert report.gap - report.excess <= 2e-5


def test_each_kkt_condition_fails_apart():
    problem, result = solved("CSFN")
    assert "KKT: losses" in failures(check(problem, 1.2 * result.metric.to_dense()))
    # Off the span of the rows, no comparison changes.
    problem = wide_mdml("CSFN")
    outside = scipy.linalg.null_space(problem.X)[:, 0]
    report = check(problem, solve(problem).metric.to_dense() + np.outer(outside, outside))
    assert failures(report) == {"duality gap", "KKT: stationarity", "low-rank structure"}


@pytest.mark.parametrize("name", ["CSFN", "CLDD", "LogDet", "Trace", "L1", "L21", "none"])
@pytest.mark.parametrize("factor", [-1.0, 3.0, np.nan])
def test_infeasible_multipliers_fail_and_still_give_a_valid_bound(name, factor):
    problem, result = solved(name)
    pull, push = result.dual.multipliers
    matrix = None if result.dual.matrix is None else factor * result.dual.matrix
    report = check(problem, result, dual=Dual((pull, factor * push), matrix))
    assert failures(report) == {"KKT: dual feasibility"}
    assert problem.floor - 1e-12 <= report.lower_bound <= OPTIMA[name] + 1e-7


@pytest.mark.parametrize("name", ["CLDD", "LogDet", "Trace", "L1", "none"])
def test_slopes_outside_the_conjugates_domain_are_scaled_back(name):
    problem, result = solved(name)
    dual = Dual(tuple(np.full(len(t.comparisons), t.weight) for t in problem.terms))
    report = check(problem, result, dual=dual)
    assert "KKT: dual feasibility" in failures(report)
    assert problem.floor < report.lower_bound <= OPTIMA[name]


def spoil(matrix, kind):
    values, vectors = np.linalg.eigh(matrix)
    if kind == "indefinite":
        return matrix - 0.01 * values[-1] * np.outer(vectors[:, 0], vectors[:, 0])
    skew = np.triu(np.ones_like(matrix), 1)
    return matrix + (0.01 if kind == "asymmetric" else np.nan) * (skew - skew.T)


@pytest.mark.parametrize("kind", ["indefinite", "asymmetric", "nan"])
def test_an_infeasible_matrix_is_rejected_though_its_projection_is_optimal(kind):
    problem, result = solved("Trace")
    report = check(problem, spoil(result.metric.to_dense(), kind))
    assert failures(report) == {"semidefinite", "duality gap"}
    assert json.loads(report.to_json())["objective"] is None
    assert "infinite" in str(report)


@pytest.mark.parametrize("diagonal", [(1.0, -1e-8), (-0.1, 1e-8)])
def test_a_negative_entry_shows_on_a_huge_feature_and_on_a_tiny_one(diagonal):
    X, y = blobs(9, 2)
    problem = objectives.mdml(X * [1e-4, 1e4], *all_pairs(y))
    assert "semidefinite" in failures(check(problem, np.diag(diagonal)))


def test_a_tampered_metric_is_rejected():
    problem, result = solved("Trace")
    metric = Metric(result.metric.basis, result.metric.eigenvalues)
    metric.eigenvalues[-1] *= -1
    assert "semidefinite" in failures(check(problem, metric))
    # The same M, but with eigenvalues that understate its trace.
    metric = Metric(result.metric.basis, result.metric.eigenvalues / 4)
    basis_of(metric).coefficients[:] *= 2
    assert "orthonormal basis" in failures(check(problem, metric))


@pytest.mark.parametrize(
    ("field", "change", "caught_by"),
    [
        ("objective", -1e-6, "claimed objective"),
        ("objective", 1e-6, "claimed objective"),
        ("objective", np.nan, "claimed objective"),
        ("lower_bound", 1e-6, "claimed bound"),
        ("gap", -1e-6, "claimed gap"),
        ("gap", 1e-6, "claimed gap"),
    ],
)
def test_an_edited_result_is_rejected(field, change, caught_by):
    problem, result = solved("CVND")
    report = check(problem, replace(result, **{field: getattr(result, field) + change}))
    assert caught_by in failures(report)
    assert not report.passed


def test_the_result_for_another_weight_is_rejected():
    assert "claimed objective" in failures(check(solved("CVND")[0], solved("CVND", 0.1)[1]))


def test_an_unfinished_run_is_inconclusive_until_it_lies_or_a_better_point_is_known():
    problem, _ = solved("CSFN")
    early = solve(problem, max_iter=3)
    assert check(problem, early).verdict == "inconclusive"
    assert failures(check(problem, replace(early, status="optimal"))) == {"claimed status"}
    assert {"duality gap", "CVXPY reference"} <= failures(verify(problem, early))


def test_a_closed_form_is_judged_as_a_bare_metric():
    problem, result = solved("CSFN")
    closed = replace(result, status="closed_form", objective=np.nan, dual=Dual(()))
    assert check(problem, closed, tol=1e-3).passed
    assert "duality gap" in failures(check(solved("Trace")[0], closed))


def test_a_loose_bound_is_inconclusive_and_not_a_pass():
    problem, result = solved("CSFN")
    pull, push = result.dual.multipliers
    for report in (
        verify(problem, result.metric, dual=Dual((pull, push / 2))),
        check(problem, result.metric, max_time=0),
    ):
        assert report.verdict == report["duality gap"].outcome == "inconclusive"
        assert not report.passed
        assert not report


def test_a_fault_in_code_that_the_solvers_share_is_found(monkeypatch):
    problem, result = solved("CSFN")
    operator = type(problem.terms[0].comparisons.operator_on(Backend(), len(problem.X)))
    pull_back = operator.pull_back
    monkeypatch.setattr(operator, "pull_back", lambda *args: 1.001 * pull_back(*args))
    assert "operators" in failures(check(problem, result))


def test_a_bound_above_the_objective_fails(monkeypatch):
    problem, result = solved("CSFN")
    monkeypatch.setattr(losses.Hinge, "conjugate", lambda self, slope: 0 * slope - 0.01)
    assert "above" in check(problem, result)["duality gap"].reason
