"""The best primal and dual points of a run, and the gap between them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from convexdml._base.backend import cast
from convexdml._base.linalg import Spectrum, eigh, factor_spectrum
from convexdml._metric import Metric
from convexdml._program.collapse import largest_useful_weight
from convexdml._program.dual import Dual, from_dual, has_shape_of, to_dual
from convexdml._program.duality import Bound, dual_function
from convexdml._program.placement import Placement
from convexdml._program.program import Program
from convexdml._program.reduction import Reduction
from convexdml._program.smooth import Tangent
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.steps import (
    Candidate,
    DivergenceError,
    Feedback,
    Iteration,
    Start,
    Steps,
)


@dataclass(frozen=True, eq=False)
class _Primal:
    """A point of the reduced program, with its value there and on the declared problem."""

    spectrum: Spectrum
    value: float
    placement: Placement
    reduction: Reduction

    @cached_property
    def metric(self) -> Metric:
        return self.reduction.lift(self.spectrum)

    @cached_property
    def declared_value(self) -> float:
        return self.placement.value(self.metric)


class Incumbent(Scorer):
    """Scores the candidates of a reduced program."""

    def __init__(self, placement: Placement, reduction: Reduction) -> None:
        self.placement = placement
        self.reduction = reduction
        self.dual_function = dual_function(reduction.program)
        self.bound = self.dual_function.trivial_bound

    @cached_property
    def primal(self) -> _Primal:
        """The best point. The regulariser's own minimiser is an answer before any iteration.

        It is also the exact optimum where the weight is large enough to make M = 0.
        """
        program = self.reduction.program
        rest_value = program.regularizer.rest_value
        rank = program.order if rest_value else 0
        vectors = program.backend.eye(program.order)[:, :rank]
        return self._score(Spectrum(program.backend.zeros(rank) + rest_value, vectors))

    @property
    def objective(self) -> float:
        return self.primal.value + self.reduction.constant

    @property
    def lower_bound(self) -> float:
        return self.bound.value + self.reduction.constant

    @property
    def metric(self) -> Metric:
        return self.primal.metric

    @property
    def declared_objective(self) -> float:
        return self.primal.declared_value

    @property
    def can_certify(self) -> bool:
        return self.dual_function.can_repair

    def warm_start(self, metric: Metric, dual: Dual | None) -> Candidate:
        program, spectrum = self.reduction.program, self.reduction.restrict(metric)
        slopes = matrix = None
        if dual is not None and has_shape_of(program, dual):
            slopes, matrix = from_dual(program, dual)
        if program.smooth and dual is None:
            self._take_guess(spectrum)
        else:
            self.offer(Candidate(spectrum, slopes or program.zero_slopes(), matrix))
        return Candidate(spectrum, slopes, matrix)

    def offer(self, candidate: Candidate) -> Feedback:
        spectrum = Spectrum(*(cast(part, "float64") for part in candidate.spectrum))
        xp = self.reduction.program.backend.xp
        largest = float(xp.max(spectrum.values)) if spectrum.values.shape[0] else 0.0
        if not math.isfinite(largest):
            raise DivergenceError("M is no longer finite")
        smooth = self.reduction.program.smooth
        tangent = smooth.tangent(spectrum) if smooth else None
        primal = self._score(spectrum, tangent)
        if primal.value < self.primal.value:
            self.primal = primal
            if self._may_be_separable:
                polished = self._score(_separating(self.reduction.program, spectrum))
                self.primal = min(primal, polished, key=lambda point: point.value)
        bound = self.dual_function.bound(candidate.slopes, candidate.matrix, largest, tangent)
        self._keep(bound)
        lower = max(bound.value, self.reduction.program.floor)
        return Feedback(
            candidate, primal.value - lower, self.gap, self.placement.gap_scale(self.objective)
        )

    def steps(self, solver_steps: Iteration, start: Start) -> Steps:
        return solver_steps(self.reduction.program, start)

    def settle(self) -> None:
        # Even multipliers of zero may prove more than the floor.
        if self.bound is self.dual_function.trivial_bound:
            self._keep(self.dual_function.bound(self.bound.slopes))

    def dual(self) -> Dual:
        dual, point = to_dual(self.reduction.program, self.bound), self.bound.tangent_point
        if point is None:
            return dual
        is_best = point is self.primal.spectrum
        return replace(dual, tangent_point=self.metric if is_best else self.reduction.lift(point))

    def largest_useful_weight(self) -> float:
        return largest_useful_weight(self.reduction.program)

    @property
    def _may_be_separable(self) -> bool:
        """Whether the optimum may be zero, which is proven only by a point that reaches it."""
        if self.placement.regularizer.weight or self.lower_bound > 0:
            return False
        return self.placement.resolution < self.objective < 1e-6 * self.placement.loss_at_zero

    def _take_guess(self, spectrum: Spectrum) -> None:
        """Score a start with no tangent, which would cost several steps and seldom prove much."""
        guess = self._score(spectrum)
        replaces_rest = self.reduction.program.regularizer.rest_value and math.isfinite(guess.value)
        if replaces_rest or guess.value < self.primal.value:
            self.primal = guess

    def _keep(self, bound: Bound) -> None:
        """Keep a better bound, unless it is above the floor by rounding alone."""
        least = self.reduction.program.floor + self.placement.resolution
        if bound.value > max(self.bound.value, least):
            self.bound = bound

    def _score(self, spectrum: Spectrum, tangent: Tangent | None = None) -> _Primal:
        return _Primal(spectrum, self._value(spectrum, tangent), self.placement, self.reduction)

    def _value(self, spectrum: Spectrum, tangent: Tangent | None) -> float:
        return self.reduction.program.value(spectrum, tangent)


def _separating(program: Program, spectrum: Spectrum) -> Spectrum:
    """Return the point without what the linear terms see, and stretched to clear the margins."""
    pulls = eigh(program.linear)
    free = pulls.select(pulls.values <= 1e-12 * pulls.values[-1]).vectors
    return factor_spectrum(1.01 * free @ (free.T @ spectrum.factor()))
