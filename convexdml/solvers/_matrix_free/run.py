"""The rounds of the augmented Lagrangian method, on the declared features."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse

from convexdml._base.backend import Array, Data, is_sparse, to_dense
from convexdml._base.linalg import Spectrum, eigh, factor_spectrum, whitener
from convexdml.solvers._driver.steps import Start, Step, Steps
from convexdml.solvers._factored.lagrangian import Point, to_candidate
from convexdml.solvers._factored.lbfgs import descend
from convexdml.solvers._matrix_free.pairs import ClassPairs, Pulls

_N_DEFLATED = 32
_FIRST_PENALTY = 1.0
_FIRST_STEPS = 12.0
_MOST_STEPS = 60
_PENALTY_RANGE = (1e-3, 1e3)


class Deflation(NamedTuple):
    """A preconditioner that flattens the leading singular directions of X and scales the rest."""

    vectors: Array
    shrinkage: Array
    scale: float

    def rotate(self, gradient: Array) -> Array:
        return gradient

    def push(self, direction: Array) -> Array:
        moved = self.vectors @ (self.shrinkage[:, None] * (self.vectors.T @ direction))
        moved += direction
        moved *= self.scale
        return moved

    def pull(self, rotated_gradient: Array) -> Array:
        return self.push(rotated_gradient)


class Run:
    """One solve. The rows are sorted by class, in the precision of the steps.

    `steepest` gives the most violated direction at the last check.
    """

    def __init__(
        self, rows: Data, pairs: ClassPairs, alpha: float, steepest: Callable[[], Spectrum]
    ) -> None:
        self._rows, self._pairs, self._alpha, self._steepest = rows, pairs, alpha, steepest
        self._columns = rows.T.tocsr() if is_sparse(rows) else rows.T
        self._leading = self._leading_directions()

    def steps(self, start: Start) -> Steps:
        if start.spectrum is None or start.slopes is None or not start.spectrum.values.any():
            factor, anchors, penalty = self._cold_start(), None, _FIRST_PENALTY
        else:
            factor, anchors, penalty = start.spectrum.factor(), start.slopes[0], 3 * _FIRST_PENALTY
        n_steps, n_iter = _FIRST_STEPS, 0
        while True:
            lagrangian = partial(self._lagrangian, anchors=anchors, penalty=penalty)
            point = first = lagrangian(factor.astype(self._rows.dtype))
            descent = descend(lagrangian, first, self._preconditioner(first, penalty))
            for point, _ in itertools.islice(descent, round(n_steps)):
                n_iter += 1
                yield Step(n_iter, partial(to_candidate, point.factor, point.slopes))
            n_iter += point is first
            feedback = yield Step(
                n_iter, partial(to_candidate, point.factor, point.slopes), due=True
            )
            assert feedback is not None
            anchors, direction = point.slopes[0], self._steepest()
            factor = self._adjust_rank(feedback.candidate.spectrum, direction)
            # The share of the gap that is lost by scaling the pulls back is due to inexact steps.
            theta = self._alpha / max(direction.values[0], self._alpha)
            lost = feedback.gap_scale * (1 - theta)
            if lost > 0.7 * feedback.candidate_gap:
                penalty, n_steps = penalty / 1.2, min(1.1 * n_steps, _MOST_STEPS)
            else:
                penalty *= 1.5
            penalty = float(np.clip(penalty, *_PENALTY_RANGE))

    def _lagrangian(self, factor: Array, *, anchors: Pulls | None, penalty: float) -> Point:
        value, pushed, pulls = self._pairs.smoothed(self._rows @ factor, anchors, penalty)
        value += self._alpha * float(np.vdot(factor, factor))
        gradient = self._columns @ (2 * pushed)
        gradient += 2 * self._alpha * factor
        rounding = 32 * float(np.finfo(factor.dtype).eps) * value
        return Point(factor, value, rounding, gradient, [], [pulls])

    def _leading_directions(self) -> Spectrum:
        """Return the largest eigenpairs of X'X, roughly, by subspace iteration."""
        size = (self._rows.shape[0], min(_N_DEFLATED, *self._rows.shape))
        probe = np.random.default_rng(0).normal(size=size).astype(self._rows.dtype)
        for _ in range(3):
            vectors = self._columns @ probe
            gram = (vectors.T @ vectors).astype(np.float64)
            gram[np.diag_indices(len(gram))] *= 1 + 1e-5
            vectors = vectors @ whitener(gram).astype(vectors.dtype)
            probe = self._rows @ vectors
        values, rotation = eigh(probe.T @ probe)
        return Spectrum(np.maximum(values, 0), vectors @ rotation)

    def _deflation(self, ridge: float, curvature: float) -> Deflation:
        """Return the inverse square root of about ``ridge I + curvature X'X``."""
        values, vectors = self._leading
        rest = ridge + curvature * float(values.min(initial=np.inf) if len(values) else 0.0)
        shrinkage = np.sqrt(rest / (ridge + curvature * values)) - 1
        return Deflation(vectors, shrinkage.astype(vectors.dtype), rest**-0.5)

    def _preconditioner(self, point: Point, penalty: float) -> Deflation:
        embedding = self._rows @ point.factor
        n_curved = sum(np.count_nonzero(np.abs(part) < 1) for part in point.slopes[0].values)
        # Each pair on its margin adds the square of its partner's coordinate, to both of its rows.
        partners = 2 * n_curved / len(embedding) + 1
        return self._deflation(
            2 * self._alpha, 4 * penalty * partners * float(np.mean(embedding**2))
        )

    def _cold_start(self) -> Array:
        """Return one column for each class, which roughly regresses its indicator."""
        classes = self._pairs.classes
        members = (np.ones(len(classes), self._rows.dtype), (np.arange(len(classes)), classes))
        sums = to_dense(self._columns @ scipy.sparse.csr_array(members)) / np.bincount(classes)
        deflation = self._deflation(1e-3 * float(self._leading.values.max(initial=0)) or 1.0, 1.0)
        factor = deflation.push(deflation.push(sums))
        size = np.mean(np.sum((self._rows @ factor) ** 2, axis=1))
        return factor_spectrum(factor * np.sqrt(0.5 / (size or 1.0))).factor()

    def _adjust_rank(self, spectrum: Spectrum, steepest: Spectrum) -> Array:
        """Drop the dead columns, and add the most violated direction if the factor lacks it."""
        values, vectors = spectrum.select(spectrum.values >= 1e-6 * spectrum.values.max())
        factor = Spectrum(values, vectors).factor()
        outside = steepest.vectors - vectors @ (vectors.T @ steepest.vectors)
        if steepest.values[0] <= self._alpha or np.vdot(outside, outside) < 0.5:
            return factor
        return np.hstack([factor, outside * np.sqrt(1e-2 * values.mean())])
