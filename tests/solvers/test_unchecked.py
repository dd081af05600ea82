"""Steps with no certificate, and the starts that they give to a solve that has one."""

import math

import numpy as np
import pytest

from convexdml import Problem, SoftmaxTerm, solve, verify
from convexdml._program.softmax import Softmax
from convexdml.regularizers import CVND, Frobenius, Trace
from convexdml.solvers._factored import model as _model
from convexdml.solvers._solve import solve_silently
from tests.problems import blobs

REGULARIZERS = {"cvnd": CVND(1e-2), "elastic net": Trace(1e-2) + Frobenius(1e-4)}
every_regularizer = pytest.mark.parametrize("name", REGULARIZERS)


def declare(regularizer, n_rows=60, n_features=6):
    X, y = blobs(n_rows, n_features)
    rows = np.arange(n_rows)
    targets = (y[:, None] == y) & (rows[:, None] != rows)
    term = SoftmaxTerm(rows, rows, 1.0 * targets, weight=1 / n_rows)
    return Problem(np.c_[X, np.ones(n_rows)], term, regularizer=regularizer)


def rough(problem, n_steps, start=None):
    return solve_silently(problem, max_iter=n_steps, warm_start=start, certify=False).result


@every_regularizer
@pytest.mark.parametrize("n_features", [6, 90])
def test_unchecked_steps_near_the_optimum_and_claim_nothing(name, n_features):
    problem = declare(REGULARIZERS[name], n_features=n_features)
    result = rough(problem, 60)
    assert (result.status, result.n_iter, result.gap) == ("max_iter", 60, math.inf)
    optimum = solve(problem, tol=1e-6).objective
    assert problem.value(result.metric) == pytest.approx(optimum, rel=1e-2)


@every_regularizer
def test_unchecked_steps_take_no_tangent(name, monkeypatch):
    monkeypatch.delattr(Softmax, "tangent")
    problem = declare(REGULARIZERS[name])
    first = rough(problem, 3).metric
    assert problem.value(rough(problem, 3, first).metric) < problem.value(first)


def test_unchecked_steps_end_at_zero_where_the_weight_is_too_large():
    start = rough(declare(REGULARIZERS["elastic net"]), 10).metric
    outcome = solve_silently(
        declare(Trace(1e3) + Frobenius(1.0)), max_iter=3, warm_start=start, certify=False
    )
    assert outcome.result.metric.rank == 0


@every_regularizer
def test_a_solve_from_a_guess_is_certified_with_few_checks(name):
    problem = declare(REGULARIZERS[name], 400, 20)
    cold = solve(problem, tol=1e-4)
    warm = solve(problem, tol=1e-4, warm_start=rough(problem, 15).metric)
    assert warm.status == "optimal"
    assert verify(problem, warm, reference=False).passed
    assert len(warm.history) < len(cold.history)


def test_a_mild_elastic_net_costs_one_decomposition_a_cycle(monkeypatch):
    calls, diagonalize = [], _model._diagonalize
    monkeypatch.setattr(_model, "_diagonalize", lambda *a: calls.append(1) or diagonalize(*a))
    result = solve(declare(REGULARIZERS["elastic net"]))
    assert result.status == "optimal"
    assert len(calls) < len(result.history)
