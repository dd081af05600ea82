import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from convexdml import Metric, objectives, solve
from convexdml.regularizers import CLDD, CSFN, CVND
from convexdml.verification import bounds
from tests.problems import all_pairs, blobs, wine_rows
from tests.verification.answers import check, failures, solved

EPS = 1e-5
C = math.log(1 / EPS)
PENALTIES = {"csfn": CSFN(1), "cvnd": CVND(1), "cldd": CLDD(1)}
seeds = st.integers(0, 2**32 - 1)


def spectra(low, high, *special):
    return st.lists(st.one_of(st.floats(low, high), *map(st.just, special)), min_size=1, max_size=6)


def rotate(values, seed):
    basis = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(values),) * 2))[0]
    return (basis * values) @ basis.T


@pytest.mark.parametrize("name", PENALTIES)
@settings(max_examples=100)
@given(values=spectra(0, 3, 1 - EPS, 1.0, 1e4), seed=seeds)
def test_the_trace_bounds_hold(name, values, seed):
    penalty = PENALTIES[name].value(rotate(values, seed))
    assert sum(values) <= bounds.trace_bound(name, penalty) * (1 + 1e-12)


def test_lemma_14_is_false_as_printed_and_tight_as_corrected():
    order = 5
    matrix = (1 - EPS) * np.eye(order)
    penalty = CLDD(1).value(matrix)
    printed = (penalty - order * EPS) / (C - 1)
    assert np.trace(matrix) - printed == pytest.approx(order * EPS / (C - 1), rel=1e-6)
    assert bounds.trace_bound("cldd", penalty) == pytest.approx(np.trace(matrix), rel=1e-13)


def exact_and_sampled_loss(distances, n_pairs, rng):
    """Take a uniform distribution over pairs, of which every other one is similar."""
    is_similar = np.arange(len(distances)) % 2 == 0
    losses = np.where(is_similar, distances, np.maximum(1 - distances, 0))
    counts = rng.multinomial(n_pairs, np.full(len(losses), 1 / len(losses)), size=200)
    return losses.mean(), counts @ losses / n_pairs


@pytest.mark.parametrize("name", PENALTIES)
@given(values=spectra(0, 3), scale=st.floats(0.1, 100), n_pairs=st.integers(1, 10**6), seed=seeds)
def test_the_generalisation_bounds_hold_as_often_as_promised(name, values, scale, n_pairs, seed):
    rng = np.random.default_rng(seed)
    matrix, differences = rotate(values, seed), scale * rng.normal(size=(8, len(values)))
    distances = np.sum(differences @ matrix * differences, axis=1)
    expected, training = exact_and_sampled_loss(distances, n_pairs, rng)
    radius = np.linalg.norm(differences, axis=1).max()
    penalty = PENALTIES[name].value(matrix)
    bound = bounds.generalization_bound(name, penalty, n_pairs=n_pairs, radius=radius)
    assert np.mean(expected - training > bound) <= 0.05


@pytest.mark.parametrize(
    ("name", "capacity", "trace"),
    [("csfn", 3.0, 9.0), ("cvnd", 18.0, 9.0), ("cldd", 18 / (C - 1), 9 / (C - 1))],
)
def test_the_generalisation_bounds_carry_the_squared_radius_in_both_terms(name, capacity, trace):
    bound = bounds.generalization_bound(name, 9.0, n_pairs=100, radius=2.0, delta=math.exp(-2))
    assert bound == pytest.approx(2 * 4 * capacity / 10 + 4 * trace * 2 / 10)


@settings(max_examples=200)
@given(values=spectra(0.01, 3))
def test_the_condition_bounds_hold(values):
    p = np.array(values)
    vnd, ldd = np.sum(p * np.log(p) - (p - 1)), np.sum(p - 1 - np.log(p))
    assert p.max() / p.min() <= bounds.condition_bound("ldd", max(ldd, 0))
    assert p.max() / p.min() <= bounds.condition_bound("vnd", max(vnd, 0)) * (1 + 1e-7)


@given(condition=st.floats(1, 1e4))
def test_the_von_neumann_bound_is_tight(condition):
    p = condition ** (1 / (condition + 1)) / np.array([1, condition])
    vnd = max(np.sum(p * np.log(p) - (p - 1)), 0)
    assert bounds.condition_bound("vnd", vnd) == pytest.approx(condition, rel=1e-7)


