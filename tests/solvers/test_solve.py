import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

from convexdml import objectives, regularizers, solve
from convexdml._base import memory as _memory
from convexdml._program.placement import Placement
from convexdml.solvers import Factored
from tests.problems import (
    MDML_OPTIMA,
    all_pairs,
    blobs,
    digit_rows,
    digits_lrsml,
    wine_mdml,
    wine_rows,
)


def wide_sparse(weight):
    X, y = blobs(9, 30)
    rows = scipy.sparse.csr_array(X)
    return objectives.mdml(rows, *all_pairs(y), regularizer=regularizers.CVND(weight))


FAMILIES = {
    "mdml": lambda weight: wine_mdml("CVND", weight),
    "lrsml": lambda weight: digits_lrsml(100 * weight),
    "wide-sparse": wide_sparse,
}


@pytest.mark.parametrize("name", MDML_OPTIMA)
def test_auto_needs_no_tuning(name):
    result = solve(wine_mdml(name))
    assert result.status == "optimal"
    assert result.objective == pytest.approx(MDML_OPTIMA[name], rel=1e-4)


def test_auto_lets_cvxpy_finish_a_small_problem(monkeypatch):
    monkeypatch.setattr(Factored, "default_max_iter", 3)
    assert solve(wine_mdml("CSFN"), "factored").status == "max_iter"
    result = solve(wine_mdml("CSFN"))
    assert (result.status, result.solver) == ("optimal", "cvxpy")


@pytest.mark.parametrize("family", FAMILIES)
class TestRepeatedSolves:
    def test_same_bits_twice(self, family):
        first, second = (solve(FAMILIES[family](0.01), random_state=0) for _ in range(2))
        assert np.array_equal(first.metric.to_dense(), second.metric.to_dense())
        assert all(map(np.array_equal, first.dual.multipliers, second.dual.multipliers))

    def test_warm_start_at_the_answer_needs_no_iteration(self, family):
        problem = FAMILIES[family](0.01)
        again = solve(problem, warm_start=solve(problem, tol=1e-5))
        assert (again.status, again.n_iter) == ("optimal", 0)

    def test_warm_start_from_another_weight(self, family):
        problem, neighbour = FAMILIES[family](0.01), solve(FAMILIES[family](0.012))
        cold = solve(problem)
        for start in (neighbour, neighbour.metric, neighbour.metric.to_dense()):
            warm = solve(problem, warm_start=start)
            assert warm.status == "optimal"
            assert warm.history[0].objective == pytest.approx(problem.value(neighbour.metric))
            assert warm.objective == pytest.approx(cold.objective, rel=2e-4)


def test_warm_start_from_other_comparisons_uses_the_metric_alone():
    X, y = wine_rows()
    fewer = objectives.mdml(X[::2], *all_pairs(y[::2]), regularizer=regularizers.CSFN(0.01))
    result = solve(wine_mdml("CSFN"), warm_start=solve(fewer))
    assert result.objective == pytest.approx(MDML_OPTIMA["CSFN"], rel=1e-4)


def largest_alpha():
    X, y = digit_rows()
    return np.linalg.eigvalsh(X.T @ (y[:, None] == y) @ X)[-1]


def largest_trace_weight():
    X, y = wine_rows()
    near, far = (X[pairs[:, 0]] - X[pairs[:, 1]] for pairs in all_pairs(y))
    return np.linalg.eigvalsh(far.T @ far / len(far) - near.T @ near / len(near))[-1]


@pytest.mark.parametrize(
    ("declare", "limit"),
    [
        (digits_lrsml, largest_alpha()),
        (lambda weight: wine_mdml("Trace", weight), largest_trace_weight()),
    ],
    ids=["lrsml", "mdml"],
)
def test_zero_matrix_warns_with_the_largest_useful_weight(declare, limit):
    with pytest.warns(UserWarning, match="M = 0") as caught:
        result = solve(declare(1.02 * limit))
    assert (result.status, result.metric.rank) == ("optimal", 0)
    stated = re.search(r"largest useful weight is ([\d.]+\d)", str(caught[0].message))
    assert float(stated[1]) == pytest.approx(limit, rel=1e-3)
    assert solve(declare(0.98 * limit)).metric.rank > 0


def test_zero_matrix_blames_the_pairs_if_no_weight_helps():
    problem = objectives.mdml(
        [[0], [1], [3]], [[0, 2]], [[0, 1]], regularizer=regularizers.Trace(1)
    )
    with pytest.warns(UserWarning, match="No weight avoids that"):
        assert solve(problem).objective == 1


def test_too_little_memory_is_said_beforehand(monkeypatch):
    rows = scipy.sparse.eye_array(3000, format="csr")
    problem = objectives.mdml(rows, [[0, 1]], [[0, 2]], regularizer=regularizers.CVND(0.1))
    monkeypatch.setattr(_memory, "available_bytes", lambda: 10**8)
    monkeypatch.setattr(Placement, "reduction", lambda *_, **__: pytest.fail("work began"))
    with pytest.raises(MemoryError, match=r"needs about \d\.\d\d GB.*0\.10 GB is available"):
        solve(problem)
    with pytest.raises(MemoryError, match=r"9,000,000 comparisons needs about \d\.\d\d GB"):
        solve(objectives.lrsml(rows, np.arange(3000) % 2))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"problem": np.eye(2)}, "problem must be a Problem"),
        ({"solver": "newton"}, "solver must be one of 'auto'"),
        ({"problem": wine_mdml("L1"), "solver": "prox_ssd"}, "prox_ssd solver cannot take.*L1"),
        ({"tol": -1}, "tol must not be negative"),
        ({"tol": np.nan}, "tol must be a finite number"),
        ({"max_iter": 1.5}, "max_iter must be an integer"),
        ({"max_time": -1}, "max_time must not be negative"),
        ({"device": "abacus"}, "device"),
        ({"random_state": "seed"}, "random_state"),
        ({"callback": 3}, "callback must be callable"),
        ({"warm_start": np.eye(5)}, "order 5, but X has 6 features"),
        ({"warm_start": -np.eye(6)}, "semidefinite"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        solve(**{"problem": wine_mdml("Trace"), **options})


def test_a_factored_solve_loads_no_heavy_library():
    script = """
import sys
import convexdml
regularizer = convexdml.regularizers.CVND(0.1)
problem = convexdml.objectives.mdml([[0], [1], [3]], [[0, 1]], [[0, 2]], regularizer=regularizer)
print(convexdml.solve(problem).status, *{"cvxpy", "matplotlib", "cupy", "dask"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["optimal"]
