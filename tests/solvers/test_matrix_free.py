"""LRSML's form with no SVD and no dense array of pairs, held against the dense form."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.preprocessing import normalize

from convexdml import objectives, solve, verify
from convexdml._base.backend import Backend
from convexdml._base.linalg import Spectrum
from convexdml._program.tiled import tiles
from convexdml._program.tiled.placement import TiledPlacement
from convexdml.solvers import Factored, MatrixFree
from convexdml.solvers._matrix_free import solver as matrix_free
from convexdml.solvers._matrix_free.certificate import Certifier
from tests.problems import blobs


def text(n_rows=60, n_features=400, seed=0):
    """Sparse unit rows whose classes favour some words, with an empty row and a repeated one."""
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=n_rows)
    words = rng.integers(n_features, size=(n_rows, 12))
    words[:, :3] = 10 * y[:, None] + rng.integers(10, size=(n_rows, 3))
    words[1] = words[2]
    entries = (np.ones(words.size - 12), (np.repeat(np.arange(1, n_rows), 12), words[1:].ravel()))
    return normalize(scipy.sparse.csr_array(entries, shape=(n_rows, n_features))), y


@pytest.fixture
def forced(monkeypatch):
    """Solve with the matrix-free form whatever the size, in several blocks."""

    def run(problem, solver="matrix_free", **options):
        with monkeypatch.context() as patch:
            patch.setattr(tiles, "HOST_ORDER", 25)
            return solve(problem, solver, **options)

    return run


@pytest.mark.parametrize(
    "rows",
    [text(300)[0], text(300, 200)[0], blobs(300, 80)[0]],
    ids=["wide", "tall and sparse", "tall"],
)
def test_cholesky_confirms_the_eigenvalue_and_no_less(rows, monkeypatch):
    monkeypatch.setattr(tiles, "HOST_ORDER", 110)
    problem = objectives.lrsml(rows, np.arange(300) // 80)
    half = scipy.sparse.random_array((300, 300), density=0.02, rng=0) / 2
    gradient = (half + half.T).toarray() * problem.terms[0].scale.reshape(300, 300)
    dense = rows.toarray() if scipy.sparse.issparse(rows) else rows
    largest = np.linalg.eigvalsh(-dense.T @ gradient @ dense)[-1]
    pairs = TiledPlacement(problem, Backend()).pairs
    certifier, slopes = Certifier(rows, pairs, tol=1e-4), pairs.to_slopes((half + half.T).tocsr())
    assert certifier.estimate(slopes, 1e-8).values[0] == pytest.approx(largest, rel=1e-6)
    verdicts = [certifier.confirms(slopes, share * largest) for share in (1.001, 0.999, 1.001)]
    assert verdicts == [True, False, True]


@pytest.mark.parametrize(
    ("X", "y"), [text(), blobs(60, 90), blobs(60, 8)], ids=["text", "wide", "tall"]
)
def test_reaches_the_optimum_of_the_dense_form(forced, X, y):
    problem = objectives.lrsml(X, y, alpha=2)
    optimum = solve(problem, tol=1e-7).objective
    result = forced(problem, tol=1e-3)
    assert result.status == "optimal"
    assert result.lower_bound <= optimum <= result.objective * (1 + 1e-7)
    assert verify(problem, result, tol=1e-3, reference=False).passed
    assert forced(problem, tol=1e-3, warm_start=result).n_iter < result.n_iter / 2


@pytest.mark.parametrize("max_iter", [0, 1, 20])
def test_an_early_stop_reports_only_what_is_proven(forced, max_iter):
    problem = objectives.lrsml(*text(), alpha=2)
    result = forced(problem, max_iter=max_iter)
    assert result.status == "max_iter"
    assert result.objective == pytest.approx(problem.value(result.metric), rel=1e-12)
    assert result.lower_bound <= problem.dual_value(result.dual) * (1 + 1e-12)


def test_an_estimate_that_is_too_low_proves_nothing(forced, monkeypatch):
    estimate = Certifier.estimate

    def optimistic(*arguments):
        values, vectors = estimate(*arguments)
        return Spectrum(values / 2, vectors)

    problem = objectives.lrsml(*text(), alpha=2)
    monkeypatch.setattr(Certifier, "estimate", optimistic)
    result = forced(problem, max_iter=40)
    assert result.lower_bound <= problem.dual_value(result.dual) * (1 + 1e-12)


def test_a_weight_that_gives_zero_is_reported(forced):
    X, y = text()
    sums = np.array([X[y == label].sum(axis=0) for label in range(4)])
    with pytest.warns(UserWarning, match=f"useful weight is {np.linalg.norm(sums, 2) ** 2:.4g}"):
        result = forced(objectives.lrsml(X, y, alpha=1e3))
    assert (result.status, result.metric.rank) == ("optimal", 0)


@pytest.mark.parametrize(
    "units",
    [0, 1e-25, 1e12, np.r_[1e4, 1e3, np.ones(6)]],
    ids=["zero", "tiny", "huge", "uneven"],
)
@pytest.mark.filterwarnings("ignore:.*M = 0")
def test_badly_scaled_rows_go_to_the_dense_form(monkeypatch, units):
    monkeypatch.setattr(matrix_free, "_ROWS_OF_ANYTHING", 1)
    X, y = blobs(60, 8)
    assert MatrixFree().is_faster(objectives.lrsml(X, y), 1e-2)
    problem = objectives.lrsml(X * units, y, alpha=max(np.min(units) ** 2, 1))
    assert not MatrixFree().is_faster(problem, 1e-2)
    assert solve(problem, "factored", tol=1e-2).status == "optimal"


def test_a_tight_gap_is_sought_in_float64(forced):
    problem = objectives.lrsml(*blobs(60, 8), alpha=2)
    automatic, double = (
        forced(problem, solver=MatrixFree(precision=precision), tol=1e-6, max_iter=30)
        for precision in ("auto", "float64")
    )
    assert automatic.objective == double.objective


def test_wide_text_takes_one_square_array_for_its_certificate():
    X, y = text(2600, 4000)
    # Loading the compiler takes 30 MB, once in a process.
    solve(objectives.lrsml(X, y, alpha=300), max_iter=1)
    tracemalloc.start()
    result = solve(objectives.lrsml(X, y, alpha=300), max_iter=30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.lower_bound > 0
    assert peak < 2 * 8 * 2600**2


def test_it_is_chosen_openly_and_never_for_a_subclass():
    class Mine(Factored):
        pass

    problem = objectives.lrsml(*text(500, 600), alpha=5.0)
    for solver in ("auto", "factored", Factored(precision="float64")):
        assert solve(problem, solver, tol=1e-2).solver == "matrix_free"
    assert solve(problem, Mine(), tol=1e-2).solver == "factored"


def test_other_problems_are_refused_with_the_reason():
    X, y = blobs(30, 4)
    for problem, reason in [
        (objectives.lmnn(X, y), "only objectives.lrsml"),
        (objectives.lrsml(X, y, alpha=0), "positive weight on the trace"),
        (objectives.lrsml(1e12 * X, y), "huge, tiny or of very different sizes"),
    ]:
        with pytest.raises(ValueError, match=reason):
            solve(problem, "matrix_free")
