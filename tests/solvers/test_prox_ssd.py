from functools import partial

import numpy as np
import pytest
import scipy.sparse

from convexdml import Problem, Term, comparisons, losses, objectives, regularizers, solve
from convexdml._base.linalg import Spectrum
from convexdml._problem.problem import place
from convexdml._program.program import Program
from convexdml.solvers import ProxSSD
from convexdml.solvers._driver.steps import Start
from convexdml.solvers._prox_ssd.minibatches import Minibatches
from tests.problems import (
    LRSML_OPTIMA,
    MDML_OPTIMA,
    SPECTRAL,
    all_pairs,
    digits_lrsml,
    regularizer,
    wine_mdml,
    wine_rows,
)

X, Y = wine_rows()
SIMILAR, DISSIMILAR = all_pairs(Y)
ssd = partial(solve, solver="prox_ssd", random_state=0)
PRINTED = ProxSSD(form="printed")


@pytest.fixture(params=[ProxSSD(), PRINTED], ids=["auto", "printed"])
def either(request):
    return partial(ssd, solver=request.param)


def mdml(rows, name, weight=0.01):
    return objectives.mdml(rows, SIMILAR, DISSIMILAR, regularizer=regularizer(name, weight))


def steps_of(solver, problem):
    start = Start(None, None, 1e-4, None, np.random.default_rng(0))
    return solver.steps(place(problem).reduction().program, start)


def assert_same(result, expected):
    assert result.objective == pytest.approx(expected.objective, rel=1e-8)
    assert result.lower_bound == pytest.approx(expected.lower_bound, rel=1e-8)


@pytest.mark.parametrize("name", SPECTRAL)
def test_mdml_optima(either, name):
    result = either(wine_mdml(name), tol=1e-3)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(MDML_OPTIMA[name], rel=1e-3)
    assert result.lower_bound <= MDML_OPTIMA[name] * (1 + 1e-6)


def test_lrsml(either):
    result = either(digits_lrsml(1.0), tol=0.05)
    assert result.status == "optimal"
    assert result.lower_bound <= LRSML_OPTIMA[1.0] <= result.objective


def test_a_constant_step_on_whole_terms_is_the_papers_iteration():
    step, weight = 1e-3, 0.01
    near, far = (X[pairs[:, 0]] - X[pairs[:, 1]] for pairs in (SIMILAR, DISSIMILAR))
    M = np.eye(6)
    for _ in range(30):
        active = far[np.sum(far @ M * far, axis=1) < 1]
        gradient = near.T @ near / len(near) - active.T @ active / len(far)
        values, vectors = np.linalg.eigh(M - step * gradient)
        values = np.maximum((values + step * weight) / (1 + 2 * step * weight), 0)
        M = (vectors * values) @ vectors.T
    start = Start(Spectrum(np.ones(6), np.eye(6)), None, 0.0, None, np.random.default_rng(0))
    program = place(wine_mdml("CSFN", weight)).reduction().program
    steps = ProxSSD(step_size=step, batch_size=1000).steps(program, start)
    last = [next(steps) for _ in range(30)][-1]
    np.testing.assert_allclose(last.candidate().spectrum.to_dense(), M, atol=1e-12)


def test_the_papers_settings_reach_a_neighbourhood():
    result = ssd(wine_mdml("CVND"), solver=ProxSSD(step_size=1e-3), tol=1e-2)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(MDML_OPTIMA["CVND"], rel=1e-2)


def test_a_round_sees_every_comparison_and_returns_its_slope():
    program = place(mdml(X, "CSFN")).reduction().program
    factor = 0.4 * np.eye(6)
    slopes = (program.arguments(factor)[0] > 0).astype(float)
    source = Minibatches(program.terms[0], program.X, 37, np.random.default_rng(0))
    estimates = [source.subgradient(factor @ factor.T) for _ in range(33)]
    # 37 divides the 296 pairs, so eight batches are one pass and 32 are a round.
    np.testing.assert_allclose(np.mean(estimates[:8], axis=0), program.adjoint([slopes]))
    averaged = source.mean_slopes(0 * program.X)
    assert 0 < slopes.mean() < 1
    np.testing.assert_allclose(averaged, slopes, atol=1 / 32)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_unit_of_the_data_does_not_matter(either, unit):
    result = either(mdml(unit * X, "Trace", weight=0.01 * unit**2), max_iter=200)
    assert_same(result, either(wine_mdml("Trace"), max_iter=200))


