"""The tiled form of a term on all pairs, held against the form with one array of all pairs."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.sparse

from convexdml import (
    LRSML,
    Problem,
    Term,
    load,
    losses,
    objectives,
    regularizers,
    solve,
    storage,
    verify,
)
from convexdml._base.backend import Backend
from convexdml._problem.problem import place
from convexdml._program.bound_term import as_vector
from convexdml._program.tiled import all_pairs, tiles
from convexdml._program.tiled import placement as tiled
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
    monkeypatch.setattr(tiles, "HOST_ORDER", 11)
    monkeypatch.setattr(tiled, "_MOST_UNTILED", 0)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("least_compiled", [0, np.inf], ids=["compiled", "array code"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_each_operation_equals_that_on_all_pairs(name, least_compiled):
    problem, rng = PROBLEMS[name], np.random.default_rng(0)
    backend = Backend(least_compiled=least_compiled)
    whole, in_tiles = (
        place(problem, backend, in_parts=p).reduction().program for p in (False, True)
    )
    assert len(in_tiles.pairs.tiles) == 15
    factor, noise = rng.normal(size=(whole.order, 3)) / 3, rng.random((45, 45))
    noise *= rng.random((45, 45)) < 0.3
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
            as_vector(program.to_multipliers(smoothed.slopes)[0]),
            program.total(lambda term, t, a: term.total(t * a), program.arguments(factor), slopes),
        ]

    for found, expected in zip(results(in_tiles), results(whole), strict=True):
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
    monkeypatch.setattr(all_pairs, "_WORTH_THREADS", 0)
    assert solve(PROBLEMS["classes"]).objective == alone.objective


@pytest.mark.usefixtures("small_tiles")
def test_a_term_with_its_own_coefficients_stays_whole():
    offsets = np.random.default_rng(0).normal(size=45**2)
    problem = Problem(X, Term(AllSimilarities(45), losses.Hinge(), offset=offsets))
    assert not place(problem).is_in_parts


@pytest.mark.parametrize(
    ("solver", "weights"),
    [("factored", None), ("factored", 1.0 + np.arange(2500) % 3), ("matrix_free", None)],
    ids=["factored", "weighted", "matrix_free"],
)
def test_many_rows_take_less_than_one_array_of_all_pairs(solver, weights):
    rng, y = np.random.default_rng(0), np.arange(2500) % 12
    rows = (np.eye(12)[y] + 0.2 * rng.normal(size=(2500, 12))) / 1.2
    declare = partial(objectives.lrsml, rows, y, alpha=500, sample_weight=weights)
    solve(declare(), solver, max_iter=1)
    tracemalloc.start()
    result = solve(declare(), solver, tol=1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.status == "optimal"
    assert peak < 8 * 2500**2


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("name", ["classes", "weights"])
def test_sparse_and_listed_multipliers_serve_each_other(name):
    problem = PROBLEMS[name]
    in_tiles, listed = solve(problem, "factored"), solve(problem, "linearized_admm")
    assert in_tiles.dual.multipliers[0].shape == (45, 45)
    assert listed.dual.multipliers[0].shape == (45**2,)
    for result, other in ((in_tiles, "linearized_admm"), (listed, "factored")):
        assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-9)
        assert solve(problem, other, warm_start=result, tol=2e-4).n_iter == 0


@pytest.mark.usefixtures("small_tiles")
def test_a_checkpoint_knows_row_weights_as_it_does_their_products(tmp_path):
    (term,), path = PROBLEMS["weights"].terms, tmp_path / "run.checkpoint"
    coefficients = {name: getattr(term, name) for name in ("weight", "scale", "offset")}
    listed = Term(term.comparisons, term.loss, **coefficients)
    solve(replace(PROBLEMS["weights"], terms=[listed]), checkpoint=path)
    assert solve(PROBLEMS["weights"], checkpoint=path, tol=2e-4).n_iter == 0


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_model_file_keeps_sparse_multipliers(tmp_path, class_weight):
    model = LRSML(class_weight=class_weight).fit(X[:40], Y[:40])
    model.save(tmp_path / "model.cdml")
    loaded = load(tmp_path / "model.cdml")
    assert (loaded.result_.dual.multipliers[0] != model.result_.dual.multipliers[0]).nnz == 0
    assert verify(storage.restore_problem(loaded, X[:40]), loaded.result_, reference=False).passed
