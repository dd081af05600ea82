"""No feasible point may beat an "optimal" or "passed" one by more than tol of its objective."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

from convexdml import Dual, Problem, Term, objectives, sampling, solve, verify
from convexdml.comparisons import Distances
from convexdml.losses import Absolute, Hinge, Linear, Squared
from convexdml.regularizers import CSFN
from tests.problems import all_pairs

WIDE, CLASSES = np.random.default_rng(0).normal(size=(12, 30)), np.arange(12) % 3


def wine(regularizer):
    X, y = load_wine(return_X_y=True)
    X = ((X - X.mean(axis=0)) / X.std(axis=0))[:, :6]
    pairs = sampling.sample_pairs(y, 200, 200, random_state=0)
    return objectives.mdml(X, *pairs, regularizer=regularizer)


def constrained(problem, form, size):
    """Ask for d(0, 177) >= 1, which the optimum meets anyway."""
    apart, (pull, push) = Distances([[0, 177]]), problem.terms
    if form == "weight":
        terms = [pull, push, Term(apart, Hinge(), weight=size, scale=-1, offset=1)]
    elif form == "scale":
        terms = [pull, push, Term(apart, Hinge(), scale=-size, offset=size)]
    else:
        pairs = np.vstack([push.comparisons.pairs, apart.pairs])
        weights = np.append(np.full(len(pairs) - 1, push.weight), size)
        terms = [pull, replace(push, comparisons=Distances(pairs), weight=weights)]
    return replace(problem, terms=terms)


@pytest.mark.parametrize("regularizer", [CSFN(0.01), None])
@pytest.mark.parametrize("form", ["weight", "scale", "within a term"])
@pytest.mark.parametrize("size", [1e8, 1e12])
def test_a_heavy_term_that_is_met_loosens_nothing(regularizer, form, size):
    free = solve(wine(regularizer), tol=1e-7)
    problem = constrained(wine(regularizer), form, size)
    assert problem.value(free.metric) == pytest.approx(free.objective)
    assert not verify(problem, np.eye(6), dual=solve(problem, max_iter=0).dual).passed
    assert problem.gap(problem.value(np.eye(6)), free.lower_bound) > 0.5
    result = solve(problem, "factored", max_iter=1000)
    is_right = result.objective - free.objective <= 1e-4 * (result.objective - problem.floor)
    assert is_right or result.status != "optimal"
    assert is_right or not verify(problem, result, reference=False).passed


@pytest.mark.parametrize("size", [1e8, 1e10, 1e12])
def test_a_hard_constraint_is_solved_and_the_identity_fails(size):
    problem = constrained(wine(CSFN(0.01)), "weight", size)
    result = solve(problem)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve(wine(CSFN(0.01))).objective, rel=2e-4)
    assert verify(problem, np.eye(6), reference=False).verdict == "failed"


def test_a_tiny_weight_gives_only_an_absolute_bound_and_says_so():
    problem = objectives.lrsml(WIDE, CLASSES, alpha=1e-12)
    result = solve(problem, "factored", max_iter=200)
    better = 1.001 * solve(objectives.lrsml(WIDE, CLASSES, alpha=1e-2), tol=1e-8).objective * 1e-10
    assert result.lower_bound < better < result.objective < 1e-9
    assert result.status == "max_iter"
    assert "Only an absolute bound was reached" in result.message
    assert not verify(problem, result, reference=False).passed


def test_itml_with_nearly_hard_constraints_is_optimal_only_at_the_optimum():
    soft, hard = (objectives.itml(WIDE, *all_pairs(CLASSES), gamma=g) for g in (1e6, 1e10))
    result, lower = solve(hard), solve(soft).lower_bound
    assert result.status == "optimal"
    assert result.objective - lower <= 1e-3 * (result.objective - hard.floor)


SEPARABLE = {
    "mdml": objectives.mdml(WIDE, *all_pairs(CLASSES), regularizer=None),
    "mmc": objectives.mmc(WIDE, *all_pairs(CLASSES)),
    "lrsml": objectives.lrsml(WIDE, CLASSES, alpha=0),
    "at rest": Problem(
        WIDE, [Term(Distances([[0, 1]]), Hinge(), scale=-1, offset=1)], regularizer=CSFN(1)
    ),
}


@pytest.mark.parametrize("solver", ["factored", "cvxpy", "linearized_admm"])
@pytest.mark.parametrize("name", SEPARABLE)
def test_an_optimum_on_the_floor_is_reached_and_certified(name, solver):
    problem = SEPARABLE[name]
    result = solve(problem, solver)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(problem.floor, abs=1e-13)
    assert verify(problem, result, reference=False).passed


@pytest.mark.parametrize("loss", [Squared(), Absolute()])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_measured_distances_are_fitted_with_no_regulariser(loss, noise):
    rng = np.random.default_rng(0)
    X, pairs = rng.normal(size=(200, 5)), np.arange(200).reshape(100, 2)
    mapped = (X[pairs[:, 0]] - X[pairs[:, 1]]) @ rng.normal(size=(5, 5))
    measured = np.sum(mapped**2, axis=1) * (1 + noise * rng.normal(size=100))
    problem = Problem(X, [Term(Distances(pairs), loss, offset=-measured)])
    result = solve(problem, "factored", tol=1e-6)
    assert result.status == "optimal"
    assert verify(problem, result, tol=1e-6).passed


@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize(("n_conflicts", "unit"), [(30, 1), (0, 1e6), (30, 1e6)])
def test_itml_takes_conflicting_pairs_and_uneven_columns(load, n_conflicts, unit):
    X, y = load(return_X_y=True)
    X[:, 0] *= unit
    near, far = sampling.sample_pairs(y, 100, 100, random_state=0)
    problem = objectives.itml(X, np.r_[near, far[:n_conflicts]], np.r_[far, near[:n_conflicts]])
    result = solve(problem, "factored", max_iter=500)
    assert result.status == "optimal"
    assert verify(problem, result, reference=False).passed


@pytest.mark.parametrize("lightness", [1e-6, 1e-13, 1e-20])
def test_a_direction_that_only_a_light_term_sees_is_not_overlooked(lightness):
    rows = np.random.default_rng(0).normal(size=(3, 2))
    pull = Term(Distances([[0, 1]]), Linear())
    push = Term(Distances([[0, 2]]), Hinge(), weight=lightness, scale=-1, offset=1)
    # The optimum is zero, and M = 0 misses it by all of the light term.
    problem, slopes = Problem(rows, [pull, push]), Dual((np.ones(1), np.full(1, lightness)))
    assert problem.dual_value(slopes) <= 1e-4 * lightness
    assert not verify(problem, np.zeros((2, 2)), dual=slopes, reference=False).passed


def test_the_rounding_of_a_heavy_term_does_not_widen_what_passes():
    problem = constrained(wine(CSFN(0.01)), "weight", 1e12)
    result = solve(wine(CSFN(0.01)), tol=1e-7)
    on_kink = result.metric.to_dense() / result.metric.distance(*problem.X[[[0], [177]]]) ** 2
    assert verify(problem, on_kink * (1 + 1e-15), max_time=0)["duality gap"].threshold < 1.01e-4
