"""The smooth function of the factor that one round minimises."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Array, cast, to_host
from convexdml._base.entrywise import add_scaled
from convexdml._base.layout import WHOLE, Layout
from convexdml._base.linalg import (
    Spectrum,
    eigvalsh,
    inner,
    nearest_psd,
    positive_part,
    read_numbers,
)
from convexdml._program.bound_term import BoundTerm
from convexdml._program.program import Program, Slopes
from convexdml._program.spectral_set import SpectralSet
from convexdml.regularizers import SpectralRegularizer
from convexdml.solvers._driver.steps import Candidate
from convexdml.solvers._factored.penalties import Penalty, Pull


class Point(NamedTuple):
    """A factor, with the augmented Lagrangian there.

    `regularization` is the value and half gradient of the regulariser and of any smooth terms,
    which no multiplier changes. `loss_gradient` is kept if the pass has formed it. `pulls`
    are the penalties there. Under a change of variable, `mapped` is the point that this stands for.
    """

    factor: Array
    value: float
    rounding: float
    gradient: Array
    arguments: Slopes
    slopes: Slopes
    regularization: tuple[Array, Array] = (None, None)
    loss_gradient: Array | None = None
    pulls: tuple[Pull, ...] = ()
    mapped: "Point | None" = None


@dataclass(frozen=True)
class Lagrangian:
    """The objective at ``F F'``, with each loss smoothed about its multiplier estimate.

    With a `barrier` b, it also has the term ``-b log <B, M>``, for the `scatter` B.
    That leaves the multipliers strictly feasible, at a cost of b in the gap. Without it, a small
    weight on the trace would need the minimiser to many more digits than the gap itself.
    """

    program: Program
    anchors: Slopes
    penalty: float
    barrier: float = 0.0
    penalties: tuple[Penalty, ...] = ()
    scatter: Array = None

    @property
    def regularizer(self) -> SpectralRegularizer:
        return self.program.spectral_regularizer

    @property
    def constant(self) -> float:
        """A finite R(0), which a point's value leaves out."""
        at_zero = self.regularizer.total_penalty(self.program.backend.zeros(0), self.program.order)
        return at_zero if math.isfinite(at_zero) else 0.0

    def __call__(self, factor: Array) -> Point:
        layout, regularizer = self.program.layout, self.regularizer
        if layout.is_whole:
            return self._evaluate(factor, self._with_smooth(factor, regularizer.at_factor(factor)))
        values, vectors = layout.eigh(layout.cross(factor, factor))
        values = positive_part(values)
        slope = layout.compose(Spectrum(regularizer.weight * regularizer.slope(values), vectors))
        regularization = regularizer.total_above_zero(values), layout.times(factor, slope)
        return self._evaluate(factor, self._with_smooth(factor, regularization))

    def at(self, spectrum: Spectrum) -> Point:
        """Evaluate at known eigenpairs, which spares the regulariser a decomposition."""
        if not self.program.layout.is_whole:
            return self(self.program.layout.factor(spectrum))
        factor, values = (
            cast(part, self.program.dtype) for part in (spectrum.factor(), spectrum.values)
        )
        return self.at_orthogonal(factor, values)

    def at_orthogonal(self, factor: Array, values: Array) -> Point:
        """Evaluate at a factor whose columns are orthogonal, with the squared lengths `values`."""
        if not self.program.layout.is_whole:
            return self(factor)
        regularization = self.regularizer.at_orthogonal_factor(factor, values)
        return self._evaluate(factor, self._with_smooth(factor, regularization))

    def revisit(self, point: Point) -> Point:
        """Evaluate at a point of an earlier Lagrangian, which had the same comparisons."""
        return self._evaluate(point.factor, point.regularization, point.arguments)

    def _with_smooth(
        self, factor: Array, regularization: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        if self.program.smooth is None:
            return regularization
        value, half_gradient = self.program.smooth.at_factor(factor)
        return regularization[0] + value, regularization[1] + half_gradient

    def _evaluate(
        self, factor: Array, regularization: tuple[Array, Array], arguments: Slopes = None
    ) -> Point:
        """Add the other parts to the regulariser's value and half gradient."""
        program = self.program
        xp = program.backend.xp
        losses = program.smoothed(factor, self.anchors, self.penalty, arguments)
        parts, half_gradient = [regularization[0]], regularization[1] + losses.half_gradient
        if program.has_linear_part and losses.gradient is None:
            pulled = program.layout.times(program.linear, factor)
            parts.append(inner(factor, pulled))
            half_gradient += pulled
        pulls = tuple(
            each.at(factor, self.penalty * program.argument_unit) for each in self.penalties
        )
        for pull in pulls:
            parts.append(pull.value)
            half_gradient += xp.astype(pull.half_gradient, factor.dtype, copy=False)
        if self.barrier and factor.shape[1]:
            seen = program.layout.times(self.scatter, factor)
            *values, size = read_numbers([*parts, *losses.totals, inner(factor, seen)])
            # Where the size has vanished or overflowed, NumPy gives a value that is not finite.
            values.append(-self.barrier * float(np.log(size)))
            half_gradient = add_scaled(half_gradient, -float(np.divide(self.barrier, size)), seen)
        else:
            values = read_numbers([*parts, *losses.totals])
        rounding = 32 * float(xp.finfo(factor.dtype).eps) * sum(map(abs, values))
        gradient = 2 * half_gradient
        return Point(
            factor,
            sum(values),
            rounding,
            gradient,
            losses.arguments,
            losses.slopes,
            regularization,
            losses.gradient,
            pulls,
        )

    def complementarity(self, point: Point) -> float:
        """Return the multipliers' share of the duality gap, which is zero at exact ones."""
        of_losses = self.program.total(_complementarity, point.arguments, point.slopes)
        return of_losses + sum(pull.error for pull in point.pulls)

    def pulls(self, point: Point) -> Iterator[tuple[Penalty, Pull]]:
        """Yield each penalty with its value at the point."""
        return zip(self.penalties, point.pulls, strict=True)

    def loss_gradient(self, point: Point) -> Array:
        """Return the gradient in M of the penalties and the terms that are not smooth.

        It is a new float64 array.
        """
        program, xp = self.program, self.program.backend.xp
        if point.loss_gradient is None:
            gradient = cast(program.linear, "float64") + cast(
                program.adjoint(point.slopes), "float64"
            )
        else:
            gradient = xp.astype(point.loss_gradient, xp.float64)
        for penalty, pull in self.pulls(point):
            gradient += penalty.gradient(pull)
        return gradient

    def smoothing(self, point: Point) -> float:
        """Return how much the losses exceed their smoothed forms."""
        return self.program.total(partial(_smoothing, self.penalty), point.arguments, self.anchors)

    def dual_residual(self, point: Point) -> float:
        """Return the rest of the gap, ``R(M) + R*(-G) + <G, M>``, at the gradient G of the terms.

        It is for a Lagrangian with no barrier or smooth term. Its rounding is that of the steps.
        """
        gradient = self.loss_gradient(point)
        value, half_gradient = point.regularization
        pulled = point.gradient / 2 - half_gradient
        product = inner(cast(point.factor, "float64"), cast(pulled, "float64"))
        penalty = float(value) + float(product) + self.constant
        slopes, cap = eigvalsh(-gradient), self.program.feasible.spectral.upper
        if cap < math.inf:
            return (
                penalty + SpectralSet(upper=cap).conjugate(self.regularizer, to_host(slopes)).value
            )
        return penalty + self.regularizer.total_conjugate(slopes)

    def curvatures(self, point: Point) -> Slopes:
        """Return the second derivative of each smoothed loss."""
        return self.program.each(partial(_curvatures, self.penalty), point.arguments, point.slopes)

    def mean_curvature(self, point: Point) -> float:
        """Return the weighted mean of `curvatures`."""
        if not self.program.n_comparisons:
            return 1.0
        function = partial(_total_curvature, self.penalty)
        total = self.program.total(function, point.arguments, point.slopes)
        # Comparisons that are off their margin now may reach it within a step.
        return total / self.program.total_weight + (1e-3 if total else 1e-9) * self.penalty


def to_candidate(factor: Array, slopes: Slopes, layout: Layout = WHOLE) -> Candidate:
    """Return ``M = F F'`` by its float64 eigenpairs, with the slopes."""
    exact, (order, rank) = cast(factor, "float64"), factor.shape
    if rank > order or exact is factor or 2 * rank < order:
        return Candidate(layout.spectrum(exact), slopes)
    # A float32 factor has no digits to lose by being squared, which spares the SVD.
    values, vectors = nearest_psd(exact @ exact.T)
    return Candidate(Spectrum(values[order - rank :], vectors[:, order - rank :]), slopes)


def _complementarity(term: BoundTerm, t: Array, slopes: Array) -> Array:
    return term.total(term.loss.value(t) + term.loss.conjugate(slopes) - slopes * t)


def _smoothing(penalty: float, term: BoundTerm, t: Array, anchors: Array) -> Array:
    return term.total(term.loss.value(t) - term.loss.moreau_envelope(t, anchors, penalty)[0])


def _curvatures(penalty: float, term: BoundTerm, t: Array, slopes: Array) -> Array:
    return term.loss.envelope_curvature(t, slopes, penalty)


def _total_curvature(penalty: float, term: BoundTerm, t: Array, slopes: Array) -> Array:
    return term.total(_curvatures(penalty, term, t, slopes))
