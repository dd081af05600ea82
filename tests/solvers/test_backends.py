"""Each back end reaches the optima that the conic solvers agree on."""

from dataclasses import replace

import numpy as np
import pytest

from convexdml import objectives, solve, verify
from convexdml.constraints import Diagonal
from convexdml.regularizers import CVND, L1, Frobenius, Trace
from tests.constraints.cases import KNOWN, TOGETHER, distances, wine
from tests.problems import LRSML_OPTIMA, MDML_OPTIMA, all_pairs, digit_rows, regularizer, wine_rows


def assert_reaches(optimum, declare, rows, backend):
    result = solve(declare(backend.upload(rows)), "factored")
    assert result.lower_bound <= optimum * (1 + 1e-6)
    assert result.objective == pytest.approx(optimum, rel=1e-4)
    assert verify(declare(rows), result, reference=False).passed


@pytest.mark.parametrize("name", MDML_OPTIMA)
def test_mdml(backend, name):
    X, y = wine_rows()

    def declare(rows):
        return objectives.mdml(rows, *all_pairs(y), regularizer=regularizer(name))

    assert_reaches(MDML_OPTIMA[name], declare, X, backend)


@pytest.mark.parametrize("alpha", LRSML_OPTIMA)
def test_lrsml(backend, alpha):
    X, y = digit_rows()
    assert_reaches(LRSML_OPTIMA[alpha], lambda X: objectives.lrsml(X, y, alpha=alpha), X, backend)


CONSTRAINED = {
    **{name: {"constraints": [constraint]} for name, (constraint, _) in KNOWN.items()},
    "together": {"constraints": TOGETHER, "regularizer": CVND(0.01) + Frobenius(0.01) + L1(0.001)},
    "prior": {"constraints": TOGETHER, "prior": np.eye(6) + 0.3},
    "weights": {"constraints": [Diagonal(), *TOGETHER[:2]], "regularizer": Trace(0.01)},
}


@pytest.mark.parametrize("name", CONSTRAINED)
def test_constraints(backend, name):
    problem = replace(wine(), **CONSTRAINED[name])
    result = solve(replace(problem, X=backend.upload(problem.X)), "factored", tol=1e-3)
    assert result.status == "optimal"
    assert verify(problem, result, tol=1e-3, reference=False).passed


def test_a_contradiction(backend):
    problem = wine(distances([[0, 1], [1, 2]], upper=1), distances([[0, 2]], lower=5))
    result = solve(replace(problem, X=backend.upload(problem.X)), "factored")
    assert result.status == "infeasible"
    assert verify(problem, result).passed
