import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

from convexdml import Dual, Metric, Problem, Term, losses, objectives, regularizers, solve
from convexdml.comparisons import Distances
from convexdml.verification import verify
from tests.problems import all_pairs, blobs, regularizer, wine_rows
from tests.verification.answers import check, failures, solved, wide_mdml


@pytest.mark.parametrize("name", ["CSFN", "CLDD", "Trace", "LogDet", "none"])
def test_badly_scaled_data_passes_as_a_result_and_as_a_matrix(name):
    X, y = wine_rows()
    X = X * np.logspace(-3, 3, 6) + 1e3
    problem = objectives.mdml(X, *all_pairs(y), regularizer=regularizer(name))
    result = solve(problem)
    assert result.status == "optimal"
    assert check(problem, result).passed
    assert check(problem, result.metric.to_dense(), dual=result.dual).passed


def test_any_terms_are_recomputed():
    X, y = blobs(12, 3)
    similar, dissimilar = all_pairs(y)
    weights = np.random.default_rng(0).integers(3, size=len(dissimilar)) / 50
    terms = [
        Term(Distances(dissimilar), losses.Hinge(), weight=weights, scale=-2.0, offset=3.0),
        Term(Distances(similar), losses.Linear(), weight=0.01),
        Term(Distances(similar), losses.Hinge(), weight=0.1, offset=-0.5),
    ]
    problem = Problem(X.astype(np.float32), terms, regularizer=regularizers.Frobenius(0.1))
    report = verify(problem, solve(problem))
    assert report.passed
    assert report["CVXPY reference"].outcome == "passed"
    assert report["generalisation: CSFN"].outcome == "not applicable"


@pytest.mark.parametrize("name", ["Trace", "CVND"])
def test_a_prior_is_part_of_the_objective(name):
    plain = wide_mdml(name, n_features=8)
    problem = replace(plain, prior=np.diag(np.arange(1.0, 9.0)) + 0.5)
    result = solve(problem)
    report = check(problem, result)
    assert report.passed
    assert report["low-rank structure"].outcome == "passed"
    assert "duality gap" in failures(check(problem, solve(plain).metric))


def test_a_zero_optimum_passes_without_a_warning():
    problem = objectives.lrsml(*blobs(6, 3), alpha=1e3)
    assert verify(problem, np.zeros((3, 3))).passed
    assert verify(problem, -1e-12 * np.eye(3)).passed


@pytest.mark.parametrize("matrix", [np.zeros((6, 6)), 1e300 * np.eye(6)])
def test_a_matrix_with_no_finite_objective_fails_quietly(matrix):
    name = "Frobenius" if matrix.any() else "LogDet"
    report = check(solved(name)[0], matrix)
    assert "duality gap" in failures(report)
    assert json.loads(report.to_json())["gap"] is None


@pytest.mark.parametrize("name", ["CVND", "lrsml"])
def test_wide_sparse_data_needs_no_square_array(name):
    X = scipy.sparse.random_array((12, 30_000), density=0.002, format="csr", rng=0) / 4
    y = np.arange(12) % 3
    if name == "lrsml":
        problem = objectives.lrsml(X, y, alpha=0.1)
    else:
        problem = objectives.mdml(X, *all_pairs(y), regularizer=regularizer(name))
    result = solve(problem)
    tracemalloc.start()
    report = verify(problem, result, labels=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.passed
    assert report["low-rank structure"].outcome == "passed"
    assert peak < 50e6


def test_the_report_prints_and_exports_every_check():
    report = check(*solved("CVND"))
    exported = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert (exported["passed"], exported["verdict"]) == (True, "passed")
    lines = str(report).splitlines()
    for entry, fields, line in zip(report.checks, exported["checks"], lines[1:], strict=False):
        assert fields == vars(entry)
        assert line.startswith(entry.name)
        assert entry.outcome in line
        assert entry.reason or entry.outcome == "passed"
    assert len(exported["checks"]) == len({entry.name for entry in report.checks})
    with pytest.raises(KeyError, match="duality gap"):
        report["gap"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"problem": "wine"}, "must be a Problem"),
        ({"answer": np.eye(5)}, r"has shape \(5, 5\)"),
        ({"answer": "optimum"}, "must be a Result"),
        ({"answer": Metric(np.eye(2), [1, 1])}, "order 2"),
        ({"tol": -1}, "tol"),
        ({"reference": "yes"}, "reference"),
        ({"max_time": -1}, "max_time"),
        ({"dual": [1.0]}, "must be a Dual"),
        ({"dual": Dual((np.ones(3),))}, "another problem"),
        ({"labels": [0, 1]}, "2 labels"),
        ({"held_out": np.eye(6)}, "held_out must be"),
        ({"held_out": (np.eye(3), [[0, 1]], [[0, 2]])}, "3 features"),
    ],
)
def test_bad_input_is_named(options, message):
    problem, result = solved("CSFN")
    with pytest.raises(ValueError, match=message):
        verify(**{"problem": problem, "answer": result, **options})
