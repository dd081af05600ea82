"""The cycles and rounds of one solve."""

import copy
import math
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from convexdml._base.backend import Array, cast
from convexdml._base.linalg import Spectrum, count_true, row_products
from convexdml._program.bound_term import BoundTerm
from convexdml._program.program import Program, Slopes
from convexdml.solvers._driver.steps import Candidate, DivergenceError, Feedback, Start, Step, Steps
from convexdml.solvers._factored.cap import descend_under_cap
from convexdml.solvers._factored.constrained import first_penalties, with_multipliers
from convexdml.solvers._factored.costs import cycle_cost, is_large, step_cost
from convexdml.solvers._factored.finish import Finish, is_worth_estimates
from convexdml.solvers._factored.lagrangian import Lagrangian, Point, to_candidate
from convexdml.solvers._factored.lbfgs import descend
from convexdml.solvers._factored.model import CurvatureModel
from convexdml.solvers._factored.penalties import Penalty
from convexdml.solvers._factored.preconditioners import (
    Preconditioner,
    kronecker,
    newton,
    newton_cost,
)
from convexdml.solvers._factored.rank import (
    cold_start,
    live_columns,
    new_columns,
    starting_sample,
    without_smallest,
)
from convexdml.solvers._factored.schedule import Schedule
from convexdml.solvers._factored.screening import Screening

_StepsToPoint: TypeAlias = Generator[Step, Feedback | None, Point]
# Gives the slopes of the whole program, at a point of one that stands in for it.
_AllSlopes: TypeAlias = Callable[[Point], Slopes]

_SINGLE_PRECISION_GAP = 2e-5
# After this many steps every check is a real one, so that the driver sees progress.
_ROUGH_STEPS = 20


