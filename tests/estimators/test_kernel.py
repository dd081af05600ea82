"""`MetricLearnerCV` with a kernel, and with a number to predict."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from convexdml import MetricLearnerCV, export, load, verify
from convexdml.estimators import _kernel
from convexdml.estimators._learner_cv import candidates
from convexdml.evaluation import mean_average_precision
from convexdml.storage import restore_problem

X, Y = make_circles(90, noise=0.08, factor=0.4, random_state=0)
NEW, NEW_Y = make_circles(90, noise=0.08, factor=0.4, random_state=1)


def make(**options):
    defaults = {"kernel": "auto", "scoring": "map", "cv": 2, "random_state": 0}
    return MetricLearnerCV(**defaults | options)


def retrieval(model):
    return mean_average_precision(model.transform(NEW), NEW_Y, model.transform(X), Y)


@pytest.fixture(scope="module")
def bent():
    return make().fit(X, Y)


def test_rings_need_the_kernel(bent):
    assert bent.best_params_["gamma"] is not None
    assert retrieval(make(kernel="linear").fit(X, Y)) < 0.8 < 0.97 < retrieval(bent)
    assert verify(bent.problem_, bent.result_, reference=False).passed


def test_a_linear_truth_keeps_a_matrix():
    rows = np.random.default_rng(0).normal(size=(90, 3)) + np.outer(Y, [20, 0, 0])
    assert make().fit(rows, Y).components_.shape[1] == 3


def test_the_coordinates_of_few_rows_are_exact():
    kernel = _kernel.Kernel.fit(X, 1.0, 1000, 0)
    squares = euclidean_distances(kernel.coordinates(X), squared=True)
    expected = 2 - 2 * rbf_kernel(X, gamma=1 / X.var(axis=0).sum())
    np.testing.assert_allclose(squares / squares.mean(), expected / expected.mean(), atol=1e-7)


def test_landmarks_and_blocks(monkeypatch, bent):
    expected = bent.transform(NEW)
    monkeypatch.setattr(_kernel, "_ROWS_AT_A_TIME", 7)
    monkeypatch.setattr(candidates, "_LANDMARKS", 15)
    np.testing.assert_allclose(bent.transform(NEW), expected, atol=1e-8)
    model = make(kernel="rbf").fit(X, Y)
    assert model.problem_.X.shape[1] <= 15
    assert retrieval(model) > 0.97


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_copies_among_the_landmarks_change_no_distance(kind):
    rows = kind(np.r_[X, X] + 100)
    kernel = _kernel.Kernel.fit(rows, 1.0, 180, 0)
    found = euclidean_distances(kernel.coordinates(rows)[:90], squared=True)
    exact = 1 - rbf_kernel(X, gamma=kernel.gamma)
    np.testing.assert_allclose(found, exact * found.sum() / exact.sum(), atol=1e-5)


@pytest.mark.parametrize("scoring", ["map", "r2"])
def test_a_start_from_a_subspace_leads_to_the_same_optimum(monkeypatch, scoring):
    # A number gets this kernel only with too many features for a prior.
    monkeypatch.setattr("convexdml.estimators._learner_cv.gradient._MOST_FEATURES", 1)
    y = Y if scoring == "map" else np.hypot(*X.T)
    plain = make(kernel="rbf", scoring=scoring).fit(X, y)
    monkeypatch.setattr(candidates, "_LEADING_COORDINATES", 8)
    model = make(kernel="rbf", scoring=scoring).fit(X, y)
    assert model.result_.history[0].objective < plain.result_.history[0].objective
    assert model.result_.objective == pytest.approx(plain.result_.objective, rel=2e-4)
    assert verify(model.problem_, model.result_, reference=False).passed


def test_a_saved_model_maps_and_verifies(bent, tmp_path):
    bent.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(bent)), model := load(tmp_path / "model")):
        np.testing.assert_array_equal(copy.transform(NEW), bent.transform(NEW))
    assert verify(restore_problem(model, X[::-1]), model.result_, reference=False).passed
    with pytest.raises(ValueError, match="not the training data"):
        restore_problem(model, NEW)


def test_distances_are_those_of_the_mapped_rows(bent):
    expected = np.linalg.norm(bent.transform(X) - bent.transform(NEW), axis=1)
    np.testing.assert_allclose(bent.pair_distance(X, NEW), expected)
    assert bent.get_metric()(X[0], NEW[0]) == pytest.approx(expected[0], abs=1e-8)


def test_what_needs_a_matrix_says_why_there_is_none(bent):
    assert not hasattr(bent, "components_")
    for ask in (MetricLearnerCV.get_mahalanobis_matrix, export.to_matrix, export.to_faiss):
        with pytest.raises(ValueError, match="kernel model is not linear"):
            ask(bent)


@pytest.mark.parametrize(
    "change",
    [
        scipy.sparse.csr_array,
        np.float32,
        lambda rows: 1e-9 * rows,
        lambda rows: rows + 1e7,
        lambda rows: np.c_[rows, rows, np.full(len(rows), 3.0)],
    ],
    ids=["sparse", "float32", "tiny", "offset", "copied and constant columns"],
)
def test_awkward_rows(change):
    model = make(kernel="rbf", tol=1e-2, n_components=1).fit(change(X), Y)
    mapped = model.transform(change(NEW)), model.transform(change(X))
    assert model.result_.status == "optimal"
    assert mean_average_precision(mapped[0], NEW_Y, mapped[1], Y) > 0.97


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_number_is_predicted_better(kernel):
    rows = np.random.default_rng(0).normal(size=(260, 6))
    numbers, folds = 1e4 * (rows[:, 0] + np.sin(rows[:, 1])) + 1e9, KFold(2)
    model = make(scoring="r2", kernel=kernel, cv=folds)
    pipeline = make_pipeline(model, KNeighborsRegressor(10)).fit(rows[:160], numbers[:160])
    plain = KNeighborsRegressor(10).fit(rows[:160], numbers[:160])
    assert (
        plain.score(rows[160:], numbers[160:])
        < 0.8
        < 0.88
        < pipeline.score(rows[160:], numbers[160:])
    )
    expected = cross_val_score(plain, rows[:160], numbers[:160], cv=folds).mean()
    assert model.euclidean_score_ == pytest.approx(expected)
    assert verify(model.problem_, model.result_, reference=False).passed
    assert set(np.argsort(model.feature_importances_)[-2:]) == {0, 1}


@pytest.mark.parametrize("seed", range(3))
def test_a_metric_that_maps_all_rows_to_one_point_is_never_kept(seed):
    # With no signal, always naming the common class is the most accurate vote.
    rows, y = np.random.default_rng(seed).normal(size=(150, 30)), np.arange(150) % 4 == 0
    model = make(kernel="rbf", scoring="knn", tol=1e-2).fit(rows, y)
    assert np.ptp(model.transform(rows), axis=0).max() > 0
    assert "did not help" in model.verdict_
