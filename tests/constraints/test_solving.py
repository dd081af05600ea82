import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from convexdml import Metric, Problem, SoftmaxTerm, objectives, solve, verify
from convexdml._program.in_blocks import BlockProgram
from convexdml.comparisons import Triplets
from convexdml.constraints import (
    BlockDiagonal,
    ComparisonBounds,
    Diagonal,
    EigenvalueBounds,
    LinearBound,
    TraceBound,
)
from convexdml.regularizers import CVND, L1, L21, LogDet, Trace
from convexdml.sampling import sample_pairs
from tests.constraints.cases import (
    DISSIMILAR,
    KNOWN,
    SIMILAR,
    TOGETHER,
    X,
    Y,
    distances,
    entry,
    wine,
)
from tests.problems import blobs

ROWS = np.arange(len(X))


def assert_agrees_with_cvxpy(problem, tol=1e-5):
    result, exact = solve(problem, "factored", tol=tol), solve(problem, "cvxpy", tol=tol)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(exact.objective, rel=tol)
    assert problem.value(result.metric) == pytest.approx(result.objective, rel=1e-12)
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-7)
    assert verify(problem, result, tol=tol, reference=False).passed
    return result


@pytest.mark.parametrize("solver", ["factored", "cvxpy"])
@pytest.mark.parametrize("name", KNOWN)
def test_known_optima(name, solver):
    constraint, optimum = KNOWN[name]
    result = solve(problem := wine(constraint), solver, tol=1e-7)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, abs=1e-7)
    assert verify(problem, result, tol=1e-7, reference=False).passed


@pytest.mark.parametrize("name", KNOWN)
def test_verify_passes_the_cvxpy_forms_matrix_and_fails_the_free_optimum(name):
    constraint, optimum = KNOWN[name]
    form, matrix = (problem := wine(constraint)).to_cvxpy()
    assert form.solve(solver="CLARABEL") == pytest.approx(optimum, abs=1e-7)
    assert verify(problem, matrix.value, reference=False).passed
    free = solve(wine())
    assert problem.value(free.metric) == np.inf
    for answer in (free, free.metric.to_dense()):
        report = verify(problem, answer, reference=False)
        assert report[f"constraints[0]: {type(constraint).__name__}"].outcome == "failed"
        assert report.verdict == "failed"


@pytest.mark.parametrize("solver", ["linearized_admm", "prox_ssd"])
def test_the_papers_solvers_take_bounds_on_the_spectrum_and_refuse_the_rest(solver):
    for name, (constraint, optimum) in KNOWN.items():
        if name in ("trace", "eigenvalues"):
            result = solve(wine(constraint), solver, tol=1e-3, random_state=0)
            assert result.status == "optimal"
            assert result.lower_bound <= optimum <= result.objective
        else:
            with pytest.raises(ValueError, match=f"cannot include {type(constraint).__name__}"):
                solve(wine(constraint), solver)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"regularizer": "Trace"},
        {"regularizer": "none"},
        {"regularizer": "L21"},
        {"regularizer": "CLDD", "prior": np.eye(6) + 0.3},
        {"X": scipy.sparse.csr_array(X)},
    ],
    ids=str,
)
def test_constraints_combine(changes):
    M = assert_agrees_with_cvxpy(wine(*TOGETHER, **changes)).metric.to_dense()
    values, differences = np.linalg.eigvalsh(M), X[DISSIMILAR[:10, 0]] - X[DISSIMILAR[:10, 1]]
    assert 0.01 - 1e-12 <= values[0] <= values[-1] <= 0.4 + 1e-12
    assert M[0, 1] == M[2, 3] == 0
    assert M[0, 2] == pytest.approx(0.02, rel=1e-6)
    assert np.sum(differences @ M * differences, axis=1).min() >= 2 * (1 - 1e-6)


OBJECTIVES = {
    "lmnn": lambda c: objectives.lmnn(X, Y, regularizer=Trace(0.1), constraints=c),
    "lrsml": lambda c: objectives.lrsml(X / 3, Y, constraints=c),
    "itml": lambda c: objectives.itml(X, SIMILAR[::3], DISSIMILAR[::5], constraints=c),
    "mmc": lambda c: objectives.mmc(X, SIMILAR, DISSIMILAR, spread=100, constraints=c),
    "softmax": lambda c: Problem(
        X,
        [SoftmaxTerm(ROWS, ROWS, (Y[:, None] == Y) & (ROWS[:, None] != ROWS), weight=0.03)],
        regularizer=Trace(0.01),
        constraints=c,
    ),
}


