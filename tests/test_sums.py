from dataclasses import replace

import numpy as np
import pytest

from convexdml import solve, verify
from convexdml.regularizers import (
    CSFN,
    CVND,
    L1,
    L21,
    ElasticNet,
    Frobenius,
    LogDet,
    OffDiagonalL1,
    Trace,
)
from tests.problems import wine_mdml


def wine(regularizer):
    return replace(wine_mdml("none"), regularizer=regularizer)


def test_multiples_and_like_parts_merge():
    assert 2 * CVND(0.01) == CVND(0.01) * np.float64(2) == CVND(0.01) + CVND(0.01) == CVND(0.02)
    assert Trace(1) + Frobenius(3) == ElasticNet(4, 0.25)
    assert sum([L1(1), CVND(0), L1(2)]) == L1(3)
    assert repr(2 * (CVND(1) + L1(2)) + CVND(1)) == "CVND(weight=3.0) + L1(weight=4.0)"
    with pytest.raises(ValueError, match="must not be negative"):
        -1 * CVND(1)


@pytest.mark.parametrize("solver", ["factored", "cvxpy"])
def test_the_known_optimum_of_a_sum(solver):
    result = solve(problem := wine(CSFN(0.01) + L1(0.01)), solver, tol=1e-7)
    assert result.objective == pytest.approx(0.31827256, abs=1e-7)
    assert verify(problem, result, tol=1e-7, reference=False).passed


@pytest.mark.parametrize(
    "regularizer",
    [
        CVND(0.01) + L1(0.001),
        LogDet(0.01) + Trace(0.02),
        CSFN(0.01) + LogDet(0.003),
        Trace(0.01) + L1(0.01) + L21(0.01),
        LogDet(0.01) + OffDiagonalL1(0.02),
    ],
    ids=repr,
)
def test_a_sum_is_the_sum_of_its_parts_and_is_solved(regularizer):
    problem, M = wine(regularizer), np.eye(6) + 0.1
    parts = sum(part.value(M) for part in regularizer.summands)
    assert problem.value(M) == pytest.approx(wine(None).value(M) + parts)
    result = solve(problem, "factored", tol=1e-5)
    assert result.objective == pytest.approx(solve(problem, "cvxpy").objective, rel=1e-5)
    assert verify(problem, result, tol=1e-5, reference=False).passed


@pytest.mark.parametrize("second", [Trace(0.3), Frobenius(0.3)], ids=repr)
@pytest.mark.parametrize("first", [CVND(0.5), LogDet(0.5), CSFN(0.5)], ids=repr)
def test_the_prox_and_the_conjugate_of_a_spectral_sum_meet_their_conditions(first, second):
    total, V = 2 * (first + second), np.diag([1.5, 3.0, 8.0])
    M = total.prox(V, 0.1)
    G = total.subgradient(M)
    np.testing.assert_allclose(M + 0.1 * G, V, atol=1e-9)
    assert total.value(M) + total.conjugate(G) == pytest.approx(np.sum(G * M))


@pytest.mark.parametrize("solver", ["linearized_admm", "prox_ssd"])
def test_the_papers_solvers_take_a_spectral_sum_and_refuse_one_with_a_norm(solver):
    assert (
        solve(wine(CVND(0.01) + Frobenius(0.01)), solver, tol=1e-2, random_state=0).status
        == "optimal"
    )
    with pytest.raises(ValueError, match="no closed proximal step"):
        solve(wine(CVND(0.01) + L1(0.01)), solver)
