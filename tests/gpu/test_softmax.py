"""The softmax's CUDA kernels equal the array code, and a pass takes few launches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convexdml import SoftmaxTerm
from convexdml._base.backend import Backend, to_host
from convexdml._kernels.odds import exponentiate
from convexdml._program.softmax import Softmax

PLAIN = Backend(has_kernels=False)
precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])


def on_device(device, scores, *others):
    arrays = map(device.upload, (scores.copy(), *others))
    found = exponentiate(Backend(device.xp, device.where), *arrays, scores.size)
    return [to_host(part) for part in found]


@precisions
@pytest.mark.parametrize("width", [2, 3, 5, 16, 17, 32, 33, 100])
@pytest.mark.parametrize("is_listed", [False, True])
def test_the_odds_equal_the_array_code(cuda, dtype, width, is_listed):
    rng = np.random.default_rng(width)
    shape = (9, width) if is_listed else (width,)
    # Some rows lie far below zero, and some spread beyond the least exponent.
    scores = rng.normal(size=(9, width)) * np.logspace(-1, 2, 9)[:, None] - 500 * rng.random((9, 1))
    candidates = rng.integers(9, size=shape)
    candidates[..., rng.integers(width)] = 9
    parts = scores.astype(dtype), rng.normal(size=shape).astype(dtype), np.arange(9), candidates
    found = on_device(cuda, *parts)
    for actual, expected in zip(found, exponentiate(PLAIN, *parts, scores.size), strict=True):
        assert actual.dtype == dtype
        assert_allclose(actual, expected, rtol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_an_overflow_reaches_the_total_of_its_own_row(cuda, fault):
    scores = np.zeros((3, 40))
    scores[1, 7] = fault
    totals = on_device(cuda, scores, np.zeros(40), np.arange(3), np.arange(40) + 3)[2]
    assert_array_equal(totals, [40, np.nan, 40])


def test_arrays_that_are_too_short_reach_no_kernel(cuda):
    for n_biases, n_anchors, n_candidates in ((3, 2, 4), (4, 1, 4), (4, 2, 3), (3, 2, 3)):
        others = np.zeros(n_biases), np.arange(n_anchors), np.arange(n_candidates)
        with pytest.raises(ValueError, match=r"do not fit scores of shape \(2, 4\)"):
            on_device(cuda, np.zeros((2, 4)), *others)


def declare(score, layout):
    rng, rows = np.random.default_rng(0), np.arange(20)
    candidates = {"same": rows, "other": rows[5:], "listed": rng.integers(20, size=(20, 6))}[layout]
    targets = rng.random((20, candidates.shape[-1])) * (rows[:, None] != candidates)
    return SoftmaxTerm(rows, candidates, targets, score=score, weight=rng.random(20), scale=0.3)


@precisions
@pytest.mark.parametrize("score", ["distance", "similarity"])
@pytest.mark.parametrize("layout", ["same", "other", "listed"])
@pytest.mark.parametrize("rank", [2, 6])
def test_a_step_equals_the_hosts(cuda, dtype, score, layout, rank):
    rng, terms = np.random.default_rng(rank), [declare(score, layout)] * 2
    X, factor = rng.normal(size=(20, 6)), rng.normal(size=(6, rank)).astype(dtype)
    found = Softmax.of(cuda.upload(X), terms).astype(dtype).at_factor(cuda.upload(factor))
    expected = Softmax.of(X, terms).astype(dtype).at_factor(factor)
    for actual, wanted in zip(map(to_host, found), expected, strict=True):
        assert actual.dtype == wanted.dtype
        assert_allclose(actual, wanted, atol=200 * np.finfo(dtype).eps * np.abs(wanted).max())


def test_a_step_takes_two_kernels_and_reads_nothing_back(simulated_cuda, monkeypatch):
    X, factor = (simulated_cuda.upload(np.eye(*shape)) for shape in ((20, 6), (6, 2)))
    softmax = Softmax.of(X, [declare("distance", "same")])
    simulated_cuda.downloads.clear()
    monkeypatch.setattr(type(X), "__float__", lambda _: pytest.fail("a number was read"))
    softmax.at_factor(factor)
    assert simulated_cuda.launches == ["softmax_peaks", "softmax_odds"]
    assert simulated_cuda.downloads == []
