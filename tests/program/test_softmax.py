import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import rel_entr, softmax

from convexdml import Dual, Metric, Problem, SoftmaxTerm, objectives, solve, verify
from convexdml._program import log_sum_exp
from convexdml._program.softmax import Softmax
from convexdml.regularizers import CVND, L21, Trace
from tests.problems import blobs

X, y = blobs(15, 5)
ROWS = np.arange(15)
every_kind = pytest.mark.parametrize(
    "kind", ["distance-all", "distance-listed", "similarity-all", "similarity-listed"]
)


def declare(kind):
    score, layout = kind.split("-")
    rng = np.random.default_rng(1)
    # The lists hold repeats, and are padded with the anchor.
    listed = np.column_stack([(ROWS + 3) % 15, rng.integers(15, size=(15, 4)), ROWS])
    candidates = ROWS if layout == "all" else listed
    is_target = (y[:, None] == y[candidates]) & (ROWS[:, None] != candidates)
    targets = is_target * rng.uniform(1, 3, is_target.shape)
    return SoftmaxTerm(ROWS, candidates, targets, score=score, weight=rng.random(15) / 7, scale=3)


def by_definition(term, M):
    total, declared = 0.0, term.comparisons
    for i, candidates in enumerate(declared.all_candidates):
        others = candidates != i
        rows = X[candidates[others]]
        z = rows - X[i]
        scores = -np.sum(z @ M * z, axis=1) if term.score == "distance" else rows @ M @ X[i]
        targets = declared.targets.toarray()[i, others]
        total += term.weight[i] * rel_entr(targets, softmax(term.scale * scores)).sum()
    return total


@every_kind
@pytest.mark.parametrize("rank", [1, 5])
def test_the_value_and_its_gradient_follow_the_definition(monkeypatch, kind, rank):
    monkeypatch.setattr(log_sum_exp, "_SCORES_AT_A_TIME", 64)
    term, rng = declare(kind), np.random.default_rng(0)
    factor, move = rng.normal(size=(2, 5, rank))
    value, half_gradient = Softmax.of(X, [term]).at_factor(factor)
    expected = by_definition(term, factor @ factor.T)
    assert_allclose([value, Problem(X, [term]).value(factor @ factor.T)], expected, rtol=1e-12)
    up, down = (by_definition(term, F @ F.T) for F in (factor + 1e-6 * move, factor - 1e-6 * move))
    assert 2 * np.vdot(half_gradient, move) == pytest.approx((up - down) / 2e-6, rel=1e-6)


@every_kind
@pytest.mark.parametrize("regularizer", [CVND(0.01), Trace(0.01), L21(0.01)], ids=repr)
@pytest.mark.parametrize("is_mixed", [False, True])
def test_factored_agrees_with_cvxpy_and_verifies(kind, regularizer, is_mixed):
    hinges = objectives.mdml(X, [[0, 3], [1, 4]], [[0, 1], [2, 3]]).terms if is_mixed else ()
    problem = Problem(X, [declare(kind), *hinges], regularizer=regularizer)
    result, exact = solve(problem, "factored", tol=1e-7), solve(problem, "cvxpy", tol=1e-7)
    assert result.status == "optimal"
    assert abs(result.objective - exact.objective) <= 1e-6 * (exact.objective - problem.floor)
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-9)
    assert verify(problem, result, tol=1e-7, reference=False).passed


@every_kind
def test_verify_rejects_near_misses_and_false_duals(kind):
    problem = Problem(X, [declare(kind)], regularizer=CVND(0.01))
    result = solve(problem, tol=1e-8)
    near = Metric(result.metric.basis, 1.1 * result.metric.eigenvalues)
    assert 1e-4 < problem.gap(problem.value(near), result.lower_bound) < 2e-2
    assert verify(problem, result.metric.to_dense(), reference=False).passed
    assert verify(problem, near, reference=False).verdict == "failed"
    for dual in (
        replace(result.dual, tangent_point=near),
        replace(result.dual, tangent_point=None),
        replace(result.dual, multipliers=(result.dual.multipliers[0] / 2,)),
    ):
        report = verify(problem, replace(result, dual=dual), reference=False)
        assert report["claimed bound"].outcome == "failed"
        assert problem.dual_value(dual) < result.lower_bound
        assert (
            verify(problem, result, dual=dual, reference=False)["claimed bound"].outcome == "passed"
        )


@every_kind
def test_any_dual_point_gives_a_true_bound(kind):
    problem, rng = Problem(X, [declare(kind)], regularizer=Trace(0.05)), np.random.default_rng(0)
    result = solve(problem, tol=1e-8)
    for size in (0.01, 1, 30):
        point = Metric(result.metric.basis, size * result.metric.eigenvalues)
        dual = Dual((rng.normal(0.1, 0.1, size=15),), tangent_point=point)
        assert problem.dual_value(dual) <= result.objective
        assert (
            verify(problem, result.metric, dual=dual, reference=False).lower_bound
            <= result.objective
        )


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_wide_rows_with_a_prior_are_reduced_and_certified(form):
    rows = form(blobs(15, 40)[0])
    prior = np.diag(np.linspace(0.5, 2, 40))
    problem = Problem(rows, [declare("distance-all")], regularizer=CVND(0.01), prior=prior)
    result = pickle.loads(pickle.dumps(solve(problem)))
    assert verify(pickle.loads(pickle.dumps(problem)), result).passed


def test_a_checkpoint_resumes(tmp_path):
    problem = Problem(X, [declare("distance-all")], regularizer=CVND(0.01))
    solve(problem, tol=1e-8, checkpoint=tmp_path / "run")
    assert solve(problem, checkpoint=tmp_path / "run").n_iter == 0


def test_no_array_holds_all_scores(monkeypatch):
    monkeypatch.setattr(log_sum_exp, "_SCORES_AT_A_TIME", 2**14)
    rows, anchors = blobs(3000, 4)[0], np.arange(1500)
    term = SoftmaxTerm(anchors, 1500 + anchors, scipy.sparse.eye_array(1500), weight=1e-3)
    problem = Problem(rows, [term], regularizer=CVND(0.1))
    # The first solve loads the compiler.
    solve(problem, max_iter=2)
    tracemalloc.start()
    solve(problem, max_iter=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500**2


@pytest.mark.parametrize("solver", ["prox_ssd", "linearized_admm"])
def test_a_solver_that_cannot_take_it_says_why(solver):
    with pytest.raises(ValueError, match="offers only a gradient; use factored"):
        solve(Problem(X, [declare("distance-all")], regularizer=CVND(0.1)), solver)


@pytest.mark.parametrize(
    ("anchors", "candidates", "targets", "message"),
    [
        ([[0]], [1, 2], [[1, 0]], "anchors must be a vector"),
        ([0], [[1], [2]], [[1]], r"candidates must have shape \(k,\) or \(1, k\)"),
        ([0], [1, 2], [[1]], "a column for each candidate"),
        ([0], [1, 2], [[1, -1]], "negative weight"),
        ([0], [1, 2], [[0, 0]], "no positive weight"),
        ([0], [0, 2], [[1, 1]], "its own target"),
        ([0], [1, 2], [[1, np.nan]], "NaN"),
        ([0], [1, 15], [[1, 0]], "out of range for 15 rows"),
    ],
)
def test_a_bad_declaration_names_its_fault(anchors, candidates, targets, message):
    with pytest.raises(ValueError, match=message):
        Problem(X, [SoftmaxTerm(anchors, candidates, targets)])
