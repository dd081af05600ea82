"""LRSML in tiles on a device, by both solvers that take it that way."""

import numpy as np
import pytest
import scipy.sparse

from convexdml import losses, objectives, regularizers, solve
from convexdml._base.backend import Backend, to_host
from convexdml._program.tiled import placement as tiled
from convexdml._program.tiled import tiles
from convexdml._program.tiled.placement import TiledPlacement
from tests.problems import blobs

X, Y = blobs(40, 5)
LABEL_SETS = np.random.default_rng(0).random((40, 4)) < 0.3
DECLARE = {
    "classes": lambda rows: objectives.lrsml(rows, Y, alpha=2),
    "weights": lambda rows: objectives.lrsml(rows, Y, alpha=2, sample_weight=np.arange(40) % 4),
    "label sets": lambda rows: objectives.lrsml(rows, LABEL_SETS, alpha=2, dissimilar_max=-0.1),
    "squared": lambda rows: objectives.bilinear(
        rows, Y, loss=losses.Squared(), regularizer=regularizers.Trace(2)
    ),
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "HOST_ORDER", 25)
    monkeypatch.setattr(tiles, "DEVICE_ORDER", 25)
    monkeypatch.setattr(tiled, "_MOST_UNTILED", 0)


@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 1e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("name", ["classes", "weights"])
def test_the_kernel_equals_the_array_code(cuda, name, dtype, rounding):
    problem, rng = DECLARE[name](X), np.random.default_rng(0)
    multipliers = problem.terms[0].weight * rng.random(40**2) * (rng.random(40**2) < 0.3)
    factor, answers = rng.normal(size=(5, 3)).astype(dtype) / 3, []
    for backend in (Backend(cuda.xp, cuda.where), Backend(has_kernels=False)):
        program = TiledPlacement(problem, backend).reduction().program.astype(dtype)
        smoothed = program.smoothed(backend.upload(factor), program.to_slopes([multipliers]), 2.0)
        answers.append([to_host(smoothed.half_gradient), float(smoothed.totals[0])])
        assert answers[-1][0].dtype == dtype
    for found, expected in zip(*answers, strict=True):
        np.testing.assert_allclose(found, expected, atol=rounding * np.abs(expected).max())


def test_a_hinge_takes_the_kernel(simulated_cuda):
    solve(DECLARE["classes"](X), "factored", max_iter=1, device="cuda")
    assert "class_hinges" in simulated_cuda.launches


def assert_same_optimum(result, problem, tol):
    optimum = solve(problem, "factored", tol=1e-7).objective
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, rel=tol)
    assert result.objective == pytest.approx(problem.value(result.metric), rel=1e-10)
    assert result.lower_bound <= problem.dual_value(result.dual) * (1 + 1e-10)


@pytest.mark.parametrize("name", DECLARE)
def test_factored_reaches_the_optimum_in_tiles(device, name):
    result = solve(DECLARE[name](device.upload(X)), "factored", tol=1e-5)
    assert_same_optimum(result, DECLARE[name](X), 1e-5)


@pytest.mark.parametrize("shape", [(40, 5), (70, 66), (40, 70)], ids=["thin", "tall", "wide"])
def test_matrix_free_reaches_the_optimum(device, shape):
    rows, y = blobs(*shape)
    result = solve(objectives.lrsml(device.upload(rows), y, alpha=50), "matrix_free", tol=1e-2)
    assert_same_optimum(result, objectives.lrsml(rows, y, alpha=50), 1e-2)


@pytest.mark.parametrize("n_features", [35, 90])
def test_matrix_free_keeps_sparse_rows_sparse(cuda, monkeypatch, n_features):
    rows, y = blobs(40, n_features)
    problem = objectives.lrsml(scipy.sparse.csr_array(rows * (rows > 0)), y, alpha=5)
    shapes, upload = [], Backend.upload
    monkeypatch.setattr(Backend, "upload", lambda *a: shapes.append(a[1].shape) or upload(*a))
    result = solve(problem, "matrix_free", tol=1e-2, device="cuda")
    assert shapes
    assert (40, n_features) not in shapes
    assert_same_optimum(result, problem, 1e-2)
