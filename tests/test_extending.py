"""What users may subclass works everywhere, and what they may not is refused with the reason."""

import pickle
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp

from convexdml import MDML, CollapseWarning, Problem, SoftmaxTerm, Term, objectives, solve, verify
from convexdml.comparisons import Distances
from convexdml.losses import Linear, Loss, SmoothLoss
from convexdml.regularizers import Regularizer, SpectralRegularizer, Trace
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
