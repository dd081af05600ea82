"""Lower bounds on a program's optimum, from any guess at its multipliers.

With slopes a, the gradient of the Lagrangian in M is ``G = C + adjoint(a)``, and

    D(a) = sum_i weight_i (offset_i a_i - loss*(a_i)) - R*(-G)

is a lower bound. A guess can put -G outside the domain of R*, or where R* is huge. Scaling the
slopes by some theta < 1 moves G towards the semidefinite C and repairs that.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Array, cast
from convexdml._base.linalg import (
    EPSILON,
    Spectrum,
    eigvalsh,
    equilibrated_eigh,
    sign,
    symmetrize,
    whitener,
)
from convexdml._program.bound_term import BoundTerm
from convexdml._program.program import Program, Slopes
from convexdml._program.smooth import Tangent
from convexdml.regularizers import Regularizer
from convexdml.regularizers._norms import GroupNorm


class Bound(NamedTuple):
    """A lower bound and the feasible dual point that proves it.

    For smooth terms that is a `share` of their tangent at `tangent_point`.
    """

    value: float
    slopes: Slopes
    matrix: Array | None = None
    share: float = 0.0
    tangent_point: Spectrum | None = None


class _Guess(NamedTuple):
    """A dual point before its repair, with the gradient in M that it gives the terms."""

    slopes: Slopes
    adjoint: Array
    tangent: Tangent | None


class DualFunction(ABC):
    """Repairs dual points of one float64 program and evaluates them."""

    def __init__(self, program: Program) -> None:
        self._program = program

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
    ) -> Bound:
        """Return the bound that a dual point gives after repair.

        `matrix` is the multiplier of a norm of entries. `largest_eigenvalue` estimates that of
        the optimum; it only steers the repair, and any value gives a valid bound.
        """
        slopes = self._program.each(partial(BoundTerm.nearest_slopes, dtype="float64"), slopes)
        adjoint = self._program.adjoint(slopes)
        guess = _Guess(slopes, adjoint + tangent.gradient if tangent else adjoint, tangent)
        return self._repair(guess, matrix, largest_eigenvalue)

    @abstractmethod
    def _repair(self, guess: _Guess, matrix: Array | None, largest: float) -> Bound:
        """Return the best bound that scaling the slopes down gives."""

    def _shifted(self, shift: float) -> Array:
        return self._program.linear + shift * self._program.backend.eye(self._program.order)

    def _scaled(self, guess: _Guess, theta: float, origin: Slopes = None) -> Bound:
        """Return the losses' share of the dual value, theta of the way from `origin` or zero."""
        slopes, _, tangent = guess
        if origin is not None:
            slopes = self._program.each(partial(_mix, theta), slopes, origin)
        elif theta != 1:
            slopes = self._program.each(partial(_times, theta), slopes)
        value = self._program.total(_dual_share, slopes) + (
            theta * tangent.offset if tangent else 0
        )
        bound = Bound(-math.inf if math.isnan(value) else value, slopes)
        return bound._replace(share=theta, tangent_point=tangent.point) if tangent else bound


def dual_function(program: Program) -> DualFunction:
    """Return the dual function that suits the program's regulariser."""
    check_has_dual(program.regularizer)
    return (_ConicDual if program.regularizer.is_conic else _SpectralDual)(program)


def check_has_dual(regularizer: Regularizer) -> None:
    """Raise unless a lower bound is known for this kind of regulariser."""
    if not (regularizer.is_spectral or regularizer.is_entrywise):
        raise ValueError(
            f"No lower bound is known for {type(regularizer).__name__}, so it cannot be solved or "
            "verified. To add a regulariser, subclass SpectralRegularizer and not Regularizer."
        )


class _Interior(NamedTuple):
    """A strictly feasible dual point, by default of zero slopes, with its gradient's whitener."""

    frame: Array
    slopes: Slopes = None
    adjoint: Array = None


