"""The tiled form of a term on all pairs, held against the form with one array of all pairs."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from convexdml import Problem, Term, losses, objectives, regularizers, solve, verify
from convexdml._problem import tiled_program as _program
from convexdml._problem import tiles as _tiles
from convexdml._problem.problem import place
from convexdml.comparisons import AllSimilarities
from tests.objectives.plain import label_sets
from tests.problems import blobs

X, Y = blobs(45, 5)
WEIGHTS = np.arange(45) % 4
PROBLEMS = {
    "classes": objectives.lrsml(X, Y, alpha=2),
    "label sets": objectives.lrsml(X, label_sets(45), alpha=2, dissimilar_max=-0.1),
    "weights": objectives.lrsml(X, Y, alpha=2, sample_weight=WEIGHTS),
    "sparse": objectives.lrsml(scipy.sparse.csr_array(X * (X > 0)), Y),
    "wide": objectives.bilinear(
        *blobs(45, 60), loss=losses.Logistic(), regularizer=regularizers.CVND(3.0)
    ),
    "no regulariser": objectives.bilinear(X[:, :2], Y, loss=losses.Absolute()),
}


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(_tiles, "_TILE_ORDER", 11)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("name", PROBLEMS)
def test_each_operation_equals_that_on_all_pairs(name):
    problem, rng = PROBLEMS[name], np.random.default_rng(0)
    whole, tiled = (place(problem, in_parts=parts).reduction().program for parts in (False, True))
    assert len(tiled.terms) == 15
    factor, noise = rng.normal(size=(whole.order, 3)) / 3, rng.random((45, 45))
    multipliers = [problem.terms[0].weight * (noise + noise.T).ravel() / 2]

    def results(program):
        slopes = program.to_slopes(multipliers)
        smoothed = program.smoothed(factor, slopes, 2.0)
        curvature = sum(
            weights @ np.sum((left @ factor) * (right @ factor), axis=1) ** 2
            for left, right, weights in program.curved(slopes)
        )
        return [
            *(program.loss(factor), program.total_weight, program.argument_unit, curvature),
            *(sum(smoothed.totals), smoothed.half_gradient, program.response(factor)),
            *(program.adjoint(slopes), program.pull_back(slopes, factor), program.spread(slopes)),
            program.to_multipliers(smoothed.slopes)[0],
            program.to_multipliers(program.arguments(factor))[0],
        ]

    for found, expected in zip(results(tiled), results(whole), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("name", [name for name in PROBLEMS if name != "no regulariser"])
def test_the_answer_is_certified_on_all_pairs(name):
    problem = PROBLEMS[name]
    result = solve(problem, "factored")
    assert result.status == "optimal"
    assert result.objective == pytest.approx(problem.value(result.metric), rel=1e-12)
    assert verify(problem, result, reference=False).passed
    assert solve(problem, warm_start=result, tol=2e-4).n_iter == 0


@pytest.mark.usefixtures("small_tiles")
def test_threads_do_not_change_the_answer(monkeypatch):
    alone = solve(PROBLEMS["classes"])
    monkeypatch.setattr(_program, "_WORTH_THREADS", 0)
    assert solve(PROBLEMS["classes"]).objective == alone.objective


@pytest.mark.usefixtures("small_tiles")
def test_a_term_that_is_not_symmetric_stays_whole():
    offsets = np.random.default_rng(0).normal(size=45**2)
    problem = Problem(X, Term(AllSimilarities(45), losses.Hinge(), offset=offsets))
    assert not place(problem).is_in_parts


def test_many_rows_take_few_arrays_of_all_pairs():
    problem = objectives.lrsml(*blobs(1500, 5), alpha=100)
    tracemalloc.start()
    solve(problem, max_iter=12)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7 * 8 * 1500**2
