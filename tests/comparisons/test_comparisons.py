import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from convexdml import Problem, Term, comparisons, losses, regularizers
from convexdml._base import backend as _backend
from convexdml._base import sparse as _sparse
from convexdml._base import threads as _threads
from convexdml._kernels import sandwich
from convexdml._problem.problem import place
from convexdml._program import in_memory as _program
from convexdml._program.in_memory import InMemoryProgram


def distances(X, rng):
    # Drawn with replacement, so that pairs repeat and rows meet themselves.
    pairs = rng.integers(len(X), size=(rng.integers(1, 30), 2))
    differences = X[pairs[:, 0]] - X[pairs[:, 1]]
    return comparisons.Distances(pairs), [np.outer(z, z) for z in differences]


def all_similarities(X, rng):
    return comparisons.AllSimilarities(len(X)), [np.outer(a, b) for a in X for b in X]


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("kind", [distances, all_similarities])
@given(
    seed=st.integers(0, 2**16),
    n_rows=st.integers(1, 8),
    n_features=st.integers(1, 6),
    rank=st.integers(0, 4),
)
def test_map_and_adjoint_match_explicit_matrices(kind, layout, seed, n_rows, n_features, rank):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)) * (rng.uniform(size=(n_rows, n_features)) < 0.7)
    chosen, matrices = kind(X, rng)
    term = Term(chosen, losses.Hinge())
    program = InMemoryProgram.build(layout(X), [term], regularizers.Trace(0.0))
    factor = rng.normal(size=(n_features, rank))
    M = factor @ factor.T
    coefficients = rng.normal(size=len(chosen)) * (rng.uniform(size=len(chosen)) < 0.7)

    (values,) = program.arguments(factor)
    adjoint = program.adjoint([coefficients])

    assert_allclose(values, [np.vdot(A, M) for A in matrices], atol=1e-10)
    assert np.vdot(adjoint, M) == pytest.approx(coefficients @ values, abs=1e-9)
    explicit = np.tensordot(coefficients, matrices, axes=1)
    assert_allclose(adjoint, (explicit + explicit.T) / 2, atol=1e-10)


def test_distances_keep_their_own_copy_of_the_pairs():
    pairs = np.array([[0, 1]])
    chosen = comparisons.Distances(pairs)
    pairs[0, 1] = 5
    assert chosen.pairs.tolist() == [[0, 1]]


def test_threads_and_triangles_equal_the_plain_products(monkeypatch):
    rng = np.random.default_rng(0)
    X, pairs = rng.normal(size=(700, 12)), rng.integers(700, size=(900, 2))
    factor, slopes = rng.normal(size=(12, 11)), rng.random(900)
    differences = X[pairs[:, 0]] - X[pairs[:, 1]]
    monkeypatch.setattr(_program, "STRIP", 2)
    monkeypatch.setattr(sandwich, "STRIP", 2)
    monkeypatch.setattr(_sparse, "_PRODUCT_BLOCK", 64 * 50)
    monkeypatch.setattr(_backend, "_CACHE_BLOCK", 100)
    monkeypatch.setattr(_threads, "_WORTH_THREADS", 0)
    program = (
        place(Problem(X, Term(comparisons.Distances(pairs), losses.Hinge()))).reduction().program
    )
    assert program._is_worth_triangle(factor)
    answers = []
    for n_threads in (1, 3):
        monkeypatch.setattr(_threads, "_count_threads", lambda count=n_threads: count)
        answers.append((program.arguments(factor)[0], program.pull_back([slopes], factor)))
    np.testing.assert_equal(*answers)
    np.testing.assert_allclose(answers[0][0], np.sum((differences @ factor) ** 2, axis=1))
    np.testing.assert_allclose(answers[0][1], (differences.T * slopes) @ differences @ factor)
