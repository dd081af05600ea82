"""A memory map gives the problem and the optimum that its array gives, and is never loaded."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import convexdml
from convexdml import objectives, regularizers, solve, storage, verify
from convexdml._base import stored as _stored
from convexdml._base.stored import StoredRows
from convexdml._kernels import nearest as _nearest
from convexdml._problem.problem import in_memory, place
from convexdml._program.sharded import ShardedProgram
from convexdml._supervision.neighbors import NeighborSearch
from convexdml._supervision.relation import Relation
from convexdml.sampling import sample_pairs
from tests.estimators.catalogue import ALL, assert_same_metric, assert_sound, make
from tests.gpu import family
from tests.problems import all_pairs, blobs

LOADED = [
    "lrsml",
    "lmnn",
    "mmc",
    *(name for name in family.FAMILY if name.startswith(("bilinear", "softmax"))),
]


def peak_bytes(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A map of 77 MB, at the blocks' real size."""
    X, y = blobs(1000, 192, n_classes=10, separation=0.3)
    rows = np.tile(X.astype(np.float32), (100, 1))
    rows += 0.05 * np.random.default_rng(0).standard_normal(rows.shape, dtype=np.float32)
    path = tmp_path_factory.mktemp("large") / "X.npy"
    np.save(path, rows)
    return np.load(path, mmap_mode="r"), np.tile(y, 100)


@pytest.mark.parametrize("name", family.FAMILY)
def test_every_objective_has_the_same_optimum(tiny_blocks, mapped, name):
    declare = family.FAMILY[name]
    plain, stored = declare(family.X), declare(mapped(family.X))
    # SDML and SCML compute rows of their own.
    assert isinstance(stored.X, StoredRows) == (name not in ("sdml", "scml"))
    if name not in ("lmnn", "sdml", "scml"):
        assert isinstance(place(stored).reduction().program, ShardedProgram) == (name not in LOADED)
    expected, result = solve(plain, tol=1e-6), solve(stored, tol=1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected.objective, rel=2e-6)
    # The code for rows in memory confirms both sides.
    assert plain.value(result.metric) == pytest.approx(result.objective, rel=1e-9)
    assert plain.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-7)
    assert stored.dual_value(expected.dual) == pytest.approx(expected.lower_bound, rel=1e-7)


@pytest.mark.parametrize("solver", ["cvxpy", "linearized_admm", "prox_ssd"])
def test_the_other_solvers_load_the_rows_that_are_compared(tiny_blocks, mapped, solver):
    X, y = blobs(300, 4)
    pairs = sample_pairs(y, 30, 30, random_state=0)
    problem = objectives.mdml(mapped(X), *pairs, regularizer=regularizers.CSFN(0.1))
    assert len(in_memory(problem).X) == len(np.unique(pairs))
    result = solve(problem, solver, tol=1e-2, random_state=0)
    assert verify(problem, result, tol=1e-2, labels=y).passed


@pytest.mark.parametrize(
    "change",
    [
        lambda X: (X + 1e4).astype(np.float32),
        lambda X: np.c_[X, np.full(len(X), 7.0), X[:, 0]],
        lambda X: (40 * X + 128).astype(np.uint8),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f4"),
        np.asfortranarray,
    ],
    ids=["offset", "dependent", "bytes", "half", "big-endian", "fortran"],
)
@pytest.mark.parametrize("regularizer", [regularizers.CVND(0.01), regularizers.Trace(0.01), None])
def test_awkward_rows(tiny_blocks, mapped, change, regularizer):
    X, y = blobs(24, 4)
    X = change(X)
    plain, stored = (
        objectives.mdml(rows, *all_pairs(y), regularizer=regularizer) for rows in (X, mapped(X))
    )
    result = solve(stored, tol=1e-5)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve(plain, tol=1e-5).objective, rel=2e-5)


