"""The rounds of the augmented Lagrangian method, on the declared features."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Array, cast
from convexdml._base.linalg import (
    Spectrum,
    eigh,
    factor_spectrum,
    inner,
    positive_part,
    read_numbers,
    whitener,
)
from convexdml._program.bound_term import BoundTerm
from convexdml._program.tiled.all_pairs import AllPairs, PerTile
from convexdml.solvers._driver.steps import Start, Step, Steps
from convexdml.solvers._factored.lagrangian import Point, to_candidate
from convexdml.solvers._factored.lbfgs import descend
from convexdml.solvers._matrix_free.certificate import Rows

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
        self, rows: Rows, pairs: AllPairs, alpha: float, steepest: Callable[[], Spectrum]
    ) -> None:
        (self._rows, self._columns), self._pairs = rows, pairs
        self._backend, self._xp, self._dtype = pairs.backend, pairs.backend.xp, pairs.dtype
        self._alpha, self._steepest = alpha, steepest
        self._leading = self._leading_directions()

    def steps(self, start: Start) -> Steps:
        spectrum, anchors, penalty = start.spectrum, start.slopes, 3 * _FIRST_PENALTY
        if spectrum is None or anchors is None or not bool(self._xp.any(spectrum.values > 0)):
            spectrum, anchors, penalty = self._cold_start(), self._pairs.zeros(), _FIRST_PENALTY
        factor, n_steps, n_iter = spectrum.factor(), _FIRST_STEPS, 0
        while True:
            lagrangian = partial(self._lagrangian, anchors=anchors, penalty=penalty)
            point = first = lagrangian(cast(factor, self._dtype))
            descent = descend(lagrangian, first, self._preconditioner(first, penalty))
            for point, _ in itertools.islice(descent, round(n_steps)):
                n_iter += 1
                yield Step(n_iter, partial(to_candidate, point.factor, point.slopes))
            n_iter += point is first
            feedback = yield Step(
                n_iter, partial(to_candidate, point.factor, point.slopes), due=True
            )
            assert feedback is not None
            anchors, direction = point.slopes, self._steepest()
            factor = self._adjust_rank(feedback.candidate.spectrum, direction)
            # The share of the gap that is lost by scaling the pulls back is due to inexact steps.
            theta = self._alpha / max(float(direction.values[0]), self._alpha)
            lost = feedback.gap_scale * (1 - theta)
            if lost > 0.7 * feedback.candidate_gap:
                penalty, n_steps = penalty / 1.2, min(1.1 * n_steps, _MOST_STEPS)
            else:
                penalty *= 1.5
            penalty = float(np.clip(penalty, *_PENALTY_RANGE))

    def _lagrangian(self, factor: Array, *, anchors: PerTile, penalty: float) -> Point:
        losses, pulled, _, slopes = self._pairs.smoothed(self._rows @ factor, anchors, penalty)
        gradient = self._columns @ pulled
        gradient += self._alpha * factor
        gradient *= 2
        loss, trace = read_numbers([losses, inner(factor, factor)])
        value = loss + self._alpha * trace
        rounding = 32 * float(self._xp.finfo(factor.dtype).eps) * value
        return Point(factor, value, rounding, gradient, [], slopes)

    def _leading_directions(self) -> Spectrum:
        """Return the largest eigenpairs of X'X, roughly, by subspace iteration."""
        size = (self._rows.shape[0], min(_N_DEFLATED, *self._rows.shape))
        probe = self._backend.upload(np.random.default_rng(0).normal(size=size).astype(self._dtype))
        for _ in range(3):
            vectors = self._columns @ probe
            gram = cast(vectors.T @ vectors, "float64")
            gram *= 1 + 1e-5 * self._backend.eye(gram.shape[0])
            vectors = vectors @ cast(whitener(gram), self._dtype)
            probe = self._rows @ vectors
        values, rotation = eigh(probe.T @ probe)
        return Spectrum(positive_part(values), vectors @ rotation)

    def _deflation(self, ridge: float, curvature: float) -> Deflation:
        """Return the inverse square root of about ``ridge I + curvature X'X``."""
        values, vectors = self._leading
        rest = ridge + curvature * float(values[0])
        return Deflation(
            vectors, self._xp.sqrt(rest / (ridge + curvature * values)) - 1, rest**-0.5
        )

    def _preconditioner(self, point: Point, penalty: float) -> Deflation:
        embedding = self._rows @ point.factor
        # Each pair on its margin adds the square of its partner's coordinate, to both of its rows.
        partners = self._pairs.total(_count_on_margin, point.slopes) / embedding.shape[0] + 1
        return self._deflation(
            2 * self._alpha, 4 * penalty * partners * float(self._xp.mean(embedding**2))
        )

    def _cold_start(self) -> Spectrum:
        """Return one column for each class, which roughly regresses its indicator."""
        classes = self._pairs.groups
        members = (classes[:, None] == np.arange(classes[-1] + 1)) / np.bincount(classes)
        means = self._columns @ self._backend.upload(members.astype(self._dtype))
        deflation = self._deflation(1e-3 * float(self._leading.values[-1]) or 1.0, 1.0)
        factor = cast(deflation.push(deflation.push(means)), "float64")
        embedding = self._rows @ cast(factor, self._dtype)
        size = float(inner(embedding, embedding)) / len(classes)
        return factor_spectrum(factor * (0.5 / (size or 1.0)) ** 0.5)

    def _adjust_rank(self, spectrum: Spectrum, steepest: Spectrum) -> Array:
        """Drop the dead columns, and add the most violated direction if the factor lacks it."""
        xp = self._xp
        values, vectors = spectrum.select(spectrum.values >= 1e-6 * xp.max(spectrum.values))
        factor = Spectrum(values, vectors).factor()
        outside = steepest.vectors - vectors @ (vectors.T @ steepest.vectors)
        if float(steepest.values[0]) <= self._alpha or float(inner(outside, outside)) < 0.5:
            return factor
        return xp.concat([factor, outside * xp.sqrt(1e-2 * xp.mean(values))], axis=1)


def _count_on_margin(term: BoundTerm, slopes: Array) -> Array:
    return term.total(term.loss.envelope_curvature(slopes, slopes, 1.0))
