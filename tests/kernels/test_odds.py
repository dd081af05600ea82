"""The compiled exponentials of a softmax equal the array code, and serve only large jobs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convexdml._base.backend import Backend
from convexdml._kernels import odds_loop
from convexdml._kernels.odds import exponentiate

ALWAYS, PLAIN = Backend(least_compiled=0), Backend(has_kernels=False)


def odds(backend, scores, biases=None):
    n_rows, width = scores.shape
    biases = np.zeros(width, scores.dtype) if biases is None else biases
    numbers = np.arange(n_rows), np.arange(width) % 50
    return exponentiate(backend, scores.copy(), biases, *numbers, scores.size)


@pytest.mark.parametrize("width", [2, 7, 8, 33, 500])
@pytest.mark.parametrize("offset", [0, -1e3, 1e3])
def test_the_loop_equals_the_array_code(width, offset):
    rng = np.random.default_rng(width)
    scores = np.float32(offset + rng.normal(size=(60, width)) * np.logspace(-2, 2, 60)[:, None])
    biases = np.float32(rng.normal(size=width))
    found, expected = odds(ALWAYS, scores, biases), odds(PLAIN, scores, biases)
    assert_array_equal(found.peaks, expected.peaks)
    # An exponent's own rounding grows with its size.
    errors = np.abs(found.values / expected.values - 1) / (2 - np.log(expected.values))
    assert errors.max() < 2 * np.finfo(np.float32).eps
    assert_allclose(found.totals, expected.totals, rtol=1e-6)


@pytest.mark.parametrize("fault", [np.nan, -np.nan, np.inf])
def test_an_overflow_reaches_the_total_of_its_own_row(fault):
    scores = np.zeros((3, 40), np.float32)
    scores[1, 7] = fault
    assert_allclose(odds(ALWAYS, scores).totals, [39, np.nan, 39], rtol=1e-6)


def test_only_a_large_pass_in_float32_is_compiled(monkeypatch):
    calls = []
    monkeypatch.setattr(odds_loop, "exponentiate_rows", lambda rows, *_: calls.append(rows.shape))
    for size, dtype in ((700, np.float32), (800, np.float32), (900, np.float64)):
        odds(Backend(), np.zeros((size, size), dtype))
    assert calls == [(800, 800)]
