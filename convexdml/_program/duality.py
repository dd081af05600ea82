"""Lower bounds on a program's optimum, from any guess at its multipliers.

With slopes a, the gradient of the Lagrangian in M is ``G = C + adjoint(a)``, and

    D(a) = sum_i weight_i (offset_i a_i - loss*(a_i)) - R*(-G)

is a lower bound. A guess can put -G outside the domain of R*, or where R* is huge. Scaling the
slopes by some theta < 1 moves G towards the semidefinite C and repairs that.

R* is taken over the spectra and the blocks that are allowed. A smooth term's tangent, the
multipliers of linear bounds and those of a norm each add a plane, which is scaled with the slopes.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Array, cast, to_host
from convexdml._base.linalg import (
    EPSILON,
    Spectrum,
    equilibrated_eigh,
    inner,
    sign,
    symmetrize,
)
from convexdml._program.bound_term import BoundTerm
from convexdml._program.feasible_set import Multipliers, Plane
from convexdml._program.program import Program, Slopes
from convexdml._program.smooth import Tangent
from convexdml._program.spectral_set import Conjugate
from convexdml.regularizers._norms import project_on_balls
from convexdml.regularizers._sums import norms_of


class Bound(NamedTuple):
    """A lower bound and the feasible dual point that proves it.

    For smooth terms that is a `share` of their tangent at `tangent_point`. `multipliers` are those
    of the linear bounds, and `conjugate` holds those of the bounds on the spectrum.
    """

    value: float
    slopes: Slopes
    matrix: Array | None = None
    share: float = 0.0
    tangent_point: Spectrum | None = None
    multipliers: Multipliers | None = None
    conjugate: Conjugate = Conjugate(0.0)


class _Guess(NamedTuple):
    """A dual point before its repair, with the gradient in M that it gives the terms.

    `offset` is that of its planes.
    """

    slopes: Slopes
    adjoint: Array
    offset: float
    tangent: Tangent | None
    matrix: Array | None
    multipliers: Multipliers


class DualFunction(ABC):
    """Repairs dual points of one float64 program and evaluates them."""

    def __init__(self, program: Program) -> None:
        self._program, self._norms = program, norms_of(program.regularizer)
        # This multiple of the identity is in the norms' dual ball, and counts as a part of C.
        self._anchor = sum(norm.diagonal_weight for norm in self._norms)

    @cached_property
    def trivial_bound(self) -> Bound:
        """The bound that needs no work: no loss is negative."""
        return Bound(self._program.floor, self._program.zero_slopes())

    @property
    def can_repair(self) -> bool:
        """Whether scaling can make any dual point feasible."""
        return True

    def bound(
        self,
        slopes: Slopes,
        matrix: Array | None = None,
        largest_eigenvalue: float = 1.0,
        tangent: Tangent | None = None,
        multipliers: Multipliers | None = None,
    ) -> Bound:
        """Return the bound that a dual point gives after repair.

        `matrix` is the multiplier of the norms of entries, or of the feasible set's image.
        `largest_eigenvalue` estimates that of the optimum; it only steers the repair, and any
        value gives a valid bound.
        """
        program, feasible = self._program, self._program.feasible
        slopes = program.each(partial(BoundTerm.nearest_slopes, dtype="float64"), slopes)
        planes = [Plane(tangent.offset, tangent.gradient)] if tangent else []
        multipliers = feasible.admissible(multipliers)
        planes += [feasible.plane(multipliers)] if multipliers else []
        if matrix is not None and feasible.image is not None:
            matrix = feasible.image.admissible(cast(matrix, "float64"))
            planes.append(feasible.image.plane(matrix))
        elif matrix is not None and self._norms:
            matrix = project_on_balls(self._norms, cast(matrix, "float64"))
            move = program.layout.pack(symmetrize(matrix)) - self._anchor * program.identity
            planes.append(Plane(0.0, move))
        else:
            matrix = None
        adjoint = sum((plane.gradient for plane in planes), program.adjoint(slopes))
        offset = sum(plane.offset for plane in planes)
        guess = _Guess(slopes, adjoint, offset, tangent, matrix, multipliers)
        return self._repair(guess, largest_eigenvalue)

    @abstractmethod
    def _repair(self, guess: _Guess, largest: float) -> Bound:
        """Return the best bound that scaling the guess down gives."""

    def _shifted(self, shift: float) -> Array:
        shift += self._anchor
        return (
            self._program.linear + shift * self._program.identity if shift else self._program.linear
        )

    def _scaled(self, guess: _Guess, theta: float, origin: Slopes = None) -> Bound:
        """Return the dual value but for R*, theta of the way from the slopes `origin` or zero."""
        program, slopes, matrix = self._program, guess.slopes, guess.matrix
        if origin is not None:
            slopes = program.each(partial(_mix, theta), slopes, origin)
        elif theta != 1:
            slopes = program.each(partial(_times, theta), slopes)
        if matrix is not None:
            matrix = theta * matrix + (1 - theta) * self._anchor * program.backend.eye(
                program.order
            )
        value = program.total(_dual_share, slopes) + theta * guess.offset
        return Bound(
            -math.inf if math.isnan(value) else value,
            slopes,
            matrix,
            theta if guess.tangent else 0.0,
            guess.tangent and guess.tangent.point,
            [theta * own for own in guess.multipliers],
        )

    def _evaluate(self, guess: _Guess, theta: float) -> tuple[Bound, float, float]:
        """Return the whole bound, the greatest eigenvalue of -G and the rounding of that."""
        program, spectral = self._program, self._program.feasible.spectral
        values = program.layout.eigvalsh(-(self._shifted(0.0) + theta * guess.adjoint))
        least, greatest = float(values[0]), float(values[-1])
        # R* grows with each eigenvalue, so rounding them up keeps the bound valid.
        rounding = 4 * EPSILON * max(-least, greatest)
        if spectral.is_free:
            conjugate = Conjugate(program.spectral_regularizer.total_conjugate(values + rounding))
        else:
            conjugate = spectral.conjugate(program.spectral_regularizer, to_host(values) + rounding)
        bound = self._scaled(guess, theta)
        outside = 0.0 if spectral.is_free else program.at_rest(spectral.n_outside)
        bound = bound._replace(value=bound.value - conjugate.value - outside, conjugate=conjugate)
        return bound, greatest + rounding, rounding

    def _largest_scale(self, frame: Array, direction: Array) -> float:
        """Return the largest theta <= 1 with ``H + theta * direction >= 0``, given H's whitener."""
        if frame.shape[1] == 0:
            return 1.0
        layout = self._program.layout
        values = layout.eigvalsh(layout.times(layout.cross(frame, direction), frame))
        least, greatest = float(values[0]), float(values[-1])
        return 1 / max(1.0, -least + 4 * EPSILON * max(-least, greatest))


