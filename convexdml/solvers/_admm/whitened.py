"""Linearized ADMM in the basis that whitens the data, for a regulariser that is quadratic.

With ``W = T V T'`` for a whitener T, the cone is the same for V as for W, and the map from V to
the comparisons is well conditioned. For LRSML it keeps lengths, so (A.3) has nothing to linearise.
The regulariser joins the gradient, which leaves a projection on the cone. The steps are in the
primal-dual order, and over-relaxed as in Condat (2013).
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Array, cast, namespace
from convexdml._base.entrywise import add_scaled, towards
from convexdml._base.linalg import eigh, positive_part
from convexdml._program.bound_term import BoundTerm
from convexdml._program.in_memory import InMemoryProgram
from convexdml.solvers._admm.coupling import Coupling, Iterate
from convexdml.solvers._admm.eigenpairs import Implicit, leading_eigenpairs
from convexdml.solvers._admm.step_sizes import DampedNorm, balanced
from convexdml.solvers._driver.steps import Start

_RELAXATION = 1.9
_RIDGE = 1e-12
# The penalty is balanced after this many iterations, or after this share of the run's age.
_BALANCE_INTERVAL, _BALANCE_SHARE = 10, 0.25


class _WhitenedState(NamedTuple):
    """V, the arguments of the losses there, and the slopes."""

    whitened: Array
    arguments: list[Array]
    slopes: list[Array]

    def relax(self, image: "_WhitenedState") -> "_WhitenedState":
        """Return the point beyond `image`."""
        return _WhitenedState(
            towards(self.whitened, image.whitened, _RELAXATION),
            [
                towards(a, b, _RELAXATION)
                for a, b in zip(self.arguments, image.arguments, strict=True)
            ],
            [towards(a, b, _RELAXATION) for a, b in zip(self.slopes, image.slopes, strict=True)],
        )


class WhitenedForm:
    """The iteration on V. `program` has the rows X T, and the regulariser's linear part in C."""

    def __init__(self, program: InMemoryProgram, rho: float) -> None:
        backend, regularizer = program.backend, program.spectral_regularizer
        slope, slope_at_one = regularizer.weight * regularizer.slope(np.arange(2.0))
        curvature = float(slope_at_one - slope)
        values, self._axes = eigh(program.linear + program.scatter)
        # Where the data is weaker than the regulariser, that one sets the length of the step.
        ridge = abs(float(slope)) + _RIDGE * float(values[-1])
        ridge += program.total_weight * math.sqrt(curvature / (rho * (program.n_comparisons or 1)))
        self._scales = (positive_part(values) + (ridge or 1.0)) ** -0.5
        self._frame = self._axes * self._scales
        linear = backend.eye(program.order) * (float(slope) * self._scales**2)
        if program.has_linear_part:
            linear += self._frame.T @ program.linear @ self._frame
        self.program = replace(program, X=program.X @ self._frame, linear=linear)
        self._curvature, self._leeway = curvature, 1.5
        self._coupling = Coupling(self.program)
        self._norm = DampedNorm(0.0) if self._coupling.is_gram else DampedNorm()

    @cached_property
    def squared_norm(self) -> float:
        """The square of the norm of A, after whitening and damping."""
        if self._coupling.is_gram:
            return self._coupling.squared_norm()
        return self._norm.squared_norm_of(self._coupling.normal, self.program)

    def iterates(
        self, coupling: Coupling, start: Start, rho: float, tau: float, *, adapt: bool
    ) -> Iterator[tuple[Iterate, float]]:
        """Yield the start and then each iterate, with the penalty, which always adapts."""
        program = coupling.program
        frame, root = cast(self._frame, program.dtype), cast(self._first_root(start), program.dtype)
        arguments, slopes = program.arguments(root), coupling.first_slopes(start)
        yield Iterate(frame @ root, arguments, arguments, slopes, slopes), rho
        _, slopes = coupling.step(arguments, slopes, rho)
        point = anchor = _WhitenedState(_square(root), arguments, slopes)
        eigenpairs, next_balance = None, _BALANCE_INTERVAL
        # The regulariser's curvature shortens the step, and over-relaxation does so further.
        resistance = self._curvature * float(self._scales[0]) ** 4 / (4 - 2 * _RELAXATION)
        for n_iter in itertools.count(1):
            target = self._target(program, point, 1 / (rho / tau + resistance))
            eigenpairs = leading_eigenpairs(target, eigenpairs, root.shape[1], n_iter)
            root = self._norm.project(eigenpairs, point.whitened)
            arguments = program.arguments(root)
            ahead = [towards(a, b, 2.0) for a, b in zip(point.arguments, arguments, strict=True)]
            copies, slopes = coupling.step(ahead, point.slopes, rho)
            yield Iterate(frame @ root, arguments, copies, slopes, slopes), rho
            point = point.relax(_WhitenedState(_square(root), arguments, slopes))
            if n_iter == next_balance:
                rho, anchor = self._rebalance(anchor, point, rho, tau), point
                next_balance += max(_BALANCE_INTERVAL, int(_BALANCE_SHARE * n_iter))

    def review(self, iterate: Iterate, gap: float) -> None:
        """Give rho more leeway if most of the gap is the losses', and less if it is not."""
        of_losses = self.program.total(_slackness, iterate.arguments, iterate.slopes)
        share = min(max(of_losses / gap, 0.1), 0.9) if gap > 0 else 0.5
        self._leeway = min(max(self._leeway * math.sqrt(share / (1 - share)), 1.0), 1e6)

    def _rebalance(
        self, anchor: _WhitenedState, point: _WhitenedState, rho: float, tau: float
    ) -> float:
        """Move rho towards the value under which V and Lambda have moved equally far."""
        primal = self._norm.squared(point.whitened - anchor.whitened)
        dual = self._coupling.squared_multiplier_move(anchor.slopes, point.slopes)
        # Lambda also drifts where it is not unique, and too high a rho delays the lower bound.
        # So rho is held within some leeway of the ratio of their sizes.
        if size := self._norm.squared(point.whitened):
            zeros = self.program.zero_slopes()
            ratio = self._coupling.squared_multiplier_move(zeros, point.slopes) / size
            dual = min(dual, primal * ratio * self._leeway**2)
        return tau / balanced(tau / rho, primal, dual / tau)

    def _first_root(self, start: Start) -> Array:
        if start.spectrum is None:
            return self.program.backend.zeros(self.program.order, 1)
        return (self._axes / self._scales).T @ start.spectrum.factor()

    def _target(self, program: InMemoryProgram, point: _WhitenedState, step: float) -> Implicit:
        """Return V after a step along the gradient of the Lagrangian."""
        base = add_scaled(point.whitened, -step, program.linear)
        if self._curvature:
            squares = cast(math.sqrt(step * self._curvature) * self._scales**2, program.dtype)
            base -= squares[:, None] * point.whitened * squares
        return Implicit(
            lambda vectors: add_scaled(
                base @ vectors, -step, program.pull_back(point.slopes, vectors)
            ),
            lambda: add_scaled(base, -step, program.adjoint(point.slopes)),
            step * program.backend.xp.linalg.diagonal(program.linear),
        )


def _slackness(term: BoundTerm, arguments: Array, guesses: Array) -> Array:
    """Return the term's part of the gap, which is zero if the slopes are the loss's own."""
    t, slopes = cast(arguments, "float64"), term.nearest_slopes(guesses, "float64")
    return term.total(term.loss.value(t) + term.loss.conjugate(slopes) - slopes * t)


def _square(root: Array) -> Array:
    # With a copy, NumPy does not mirror one half, which costs more than a thin product.
    return root @ namespace(root).asarray(root, copy=True).T
