import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from convexdml import objectives, solve
from convexdml._base.span import find_span
from convexdml._problem.problem import place
from tests.problems import SPECTRAL, all_pairs, blobs, regularizer

LAYOUTS = [np.asarray, scipy.sparse.csr_array]
# Rows, features and rank.
SHAPES = {"wide": (6, 8, 6), "wide-deficient": (6, 7, 3), "tall-deficient": (12, 5, 3)}


def rows_of_rank(n_rows, n_features, rank, seed=0):
    X, y = blobs(n_rows, rank, seed=seed)
    mixing = np.random.default_rng(seed).normal(size=(rank, n_features))
    return X @ mixing / np.sqrt(n_features), y


def declare(name, X, y):
    if name == "lrsml":
        return objectives.lrsml(X, y, alpha=0.1)
    return objectives.mdml(X, *all_pairs(y), regularizer=regularizer(name, 0.05))


@pytest.mark.filterwarnings("ignore:The learned matrix is M = 0")
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", [*SPECTRAL, "lrsml"])
@settings(max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 2**16))
def test_reduced_equals_full(name, shape, seed):
    X, y = rows_of_rank(*SHAPES[shape], seed)
    problem = declare(name, X, y)
    assert place(problem).reduction().program.order == SHAPES[shape][2]
    full = problem.to_cvxpy()[0]
    full.solve(solver="CLARABEL")
    # The problem's own value is not used: an eigenvalue of -1e-12 would make it infinite.
    optimum = full.solution.opt_val
    for layout in LAYOUTS:
        reduced = solve(declare(name, layout(X), y), "factored", max_iter=2000)
        assert reduced.status == "optimal"
        assert reduced.objective == pytest.approx(optimum, rel=1.1e-4, abs=1e-6)
        assert reduced.lower_bound <= optimum + 1e-6
        dense_value = problem.value(reduced.metric.to_dense())
        assert dense_value == pytest.approx(reduced.objective, rel=1e-8, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "rest_value"),
    [("CSFN", 0.5), ("CVND", 1 / np.e - 1e-5), ("CLDD", 1 / np.log(1e5) - 1e-5), ("Trace", 0.0)],
)
def test_directions_outside_the_data_stay_at_rest(name, rest_value):
    X, y = blobs(6, 9)
    outside = np.linalg.svd(X)[2][6:].T
    M = solve(declare(name, X, y)).metric.to_dense()
    assert_allclose(M @ outside, rest_value * outside, atol=1e-10)


@pytest.mark.parametrize("name", ["L1", "L21"])
def test_norms_of_entries_are_never_reduced(name):
    X, y = blobs(6, 9)
    problem = declare(name, X, y)
    assert place(problem).reduction().program.order == 9
    result = solve(problem, "cvxpy")
    outside = np.linalg.svd(X)[2][6:].T
    assert result.status == "optimal"
    assert np.abs(result.metric.to_dense() @ outside).max() > 1e-2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["CVND", "lrsml"])
def test_wide_data_needs_no_square_array(name, layout):
    X, y = blobs(9, 4000)
    X = layout(X)
    tracemalloc.start()
    try:
        problem = declare(name, X, y)
        result = solve(problem)
        result.metric.transform(X), result.metric.distance(X[:4], X[4:8])
        problem.value(result.metric), problem.dual_value(result.dual)
        solve(problem, warm_start=result)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.status == "optimal"
    assert peak < 4000**2, "a square array of bytes, let alone of doubles"


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("spread", [1.0, 1e4, 1e10, 1e16])
@pytest.mark.parametrize("repeats", [1, 2])
def test_span_keeps_each_feature_in_its_own_units(spread, repeats, layout):
    X = np.tile(blobs(6, 20)[0], (repeats, 1))
    X[0::6, 7] = 0
    X[:, 7] *= spread
    basis, coordinates = find_span(layout(X))
    vectors, units = basis.features(), np.abs(X).max(axis=0)
    assert_allclose(vectors.T @ vectors, np.eye(vectors.shape[1]), atol=1e-7)
    assert_allclose(coordinates @ vectors.T / units, X / units, atol=1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_huge_feature_does_not_hide_the_others(layout):
    X, y = blobs(12, 30)
    without = solve(declare("Trace", X, y))
    noise = 1e14 * np.random.default_rng(0).normal(size=12)
    result = solve(declare("Trace", layout(np.c_[X, noise]), y), "factored")
    assert result.status == "optimal"
    assert result.lower_bound <= without.objective