@pytest.mark.parametrize("name", ALL)
def test_every_estimator_learns_the_same_metric(tiny_blocks, mapped, tmp_path, name):
    X, y = blobs(90, 5)
    # Noise that all columns share makes the search learn, and not keep a plain metric.
    X += 2 * np.random.default_rng(1).normal(size=(90, 1))
    X, y = X * [1, 10, 1, 0.1, 1], np.where(np.arange(90) % 7, y, -1)
    options = {"unlabeled": -1, "n_components": 3, "tol": 1e-7, "scale": "features"}
    options = {key: options[key] for key in options if key in make(name).get_params()}
    expected, model = (make(name, **options).fit(rows, y) for rows in (X, mapped(X)))
    assert_same_metric(expected, model, 5e-3)
    assert_sound(model, mapped(X))
    assert_allclose(model.transform(mapped(X)), model.transform(X))
    model.save(tmp_path / "model")
    if model.problem_ is not None:
        loaded = storage.load(tmp_path / "model")
        for rows in (X, mapped(X)):
            assert verify(storage.restore_problem(loaded, rows), loaded.result_, tol=1e-6).passed


@pytest.mark.parametrize("similar", [True, False])
@pytest.mark.parametrize("multilabel", [True, False])
def test_the_search_by_tiles_finds_the_same_neighbours(monkeypatch, similar, multilabel):
    monkeypatch.setattr(_nearest, "_LONGEST_TILE", 16)
    rng = np.random.default_rng(0)
    X = 1e3 + rng.normal(size=(100, 3))
    y = rng.random((100, 4)) < 0.3 if multilabel else np.r_[rng.integers(5, size=97), 5, 5, 6]
    relation = Relation.from_labels(y)
    expected, found = (
        NeighborSearch(rows, relation).nearest(6, similar=similar) for rows in (X, StoredRows(X))
    )
    assert_allclose(found[1], expected[1])
    assert_array_equal(*(rows[np.isfinite(expected[1])] for rows in (found[0], expected[0])))


def test_a_value_that_is_not_finite_is_named(tiny_blocks, mapped):
    X, y = blobs(90, 5)
    X[70, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 70, column 2"):
        make("MDML").fit(mapped(X), y)


def test_a_small_or_wide_map_is_an_ordinary_array(mapped, monkeypatch):
    assert not _stored.is_worth_storing(mapped(np.ones((9, 3))))
    monkeypatch.setattr(_stored, "LARGEST_LOADED", 0)
    tall = mapped(np.ones((9, 3)))
    assert _stored.is_worth_storing(tall[2:, :2])
    assert not _stored.is_worth_storing(tall.T)
    assert not _stored.is_worth_storing(tall[[0, 1, 2, 3]])


def test_solve_holds_a_small_part_of_the_data(large):
    X, y = large
    pairs = sample_pairs(y, 50_000, 50_000, random_state=0)
    # Loading the compiler takes the same memory for data of any size.
    solve(objectives.mdml(X, *pairs, regularizer=regularizers.CVND(0.01)), max_iter=1)
    result, peak = peak_bytes(
        lambda: solve(objectives.mdml(X, *pairs, regularizer=regularizers.Trace(0.01)), tol=0.05)
    )
    assert result.status == "optimal"
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("name", ["MDML", "MLR", "GMML", "LRSML"])
def test_fit_transform_and_save_hold_a_small_part_of_the_data(large, tmp_path, name):
    X, y = large
    sizes = {"n_pairs": 2000, "n_triplets": 2000, "max_rows": 100, "tol": 0.05}
    sizes = {key: sizes[key] for key in sizes if key in make(name).get_params()}
    model = make(name, scale="features", n_components=8, **sizes)
    mapped, peak = peak_bytes(lambda: (model.fit(X, y).save(tmp_path / "m"), model.transform(X))[1])
    assert (mapped.shape, mapped.dtype) == ((len(X), 8), np.float32)
    assert peak < X.nbytes / 2


def test_frames_pairs_and_clones_hold_a_small_part_of_the_data(large):
    X, y = large
    frame, pairs = pd.DataFrame(X, copy=False), np.c_[np.arange(400), np.arange(400) ** 2 % 997]
    classifier = convexdml.PairClassifier(estimator=make("GMML"), preprocessor=X)

    def use():
        clone(classifier).fit(pairs, np.where(np.diff(y[pairs]).ravel(), -1, 1))
        model = make("GMML").fit(frame, y)
        return model.pair_distance(X[::2], X[1::2]), model.pair_distance(X.reshape(-1, 2, 192))

    distances, peak = peak_bytes(use)
    assert_array_equal(*distances)
    assert peak < X.nbytes / 2
