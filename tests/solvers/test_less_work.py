"""Screening and a thinner factor change the work of `factored`, and never what it proves."""

import numpy as np
import pytest

from convexdml import Problem, Term, comparisons, losses, objectives, solve, verify
from convexdml._base import stored as _stored
from convexdml._base.linalg import lower_inverse, rough_eigh
from convexdml._problem import problem as _problem
from convexdml._problem.problem import place
from convexdml.regularizers import CSFN, CVND, Trace
from convexdml.sampling import sample_pairs
from convexdml.solvers._factored import schedule as _schedule
from convexdml.solvers._factored import screening as _screening
from convexdml.solvers._factored.lagrangian import Lagrangian
from convexdml.solvers._factored.screening import Screen
from tests.problems import blobs

X, Y = blobs(200, 6)
PAIRS = sample_pairs(Y, 2000, 4000, random_state=0)
UNIT = X / np.linalg.norm(X, axis=1, keepdims=True)
SPREAD = np.random.default_rng(0).uniform(0.5, 1.5, 4000)
PROBLEMS = {
    "mdml": objectives.mdml(X, *PAIRS, regularizer=CVND(1e-3)),
    "triplets": objectives.lmnn(X, Y, n_impostors=20, regularizer=Trace(0.1)),
    "all similarities": objectives.lrsml(UNIT[:90], Y[:90], alpha=1.0),
    "itml": objectives.itml(X, *PAIRS, gamma=0.01),
    "absolute": Problem(
        X,
        Term(comparisons.Distances(PAIRS[1]), losses.Absolute(), weight=SPREAD, offset=-SPREAD),
        regularizer=CSFN(1.0),
    ),
}


@pytest.fixture
def screens(monkeypatch):
    """Screen problems of any size, and list the share of comparisons that each screen keeps."""
    shares, build = [], Screen.of

    def record(lagrangian, *arguments):
        screen = build(lagrangian, *arguments)
        shares.append(screen.lagrangian.program.n_comparisons / screen.whole.n_comparisons)
        return screen

    monkeypatch.setattr(Screen, "of", record)
    monkeypatch.setattr(_screening, "_MOST_FIXED_COST", 2.0)
    monkeypatch.setattr(_screening, "_MOST_KEPT", 0.9)
    return shares


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_screened_run_is_certified_on_all_comparisons(name, screens):
    result = solve(PROBLEMS[name], "factored", tol=1e-7)
    assert result.status == "optimal"
    assert min(screens) < 0.9
    assert verify(PROBLEMS[name], result, tol=1e-7, reference=False).passed


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_run_recovers_from_screens_that_keep_far_too_little(name, screens, monkeypatch):
    monkeypatch.setattr(_screening, "_FIRST_REACH", 1e-4)
    result = solve(PROBLEMS[name], "factored", tol=1e-7)
    assert result.status == "optimal"
    assert screens
    assert verify(PROBLEMS[name], result, tol=1e-7, reference=False).passed


def test_a_run_that_stops_inside_a_screen_has_multipliers_for_all(screens):
    problem = PROBLEMS["mdml"]
    whole = solve(problem, "factored", tol=1e-7)
    screens.clear()
    result = solve(problem, "factored", tol=1e-7, max_iter=whole.n_iter - 1)
    assert screens
    assert problem.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-9)
    assert result.lower_bound <= whole.objective


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_screen_has_the_gradient_of_the_whole_where_it_was_made(name):
    program, rng = place(PROBLEMS[name]).reduction().program, np.random.default_rng(0)
    lagrangian = Lagrangian(
        program, program.zero_slopes(), 3.0, barrier=0.1, scatter=program.scatter
    )
    point = lagrangian(0.2 * rng.normal(size=(6, 4)))
    is_kept = [rng.random(term.size) < 0.3 for term in program.terms]
    screen = Screen.of(lagrangian, point, is_kept)
    screened = screen.lagrangian(point.factor)
    np.testing.assert_allclose(screened.gradient, point.gradient, rtol=1e-9, atol=1e-12)
    for restored, slopes in zip(screen.all_slopes(screened), point.slopes, strict=True):
        np.testing.assert_allclose(restored, slopes, atol=1e-12)


@pytest.mark.parametrize("name", ["mdml", "triplets", "absolute"])
def test_the_blocks_of_a_memory_map_are_screened_too(name, screens, tmp_path, monkeypatch):
    for module in (_stored, _problem):
        monkeypatch.setattr(module, "LARGEST_LOADED", 100)
    monkeypatch.setattr(_stored, "_NUMBERS_AT_A_TIME", 1)
    np.save(tmp_path / "rows.npy", X)
    loaded = PROBLEMS[name]
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    problem = Problem(mapped, loaded.terms, regularizer=loaded.regularizer)
    assert place(problem).is_in_parts
    result = solve(problem, tol=1e-7)
    assert result.status == "optimal"
    assert min(screens) < 0.5
    assert verify(loaded, result, tol=1e-7, reference=False).passed


def test_negligible_columns_are_dropped_within_the_tolerance(monkeypatch):
    rows, labels = blobs(3000, 80)
    pairs = sample_pairs(labels, 20_000, 20_000, random_state=0)
    problem = objectives.mdml(rows * np.geomspace(1, 0.02, 80), *pairs, regularizer=CVND(1e-3))
    thin = solve(problem, tol=1e-3)
    monkeypatch.setattr(_schedule, "_SPARE_GAP", 0.0)
    full = solve(problem, tol=1e-3)
    assert thin.status == full.status == "optimal"
    assert thin.metric.rank < 0.9 * full.metric.rank
    assert verify(problem, thin, tol=1e-3, reference=False).passed


def test_the_float32_eigensolver_agrees_with_the_exact_one():
    noise = np.random.default_rng(0).normal(size=(260, 260))
    matrix = noise @ noise.T / 260
    spectrum = rough_eigh(matrix.astype(np.float32))
    assert spectrum.vectors.dtype == np.float32
    np.testing.assert_allclose(spectrum.values, np.linalg.eigvalsh(matrix), atol=1e-5)
    np.testing.assert_allclose(spectrum.to_dense(), matrix, atol=1e-5)


def test_the_inverse_by_halves_is_the_inverse():
    triangle = np.tril(np.random.default_rng(0).normal(size=(301, 301))) / 30 + np.eye(301)
    np.testing.assert_allclose(lower_inverse(triangle) @ triangle, np.eye(301), atol=1e-12)
