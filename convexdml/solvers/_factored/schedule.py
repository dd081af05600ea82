"""How hard each round is made, and how exactly it is solved.

The duality gap has two parts. The complementarity is the multipliers' own error, which a larger
penalty removes faster. The rest comes from inexact minimisation, which a larger penalty makes
worse. The schedule keeps the two in balance.
"""

import math

from convexdml._program.program import Program
from convexdml.solvers._driver.steps import Feedback
from convexdml.solvers._factored.finish import is_worth_estimates
from convexdml.solvers._factored.penalties import Aim

_GROWTH, _QUICK_GROWTH = 3.0, 5.0
_GAP_AFTER_SAMPLE, _PENALTY_AFTER_SAMPLE = 0.05, 5.0
# Shares of the tolerance: the complementarity that is small enough, and the cost of a thin factor.
_ENOUGH, _SPARE_GAP = 0.1, 0.1
_PENALTY_RANGE = (1e-12, 1e14)
_FORCING_RANGE = (1e-3, 0.5)
_STEPS_RANGE = (12.0, 100.0)
# With no multipliers to update, a round ends only to refresh the model, which goes stale at first.
_FIRST_SMOOTH_STEPS = 5.0
_FIRST_STEPS_FROM_A_GUESS = 15.0


class Schedule:
    """The penalty, the accuracy of a round and its most steps, adapted as a run goes."""

    def __init__(self, program: Program, tol: float, *, is_warm: bool, has_penalties: bool) -> None:
        self._unit = program.argument_unit
        self._total_weight = program.total_weight
        self._tol = tol
        # A large problem of full rank converges in few steps, so each round's start weighs more.
        is_quick = is_worth_estimates(program)
        self._growth, self.first_steps = (_QUICK_GROWTH, 6) if is_quick else (_GROWTH, 8)
        self._forcing = _FORCING_RANGE[1]
        self._gap_scale = self._first_aim = 0.0
        self.converged = self._grew = True
        self.penalty = (30.0 if is_warm else 3.0) / self._unit
        self._is_smooth = program.is_all_smooth and not has_penalties
        self._has_margins = program.n_comparisons > 0
        self.max_steps = _FIRST_SMOOTH_STEPS if self._is_smooth else _STEPS_RANGE[0]
        self.complementarity = math.inf
        self.relative_gap = 1.0
        self.keeps_model = False
        self._spare_share = _SPARE_GAP

    def start_from_guess(self, gap_scale: float) -> None:
        """Let the first round of a smooth program go all the way, if its model holds."""
        self._first_aim, self.max_steps = self._tol * gap_scale, _FIRST_STEPS_FROM_A_GUESS

    def after_sample(self, gap_scale: float) -> None:
        """Go on to all the rows, from a point that is about as good as after a first round."""
        self._gap_scale, self.relative_gap = gap_scale, _GAP_AFTER_SAMPLE
        self.penalty = _PENALTY_AFTER_SAMPLE / self._unit

    @property
    def may_end_run(self) -> bool:
        """Whether the multipliers are good enough for this round to be the last."""
        return self.complementarity < self.wanted_gap / 2

    @property
    def wanted_gap(self) -> float:
        """The absolute gap at which the run will end. It is zero before the first check."""
        return self._tol * self._gap_scale

    @property
    def aim(self) -> Aim:
        return Aim(self._gap_scale, self.relative_gap, self._tol)

    @property
    def spare_gap(self) -> float:
        """How much of the gap a large problem may spend on a thinner factor."""
        return self._spare_share * self.wanted_gap

    @property
    def is_early(self) -> bool:
        """Whether the run is so far from the optimum that a model goes stale within a round."""
        return self.relative_gap > 0.1

    @property
    def barrier(self) -> float:
        """How much of the gap to spend on keeping the multipliers strictly feasible."""
        return 0.1 * max(min(self.complementarity, self.absolute_gap), self.wanted_gap)

    @property
    def accuracy(self) -> float:
        """The dual residual at which a round may end."""
        if self._is_smooth:
            # Nothing is gained by a pause before the model is stale, and a check is dear.
            return self._forcing * max(self.wanted_gap or self._first_aim, 1e-30)
        error = min(self.complementarity, self.absolute_gap or math.inf)
        # Smooth losses have no complementarity, so the gap itself sets the pace.
        least = max(0.02 * self.absolute_gap, self.wanted_gap / 4, 1e-30)
        return self._forcing * max(error, least)

    def after_round(self, n_steps: int, *, converged: bool) -> None:
        self.converged = converged
        self._grew = n_steps <= 0.7 * self.max_steps
        if self._grew:
            self._raise_penalty(self._growth)
        elif not converged:
            self._scale_penalty(0.5)

    def after_check(self, feedback: Feedback) -> None:
        excess = feedback.candidate_gap / max(self.complementarity, self.wanted_gap, 1e-300)
        is_missed = self.converged and feedback.candidate_gap > self.accuracy / self._forcing
        # If the gap stays near the tolerance, it may be made of the columns that were spared.
        if self.relative_gap / 2 < feedback.relative_gap < 5 * self._tol:
            self._spare_share = 0.0
        self.relative_gap = min(max(feedback.relative_gap, 1e-16), 1.0)
        self._gap_scale = feedback.gap_scale
        # After a near miss, one more cycle on the same model is usually enough.
        is_near = self.converged and self.relative_gap < 10 * self._tol
        self.keeps_model = is_near and not self.keeps_model
        if self._is_smooth:
            self.max_steps = min(2 * self.max_steps, _STEPS_RANGE[1])
            self._forcing = max(self._forcing / (4 if is_missed else 1), _FORCING_RANGE[0])
        elif excess < 1.5:
            self._forcing = min(4 * self._forcing, _FORCING_RANGE[1])
            self._raise_penalty(1.0 if self._grew else 4.0)
        elif excess < 3:
            # The multipliers still make up much of the gap, so undo the round's halving.
            self._raise_penalty(1.0 if self.converged else 2.0)
        else:
            self._forcing = max(self._forcing / min(excess, 10), _FORCING_RANGE[0])
            if not self.converged:
                self.max_steps = min(1.5 * self.max_steps, _STEPS_RANGE[1])
                self._scale_penalty(min(max(self._fitting_penalty / self.penalty, 0.01), 1.0))

    @property
    def absolute_gap(self) -> float:
        """The gap at the last check."""
        return self.relative_gap * self._gap_scale

    @property
    def _fitting_penalty(self) -> float:
        """A penalty in proportion to the multipliers, which are tiny if the data is separable."""
        if not self._has_margins:
            return math.inf
        mean_multiplier = self._gap_scale / (self._total_weight * self._unit)
        return 300 * mean_multiplier / (self._unit * math.sqrt(self.relative_gap))

    def _raise_penalty(self, factor: float) -> None:
        # Once the multipliers are good enough, a larger penalty only makes the steps harder.
        if self.complementarity > _ENOUGH * self.wanted_gap:
            self._scale_penalty(factor)

    def _scale_penalty(self, factor: float) -> None:
        low, high = (limit / self._unit for limit in _PENALTY_RANGE)
        self.penalty = min(max(factor * self.penalty, low), high)
