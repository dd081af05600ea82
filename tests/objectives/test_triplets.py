import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import scipy.sparse
import scipy.stats

from convexdml import objectives, regularizers, solve, verify
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml.regularizers import CVND, Trace
from tests.objectives import plain
from tests.problems import blobs

X, Y = blobs(60, 4, separation=0.8)
LABELS = {
    "classes": Y,
    "small classes": np.concatenate([[7, 8, 8], Y[3:]]),
    "label sets": plain.label_sets(60),
}
METRICS = {
    "zero": np.zeros((4, 4)),
    "tiny": 1e-3 * np.eye(4),
    "identity": np.eye(4),
    "rank 2": plain.random_metric(4, 2),
    "large": 100 * plain.random_metric(4),
}
WEIGHTS = np.random.default_rng(0).uniform(0, 2, 60) * (np.arange(60) % 7 > 0)


def assert_certified(problem, result, X, y):
    matrix = result.metric.to_dense()
    penalty = problem.regularizer.value(matrix) if problem.regularizer else 0.0
    assert result.status == "optimal"
    assert result.objective == pytest.approx(plain.lmnn(X, y, matrix) + penalty, rel=1e-8)
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-8)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("labels", LABELS)
def test_lmnn_value_covers_all_impostors(labels, metric):
    y, M = LABELS[labels], METRICS[metric]
    expected = plain.lmnn(X, y, M)
    assert objectives.lmnn(X, y).value(M) == pytest.approx(expected)
    assert objectives.lmnn(scipy.sparse.csr_array(X), y).value(M) == pytest.approx(expected)
    for n_impostors in (None, 5, 100):
        problem = objectives.lmnn(
            X, y, n_neighbors=2, push_weight=0.8, sample_weight=WEIGHTS, n_impostors=n_impostors
        )
        assert problem.value(M) == pytest.approx(plain.lmnn(X, y, M, 2, 0.8, WEIGHTS, n_impostors))


@pytest.mark.parametrize("regularizer", [None, CVND(1.0)], ids=str)
@pytest.mark.parametrize("labels", ["classes", "label sets"])
def test_lmnn_working_set_reaches_the_optimum_of_the_full_list(labels, regularizer):
    rows, y = X[:24], LABELS[labels][:24]
    problem = objectives.lmnn(rows, y, regularizer=regularizer)
    full = problem.to_cvxpy()[0]
    full.solve(solver="CLARABEL")
    for solver in ("factored", "cvxpy"):
        result = solve(problem, solver)
        assert_certified(problem, result, rows, y)
        assert result.objective == pytest.approx(full.value, rel=1e-4)
        assert result.lower_bound <= full.value * (1 + 1e-6)


@pytest.mark.parametrize("separation", [0.0, 0.4, 2.0])
def test_lmnn_is_certified_however_much_the_classes_overlap(separation):
    rows, y = blobs(150, 5, separation=separation)
    problem = objectives.lmnn(rows, y)
    assert_certified(problem, solve(problem, "factored"), rows, y)


def test_lmnn_is_certified_on_wide_sparse_rows():
    rows, y = blobs(24, 60, separation=0.3)
    rows *= np.random.default_rng(0).random(rows.shape) < 0.3
    problem = objectives.lmnn(scipy.sparse.csr_array(rows), y, regularizer=CVND(0.5))
    assert_certified(problem, solve(problem), rows, y)


@pytest.mark.parametrize("prior", [None, np.diag([1.0, 2, 3, 4])], ids=["identity", "prior"])
@pytest.mark.parametrize("labels", ["classes", "label sets"])
def test_verify_covers_all_impostors(labels, prior):
    options = {"regularizer": CVND(1.0), "prior": prior}
    problem = objectives.lmnn(X, LABELS[labels], **options)
    assert verify(problem, solve(problem)).passed
    partial = solve(objectives.lmnn(X, LABELS[labels], n_impostors=2, **options))
    assert not verify(problem, partial.metric.to_dense()).passed