class _ConicDual(DualFunction):
    """For the trace and the norms of entries, whose R* is zero wherever it is finite."""

    @property
    def can_repair(self) -> bool:
        return self._interior is not None

    @cached_property
    def _interior(self) -> _Interior | None:
        program = self._program
        # A tiny weight must outweigh the rounding of C before it proves anything.
        rounding = 4 * EPSILON * program.linear * program.backend.eye(program.order)
        gradient = self._shifted(program.regularizer.weight) - rounding
        if (frame := self._frame(gradient)) is not None:
            return _Interior(frame)
        # With no regulariser and no linear term, the pull has to come from the other losses.
        slopes = program.each(_pulling_slopes, program.zero_slopes())
        adjoint = program.adjoint(slopes)
        frame = self._frame(gradient + adjoint)
        return None if frame is None else _Interior(frame, slopes, adjoint)

    def _frame(self, gradient: Array) -> Array | None:
        """Return a whitener of the gradient, or None if the terms see its null space."""
        program, frame = self._program, whitener(gradient)
        if frame.shape[1] == program.order:
            return frame
        # Rounding cannot tell a null direction from a weak one, but the rows can.
        _, directions = equilibrated_eigh(gradient + program.scatter)
        n_null = program.order - frame.shape[1]
        null_response = program.response(directions[:, :n_null])
        return frame if null_response <= 1e-11 * program.response(directions[:, -1:]) else None

    def _repair(self, guess: _Guess, matrix: Array | None, largest: float) -> Bound:
        # The constraint is C + adjoint + sym(Z) >= 0, for Z in the regulariser's dual ball. The
        # interior point satisfies it with Z = weight I, so any other is moved towards that one.
        program, interior = self._program, self._interior
        if interior is None:
            return self.trivial_bound
        regularizer, frame, adjoint = program.regularizer, interior.frame, guess.adjoint
        if interior.slopes is not None:
            theta = _largest_scale(frame, adjoint - interior.adjoint)
            bound = self._scaled(guess, theta, interior.slopes)
            return bound if bound.value > program.floor else self.trivial_bound
        if not isinstance(regularizer, GroupNorm) or matrix is None:
            return self._scaled(guess, _largest_scale(frame, adjoint))
        anchor = regularizer.weight * program.backend.eye(program.order)
        move = regularizer.project(cast(matrix, "float64"), regularizer.weight) - anchor
        theta = _largest_scale(frame, adjoint + symmetrize(move))
        return self._scaled(guess, theta)._replace(matrix=anchor + theta * move)


class _SpectralDual(DualFunction):
    def _repair(self, guess: _Guess, matrix: Array | None, largest: float) -> Bound:
        regularizer, adjoint = self._program.spectral_regularizer, guess.adjoint

        def evaluate(theta: float) -> tuple[Bound, float, float]:
            values = eigvalsh(-(self._program.linear + theta * adjoint))
            least, greatest = float(values[0]), float(values[-1])
            # R* grows with each eigenvalue, so rounding them up keeps the bound valid.
            rounding = 4 * EPSILON * max(-least, greatest)
            bound = self._scaled(guess, theta)
            value = bound.value - regularizer.total_conjugate(values + rounding)
            return bound._replace(value=value), greatest + rounding, rounding

        bound, greatest, rounding = evaluate(1.0)
        # At the optimum, no eigenvalue of -G exceeds R' at the largest eigenvalue of M.
        eigenvalues = max(largest, EPSILON) * np.array([1.0, 2.0])
        ceiling, alarm = map(float, regularizer.weight * regularizer.slope(eigenvalues))
        if greatest <= alarm:
            return bound
        frame = whitener(self._shifted(ceiling - 2 * rounding))
        theta = _largest_scale(frame, adjoint) if frame.shape[1] else 0.0
        return max(bound, evaluate(theta)[0], key=lambda candidate: candidate.value)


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


def _largest_scale(frame: Array, direction: Array) -> float:
    """Return the largest theta <= 1 with ``H + theta * direction >= 0``, given H's whitener."""
    if frame.shape[1] == 0:
        return 1.0
    values = eigvalsh(frame.T @ direction @ frame)
    least, greatest = float(values[0]), float(values[-1])
    return 1 / max(1.0, -least + 4 * EPSILON * max(-least, greatest))
