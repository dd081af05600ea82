"""The cycles and rounds of one solve."""

import math
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from convexdml._any_program import AnyProgram, Slopes
from convexdml._backend import Array, cast
from convexdml._bound_term import BoundTerm
from convexdml._linalg import Spectrum, factor_spectrum, nearest_psd, row_products
from convexdml.solvers._base import Candidate, DivergenceError, Feedback, Start, Step, Steps
from convexdml.solvers.factored._lagrangian import Lagrangian, Point
from convexdml.solvers.factored._lbfgs import descend
from convexdml.solvers.factored._model import Model
from convexdml.solvers.factored._preconditioners import (
    Preconditioner,
    kronecker,
    newton,
    newton_cost,
)
from convexdml.solvers.factored._rank import cold_start, live_columns, new_columns
from convexdml.solvers.factored._schedule import Schedule

_StepsToPoint: TypeAlias = Generator[Step, Feedback | None, Point]

# Costs are counted in floating-point operations, never timed, so that a run can be repeated.
_COST_OF_COMPARISON = 300
_COST_OF_INTERPRETER = 1e7
_WORTH_SINGLE_PRECISION = 1e7
_SINGLE_PRECISION_GAP = 2e-5


class Run:
    """A round descends and then updates the multipliers.

    A cycle fits the curvature model, sets the rank, runs enough rounds to pay for that, and asks
    the driver for a check.
    """

    def __init__(self, program: AnyProgram, start: Start, precision: str) -> None:
        # Rounding can leave C slightly indefinite, and with no regulariser F would run away.
        # For a feature that no pulled pair differs in, C is rounding alone: the scatter sizes it.
        may_run_away = program.has_linear_part and not program.regularizer.rest_value
        size = program.linear + program.scatter if may_run_away else program.linear
        ridge = 1e-14 * size * program.backend.eye(program.order)
        self.exact = replace(program, linear=program.linear + ridge)
        self.start = start
        self.may_refine = precision == "auto"
        if precision == "auto":
            work = program.n_rows * program.order**2 + 50 * program.n_comparisons
            precision = "float32" if work > _WORTH_SINGLE_PRECISION else "float64"
        self.program = self.exact.astype(precision)
        self.schedule = Schedule(program, start.tol, is_warm=start.slopes is not None)
        self.n_iter = 0
        self.wasted_cost = 0.0

    def steps(self) -> Steps:
        spectrum = self.start.spectrum
        if spectrum is None or not math.isfinite(self.exact.regularizer._value_at(spectrum)):
            spectrum = cold_start(self.exact, self.program)
        guesses = self.start.slopes or self.exact.zero_slopes()
        anchors = self.exact.each(partial(BoundTerm.nearest_slopes, dtype="float64"), guesses)
        while True:
            point = yield from self._cycle(spectrum, anchors)
            feedback = yield Step(self.n_iter, partial(_candidate, point), due=True)
            assert feedback is not None
            spectrum, anchors = feedback.candidate.spectrum, point.slopes
            self._choose_precision(feedback.relative_gap)
            self.schedule.after_check(feedback)

    def _cycle(self, spectrum: Spectrum, anchors: Slopes) -> _StepsToPoint:
        lagrangian = self._lagrangian(anchors)
        point = lagrangian.at(spectrum)
        if not math.isfinite(point.value):
            raise DivergenceError("the objective overflowed")
        model = Model.fit(lagrangian, point, spectrum)
        point = self._adjust_rank(lagrangian, point, spectrum, model)
        order, rank = point.factor.shape
        if rank == 0:
            self.n_iter += 1
            self.schedule.after_round(0, converged=True)
            return point
        cycle_cost = 16 * order**2 * (self.program.n_rows + 4 * order)
        paid_at = self.n_iter + cycle_cost / self._step_cost(point)
        schedule = self.schedule
        while True:
            point = yield from self._round(lagrangian, point, model)
            # Far from the optimum, the model goes stale within a round.
            is_early = schedule.relative_gap > 0.1
            if (
                is_early
                or self.n_iter >= paid_at
                or schedule.complementarity < schedule.wanted_gap / 2
            ):
                return point
            lagrangian = self._lagrangian(point.slopes)
            point = lagrangian(point.factor)

    def _round(self, lagrangian: Lagrangian, start: Point, model: Model) -> _StepsToPoint:
        """Descend until the dual residual is small beside the multipliers' own error."""
        xp, schedule = self.program.backend.xp, self.schedule
        sizes = model.sizes(start.factor)
        preconditioner = self._preconditioner(lagrangian, start, model, sizes)
        extent = max(float(xp.sum(sizes)) * model.total_weight, 1e-300)

        def is_accurate(squared_gradients: Array) -> bool:
            # This estimates the regulariser's share of the gap, whatever the penalty. Where the
            # regulariser has no curvature that share is of first order, hence the second term.
            resistance = 2 * model.stiffness + schedule.accuracy / extent
            return float(xp.sum(squared_gradients / resistance)) / 2 <= schedule.accuracy

        point, n_steps, converged = start, 0, False
        least_steps = 4 if self.n_iter else 8
        for point, gradient in descend(lagrangian, start, preconditioner):
            n_steps += 1
            yield Step(self.n_iter + n_steps, partial(_candidate, point))
            if n_steps >= schedule.max_steps:
                break
            squares = cast(row_products(gradient, gradient), "float64")
            if n_steps >= least_steps and (n_steps % 4 == 0 or is_accurate(squares)):
                schedule.complementarity = lagrangian.complementarity(point)
                if converged := is_accurate(squares):
                    break
        if not converged:
            schedule.complementarity = lagrangian.complementarity(point)
            self.wasted_cost += n_steps * self._step_cost(point)
        self.n_iter += max(n_steps, 1)
        schedule.after_round(n_steps, converged=converged)
        return point

    def _lagrangian(self, anchors: Slopes) -> Lagrangian:
        anchors = self.program.each(partial(_cast, self.program.dtype), anchors)
        barrier = 0.0 if self.program.regularizer.rest_value else self.schedule.barrier
        return Lagrangian(self.program, anchors, self.schedule.penalty, barrier)

    def _adjust_rank(
        self, lagrangian: Lagrangian, point: Point, spectrum: Spectrum, model: Model
    ) -> Point:
        """Return the point without its dead columns, and with new ones."""
        xp, dtype = self.program.backend.xp, self.program.dtype
        negligible = 0.01 * min(self.schedule.relative_gap, 0.01) * self.program.argument_unit
        spectrum = live_columns(spectrum, model, lagrangian.regularizer, negligible)
        rank = spectrum.values.shape[0]
        if rank < point.factor.shape[1]:
            point = lagrangian.at(spectrum)
        curvature = lagrangian.mean_curvature(point) if rank else lagrangian.penalty
        columns = cast(new_columns(spectrum, model, lagrangian.regularizer, curvature), dtype)
        for exponent in range(8 if columns.shape[1] else 0):
            grown = lagrangian(xp.concat([point.factor, 0.1**exponent * columns], axis=1))
            if grown.value <= point.value + point.rounding:
                return grown
        return point

    def _preconditioner(
        self, lagrangian: Lagrangian, point: Point, model: Model, sizes: Array
    ) -> Preconditioner:
        """Buy the exact curvature only with what rounds that failed to converge have cost."""
        if self.wasted_cost and (cost := newton_cost(lagrangian, point)) <= self.wasted_cost:
            if cost > 40 * self._step_cost(point):
                self.wasted_cost -= cost
            return newton(lagrangian, point, model, sizes)
        return kronecker(lagrangian, point, model, sizes)

    def _step_cost(self, point: Point) -> float:
        order, rank = point.factor.shape
        products = 4 * rank * order * (self.program.n_rows + order)
        return float(
            products + _COST_OF_COMPARISON * self.program.n_comparisons + _COST_OF_INTERPRETER
        )

    def _choose_precision(self, gap: float) -> None:
        earlier_gap = self.schedule.relative_gap
        is_stuck = gap > 0.9 * earlier_gap and (gap < 0.01 or self.n_iter > 100)
        if self.may_refine and (gap < _SINGLE_PRECISION_GAP or is_stuck):
            self.program = self.exact


def _cast(dtype: str, _: BoundTerm, values: Array) -> Array:
    return cast(values, dtype)


def _candidate(point: Point) -> Candidate:
    factor = cast(point.factor, "float64")
    order, rank = factor.shape
    if rank > order or factor is point.factor or 2 * rank < order:
        return Candidate(factor_spectrum(factor), point.slopes)
    # A float32 factor has no digits to lose by being squared, which spares the SVD.
    values, vectors = nearest_psd(factor @ factor.T)
    return Candidate(Spectrum(values[order - rank :], vectors[:, order - rank :]), point.slopes)
