"""What users may subclass works everywhere, and what they may not is refused with the reason."""

import inspect
import pickle
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp

from convexdml import (
    MDML,
    CollapseWarning,
    Problem,
    SoftmaxTerm,
    Term,
    losses,
    objectives,
    regularizers,
    solve,
    verify,
)
from convexdml.comparisons import Distances
from convexdml.constraints import EigenvalueBounds
from convexdml.losses import Linear, Loss, SmoothLoss
from convexdml.regularizers import CVND, Frobenius, Regularizer, SpectralRegularizer, Trace
from tests.problems import all_pairs, wine_rows

X, Y = wine_rows()
SIMILAR, DISSIMILAR = all_pairs(Y)


class SquaredHinge(Loss):
    slope_range = (0.0, np.inf)

    def value(self, t):
        return np.maximum(t, 0) ** 2

    def subgradient(self, t):
        return 2 * np.maximum(t, 0)

    def prox(self, t, step):
        return np.where(t > 0, t / (1 + 2 * step), t)

    def conjugate(self, slope):
        return slope**2 / 4

    def to_cvxpy(self, t):
        return cp.square(cp.pos(t))


@dataclass(frozen=True)
class NearMultiple(SpectralRegularizer):
    center: float = 1.0

    is_quadratic = True

    def penalty(self, p):
        return (p - self.center) ** 2

    def slope(self, p):
        return 2 * (p - self.center)

    def inverse_slope(self, g):
        return self.center + g / 2

    def shrink(self, v, t):
        return (v + 2 * t * self.center) / (1 + 2 * t)

    def expression(self, matrix):
        return cp.sum_squares(matrix - self.center * np.eye(matrix.shape[0]))


class SoftMaximum(SmoothLoss):
    """log(1 + sum exp(t)), which couples all arguments."""

    def total(self, t):
        return logsumexp(np.append(t, 0))

    def gradient(self, t):
        return np.exp(t - self.total(t))

    def expression(self, t):
        return cp.log_sum_exp(cp.hstack([t, 0]))


class LargestEntry(Regularizer):
    def value(self, matrix):
        return self.weight * float(np.abs(matrix).max())

    def to_cvxpy(self, matrix):
        return self.weight * cp.max(cp.abs(matrix))

    subgradient = prox = conjugate = None


def with_own_loss(regularizer):
    pull = Term(Distances(SIMILAR), Linear(), weight=1 / len(SIMILAR))
    weight = 1 / len(DISSIMILAR)
    push = Term(Distances(DISSIMILAR), SquaredHinge(), weight=weight, scale=-1, offset=1)
    return Problem(X, [pull, push], regularizer=regularizer)


@pytest.mark.parametrize("regularizer", [Trace(0.05), NearMultiple(0.05, center=0.3)], ids=repr)
@pytest.mark.parametrize(
    ("solver", "tol"),
    [("factored", 1e-6), ("cvxpy", 1e-6), ("linearized_admm", 1e-4), ("prox_ssd", 5e-2)],
)
def test_outside_parts_work_with_every_solver(solver, tol, regularizer):
    problem = pickle.loads(pickle.dumps(with_own_loss(regularizer)))
    result = solve(problem, solver, tol=tol, random_state=0)
    optimum = problem.to_cvxpy()[0].solve(solver="CLARABEL")
    assert result.status == "optimal"
    assert result.lower_bound - 1e-7 <= optimum <= result.objective + 1e-7
    assert verify(problem, result, tol=tol).passed


@pytest.mark.parametrize("regularizer", [Trace(0.05), NearMultiple(0.05, center=0.3)], ids=repr)
@pytest.mark.parametrize("company", ["alone", "hinge", "softmax"])
def test_a_smooth_loss_needs_no_prox_and_no_conjugate(regularizer, company):
    pull, hinge = objectives.mdml(X, SIMILAR, DISSIMILAR).terms
    rows = np.arange(len(X))
    softmax = SoftmaxTerm(rows, rows, (Y[:, None] == Y) & (rows[:, None] != rows), weight=0.01)
    push = Term(Distances(DISSIMILAR), SoftMaximum(), weight=0.5, scale=-1, offset=1)
    others = {"alone": [], "hinge": [hinge], "softmax": [softmax]}[company]
    problem = Problem(X, [pull, push, *others], regularizer=regularizer)
    result, exact = (solve(problem, solver, tol=1e-5) for solver in ("factored", "cvxpy"))
    assert result.status == "optimal"
    assert result.lower_bound <= exact.objective == pytest.approx(result.objective, rel=1e-5)
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-8)
    assert verify(problem, result, tol=1e-5).passed
    assert verify(problem, 1.2 * result.metric.to_dense()).verdict == "failed"
    with pytest.raises(ValueError, match="offers only a gradient"):
        solve(problem, "linearized_admm")


def test_a_coupled_loss_takes_one_weight():
    with pytest.raises(ValueError, match="takes one weight"):
        Term(Distances([[0, 1], [0, 2]]), SoftMaximum(), weight=[1, 2])


