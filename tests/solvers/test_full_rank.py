"""Large problems whose regulariser keeps a full rank: their start, their rank and their end."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

from convexdml import objectives, solve, verify
from convexdml._base.backend import Backend
from convexdml._base.linalg import Spectrum
from convexdml._problem.problem import place
from convexdml.regularizers import CLDD, CSFN, CVND
from convexdml.sampling import sample_pairs
from convexdml.solvers._driver.incumbent import Incumbent
from convexdml.solvers._factored.finish import Finish
from convexdml.solvers._factored.lagrangian import Lagrangian, to_candidate
from convexdml.solvers._factored.model import CurvatureModel
from convexdml.solvers._factored.rank import new_columns, starting_sample


def mdml(n_rows, n_pairs, regularizer, n_features=60, seed=0, convert=np.asarray):
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    X = (0.3 * rng.normal(size=(3, n_features))[y] + rng.normal(size=(n_rows, n_features))) / 8
    pairs = sample_pairs(y, n_pairs, n_pairs, random_state=seed)
    return objectives.mdml(convert(X), *pairs, regularizer=regularizer)


def program_of(problem):
    return place(problem, Backend.of(problem.X), in_parts=False).reduction(reduce=False).program


def test_a_sample_estimates_the_loss_though_the_classes_take_turns():
    program = program_of(mdml(3600, 30_000, CVND(1e-3)))
    sample, factor = starting_sample(program), 0.6 * np.eye(60)
    assert sample.n_rows == pytest.approx(1200, abs=2)
    assert sample.loss(factor) == pytest.approx(program.loss(factor), rel=0.1)


@pytest.mark.parametrize(("n_rows", "n_pairs"), [(2000, 30_000), (3600, 3000)])
def test_too_few_rows_or_pairs_are_not_sampled(n_rows, n_pairs):
    assert starting_sample(program_of(mdml(n_rows, n_pairs, CVND(1e-3)))) is None


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("max_iter", [2, None])
def test_a_run_from_a_sample_answers_for_all_pairs(max_iter, convert):
    problem = mdml(3600, 30_000, CVND(1e-3), convert=convert)
    result = solve(problem, "factored", max_iter=max_iter)
    assert result.status == ("max_iter" if max_iter else "optimal")
    assert result.objective == pytest.approx(problem.value(result.metric), rel=1e-10)
    assert result.lower_bound == pytest.approx(problem.dual_value(result.dual), rel=1e-9)
    assert verify(problem, result, reference=False).passed == (max_iter is None)


@pytest.mark.parametrize("regularizer", [CSFN(0.1), CVND(0.1), CLDD(0.1)])
def test_the_estimated_gap_is_that_of_a_check(regularizer):
    problem = mdml(300, 1000, regularizer, n_features=8)
    placement = place(problem, Backend.of(problem.X), in_parts=False)
    reduction = placement.reduction(reduce=False)
    lagrangian = Lagrangian(reduction.program, reduction.program.zero_slopes(), 3.0)
    point = lagrangian(np.linalg.cholesky(solve(problem).metric.to_dense()))
    check = Incumbent(placement, reduction).offer(to_candidate(point.factor, point.slopes))
    estimate = lagrangian.complementarity(point) + lagrangian.dual_residual(point)
    assert estimate == pytest.approx(check.candidate_gap, abs=1e-10)


@pytest.mark.parametrize("regularizer", [CSFN(1e-3), CVND(1e-3), CLDD(1e-3)])
def test_the_only_check_comes_when_the_estimate_says_that_it_will_pass(regularizer, monkeypatch):
    verdicts, is_reached = [], Finish.is_reached

    def record(*arguments):
        verdicts.append(is_reached(*arguments))
        return verdicts[-1]

    monkeypatch.setattr(Finish, "is_reached", record)
    result = solve(mdml(3600, 30_000, regularizer))
    assert result.status == "optimal"
    assert verdicts.index(True) == len(verdicts) - 1
    assert len(result.history) == 2


def test_a_missing_direction_is_added_though_the_data_sees_it_as_a_held_one():
    scatter, gradient = np.array([[1.0, 0.99], [0.99, 1.0]]), np.diag([2.0, -1.0])
    descent = Spectrum(*scipy.linalg.eigh(gradient, scatter))
    model = CurvatureModel(gradient, scatter, descent, abs(descent.values), descent.vectors, 1.0)
    held = Spectrum(np.ones(1), np.eye(2)[:, :1])
    (column,) = new_columns(held, model, CSFN(1.0), 1.0, 0.0).T
    assert column @ gradient @ column < 0
