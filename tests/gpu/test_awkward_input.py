"""The factored solver on a device, with input that takes the less common paths."""

import numpy as np
import pytest

from convexdml import objectives, solve
from convexdml.solvers import Factored
from convexdml.solvers._factored import run as _run
from tests.problems import all_pairs, blobs, regularizer, wine_rows

X, Y = wine_rows()
WIDE, WIDE_Y = blobs(9, 20)


def mdml(name, y):
    return lambda rows: objectives.mdml(rows, *all_pairs(y), regularizer=regularizer(name))


def assert_matches_numpy(device, declare, rows, solver="factored", **options):
    on_host = declare(rows)
    expected = solve(on_host, solver, **options)
    result = solve(declare(device.upload(rows)), solver, **options)
    assert result.status == expected.status == "optimal"
    assert result.objective == pytest.approx(expected.objective, rel=2e-4)
    assert on_host.value(result.metric) == pytest.approx(result.objective, rel=1e-9)
    assert on_host.dual_value(result.dual) == pytest.approx(result.lower_bound, rel=1e-7)
    assert all(isinstance(part, np.ndarray) for part in result.dual.multipliers)


@pytest.mark.parametrize(
    ("name", "rows", "y"),
    [
        pytest.param("CVND", WIDE, WIDE_Y, id="wide"),
        pytest.param("CSFN", np.r_[WIDE, WIDE], np.r_[WIDE_Y, WIDE_Y], id="repeated-rows"),
        pytest.param("Trace", WIDE * np.r_[1e5, np.ones(19)], WIDE_Y, id="large-feature"),
        pytest.param("Trace", WIDE * np.r_[1e14, np.ones(19)], WIDE_Y, id="huge-feature"),
        pytest.param("CLDD", np.c_[X, X[:, 0]] + 100, Y, id="offset-duplicate"),
        pytest.param("CSFN", np.zeros((9, 20)), WIDE_Y, id="zeros"),
        pytest.param("CSFN", np.rint(3 * X).astype(np.int32), Y, id="integers"),
    ],
)
def test_awkward_rows(device, name, rows, y):
    assert_matches_numpy(device, mdml(name, y), rows)


def test_single_precision(device):
    assert_matches_numpy(
        device, mdml("CVND", Y), X.astype(np.float32), Factored(precision="float32")
    )


@pytest.mark.parametrize(("rows", "y"), [(X, Y), (WIDE, WIDE_Y)], ids=["tall", "wide"])
def test_warm_start_from_the_host(device, rows, y):
    declare = mdml("CVND", y)
    assert_matches_numpy(device, declare, rows, warm_start=solve(declare(rows), max_iter=10))


def test_exact_curvature_is_taken_on_the_device(device, monkeypatch):
    devices, newton = [], _run.newton

    def spy(*arguments):
        preconditioner = newton(*arguments)
        devices.append(preconditioner.correction.device)
        return preconditioner

    monkeypatch.setattr(_run, "newton", spy)
    assert solve(objectives.lrsml(device.upload(X), Y, alpha=0.1), "factored").status == "optimal"
    assert devices
    assert all(where == device.where for where in devices)


def test_the_reference_takes_rows_from_a_device(strict):
    pytest.importorskip("cvxpy")
    assert_matches_numpy(strict, mdml("L21", Y), X, "cvxpy")


def test_zero_matrix_warns(backend):
    with pytest.warns(UserWarning, match="largest useful weight"):
        assert solve(objectives.lrsml(backend.upload(X), Y, alpha=1e4), "factored").metric.rank == 0


def test_nan_is_located(backend):
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        objectives.mdml(backend.upload([[0.0], [np.nan]]), [[0, 1]], [[0, 1]])