def dual_function(program: Program) -> DualFunction:
    """Return the dual function that suits the program's regulariser."""
    return (_ConicDual if program.spectral_regularizer.is_conic else _SpectralDual)(program)


class _Interior(NamedTuple):
    """A strictly feasible dual point, by default of zero slopes, with its gradient's whitener."""

    frame: Array
    slopes: Slopes = None
    adjoint: Array = None


class _ConicDual(DualFunction):
    """For the trace and the norms of entries, whose R* is linear wherever it is finite."""

    @property
    def can_repair(self) -> bool:
        return self._program.feasible.spectral.is_bounded or self._interior is not None

    @cached_property
    def _interior(self) -> _Interior | None:
        program = self._program
        # A tiny weight must outweigh the rounding of C before it proves anything.
        rounding = 4 * EPSILON * program.linear * program.identity
        gradient = self._shifted(program.spectral_regularizer.weight) - rounding
        if (frame := self._frame(gradient)) is not None:
            return _Interior(frame)
        # With no regulariser and no linear term, the pull has to come from the other losses.
        slopes = program.each(_pulling_slopes, program.zero_slopes())
        adjoint = program.adjoint(slopes)
        frame = self._frame(gradient + adjoint)
        return None if frame is None else _Interior(frame, slopes, adjoint)

    def _frame(self, gradient: Array) -> Array | None:
        """Return a whitener of the gradient, or None if anything sees its null space."""
        program, feasible = self._program, self._program.feasible
        frame, rank = program.layout.whitener(gradient)
        if rank == program.order:
            return frame
        if feasible.image is not None or (self._norms and not self._anchor):
            return None
        spreads = [bounds.spread(np.ones(len(bounds.lower))) for bounds in feasible.bounds]
        seen = sum(spreads, gradient + program.scatter)
        if not program.layout.is_whole:
            return frame if program.layout.whitener(seen)[1] == rank else None
        # Rounding cannot tell a null direction from a weak one, but the rows can.
        _, directions = equilibrated_eigh(seen)
        null, strongest = directions[:, : program.order - rank], directions[:, -1:]
        parts: list[Any] = [program, *feasible.bounds]
        null_response = sum(part.response(null) for part in parts)
        return frame if null_response <= 1e-11 * sum(p.response(strongest) for p in parts) else None

    def _repair(self, guess: _Guess, largest: float) -> Bound:
        # The constraint is C + weight I + adjoint >= 0. The interior point satisfies it, so any
        # other is moved towards that one. A bounded set needs no repair, but may gain from it.
        program, interior, spectral = self._program, self._interior, self._program.feasible.spectral
        bounds = [self._evaluate(guess, 1.0)[0]] if spectral.is_bounded else []
        if interior is None:
            return max([self.trivial_bound, *bounds], key=attrgetter("value"))
        origin = 0.0 if interior.slopes is None else interior.adjoint
        theta = self._largest_scale(interior.frame, guess.adjoint - origin)
        bound = self._scaled(guess, theta, interior.slopes)
        if spectral.lower:
            gradient = self._shifted(program.spectral_regularizer.weight)
            gradient = gradient + theta * guess.adjoint + (1 - theta) * origin
            trace = float(inner(gradient, program.identity))
            value, conjugate = bound.value + spectral.lower * trace, Conjugate(0.0, lower=-trace)
            bound = bound._replace(value=value, conjugate=conjugate)
        bounds += [bound] if interior.slopes is None else [self.trivial_bound, bound]
        return max(bounds, key=attrgetter("value"))


