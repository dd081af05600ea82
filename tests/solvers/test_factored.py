import sys

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from convexdml import objectives, regularizers, solve
from convexdml.solvers import Factored
from tests.problems import (
    LRSML_OPTIMA,
    MDML_OPTIMA,
    SPECTRAL,
    all_pairs,
    blobs,
    digits_lrsml,
    regularizer,
    wine_mdml,
    wine_rows,
)

KNOWN = [*SPECTRAL, *LRSML_OPTIMA]
X, Y = wine_rows()


def known(key):
    if key in LRSML_OPTIMA:
        return digits_lrsml(key), LRSML_OPTIMA[key]
    return wine_mdml(key), MDML_OPTIMA[key]


def on_wine_pairs(rows, name):
    return objectives.mdml(rows, *all_pairs(Y), regularizer=regularizer(name))


@pytest.mark.parametrize("key", KNOWN)
def test_known_optima_without_cvxpy(key, monkeypatch):
    for module in ("cvxpy", "scs", "clarabel"):
        # This makes any import of the module fail.
        monkeypatch.setitem(sys.modules, module, None)
    problem, optimum = known(key)
    result = solve(problem, "factored", tol=5e-7)
    assert (result.status, result.solver) == ("optimal", "factored")
    assert result.objective == pytest.approx(optimum, rel=1e-6)
    assert result.lower_bound == pytest.approx(optimum, rel=1e-6)


@pytest.mark.filterwarnings("ignore:The learned matrix is M = 0")
@pytest.mark.parametrize("key", KNOWN)
@settings(max_examples=12)
@given(max_iter=st.integers(0, 60), precision=st.sampled_from(["float64", "float32"]))
def test_bounds_hold_at_any_stopping_point(key, max_iter, precision):
    problem, optimum = known(key)
    result = solve(problem, Factored(precision=precision), max_iter=max_iter)
    assert result.n_iter <= max_iter
    assert result.lower_bound <= optimum * (1 + 1e-7)
    assert result.objective >= optimum * (1 - 1e-7)
    assert problem.value(result.metric) == result.objective
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-9)
    assert result.gap == pytest.approx(problem.gap(result.objective, result.lower_bound))
    assert result.status == ("optimal" if result.gap <= 1e-4 else "max_iter")


def test_rank_grows_from_a_start_that_is_too_thin():
    problem = objectives.lrsml(*blobs(24, 10, n_classes=6), alpha=0.1)
    thin = np.diag([1.0] + [0.0] * 9)
    cold, warm = solve(problem, "factored"), solve(problem, "factored", warm_start=thin)
    assert cold.status == warm.status == "optimal"
    assert warm.metric.rank >= 4
    assert warm.objective == pytest.approx(cold.objective, rel=2e-4)


def test_rank_shrinks_from_a_start_of_full_rank():
    result = solve(wine_mdml("Trace"), "factored", tol=1e-6, warm_start=np.eye(6))
    assert result.status == "optimal"
    assert result.metric.rank == 2


def test_a_barrier_recovers_from_a_singular_start():
    result = solve(wine_mdml("LogDet"), "factored", warm_start=np.diag([1.0, 0, 0, 0, 0, 0]))
    assert result.objective == pytest.approx(MDML_OPTIMA["LogDet"], rel=1e-4)


def test_automatic_precision_reaches_a_gap_beyond_float32():
    rows, y = blobs(1200, 100)
    pairs = np.random.default_rng(0).integers(1200, size=(3000, 2))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    problem = objectives.mdml(rows, pairs[same], pairs[~same], regularizer=regularizers.CSFN(0.01))
    assert solve(problem, "factored", tol=1e-8).status == "optimal"


# Without a regulariser, none of these changes the optimum.
DISGUISES = {
    "large": 1e6 * X,
    "small": 1e-6 * X,
    "mixed-units": X * np.logspace(-6, 6, 6),
    "offset": X + 1e8,
    "duplicated": np.c_[X, X],
    "constant": np.c_[X, np.full(30, 0.1)],
    "float32": X.astype(np.float32),
    "sparse-duplicated": scipy.sparse.csr_array(np.c_[X, X, np.zeros(30)]),
    "sparse-offset": scipy.sparse.csr_array(X + np.array([1e9, 0, 0, 0, 0, 0])),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_units_offsets_and_copies_do_not_change_the_optimum(disguise):
    result = solve(on_wine_pairs(DISGUISES[disguise], "none"), "factored", max_iter=300)
    assert result.lower_bound <= MDML_OPTIMA["none"] * (1 + 1e-6)
    assert result.objective == pytest.approx(MDML_OPTIMA["none"], rel=1e-4)
    assert result.status == "optimal"


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("share", [1e-3, 1e-6, 1e-8, 1e-10])
def test_nearly_equal_columns_keep_what_tells_them_apart(share, layout):
    rows = layout(np.c_[X[:, :5], X[:, 0] + share * X[:, 5]])
    result = solve(on_wine_pairs(rows, "none"), "factored", max_iter=200)
    assert result.status == "optimal"
    assert result.lower_bound <= MDML_OPTIMA["none"] * (1 + 1e-5)


@pytest.mark.parametrize("unit", [1e-3, 0.1, 0.7])
def test_a_feature_that_is_the_label_does_not_run_away(unit):
    result = solve(on_wine_pairs(np.c_[X, unit * Y], "none"), "factored", max_iter=300)
    assert result.objective < 1e-8


@pytest.mark.parametrize("name", ["CSFN", "CVND", "CLDD", "Trace"])
@pytest.mark.parametrize("case", ["one-feature", "repeated-rows", "conflicting-labels"])
def test_degenerate_data_is_certified(case, name):
    rows, y = {
        "one-feature": (X[:, :1], Y),
        "repeated-rows": (np.tile(X[::4], (4, 1)), np.tile(Y[::4], 4)),
        "conflicting-labels": (np.r_[X, X[:3]], np.r_[Y, Y[:3] + 1]),
    }[case]
    result = solve(objectives.mdml(rows, *all_pairs(y), regularizer=regularizer(name)), "factored")
    assert result.status == "optimal"
    assert result.metric.rank > 0


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_features", [2, 40])
def test_rows_of_zeros_leave_the_metric_at_rest(n_features, layout):
    problem = on_wine_pairs(layout(np.zeros((30, n_features))), "CSFN")
    result = solve(problem, "factored")
    assert result.status == "optimal"
    assert result.objective == pytest.approx(1 + problem.floor)
    np.testing.assert_allclose(result.metric.to_dense(), np.eye(n_features) / 2, atol=1e-12)


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="precision must be one of"):
        Factored(precision="half")


@pytest.mark.parametrize("name", SPECTRAL)
def test_each_shortcut_for_the_factor_equals_the_general_formula(name):
    penalty = regularizer(name) or regularizers.Trace(0.0)
    factor = np.random.default_rng(0).normal(size=(5, 5))
    values, vectors = np.linalg.eigh(factor @ factor.T)
    orthogonal = vectors * np.sqrt(values)
    for point, (value, half_gradient) in (
        (factor, penalty.at_factor(factor)),
        (orthogonal, penalty.at_orthogonal_factor(orthogonal, values)),
    ):
        at_zero = 0.0 if name == "LogDet" else penalty.value(np.zeros((5, 5)))
        assert value == pytest.approx(penalty.value(point @ point.T) - at_zero)
        expected = penalty.subgradient(point @ point.T) @ point
        np.testing.assert_allclose(half_gradient, expected, atol=1e-10)
