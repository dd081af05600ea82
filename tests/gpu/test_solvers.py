"""Every scalable solver computes on a device what it computes with NumPy."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from convexdml import objectives, solve
from convexdml._base.backend import Backend
from convexdml._problem.problem import place
from convexdml._supervision.neighbors import NeighborSearch
from convexdml._supervision.relation import Relation
from convexdml.solvers._driver.incumbent import Incumbent
from convexdml.solvers._driver.steps import Start
from tests.gpu.family import CASES, FAMILY, PRINTED, SOLVERS, X
from tests.problems import blobs


def case_id(value):
    is_printed = getattr(value, "form", None) == "printed"
    return f"{value.name}-printed" if is_printed else getattr(value, "name", value)


def bare_steps(solver, problem):
    """Return the solver's steps, and a function that answers them as the driver would."""
    incumbent = Incumbent(place(problem), place(problem).reduction())
    steps = incumbent.steps(solver.steps, Start(None, None, 1e-9, None, np.random.default_rng(0)))
    return steps, lambda step: incumbent.offer(step.candidate()) if step.due else None


@pytest.mark.parametrize(("solver", "name"), CASES, ids=case_id)
def test_matches_numpy(device, solver, name):
    # L-BFGS magnifies rounding along its path, so its ends are compared. The others' steps are.
    options = {"tol": 1e-9} if solver.name == "factored" else {"max_iter": 25, "random_state": 0}
    expected = solve(FAMILY[name](X), solver, **options)
    result = solve(FAMILY[name](device.upload(X)), solver, **options)
    assert result.status == expected.status
    assert result.n_iter > 0
    assert result.objective == pytest.approx(expected.objective, rel=1e-8)
    assert result.lower_bound == pytest.approx(expected.lower_bound, rel=1e-8)
    assert FAMILY[name](X).value(result.metric) == pytest.approx(result.objective, rel=1e-10)
    if solver.name != "factored":
        np.testing.assert_allclose(result.metric.to_dense(), expected.metric.to_dense(), atol=1e-8)
    assert isinstance(result.metric.basis, np.ndarray)


def test_admm_follows_few_eigenpairs_without_a_partial_eigensolver(device, monkeypatch):
    rows, y = blobs(80, 100)
    run = partial(solve, solver="linearized_admm", max_iter=60)
    expected = run(objectives.lrsml(rows, y))
    orders, eigh = [], device.xp.linalg.eigh
    monkeypatch.setattr(device.xp.linalg, "eigh", lambda a: orders.append(a.shape[0]) or eigh(a))
    result = run(objectives.lrsml(device.upload(rows), y))
    assert orders.count(80) < 10 < len(orders)
    assert result.objective == pytest.approx(expected.objective, rel=1e-8)
    assert result.lower_bound == pytest.approx(expected.lower_bound, rel=1e-8)


@pytest.mark.parametrize("similar", [True, False])
def test_neighbour_search_matches_numpy(device, similar):
    rows, y = blobs(700, 4)
    expected, found = (
        NeighborSearch(data, Relation.from_labels(y)).nearest(3, similar=similar)
        for data in (rows, device.upload(rows))
    )
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=1e-12)


@pytest.mark.parametrize(
    ("solver", "name", "budget"),
    [
        (SOLVERS[0], "mdml-CVND", 16),
        (SOLVERS[0], "lrsml", 16),
        (SOLVERS[1], "mdml-CSFN", 5),
        (SOLVERS[1], "mdml-CVND", 5),
        (PRINTED[0], "mdml-CSFN", 5),
        (PRINTED[1], "lrsml", 3),
        (SOLVERS[2], "lrsml", 3),
        (SOLVERS[2], "mdml-L1", 5),
    ],
    ids=case_id,
)
def test_only_a_few_scalars_come_back(simulated_cuda, monkeypatch, solver, name, budget):
    """The budget is for each iteration, and includes its share of the gap checks.

    The eigenvalues of M come back too, and here they are six.
    """
    steps, answer = bare_steps(solver, FAMILY[name](simulated_cuda.upload(X)))
    step = next(steps)
    reads, array_type = [], type(simulated_cuda.upload(X))
    for method in ("__float__", "__int__", "__bool__", "__index__"):
        original = getattr(array_type, method)
        monkeypatch.setattr(array_type, method, lambda a, f=original: reads.append(1) or f(a))
    simulated_cuda.downloads.clear()
    while step.n_iter <= 40:
        step = steps.send(answer(step))
    assert 0 < len(reads) + len(simulated_cuda.downloads) <= 40 * budget
    assert all(math.prod(shape) <= 16 for shape in simulated_cuda.downloads)


@pytest.mark.parametrize("solver", [*SOLVERS, *PRINTED], ids=case_id)
def test_a_step_takes_its_formulas_on_eigenvalues_on_the_host(simulated_cuda, monkeypatch, solver):
    problem, seen = FAMILY["mdml-CVND"](simulated_cuda.upload(X)), set()
    steps, _ = bare_steps(solver, problem)
    assert not next(steps).due
    for name in ("penalty", "slope", "inverse_slope", "shrink"):
        real = getattr(type(problem.regularizer), name)
        monkeypatch.setattr(
            type(problem.regularizer), name, lambda *a, f=real: seen.add(type(a[1])) or f(*a)
        )
    next(steps)
    assert seen == {np.ndarray}