def test_lmnn_starts_warm():
    problem = objectives.lmnn(X, Y, regularizer=CVND(1.0))
    cold = solve(problem)
    again = solve(problem, warm_start=cold)
    assert_certified(problem, again, X, Y)
    assert again.n_iter < cold.n_iter / 3
    starts = [
        solve(objectives.lmnn(X, Y, regularizer=CVND(3.0))),
        solve(objectives.lmnn(X, Y, n_impostors=5)),
        solve(objectives.lmnn(X, np.arange(60) // 3 % 2)),
        np.zeros((4, 4)),
        1e4 * np.eye(4),
    ]
    for start in starts:
        assert_certified(problem, solve(problem, warm_start=start), X, Y)


def test_lmnn_gives_the_largest_useful_weight_over_all_impostors():
    targets = objectives.lmnn(X, Y).terms[0].comparisons.pairs
    slope = np.zeros((4, 4))
    for i, j in targets:
        near, far = X[i] - X[j], X[i] - X[Y[i] != Y]
        slope += 0.5 * ((1 + len(far)) * np.outer(near, near) - far.T @ far)
    limit = -np.linalg.eigvalsh(slope)[0]

    problem = objectives.lmnn(X, Y, regularizer=Trace(2 * limit))
    with pytest.warns(UserWarning, match="M = 0") as caught:
        result = solve(problem)
    assert result.metric.rank == 0
    assert_certified(problem, result, X, Y)
    assert float(str(caught[0].message).split()[-1][:-1]) == pytest.approx(limit, rel=1e-3)
    assert solve(objectives.lmnn(X, Y, regularizer=Trace(0.9 * limit))).metric.rank > 0


def test_lmnn_needs_no_square_array():
    rows, y = blobs(6000, 5, separation=5.0)
    tracemalloc.start()
    try:
        result = solve(objectives.lmnn(rows, y, regularizer=CVND(10.0)), tol=1e-2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.status == "optimal"
    assert peak < 4 * 6000**2


@pytest.mark.parametrize("weights", [None, WEIGHTS[:14]], ids=["equal", "weighted"])
@pytest.mark.parametrize("labels", LABELS)
def test_mlr_value(labels, weights):
    rows, y, M = X[:14], LABELS[labels][:14], METRICS["rank 2"]
    same, d = plain.same_class(y), plain.all_distances(rows, M)
    means = {}
    for q in range(14):
        relevant = [r for r in np.flatnonzero(same[q]) if r != q]
        ranked = list(itertools.product(relevant, np.flatnonzero(~same[q])))
        if ranked:
            means[q] = np.mean([max(1 - 2 * (d[q, s] - d[q, r]), 0) for r, s in ranked])
    shares = None if weights is None else weights[list(means)]
    expected = np.trace(M) + 5 * np.average(list(means.values()), weights=shares)
    assert objectives.mlr(rows, y, C=5, sample_weight=weights).value(M) == pytest.approx(expected)


def test_a_sample_of_triplets_estimates_the_mlr_value():
    options = {"C": 50, "sample_weight": WEIGHTS}
    sampled = objectives.mlr(X, Y, n_triplets=30_000, random_state=0, **options)
    assert len(sampled.terms[0].comparisons) == 30_000
    exact = objectives.mlr(X, Y, **options).value(np.eye(4))
    assert sampled.value(np.eye(4)) == pytest.approx(exact, rel=0.04)


@pytest.mark.parametrize(
    "y", [np.array([2, 0, 1, 0, 2, 0, 3, 2, 0]), plain.label_sets(9, 3)], ids=["classes", "sets"]
)
def test_triplets_are_drawn_in_proportion(y):
    same = plain.same_class(y)
    counts = (same.sum(axis=1) - 1) * (~same).sum(axis=1)
    shares = np.arange(1.0, 10) * (counts > 0)
    shares /= shares.sum()
    expected = {
        (i, j, k): 40_000 * shares[i] / counts[i]
        for i, j, k in itertools.product(range(9), repeat=3)
        if i != j and same[i, j] and not same[i, k]
    }
    drawn = draw_triplets(Relation.from_labels(y), shares, 40_000, np.random.default_rng(0))
    seen = Counter(map(tuple, drawn.tolist()))
    assert set(seen) == set(expected)
    assert scipy.stats.chisquare([seen[t] for t in expected], [*expected.values()]).pvalue > 1e-3


@pytest.mark.parametrize("declare", [objectives.lmnn, objectives.mlr, objectives.lrsml])
def test_bad_labels_and_weights_are_named(declare):
    with pytest.raises(ValueError, match="only one class"):
        declare(X, np.zeros(60))
    with pytest.raises(ValueError, match="no similar pair"):
        declare(X, np.arange(60))
    with pytest.raises(ValueError, match="y has 59 labels, but X has 60 rows"):
        declare(X, Y[1:])
    with pytest.raises(ValueError, match=r"sample_weight\[3\] is negative"):
        declare(X, Y, sample_weight=np.where(np.arange(60) == 3, -1, 1))
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        declare(X, Y, sample_weight=np.zeros(60))


@pytest.mark.parametrize("pull_weight", [0.0, 0.3])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_triplet_hinge_is_its_formula(is_weighted, pull_weight):
    rng = np.random.default_rng(0)
    triplets, factor = rng.integers(6, size=(200, 3)), rng.normal(size=(X.shape[1], 2))
    weights = rng.random(200) if is_weighted else None
    problem = objectives.triplet_hinge(
        X, triplets, pull_weight=pull_weight, weights=weights, regularizer=regularizers.Trace(0.1)
    )
    a, b, c = (X @ factor)[triplets.T]
    near, far = np.sum((a - b) ** 2, axis=1), np.sum((a - c) ** 2, axis=1)
    losses = np.maximum(1 + near - far, 0) + pull_weight * near
    expected = (weights @ losses if is_weighted else losses.mean()) + 0.1 * np.sum(factor**2)
    assert problem.value(factor @ factor.T) == pytest.approx(expected)
    n_listed = len(np.unique(triplets, axis=0)) if is_weighted else 200
    assert len(problem.terms[-1].comparisons) == n_listed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"triplets": [[0, 1, 60]]}, "out of range for 60 rows"),
        ({"pull_weight": -1}, "pull_weight must not be negative"),
        ({"weights": [1, 1]}, r"weights must have shape \(1,\)"),
        ({"weights": [0]}, "Every weight is zero"),
    ],
)
def test_the_triplet_hinge_names_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        objectives.triplet_hinge(X, **{"triplets": [[0, 1, 2]]} | options)
