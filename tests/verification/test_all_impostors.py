from dataclasses import replace

import numpy as np
import pytest

from convexdml import objectives, regularizers, solve, verify
from tests.problems import wine_rows

X, Y = wine_rows()
PROBLEM = objectives.lmnn(X, Y, regularizer=regularizers.CVND(1))


@pytest.fixture(scope="module")
def result():
    return solve(PROBLEM, tol=1e-6)


def test_a_result_and_its_bare_matrix_pass(result):
    for answer in (result, result.metric.to_dense()):
        report = verify(PROBLEM, answer, reference=False)
        assert report.passed
        assert report.objective == pytest.approx(result.objective, rel=1e-10)


@pytest.mark.parametrize("matrix", [np.eye(6), np.zeros((6, 6))], ids=["identity", "zero"])
def test_unlisted_triplets_count_in_the_objective(result, matrix):
    report = verify(PROBLEM, matrix, reference=False)
    assert report.verdict == "failed"
    assert report.objective == pytest.approx(PROBLEM.value(matrix), rel=1e-10)
    assert report.excess == pytest.approx(PROBLEM.gap(report.objective, result.objective), rel=1e-4)


def test_the_optimum_over_a_few_impostors_is_not_that_over_all(result):
    partial = solve(objectives.lmnn(X, Y, regularizer=PROBLEM.regularizer, n_impostors=1))
    report = verify(PROBLEM, replace(result, metric=partial.metric), reference=False)
    assert report["claimed objective"].outcome == "failed"
    assert not report.passed
