"""The best primal and dual points of a run, and the gap between them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

from convexdml._base.backend import cast
from convexdml._base.linalg import Spectrum
from convexdml._metric import Metric
from convexdml._program.collapse import largest_useful_weight
from convexdml._program.dual import Dual, from_dual, has_shape_of, to_dual
from convexdml._program.duality import Bound, dual_function
from convexdml._program.feasible_set import Multipliers
from convexdml._program.infeasibility import find_conflict
from convexdml._program.placement import Placement
from convexdml._program.program import Program
from convexdml._program.reduction import Reduction
from convexdml._program.smooth import Tangent
from convexdml.constraints import TOLERANCE
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.steps import (
    Candidate,
    DivergenceError,
    Feedback,
    Iteration,
    Start,
    Steps,
)

# The declared problem rounds differently, and must still find the point feasible.
_FEASIBLE = TOLERANCE / 4
# At this multiple of their gain, violations are worth under a tenth of the gap that a run ends at.
_FINE = 12
_RANK = attrgetter("rank")


@dataclass(frozen=True, eq=False)
class _Primal:
    """A point of the reduced program, with its value there and on the declared problem.

    `missed` is the largest share by which it misses a linear bound. The `value` includes a fine
    for what that gains, so that no point is the best through its violations.
    """

    spectrum: Spectrum
    value: float
    missed: float
    placement: Placement
    reduction: Reduction

    @property
    def is_feasible(self) -> bool:
        return self.missed <= _FEASIBLE

    @property
    def rank(self) -> tuple[float, float]:
        """What orders points from the best on."""
        return max(self.missed, _FEASIBLE), self.value

    @cached_property
    def metric(self) -> Metric:
        return self.reduction.lift(self.spectrum)

    @cached_property
    def term_values(self) -> list[float]:
        return self.placement.term_values(self.metric)

    @cached_property
    def declared_value(self) -> float:
        return self.placement.total(self.metric, self.term_values)


class Incumbent(Scorer):
    """Scores the candidates of a reduced program."""

    def __init__(self, placement: Placement, reduction: Reduction) -> None:
        self.placement = placement
        self.reduction = reduction
        self.dual_function = dual_function(reduction.program)
        self.bound = self.dual_function.trivial_bound
        if reduction.program.feasible.declared:
            self.conflict = find_conflict(reduction.program, None)

    @cached_property
    def primal(self) -> _Primal:
        """The best point. The regulariser's own minimiser is an answer before any iteration.

        It is also the exact optimum where the weight is large enough to make M = 0.
        """
        program = self.reduction.program
        ones, identity = program.backend.zeros(program.order) + 1.0, program.identity
        rest = Spectrum(program.rest_value * ones, identity)
        if program.layout.is_whole and not program.rest_value:
            rest = Spectrum(ones[:0], identity[:, :0])
        point = self._score(self._nearby(rest))
        if point.is_feasible:
            return point
        return min(point, self._score(self._nearby(Spectrum(ones, identity))), key=_RANK)

    @property
    def objective(self) -> float:
        return self.primal.value + self.reduction.constant if self.primal.is_feasible else math.inf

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
    def term_values(self) -> list[float]:
        return self.primal.term_values

    @property
    def can_certify(self) -> bool:
        return self.dual_function.can_repair

    def warm_start(self, metric: Metric, dual: Dual | None) -> Candidate:
        program, spectrum = self.reduction.program, self.reduction.restrict(metric)
        slopes = matrix = multipliers = None
        if dual is not None and has_shape_of(program, dual):
            slopes, matrix, multipliers = from_dual(program, dual)
        if program.smooth and dual is None:
            self._take_guess(self._nearby(spectrum))
        elif self.conflict is None:
            self.offer(Candidate(spectrum, slopes or program.zero_slopes(), matrix, multipliers))
        return Candidate(spectrum, slopes, matrix, multipliers)

    def adopt_bound(self, metric: Metric, dual: Dual) -> None:
        own = self.primal
        self.warm_start(metric, dual)
        self.primal = own

    def offer(self, candidate: Candidate) -> Feedback:
        own = spectrum = Spectrum(*(cast(part, "float64") for part in candidate.spectrum))
        xp = self.reduction.program.backend.xp
        largest = float(xp.max(spectrum.values)) if spectrum.values.shape[0] else 0.0
        if not math.isfinite(largest):
            raise DivergenceError("M is no longer finite")
        program, spectrum = self.reduction.program, self._nearby(spectrum)
        tangent = program.smooth.tangent(spectrum) if program.smooth else None
        primal = self._score(spectrum, tangent, candidate.multipliers)
        if primal.rank < self.primal.rank:
            self.primal = primal
            if self._may_be_separable:
                polished = self._score(self._nearby(_separating(program, spectrum)))
                self.primal = min(primal, polished, key=_RANK)
        if not self.primal.is_feasible:
            self.conflict = find_conflict(program, candidate.multipliers)
        if program.smooth and spectrum is not own:
            # The multipliers belong to the solver's own point, and so must the tangent.
            tangent = program.smooth.tangent(own)
        bound = self.dual_function.bound(
            candidate.slopes, candidate.matrix, largest, tangent, candidate.multipliers
        )
        self._keep(bound)
        # The solver is steered by its own point, also while that is not yet feasible.
        objective = self.objective
        if not primal.is_feasible:
            objective = min(objective, primal.value + self.reduction.constant)
        return Feedback(
            candidate,
            primal.value - max(bound.value, program.floor),
            self.placement.gap(objective, self.lower_bound),
            self.placement.gap_scale(objective),
        )

    def steps(self, solver_steps: Iteration, start: Start) -> Steps:
        return solver_steps(self.reduction.program, start)

    def settle(self) -> None:
        # Even multipliers of zero may prove more than the floor.
        if self.bound is self.dual_function.trivial_bound and self.conflict is None:
            self._keep(self.dual_function.bound(self.bound.slopes))

    def dual(self) -> Dual:
        if self.conflict is not None:
            ray = self.dual_function.trivial_bound._replace(multipliers=self.conflict.ray)
            return to_dual(self.reduction.program, ray)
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
        replaces_rest = self.reduction.program.rest_value and math.isfinite(guess.value)
        if (replaces_rest and guess.is_feasible) or guess.rank < self.primal.rank:
            self.primal = guess

    def _keep(self, bound: Bound) -> None:
        """Keep a better bound, unless it is above the floor by rounding alone."""
        least = self.reduction.program.floor + self.placement.resolution
        if bound.value > max(self.bound.value, least):
            self.bound = bound

    def _nearby(self, spectrum: Spectrum) -> Spectrum:
        program = self.reduction.program
        return program.feasible.nearby(program.layout, spectrum)

    def _score(
        self,
        spectrum: Spectrum,
        tangent: Tangent | None = None,
        multipliers: Multipliers | None = None,
    ) -> _Primal:
        program, value, missed = self.reduction.program, self._value(spectrum, tangent), 0.0
        violations = program.feasible.violations(program.layout, spectrum)
        for own, violation in zip(
            program.feasible.admissible(multipliers), violations, strict=True
        ):
            value, missed = (
                value + _FINE * float(abs(own) @ violation.excess),
                max(missed, violation.share),
            )
        return _Primal(spectrum, value, missed, self.placement, self.reduction)

    def _value(self, spectrum: Spectrum, tangent: Tangent | None) -> float:
        return self.reduction.program.value(spectrum, tangent)


def _separating(program: Program, spectrum: Spectrum) -> Spectrum:
    """Return the point without what the linear terms see, and stretched to clear the margins."""
    layout, xp = program.layout, program.backend.xp
    pulls, vectors = layout.eigh(program.linear)
    is_free = xp.astype(pulls <= 1e-12 * xp.max(pulls), xp.float64)
    factor = layout.times(
        layout.compose(Spectrum(1.01 * is_free, vectors)), layout.factor(spectrum)
    )
    return layout.spectrum(factor)
