"""Screening on a device leaves out comparisons, and still proves the whole problem."""

import numpy as np
import pytest

from convexdml import objectives, regularizers, solve
from convexdml.sampling import sample_pairs
from convexdml.solvers._factored import screening
from tests.problems import blobs

X, Y = blobs(60, 4)
DECLARE = {
    "pairs": lambda rows: objectives.mdml(
        rows, *sample_pairs(Y, 200, 400, random_state=0), regularizer=regularizers.CVND(1e-3)
    ),
    "similarities": lambda rows: objectives.lrsml(rows[:30, :], Y[:30], alpha=1.0),
}


@pytest.mark.parametrize("name", DECLARE)
def test_a_screened_run_matches_numpy(backend, monkeypatch, name):
    expected = solve(DECLARE[name](X), tol=1e-8)
    shares, build = [], screening.Screen.of

    def record(*arguments):
        screen = build(*arguments)
        shares.append(screen.lagrangian.program.n_comparisons / screen.whole.n_comparisons)
        return screen

    monkeypatch.setattr(screening.Screen, "of", record)
    monkeypatch.setattr(screening, "_MOST_FIXED_COST", 2.0)
    result = solve(DECLARE[name](backend.upload(X)), "factored", tol=1e-8)
    assert result.status == "optimal"
    assert min(shares) < 0.4
    np.testing.assert_allclose(result.objective, expected.objective, rtol=1e-7)
    assert DECLARE[name](X).dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-9)