class Run:
    """A round descends and then updates the multipliers.

    A cycle fits the curvature model, sets the rank, runs enough rounds to pay for that, and asks
    the driver for a check.
    """

    def __init__(self, program: Program, start: Start, precision: str) -> None:
        self.declared, self.first_penalties = program, first_penalties(program, start)
        program = replace(program, regularizer=program.spectral_regularizer)
        # Rounding can leave C slightly indefinite, and with no regulariser F would run away.
        # For a feature that no pulled pair differs in, C is rounding alone: the scatter sizes it.
        may_run_away = program.has_linear_part and not program.regularizer.rest_value
        size = program.linear + program.scatter if may_run_away else program.linear
        ridge = 1e-14 * size * program.identity
        self.exact = replace(program, linear=program.linear + ridge)
        self.start = start
        self.may_refine = precision == "auto"
        if precision == "auto":
            precision = "float32" if is_large(program) else "float64"
        self.program = self.exact.astype(precision)
        self.schedule = Schedule(
            self.program,
            start.tol,
            is_warm=start.slopes is not None,
            has_penalties=bool(self.first_penalties),
        )
        self.screening = Screening()
        # Those of the round that ran last.
        self.penalties = self.first_penalties
        self.n_iter = 0
        self.wasted_cost = 0.0

    def steps(self) -> Steps:
        spectrum = self.start.spectrum
        if spectrum is None or not math.isfinite(self.exact.regularizer.at_spectrum(spectrum)):
            spectrum = yield from self._cold_start()
        guesses = self.start.slopes or self.exact.zero_slopes()
        anchors = self.exact.each(partial(BoundTerm.nearest_slopes, dtype="float64"), guesses)
        lagrangian = self._lagrangian(self.program, anchors, self.first_penalties)
        point, model = self._refit(lagrangian, spectrum, None)
        is_smooth = self.exact.is_all_smooth and not lagrangian.penalties
        if is_smooth and spectrum is self.start.spectrum and is_large(self.exact):
            self.schedule.start_from_guess(_above_floor(lagrangian, point))
        while True:
            end = yield from self._cycle(lagrangian, point, model)
            feedback = self._rough_check(lagrangian, end) or (
                yield Step(self.n_iter, partial(self._candidate, _own_slopes, end), due=True)
            )
            assert feedback is not None
            self._choose_precision(feedback.relative_gap)
            self.schedule.after_check(feedback)
            is_reusable = self.program is lagrangian.program and end.factor.shape[1] > 0
            lagrangian = self._next_lagrangian(self.program, end)
            if is_reusable and self.schedule.keeps_model and is_large(self.program):
                point = lagrangian.revisit(end)
            else:
                spectrum = feedback.candidate.spectrum
                point, model = self._refit(lagrangian, spectrum, end if is_reusable else None)

    def _cold_start(self) -> Generator[Step, Feedback | None, Spectrum]:
        """Return a start. With many rows, a round on a sample of them finds it, and its rank."""
        sample = starting_sample(self.program) if is_worth_estimates(self.program) else None
        if sample is None:
            return cold_start(self.exact, self.program)
        lagrangian = self._lagrangian(sample, sample.zero_slopes(), self.first_penalties)
        point, model = self._refit(lagrangian, cold_start(self.exact, sample), None)
        end = yield from self._round(lagrangian, point, model, lambda _: self.exact.zero_slopes())
        self.schedule.after_sample(_above_floor(lagrangian, end))
        return to_candidate(end.factor, None).spectrum

    def _rough_check(self, lagrangian: Lagrangian, end: Point) -> Feedback | None:
        """Stand in for an early check, where that is dear and could not end the run."""
        if not (
            is_worth_estimates(self.program)
            and self.schedule.is_early
            and self.n_iter < _ROUGH_STEPS
        ):
            return None
        scale = _above_floor(lagrangian, end) + lagrangian.smoothing(end)
        if not self.schedule.complementarity > 10 * self.start.tol * scale > 0:
            return None
        gap = min(self.schedule.complementarity + lagrangian.dual_residual(end), scale)
        return Feedback(to_candidate(end.factor, end.slopes), gap, gap / scale, scale)

    def _refit(
        self, lagrangian: Lagrangian, spectrum: Spectrum, end: Point | None
    ) -> tuple[Point, CurvatureModel]:
        """Fit the model at the last cycle's `end`, and return it with a start of the right rank."""
        point = end or finite(lagrangian.at(spectrum))
        model, regularizer = CurvatureModel.fit(lagrangian, point, spectrum), lagrangian.regularizer
        spectrum = live_columns(spectrum, model, regularizer, self._negligible)
        # A smooth term takes its bound from M alone, which a dropped column can spoil. And a
        # bound's multiplier that overshoots would make needed columns look idle.
        feasible = self.program.feasible
        is_pulled = feasible.bounds or feasible.spectral.lower or feasible.spectral.trace < math.inf
        is_plain = not (self.program.smooth or is_pulled)
        may_thin = is_large(self.program) and is_plain
        spare = self.schedule.spare_gap if may_thin else 0.0
        if spare:
            curvature = lagrangian.mean_curvature(point)
            spectrum = without_smallest(spectrum, model, regularizer, curvature, spare)
        rank = spectrum.values.shape[0]
        if end or rank < point.factor.shape[1]:
            point = finite(lagrangian.at(spectrum))
        curvature = lagrangian.mean_curvature(point) if rank else lagrangian.penalty
        # More is spared here, so that what was just dropped does not come back.
        columns = new_columns(spectrum, model, regularizer, curvature, 2 * spare)
        return _widened(lagrangian, point, cast(columns, self.program.dtype)), model

    @property
    def _negligible(self) -> float:
        return 0.01 * min(self.schedule.relative_gap, 0.01) * self.program.argument_unit

    def _cycle(self, lagrangian: Lagrangian, start: Point, model: CurvatureModel) -> _StepsToPoint:
        """Run the rounds of a cycle, on the comparisons near their margin if that works."""
        if start.factor.shape[1] == 0:
            self.n_iter += 1
            self.schedule.after_round(0, converged=True)
            self.penalties = lagrangian.penalties
            return start
        screen = None if self.schedule.is_early else self.screening.choose(lagrangian, start)
        self.screening.remember(start)
        if screen is not None:
            before = copy.copy(self.schedule)
            first = screen.lagrangian(start.factor)
            end = yield from self._rounds(screen.lagrangian, first, model, screen.all_slopes)
            end = screen.lift(end)
            # A comparison that was left out adds to the gap only if it has crossed its margin.
            missed = lagrangian.complementarity(end) - self.schedule.complementarity
            if not missed <= 0.3 * max(self.schedule.complementarity, before.wanted_gap):
                self.screening.widen()
            if missed <= before.absolute_gap / 2:
                self.schedule.complementarity += missed
                return end
            self.schedule = before
        return (yield from self._rounds(lagrangian, start, model, _own_slopes))

    def _rounds(
        self, lagrangian: Lagrangian, point: Point, model: CurvatureModel, all_slopes: _AllSlopes
    ) -> _StepsToPoint:
        program, schedule, first = lagrangian.program, self.schedule, self.n_iter
        n_paying = cycle_cost(self.program) / step_cost(program, point.factor.shape[1])
        while True:
            point = yield from self._round(lagrangian, point, model, all_slopes)
            # A model under which rounds converge is worth keeping for longer.
            is_paid = self.n_iter - first >= n_paying * (3 if schedule.converged else 1)
            if schedule.is_early or is_paid or schedule.may_end_run:
                return point
            lagrangian = self._next_lagrangian(program, point)
            point = lagrangian.revisit(point)

    def _round(
        self, lagrangian: Lagrangian, start: Point, model: CurvatureModel, all_slopes: _AllSlopes
    ) -> _StepsToPoint:
        """Descend until the dual residual is small beside the multipliers' own error."""
        xp, schedule, self.penalties = self.program.backend.xp, self.schedule, lagrangian.penalties
        sizes = model.sizes(start.factor)
        preconditioner = self._preconditioner(lagrangian, start, model, sizes)
        extent = max(float(xp.sum(sizes)) * model.total_weight, 1e-300)

        def is_accurate(squared_gradients: Array) -> bool:
            # This estimates the regulariser's share of the gap, whatever the penalty. Where the
            # regulariser has no curvature that share is of first order, hence the second term.
            resistance = 2 * model.stiffness + schedule.accuracy / extent
            return float(xp.sum(squared_gradients / resistance)) / 2 <= schedule.accuracy

        point, n_steps, converged = start, 0, False
        least_steps = 4 if self.n_iter else schedule.first_steps
        finish = Finish(lagrangian, schedule.wanted_gap)
        if self.exact.feasible.spectral.upper < math.inf:
            points = descend_under_cap(lagrangian, start, preconditioner, schedule.relative_gap)
        else:
            points = descend(lagrangian, start, preconditioner)
        for point, gradient in points:
            n_steps += 1
            yield Step(self.n_iter + n_steps, partial(self._candidate, all_slopes, point))
            if least_steps <= n_steps < schedule.max_steps and not converged:
                squares = cast(row_products(gradient, gradient), "float64")
                if n_steps % 4 == 0 or is_accurate(squares):
                    schedule.complementarity = lagrangian.complementarity(point)
                    converged = is_accurate(squares)
            may_finish = schedule.may_end_run and is_worth_estimates(self.program)
            if may_finish and n_steps >= least_steps and finish.is_reached(point, n_steps):
                converged = True
                break
            if (converged or n_steps >= schedule.max_steps) and n_steps >= finish.last_step:
                break
        if not converged:
            schedule.complementarity = lagrangian.complementarity(point)
            self.wasted_cost += n_steps * step_cost(lagrangian.program, point.factor.shape[1])
        self.n_iter += max(n_steps, 1)
        schedule.after_round(n_steps, converged=converged)
        return point

    def _next_lagrangian(self, program: Program, end: Point) -> Lagrangian:
        """Return the Lagrangian about the multipliers at the end of the last round."""
        pulls = zip(self.penalties, end.pulls, strict=True)
        penalties = tuple(penalty.updated(pull, self.schedule.aim) for penalty, pull in pulls)
        return self._lagrangian(program, end.slopes, penalties)

    def _lagrangian(
        self, program: Program, anchors: Slopes, penalties: tuple[Penalty, ...]
    ) -> Lagrangian:
        anchors = program.each(partial(_cast, program.dtype), anchors)
        # A smooth term under a quadratic regulariser has no multiplier that could be infeasible.
        is_free = program.is_all_smooth and program.spectral_regularizer.max_slope == math.inf
        lagrangian = Lagrangian(program, anchors, self.schedule.penalty, penalties=penalties)
        if program.regularizer.rest_value or is_free:
            return lagrangian
        if not penalties:
            return replace(lagrangian, barrier=self.schedule.barrier, scatter=program.scatter)
        scatter = sum((each.scatter() for each in penalties), cast(program.scatter, "float64"))
        barrier = self.schedule.barrier if count_true(scatter > 0) else 0.0
        return replace(lagrangian, barrier=barrier, scatter=cast(scatter, program.dtype))

    def _candidate(self, all_slopes: _AllSlopes, point: Point) -> Candidate:
        candidate = to_candidate(point.factor, all_slopes(point), self.exact.layout)
        if not self.penalties:
            return candidate
        return with_multipliers(
            self.declared, candidate, self.penalties, point.pulls, self.start.tol
        )

    def _preconditioner(
        self, lagrangian: Lagrangian, point: Point, model: CurvatureModel, sizes: Array
    ) -> Preconditioner:
        """Use Newton's preconditioner once unconverged rounds have cost more than building it."""
        if self.wasted_cost and (cost := newton_cost(lagrangian, point)) <= self.wasted_cost:
            if cost > 40 * step_cost(lagrangian.program, point.factor.shape[1]):
                self.wasted_cost -= cost
            return newton(lagrangian, point, model, sizes)
        return kronecker(lagrangian, point, model, sizes)

    def _choose_precision(self, gap: float) -> None:
        earlier_gap = self.schedule.relative_gap
        is_stuck = gap > 0.9 * earlier_gap and (gap < 0.01 or self.n_iter > 100)
        if self.may_refine and (gap < _SINGLE_PRECISION_GAP or is_stuck):
            self.program = self.exact


def _cast(dtype: str, _: BoundTerm, values: Array) -> Array:
    return cast(values, dtype)


def _above_floor(lagrangian: Lagrangian, point: Point) -> float:
    return point.value + lagrangian.constant - lagrangian.program.floor


def finite(point: Point) -> Point:
    """Return the point, or end the run if its value has overflowed."""
    if not math.isfinite(point.value):
        raise DivergenceError("the objective overflowed")
    return point


def _widened(lagrangian: Lagrangian, point: Point, columns: Array) -> Point:
    """Return the point with the new columns, shortened until they do no harm."""
    xp = lagrangian.program.backend.xp
    # A point with no columns has no barrier in its value, which must not count against the others.
    judge = lagrangian if point.factor.shape[1] else replace(lagrangian, barrier=0.0)
    for exponent in range(8 if columns.shape[1] else 0):
        grown = judge(xp.concat([point.factor, 0.1**exponent * columns], axis=1))
        if grown.value <= point.value + point.rounding:
            return grown if judge.barrier == lagrangian.barrier else lagrangian.revisit(grown)
    return point


def _own_slopes(point: Point) -> Slopes:
    return point.slopes