@pytest.mark.parametrize("unit", [1e-2, 1e3])
def test_data_and_regularizer_in_different_units(either, unit):
    assert either(mdml(unit * X, "CVND"), tol=1e-2, max_iter=2000).status == "optimal"


def test_same_seed_same_bits(either):
    first, again, other = (
        either(wine_mdml("CLDD"), max_iter=80, random_state=s) for s in (1, 1, 2)
    )
    np.testing.assert_array_equal(first.metric.to_dense(), again.metric.to_dense())
    assert first.lower_bound == again.lower_bound
    assert first.objective != other.objective


def test_sparse_rows_match_dense(either):
    result = either(mdml(scipy.sparse.csr_array(X), "CVND"), max_iter=100)
    assert_same(result, either(wine_mdml("CVND"), max_iter=100))


def test_several_terms_with_uneven_weights(either):
    weights = np.random.default_rng(0).uniform(size=len(DISSIMILAR)) / 100
    terms = [
        Term(comparisons.Distances(SIMILAR), losses.Linear(), weight=weights[: len(SIMILAR)]),
        Term(comparisons.Distances(DISSIMILAR), losses.Hinge(), weight=weights, scale=-1, offset=2),
        Term(comparisons.Distances(SIMILAR[:7]), losses.Hinge(), weight=0.02, offset=-0.5),
    ]
    problem = Problem(X, terms, regularizer=regularizers.CSFN(0.01))
    result = either(problem, tol=1e-3)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve(problem, "factored").objective, rel=1e-3)


@pytest.mark.parametrize("loss", [losses.Absolute(), losses.Logistic()], ids=str)
def test_other_losses_on_triplets(either, loss):
    triplets = np.random.default_rng(0).integers(len(X), size=(60, 3))
    term = Term(comparisons.Triplets(triplets), loss, weight=1 / 60, offset=1)
    problem = Problem(X, [term], regularizer=regularizers.CSFN(0.1))
    result = either(problem, tol=1e-2)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve(problem, "factored").objective, rel=1e-2)


def test_a_loss_that_couples_its_comparisons_is_refused():
    with pytest.raises(ValueError, match="couples its comparisons"):
        ssd(objectives.mmc(X, SIMILAR, DISSIMILAR))


def test_linear_terms_alone(either):
    pull = Term(comparisons.Distances(SIMILAR), losses.Linear(), weight=1e-3)
    result = either(Problem(X, [pull], regularizer=regularizers.LogDet(1.0)))
    differences = X[SIMILAR[:, 0]] - X[SIMILAR[:, 1]]
    optimum = 6 + np.linalg.slogdet(np.eye(6) + 1e-3 * differences.T @ differences)[1]
    assert result.objective == pytest.approx(optimum, rel=1e-4)


def test_warm_start(either):
    problem, earlier = digits_lrsml(1.0), solve(digits_lrsml(1.5), "factored")
    cold, warm = (either(problem, max_iter=200, warm_start=start) for start in (None, earlier))
    assert warm.gap < cold.gap / 2
    assert either(wine_mdml("CSFN"), warm_start=np.zeros((6, 6)), tol=1e-2).status == "optimal"


def test_single_precision(monkeypatch):
    seen, prox = set(), Program.prox
    monkeypatch.setattr(
        Program,
        "prox",
        lambda self, matrix, step: seen.add(matrix.dtype.name) or prox(self, matrix, step),
    )
    result = ssd(wine_mdml("CVND"), solver=ProxSSD(form="printed", precision="float32"), tol=1e-3)
    assert result.objective == pytest.approx(MDML_OPTIMA["CVND"], rel=1e-3)
    assert seen == {"float32"}


def test_checks_thin_out_as_a_run_ages():
    steps = steps_of(ProxSSD(), wine_mdml("CSFN"))
    due = [step.n_iter for step in (next(steps) for _ in range(2000)) if step.due]
    assert min(np.diff(due)) >= 20
    assert due[-1] > 10 * due[-26]


def test_overflow_is_divergence():
    assert ssd(wine_mdml("none"), solver=ProxSSD(step_size=1e308)).status == "diverged"


@pytest.mark.parametrize("name", ["L1", "L21"])
def test_norms_of_entries_are_refused(name):
    with pytest.raises(ValueError, match="no closed proximal step"):
        ssd(wine_mdml(name))


@pytest.mark.parametrize(
    "options",
    [
        {"step_size": 0},
        {"step_size": "big"},
        {"batch_size": 0},
        {"precision": "half"},
        {"form": "new"},
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        ProxSSD(**options)