@given(values=spectra(0.01, 100), n_classes=st.integers(2, 5), seed=seeds)
def test_the_imbalance_bound_holds(values, n_classes, seed):
    means = np.random.default_rng(seed).normal(size=(n_classes, len(values)))
    learned = pdist(means * np.sqrt(values), "sqeuclidean")
    bound = bounds.imbalance_bound(max(values) / min(values), means)
    assert learned.max() / learned.min() <= bound * (1 + 1e-9)


def test_a_bound_that_does_not_exist_is_infinite():
    assert bounds.condition_bound("vnd", 1.0) == bounds.condition_bound("ldd", 1e3) == math.inf
    assert bounds.imbalance_bound(math.inf, np.eye(2)) == math.inf
    assert bounds.imbalance_bound(1.0, np.ones((2, 2))) == math.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.trace_bound("trace", 1.0), "regularizer"),
        (lambda: bounds.trace_bound("csfn", -1.0), "penalty"),
        (lambda: bounds.generalization_bound("csfn", 1, n_pairs=0, radius=1), "n_pairs"),
        (lambda: bounds.generalization_bound("csfn", 1, n_pairs=1, radius=1, delta=1), "delta"),
        (lambda: bounds.condition_bound("sfn", 1.0), "divergence"),
        (lambda: bounds.imbalance_bound(0.5, np.eye(2)), "condition_number"),
        (lambda: bounds.imbalance_bound(1.0, np.ones((1, 2))), "two or more"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_lemma_that_holds_for_every_matrix_is_no_check():
    problem, result = solved("Trace")
    assert not any("trace" in each.name for each in check(problem, result).checks)


def test_the_generalisation_checks_pass_and_fail_where_they_are_not_vacuous():
    X = np.array([[0.0], [0.1], [1.0]])
    problem = objectives.mdml(X, [[0, 1]] * 4000, [[0, 2]] * 4000, regularizer=CSFN(0.1))
    result = solve(problem)
    names = {f"generalisation: {name.upper()}" for name in PENALTIES}
    alike = check(problem, result, held_out=(X, [[0, 1]] * 500, [[0, 2]] * 500))
    assert {alike[name].outcome for name in names} == {"passed"}
    swapped = check(problem, result, held_out=(X, [[0, 2]] * 500, [[0, 1]] * 500))
    assert failures(swapped) == names
    assert swapped["generalisation: CSFN"].value == pytest.approx(0.99, abs=1e-3)


def test_a_vacuous_bound_is_marked_and_spoils_no_verdict():
    problem, result = solved("CVND")
    X, y = wine_rows()
    report = check(problem, result, held_out=(X, *all_pairs(y)))
    assert report.passed
    entry = report["generalisation: CVND"]
    assert (entry.outcome, entry.value) == ("inconclusive", pytest.approx(0, abs=1e-12))
    assert "vacuous" in entry.reason
    assert "needs held_out; vacuous" in check(problem, result)["generalisation: CVND"].reason


def test_theorem_1_holds_under_a_large_weight_and_its_checks_can_fail(monkeypatch):
    X, y = blobs(12, 2)
    problem = objectives.mdml(X, *all_pairs(y), regularizer=CSFN(3.0))
    result = solve(problem)
    names = {"condition number: LDD", "condition number: VND", "imbalance"}
    report = check(problem, result, labels=y)
    assert {report[name].outcome for name in names} == {"passed"}
    means = np.array([X[y == label].mean(axis=0) for label in range(3)])
    learned = pdist(result.metric.transform(means), "sqeuclidean")
    assert report["imbalance"].value == pytest.approx(learned.max() / learned.min())
    monkeypatch.setattr(bounds, "condition_bound", lambda *args: 1.0)
    monkeypatch.setattr(bounds, "imbalance_bound", lambda *args: 1.0)
    assert failures(check(problem, result, labels=y)) == names


def test_theorem_1_does_not_apply_without_its_hypotheses():
    problem, result = solved("CSFN")
    y = wine_rows()[1]
    thin = check(problem, Metric(np.eye(6)[:, :1], [9.0]), dual=result.dual, labels=y)
    for entry, reason in [
        (thin["imbalance"], "does not span"),
        (thin["condition number: VND"], "below 1"),
        (check(problem, result)["imbalance"], "needs labels"),
        (check(problem, result, labels=0 * y)["imbalance"], "two classes"),
    ]:
        assert entry.outcome == "not applicable"
        assert reason in entry.reason