def test_a_regularizer_that_says_it_is_quadratic_gets_the_whitened_form():
    result = solve(with_own_loss(NearMultiple(0.05)), "linearized_admm")
    assert (result.status, result.admm.is_whitened) == ("optimal", True)


def test_a_direct_subclass_of_regularizer_is_refused_with_the_reason():
    problem = with_own_loss(LargestEntry(0.1))
    assert problem.value(np.eye(6)) == pytest.approx(with_own_loss(None).value(np.eye(6)) + 0.1)
    for call in (
        lambda: solve(problem),
        lambda: solve(problem, "cvxpy"),
        lambda: verify(problem, np.eye(6)),
        lambda: MDML(regularizer=LargestEntry(0.1)).fit(X, Y),
    ):
        with pytest.raises(ValueError, match=r"LargestEntry.*subclass SpectralRegularizer"):
            call()


def test_a_collapse_can_be_filtered_by_its_class():
    with pytest.warns(CollapseWarning, match="largest useful weight"):
        solve(objectives.mdml(X, SIMILAR, DISSIMILAR, regularizer=Trace(1e3)))
    with pytest.warns(CollapseWarning, match="largest useful weight") as caught:
        MDML(regularizer="trace", weight=1e3).fit(X, Y)
    assert len(caught) == 1


def spoiled(base, member, wrong):
    return type("Spoiled", (base,), {member: wrong})


@pytest.mark.parametrize(
    ("member", "wrong"),
    [
        ("conjugate", lambda self, slope: slope**2 / 2),
        ("conjugate", lambda self, slope: 0 * slope),
        ("subgradient", lambda self, t: np.maximum(t, 0)),
        ("prox", lambda self, t, step: t / (1 + step)),
        ("value", lambda self, t: np.maximum(t, 0) ** 2 - 1),
        ("slope_range", (0.0, 1.0)),
    ],
)
def test_a_wrong_member_of_a_loss_is_named_before_the_solve(member, wrong):
    term = Term(Distances(DISSIMILAR), spoiled(SquaredHinge, member, wrong)(), scale=-1, offset=1)
    problem = Problem(X, [term], regularizer=Trace(0.1))
    for call in (solve, lambda problem: verify(problem, np.eye(6))):
        with pytest.raises(ValueError, match=rf"Spoiled\.{member} disagrees"):
            call(problem)


@pytest.mark.parametrize(
    ("member", "wrong"),
    [
        ("slope", lambda self, p: p - 1),
        ("inverse_slope", lambda self, g: 1 + g),
        ("inverse_slope", lambda self, g: np.minimum(1 + g / 2, 0.03)),
        ("shrink", lambda self, v, t: v / (1 + 2 * t)),
        ("max_slope", 1.0),
    ],
)
def test_a_wrong_member_of_a_regularizer_is_named_before_the_solve(member, wrong):
    with pytest.raises(ValueError, match=rf"Spoiled\.{member} disagrees"):
        solve(with_own_loss(spoiled(NearMultiple, member, wrong)(0.1) + Trace(0.1)))


def test_a_wrong_gradient_is_named_before_the_solve():
    loss = spoiled(SoftMaximum, "gradient", lambda self, t: np.exp(t))()
    with pytest.raises(ValueError, match=r"Spoiled\.gradient disagrees"):
        solve(Problem(X, [Term(Distances(DISSIMILAR), loss)], regularizer=Trace(0.1)))


@pytest.mark.parametrize("module", [losses, regularizers])
def test_our_own_formulas_pass_the_same_checks(module):
    for name in module.__all__:
        if not inspect.isabstract(base := getattr(module, name)):
            part = type("Copy", (base,), {})
            if module is losses:
                problem = Problem(X, [Term(Distances(SIMILAR), part())], regularizer=CVND(1))
            else:
                problem = with_own_loss(part(0.01) + CVND(1))
            assert solve(problem, max_iter=0).n_iter == 0


class Capped(SpectralRegularizer):
    """The squares of eigenvalues that may not exceed 0.03."""

    def penalty(self, p):
        return np.where(p <= 0.03 * (1 + 1e-9), p**2, np.inf)

    def slope(self, p):
        return 2 * p

    def inverse_slope(self, g):
        return np.minimum(g / 2, 0.03)

    def shrink(self, v, t):
        return np.minimum(v / (1 + 2 * t), 0.03)

    def expression(self, matrix):
        return cp.sum_squares(matrix)


def test_a_cap_inside_a_regularizer_is_solved_or_refused_with_the_reason():
    problem = objectives.mdml(X, SIMILAR, DISSIMILAR, regularizer=Capped(0.01))
    declared = replace(
        problem, regularizer=Frobenius(0.01), constraints=[EigenvalueBounds(0, 0.03)]
    )
    result = solve(problem)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve(declared).objective, rel=2e-4)
    with pytest.raises(ValueError, match=r"Declare the cap as constraints\.EigenvalueBounds"):
        solve(problem, "factored")