class _SpectralDual(DualFunction):
    def _repair(self, guess: _Guess, largest: float) -> Bound:
        program, regularizer = self._program, self._program.spectral_regularizer
        bound, greatest, rounding = self._evaluate(guess, 1.0)
        # At the optimum, no eigenvalue of -G exceeds R' at the largest eigenvalue of M.
        eigenvalues = max(largest, EPSILON) * np.array([1.0, 2.0])
        ceiling, alarm = map(float, regularizer.weight * regularizer.slope(eigenvalues))
        is_capped = 2 * largest >= program.feasible.spectral.upper
        if greatest - bound.conjugate.trace <= alarm or is_capped:
            return bound
        frame, rank = program.layout.whitener(self._shifted(ceiling - 2 * rounding))
        theta = self._largest_scale(frame, guess.adjoint) if rank else 0.0
        return max(bound, self._evaluate(guess, theta)[0], key=attrgetter("value"))


def _times(theta: float, _: BoundTerm, slopes: Array) -> Array:
    return theta * slopes


def _mix(theta: float, _: BoundTerm, slopes: Array, others: Array) -> Array:
    return theta * slopes + (1 - theta) * others


def _pulling_slopes(term: BoundTerm, zeros: Array) -> Array:
    """Return slopes that add a semidefinite matrix to the gradient, and zeros where none do."""
    if not term.declared.comparisons.is_nonnegative:
        return zeros
    return term.nearest_slopes(sign(zeros + term.scale) / 2, "float64")


def _dual_share(term: BoundTerm, slopes: Array) -> Array:
    return term.total(term.offset * slopes - term.loss.conjugate(slopes))