# SCML is diagonal, and a program in blocks is always in float64.
@pytest.mark.parametrize(
    ("solver", "name"), [c for c in CASES if c[1] not in ("lmnn", "scml")], ids=case_id
)
def test_float32_stays_float32(device, monkeypatch, solver, name):
    problem = FAMILY[name](device.upload(X.astype(np.float32)))
    steps, _ = bare_steps(replace(solver, precision="float32"), problem)
    assert not next(steps).due
    dtypes, linalg, eigh = set(), device.xp.linalg, device.xp.linalg.eigh
    monkeypatch.setattr(linalg, "eigh", lambda matrix: dtypes.add(matrix.dtype) or eigh(matrix))
    step = next(steps)
    monkeypatch.undo()
    dtypes |= {slopes.dtype for slopes in step.candidate().slopes if solver.name != "prox_ssd"}
    # A CuPy dtype equals its scalar type, but hashes differently.
    assert list(dtypes) == [device.xp.float32]


FAULTS = {
    "nan": lambda xp, values: xp.full_like(values, float("nan")),
    "zeros": lambda xp, values: xp.zeros_like(values),
    "unconverged": lambda xp, values: 0.9 * values,
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("routine", ["eigh", "eigvalsh"])
@pytest.mark.parametrize("solver", SOLVERS, ids=case_id)
def test_a_silent_eigensolver_failure_is_reported(device, monkeypatch, solver, routine, fault):
    xp, original = device.xp, getattr(device.xp.linalg, routine)

    def broken(matrix):
        answer = original(matrix)
        if routine == "eigvalsh":
            return FAULTS[fault](xp, answer)
        return FAULTS[fault](xp, answer[0]), answer[1]

    def break_it(record):
        if record.n_iter > 0:
            monkeypatch.setattr(xp.linalg, routine, broken)

    declare = FAMILY["mdml-CVND"]
    result = solve(declare(device.upload(X)), solver, tol=1e-12, callback=break_it, random_state=0)
    assert result.status == "diverged"
    assert "eigensolver" in result.message
    assert result.lower_bound <= solve(declare(X), tol=1e-9).objective
    assert result.objective == pytest.approx(declare(X).value(result.metric), rel=1e-10)


class CUSOLVERError(RuntimeError):
    """Stands in for CuPy's class, which cannot be imported without the cuSOLVER library."""


def solve_until_linalg_raises(device, monkeypatch, solver, error, first_check):
    def broken(*arguments, **options):
        raise error

    def break_it(record):
        if record.n_iter >= first_check:
            for routine in ("eigh", "eigvalsh", "svd", "qr", "cholesky", "inv"):
                monkeypatch.setattr(device.xp.linalg, routine, broken)

    problem = FAMILY["mdml-CVND"](device.upload(X))
    return solve(problem, solver, tol=1e-12, callback=break_it, random_state=0)


@pytest.mark.parametrize("first_check", [0, 1], ids=["at-once", "later"])
@pytest.mark.parametrize("solver", SOLVERS, ids=case_id)
def test_a_bad_status_of_cusolver_is_divergence(device, monkeypatch, solver, first_check):
    error = CUSOLVERError("CUSOLVER_STATUS_EXECUTION_FAILED")
    result = solve_until_linalg_raises(device, monkeypatch, solver, error, first_check)
    assert result.status == "diverged"
    assert "cuSOLVER failed with CUSOLVER_STATUS_EXECUTION_FAILED" in result.message
    assert result.objective == pytest.approx(FAMILY["mdml-CVND"](X).value(result.metric), rel=1e-10)


def test_another_runtime_error_is_not_divergence(device, monkeypatch):
    with pytest.raises(RuntimeError, match="the card fell off the bus"):
        solve_until_linalg_raises(
            device, monkeypatch, SOLVERS[0], RuntimeError("the card fell off the bus"), 1
        )


@pytest.mark.parametrize("solver", [SOLVERS[1], *PRINTED], ids=case_id)
def test_a_proximal_step_that_overflows_is_divergence(device, monkeypatch, solver):
    problem = FAMILY["mdml-CSFN"](device.upload(X))
    monkeypatch.setattr(type(problem.regularizer), "shrink", lambda _, v, t: v * float("nan"))
    result = solve(problem, solver, random_state=0)
    assert result.status == "diverged"
    assert "no longer finite" in result.message


def test_a_failure_during_the_reduction_is_an_error(device, monkeypatch):
    problem = FAMILY["lrsml"](device.upload(X))
    monkeypatch.setattr(device.xp.linalg, "eigh", lambda matrix: (0 * matrix[0, :], matrix))
    with pytest.raises(np.linalg.LinAlgError, match="eigensolver"):
        solve(problem)


def test_rows_on_a_device_stay_there(device):
    assert Backend.choose("cpu", device.upload(X)).device == device.where
