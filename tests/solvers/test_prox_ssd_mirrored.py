from functools import partial

import numpy as np
import pytest

from convexdml import objectives, regularizers, solve
from convexdml._base.linalg import eigh
from convexdml._problem.problem import place
from convexdml._program.spectral_set import SpectralSet
from convexdml.sampling import sample_pairs
from convexdml.solvers import ProxSSD
from convexdml.solvers._prox_ssd.geometry import Geometry
from convexdml.solvers._prox_ssd.mirrored import batch_size_for
from convexdml.solvers._prox_ssd.slope_table import SlopeTable
from tests.problems import MDML_OPTIMA, SPECTRAL, blobs, regularizer, wine_mdml

ssd = partial(solve, solver="prox_ssd", random_state=0)


@pytest.mark.parametrize("name", SPECTRAL)
def test_it_reaches_a_tight_gap(name):
    result = ssd(wine_mdml(name), tol=1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(MDML_OPTIMA[name], rel=2e-6)


@pytest.mark.parametrize("name", ["CVND", "CLDD", "CSFN"])
def test_it_finishes_where_the_printed_form_is_far_off(name):
    rows, y = blobs(600, 40, n_classes=6, separation=0.5)
    pairs = sample_pairs(y, 3000, 3000, random_state=0)
    rows *= np.geomspace(20, 0.2, 40)
    problem = objectives.mdml(rows, *pairs, regularizer=regularizer(name, 1e-3))
    result = ssd(problem, tol=1e-2, max_iter=1000)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(solve(problem).objective, rel=1e-2)
    assert ssd(problem, solver=ProxSSD(form="printed"), max_iter=result.n_iter).gap > 0.1


@pytest.mark.parametrize("name", ["CVND", "CLDD", "LogDet"])
def test_a_step_is_stationary_in_the_regularizers_divergence(name):
    rng, penalty, step = np.random.default_rng(0), regularizer(name, 0.3), 0.2
    root, noise = rng.normal(size=(2, 5, 5)) / 4
    before, gradient = root @ root.T + 0.2 * np.eye(5), noise + noise.T
    geometry = Geometry(penalty, SpectralSet())
    after = geometry.step(geometry.point(eigh(before)), gradient, step).matrix
    pull = (penalty.subgradient(after) - penalty.subgradient(before)) / (step * penalty.weight)
    np.testing.assert_allclose(gradient + penalty.subgradient(after) + pull, 0, atol=1e-10)


@pytest.mark.parametrize("penalty", [regularizers.CVND(1e-3), regularizers.LogDet(1e-3)], ids=str)
def test_a_huge_step_stays_inside_the_domain(penalty):
    geometry = Geometry(penalty, SpectralSet())
    after = geometry.step(geometry.point(eigh(np.eye(3))), -np.eye(3), 1e6)
    np.testing.assert_allclose(after.matrix, 4 * np.eye(3), atol=1e-4)


def test_the_changes_add_up_to_the_gradient_of_the_table():
    program, rng = place(wine_mdml("CVND")).reduction().program, np.random.default_rng(0)
    table = SlopeTable(program.terms[0], program.X, program.zero_slopes()[0], 40, rng)
    changes = [table.renew(0.1 * np.eye(6), 0.5) for _ in range(table.n_batches)]
    expected = np.clip(0.5 * program.arguments(np.sqrt(0.1) * np.eye(6))[0], 0, 1)
    np.testing.assert_allclose(table.slopes(), expected, atol=1e-12)
    total = sum(change.gradient for change in changes)
    np.testing.assert_allclose(total, program.adjoint([expected]), atol=1e-12)


def test_the_batch_follows_the_order_and_stays_a_part_of_the_term():
    assert batch_size_for(1000, 10**6, 50) == pytest.approx(10_000, rel=0.01)
    assert batch_size_for(1000, 2000, 50) == 500
    assert batch_size_for(1000, 2000, 800) == 800


@pytest.mark.parametrize("name", ["CVND", "CLDD", "CSFN"])
def test_single_precision(name):
    result = ssd(wine_mdml(name), solver=ProxSSD(precision="float32"))
    assert result.status == "optimal"
    assert result.objective == pytest.approx(MDML_OPTIMA[name], rel=1e-4)


@pytest.mark.parametrize("name", ["CVND", "LogDet", "Trace"])
def test_a_start_at_zero(name):
    assert ssd(wine_mdml(name), warm_start=np.zeros((6, 6))).status == "optimal"


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("name", ["CLDD", "none"])
def test_going_on_past_the_optimum_does_not_break_down(name, precision):
    result = ssd(wine_mdml(name), solver=ProxSSD(precision=precision), tol=0, max_iter=1500)
    assert result.status != "diverged"
    assert result.gap < 1e-4
