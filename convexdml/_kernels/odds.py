"""The exponentials of a softmax: in array code, compiled for the CPU, and fused for the GPU."""

import math
from typing import NamedTuple

import numpy as np

from convexdml._base import cuda
from convexdml._base.backend import Array, Backend

# Below this, an exponential is negligible, and in float32 it would soon be a slow subnormal.
_LEAST_EXPONENT = -60
# In array code, a score takes as long as this many numbers of a pass over pairs.
_COST_OF_SCORE = 8


class Odds(NamedTuple):
    """``exp(score - peak)`` with a row for each anchor, and each row's peak and total."""

    values: Array
    peaks: Array
    totals: Array


def exponentiate(
    backend: Backend, scores: Array, biases: Array, anchors: Array, candidates: Array, n_scores: int
) -> Odds:
    """Return the odds of (m, k) `scores` less `biases`. The scores are overwritten.

    `biases` and `candidates` have shape (k,) or (m, k). A score is left out where its entry in
    `candidates` equals its row's in `anchors`. `n_scores` is the size of the whole pass.
    """
    shapes = scores.shape, scores.shape[1:]
    # The kernels check no bounds.
    if anchors.shape != scores.shape[:1] or not biases.shape == candidates.shape in shapes:
        raise ValueError(f"The biases and row numbers do not fit scores of shape {scores.shape}.")
    if backend.has_kernels and backend.is_cuda:
        return _fused(backend, scores, biases, anchors, candidates)
    is_large = backend.is_host and _COST_OF_SCORE * n_scores >= backend.least_compiled
    # A certificate is in float64, and keeps the library's own exponential.
    if backend.has_kernels and is_large and scores.dtype == np.float32 and biases.ndim == 1:
        return _compiled(scores, biases, anchors, candidates)
    xp, is_own = backend.xp, anchors[:, None] == candidates
    scores -= biases
    if xp is np:
        np.copyto(scores, -math.inf, where=is_own)
        peaks = scores.max(axis=1)
        scores -= peaks[:, None]
        odds = np.exp(np.maximum(scores, _LEAST_EXPONENT, out=scores), out=scores)
    else:
        scores = xp.where(is_own, -math.inf, scores)
        peaks = xp.max(scores, axis=1)
        odds = xp.exp(xp.maximum(scores - peaks[:, None], float(_LEAST_EXPONENT)))
    return Odds(odds, peaks, xp.sum(odds, axis=1))


def _compiled(scores: Array, biases: Array, anchors: Array, candidates: Array) -> Odds:
    from convexdml._kernels.odds_loop import exponentiate_rows

    peaks, totals = np.empty((2, len(scores)), dtype=scores.dtype)
    least = np.float32(_LEAST_EXPONENT)
    exponentiate_rows(scores, biases, anchors, candidates, least, peaks, totals)
    return Odds(scores, peaks, totals)


def _fused(
    backend: Backend, scores: Array, biases: Array, anchors: Array, candidates: Array
) -> Odds:
    """Take two launches and no temporary. The source is `softmax.cu`."""
    xp, (n_rows, width) = backend.xp, scores.shape
    # Flattening copies the scores only if they are not in C order.
    odds = xp.reshape(xp.reshape(scores, (-1,)), scores.shape)
    peaks, totals = (xp.empty(n_rows, dtype=odds.dtype, device=backend.device) for _ in range(2))
    shared = odds, n_rows, width, *map(cuda.packed, (biases, anchors, candidates))
    stride, lanes = width if biases.ndim == 2 else 0, cuda.lanes_for(width)
    cuda.launch("softmax_peaks", (*shared, stride, peaks), n_rows, lanes)
    cuda.launch("softmax_odds", (*shared, stride, peaks, _LEAST_EXPONENT, totals), n_rows, lanes)
    return Odds(odds, peaks, totals)
