"""Each back end reaches the optima that the conic solvers agree on."""

import pytest

from convexdml import objectives, solve, verify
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
