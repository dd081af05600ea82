"""Ending the last round just when a check would pass.

A check that fails costs a further round, which starts with no memory of the steps before it.
So the gap is first estimated in the precision of the steps, at a fraction of a check's cost.
"""

import math

from convexdml._program.program import Program
from convexdml.solvers._factored.costs import is_large, residual_cost, step_cost
from convexdml.solvers._factored.lagrangian import Lagrangian, Point

# While progress is quick, a little of the tolerance is left for the estimate's rounding.
_AIM = 0.85
# The round goes on for as long as the residual falls to this share in so many steps.
_PROGRESS, _PATIENCE = 0.7, 4


def is_worth_estimates(program: Program) -> bool:
    """Return whether `Lagrangian.dual_residual` applies, and is much cheaper than a check."""
    is_rough = program.dtype == "float32" and is_large(program)
    return is_rough and bool(program.regularizer.rest_value) and not program.smooth


class Finish:
    """Watches the gap of one round, once its multipliers are good enough to end the run."""

    def __init__(self, lagrangian: Lagrangian, wanted_gap: float) -> None:
        self._lagrangian, self._wanted_gap = lagrangian, wanted_gap
        self._best_residual = math.inf
        self._next_look = self.last_step = 0

    def is_reached(self, point: Point, n_steps: int) -> bool:
        """Return whether a check would pass. If not, `last_step` says how long to keep trying."""
        lagrangian, program = self._lagrangian, self._lagrangian.program
        if n_steps < self._next_look:
            return False
        is_slow = 0 < self.last_step <= n_steps
        room = (1.0 if is_slow else _AIM) * self._wanted_gap - lagrangian.complementarity(point)
        residual = lagrangian.dual_residual(point)
        if residual <= room or room <= 0:
            self.last_step = 0
            return residual <= room
        # Estimates must not cost more than the steps between them.
        least = math.ceil(residual_cost(program) / step_cost(program, point.factor.shape[1]))
        if residual < _PROGRESS * self._best_residual or not self.last_step:
            self._best_residual, self.last_step = residual, n_steps + max(_PATIENCE, least)
            # At best, a step halves the residual.
            least = max(least, math.ceil(min(math.log2(residual / room), _PATIENCE)))
        elif is_slow:
            least = max(least, _PATIENCE)
        self._next_look = n_steps + least
        return False
