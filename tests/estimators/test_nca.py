"""What is NCA's own: the rounds, the targets and the batches."""

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier

from convexdml import NCA, Problem, verify
from convexdml.estimators import _nca
from tests.estimators.catalogue import assert_same_metric
from tests.estimators.test_budgets import clock, slow_down  # noqa: F401
from tests.problems import blobs

X, Y = blobs(60, 5, separation=1.0)


def nca_objective(model, y):
    """Return the formula that NCA lowers, from dense arrays."""
    problem, metric = model.problem_, model.result_.metric
    mapped = metric.transform(problem.X)
    scores = -problem.terms[0].scale * cdist(mapped, mapped, "sqeuclidean")
    np.fill_diagonal(scores, -np.inf)
    losses = logsumexp(scores, axis=1) - logsumexp(scores, axis=1, b=y[:, None] == y)
    bound = Problem(problem.X, problem.terms).value(metric)
    return losses.mean() + problem.value(metric) - bound


def test_each_round_bounds_the_loss_and_lowers_it():
    model, values = NCA(n_rounds=1, warm_start=True, tol=1e-6), []
    for _ in range(4):
        values += [model.fit(X, Y).result_.objective, nca_objective(model, Y)]
    assert np.all(np.diff(values) < 0)
    assert nca_objective(NCA(tol=1e-6).fit(X, Y), Y) < values[3]


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_features", [5, 80])
def test_the_targets_are_the_nearest_of_the_class_under_the_last_metric(
    n_features, container, monkeypatch
):
    monkeypatch.setattr(_nca, "_MOST_TARGETS", 4)
    rows, y = blobs(30, n_features, separation=1.0)
    model = NCA(n_rounds=1, warm_start=True).fit(container(rows), y)
    mapped = model.transform(rows)
    (term,) = model.fit(container(rows), y).problem_.terms
    shares = np.exp(-term.scale * cdist(mapped, mapped, "sqeuclidean"))
    shares *= (y[:, None] == y) & ~np.eye(30, dtype=bool)
    shares *= shares >= np.sort(shares)[:, [-4]]
    expected = shares / shares.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(term.comparisons.targets.toarray(), expected, atol=1e-9)


def test_it_finds_classes_that_come_in_several_clumps():
    rng = np.random.default_rng(0)
    corners = rng.integers(2, size=(400, 2))
    rows = np.c_[corners + 0.15 * rng.normal(size=(400, 2)), 0.7 * rng.normal(size=(400, 8))]
    y = corners.sum(axis=1) % 2
    model = NCA().fit(rows[:200], y[:200])
    plain, learned = (
        KNeighborsClassifier(3).fit(mapped[:200], y[:200]).score(mapped[200:], y[200:])
        for mapped in (rows, model.transform(rows))
    )
    assert plain < 0.8
    assert learned > 0.95


@pytest.mark.parametrize("n_classes", [3, 150])
def test_batches_keep_the_problem_linear_and_small_classes_whole(n_classes):
    y = np.arange(300) % n_classes
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n_classes, 4))[y] + 0.5 * rng.normal(size=(300, 4))
    model = NCA(max_candidates=100, random_state=0).fit(rows, y)
    assert [term.comparisons.shape for term in model.problem_.terms] == [(100, 100)] * 3
    assert "last convex bound on NCA's loss, in 3 batches" in model.result_.message
    assert verify(model.problem_, model.result_, reference=False).passed
    assert_same_metric(model, NCA(max_candidates=None).fit(rows, y), 0.5)


def test_a_checkpoint_is_taken_up_after_the_time_ran_out(tmp_path):
    model = NCA(checkpoint=tmp_path / "run", max_time=0, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Ran out of time"):
        model.fit(X, Y)
    assert_same_metric(model.set_params(max_time=None).fit(X, Y), NCA().fit(X, Y), 0.02)


def test_the_last_round_gets_half_of_the_time(clock, monkeypatch):  # noqa: F811
    slow_down(monkeypatch, clock, _nca, "solve_silently", 300)
    assert NCA(n_rounds=9, max_time=1000).fit(X, Y).result_.status == "optimal"
    assert clock.now == 600


@pytest.mark.parametrize("options", [{"n_rounds": 0}, {"n_rounds": 1.5}, {"max_candidates": 5}])
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        NCA(**options).fit(X, Y)