@pytest.mark.parametrize("name", ["eigenvalues", "diagonal", "blocks", "distances"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_kind_of_term_takes_constraints(objective, name):
    assert_agrees_with_cvxpy(OBJECTIVES[objective]([KNOWN[name][0]]), tol=1e-4)


def test_mmc_keeps_its_own_constraint_beside_others():
    M = solve(OBJECTIVES["mmc"]([TraceBound(0.06)])).metric
    assert M.distance(X[DISSIMILAR[:, 0]], X[DISSIMILAR[:, 1]]).sum() >= 100 * (1 - 1e-3)
    with pytest.raises(ValueError, match="lower spread"):
        OBJECTIVES["mmc"]([TraceBound(1e-4)])


def test_a_problem_may_have_constraints_and_no_terms():
    hard = [distances(DISSIMILAR, lower=1)]
    assert_agrees_with_cvxpy(Problem(X, [], regularizer=Trace(1), constraints=hard))


@pytest.mark.parametrize("regularizer", [CVND(0.01), LogDet(0.01), Trace(0.01)], ids=repr)
@pytest.mark.parametrize("constraint", [TraceBound(1.0), EigenvalueBounds(0.05, 0.2)], ids=repr)
def test_bounds_on_the_spectrum_keep_the_reduction(constraint, regularizer):
    rows, y = blobs(6, 10)
    pairs = sample_pairs(y, 3, 12, random_state=0)
    problem = objectives.mdml(3 * rows, *pairs, regularizer=regularizer, constraints=[constraint])
    assert len(assert_agrees_with_cvxpy(problem).metric.eigenvalues) <= 6


def test_the_floor_is_the_least_regularizer_within_the_bounds():
    p = 0.1 / 6
    assert wine(TraceBound(0.1)).floor == pytest.approx(0.06 * ((p - 1) ** 2 + p))
    assert wine(EigenvalueBounds(2.0), regularizer="L1").floor == pytest.approx(0.12)


@pytest.mark.parametrize(
    "declare",
    [
        TraceBound,
        lambda b: EigenvalueBounds(upper=b),
        lambda b: EigenvalueBounds(lower=b),
        lambda b: LinearBound(entry(0, 0), upper=b),
        lambda b: distances(DISSIMILAR[:1], lower=100 * b),
    ],
)
def test_a_multiplier_is_how_fast_the_optimum_falls_as_its_bound_rises(declare):
    low, middle, high = (solve(wine(declare(b)), tol=1e-9) for b in (0.0499, 0.05, 0.0501))
    (multipliers,) = middle.dual.constraints
    per_unit = 100 if hasattr(declare(1), "comparisons") else 1
    slope = (low.objective - high.objective) / (0.0002 * per_unit)
    assert abs(slope) > 1e-4
    assert multipliers.sum() == pytest.approx(slope, rel=0.01)


def test_a_bound_that_does_not_bind_has_no_multiplier():
    result = solve(
        wine(TraceBound(100), distances(DISSIMILAR[:3], upper=1e3), EigenvalueBounds(0, 50))
    )
    assert result.objective == pytest.approx(solve(wine()).objective, rel=1e-4)
    assert not np.concatenate(result.dual.constraints).any()


@pytest.mark.parametrize("regularizer", [Trace(1e-3), CVND(1e-4) + L1(1e-4), L21(1e-3)], ids=repr)
def test_a_diagonal_on_sparse_rows_holds_no_square_array(regularizer):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    rows = scipy.sparse.random_array((200, 20_000), density=1e-3, rng=rng, format="lil")
    rows[:, 7] = y[:, None]
    pairs = sample_pairs(y, 300, 300, random_state=0)
    problem = objectives.mdml(
        rows.tocsr(), *pairs, regularizer=regularizer, constraints=[Diagonal()]
    )
    tracemalloc.start()
    result = solve(problem, tol=1e-3)
    assert verify(problem, result, tol=1e-3).passed
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.status == "optimal"
    assert result.metric.diagonal().argmax() == 7
    assert peak < 30e6


def test_a_diagonal_leaves_out_the_pairs_that_are_far_from_their_margin(monkeypatch):
    kept, select = [], BlockProgram.select
    monkeypatch.setattr(
        BlockProgram,
        "select",
        lambda self, masks: kept.append(masks[0].mean()) or select(self, masks),
    )
    rows, y = blobs(400, 128)
    pairs = sample_pairs(y, 2000, 15_000, random_state=0)
    problem = objectives.mdml(rows, *pairs, regularizer=Trace(0.01), constraints=[Diagonal()])
    assert verify(problem, solve(problem, "factored"), reference=False).passed
    assert 0 < min(kept) < 0.4


def test_blocks_cost_their_own_decompositions(monkeypatch):
    orders, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda a: orders.append(a.shape[-1]) or eigh(a))
    rows, y = blobs(200, 60)
    pairs, groups = sample_pairs(y, 500, 500, random_state=0), np.arange(60) % 12
    problem = objectives.mdml(
        rows, *pairs, regularizer=CVND(0.01), constraints=[BlockDiagonal(groups)]
    )
    assert solve(problem, tol=1e-3).status == "optimal"
    assert max(orders) == 5


@pytest.mark.parametrize("name", KNOWN)
def test_a_checkpoint_holds_the_constraints(name, tmp_path):
    problem, path = wine(KNOWN[name][0]), tmp_path / "run"
    solve(problem, tol=1e-5, checkpoint=path)
    assert solve(problem, checkpoint=path).n_iter == 0
    with pytest.raises(ValueError, match="another problem"):
        solve(replace(problem, constraints=[EigenvalueBounds(0.001)]), checkpoint=path)


def test_a_diagonal_metric_is_its_dense_matrix():
    weights = np.array([0.5, 0, 2, 1, 0, 3])
    metric, dense = Metric.from_diagonal(weights), Metric.from_dense(np.diag(weights))
    assert metric.rank == 4
    assert_allclose(metric.to_dense(), np.diag(weights))
    assert_allclose([metric.diagonal(), dense.diagonal()], [weights, weights])
    assert_allclose(abs(metric.transform(scipy.sparse.csr_array(X))), abs(dense.transform(X)))
    for rows in (X, scipy.sparse.csr_array(X)):
        assert_allclose(metric.distance(rows[:5], X[5:10]), dense.distance(X[:5], X[5:10]))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: TraceBound(0), "upper must be positive"),
        (lambda: EigenvalueBounds(2, 1), "lower = 2 is above upper = 1"),
        (lambda: distances(SIMILAR), "needs a lower or an upper bound"),
        (lambda: distances(SIMILAR[:2], lower=[1, 3], upper=2), "at comparison 1"),
        (lambda: distances(SIMILAR[:2], lower=[1, 2, 3]), "one for each of the 2"),
        (lambda: distances(SIMILAR, lower=np.nan), "lower must be finite"),
        (lambda: LinearBound(np.ones((2, 3)), 0), "A must be square"),
        (lambda: BlockDiagonal([[0, 1], [2, 3]]), "a group for each feature"),
        (lambda: wine(BlockDiagonal([0, 1])), "2 names, but X has 6 features"),
        (lambda: wine(LinearBound(np.eye(2), 0)), "but X has 6 features"),
        (lambda: wine(distances([[0, 99]], lower=1)), "99"),
        (lambda: wine(Diagonal), "objects from convexdml.constraints"),
    ],
)
def test_a_bad_declaration_names_its_fault(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()


@pytest.mark.parametrize("bounds", [(0, 0.03), (1e-4, np.inf), (1e-4, 0.03)])
def test_bounds_on_the_eigenvalues_cost_few_steps_on_ill_conditioned_rows(bounds):
    rows, y = load_breast_cancer(return_X_y=True)
    pairs, box = sample_pairs(y, 500, 500, random_state=0), EigenvalueBounds(*bounds)
    problem = objectives.mdml(scale(rows), *pairs, regularizer=Trace(0.01), constraints=[box])
    assert solve(problem, "factored", max_iter=150).status == "optimal"


def test_a_bound_of_zero_is_not_lost_among_features_of_very_different_sizes():
    units = np.array([1e4, 1e4, 1, 1, 1e-4, 1e-4])
    free = solve(wine(regularizer="none")).metric.to_dense() / np.outer(units, units)
    triplets = Triplets(np.c_[SIMILAR[:40], DISSIMILAR[:40, 1]])
    for constraint in (
        LinearBound(entry(0, 1), 0, 0),
        ComparisonBounds(triplets, lower=0),
        BlockDiagonal([0, 1, 1, 1, 1, 1]),
    ):
        problem = wine(constraint, regularizer="none", X=X * units)
        assert problem.value(free) == np.inf
        assert verify(problem, free, reference=False).verdict == "failed"
