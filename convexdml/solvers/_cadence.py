"""When a method with many cheap iterations asks for a check of the gap."""

import math

from convexdml._program.in_memory import InMemoryProgram

# Costs are counted in floating-point operations, never timed, so that a run can be repeated.
_COST_OF_COMPARISON = 300
_COST_OF_INTERPRETER = 3e6
_WORK_PER_CHECK = 10
# The gap of a first-order method has long plateaus, and the driver looks for progress over 25
# checks. At this spacing they span a 19-fold age, and a run overshoots by an eighth at most.
_AGE_PER_INTERVAL = 8


def iteration_cost(order: int, n_rows: int, n_comparisons: int) -> float:
    """Return the cost of one eigendecomposition and one pass over rows and comparisons."""
    products = order**2 * (20 * order + 4 * n_rows)
    return products + _COST_OF_COMPARISON * n_comparisons + _COST_OF_INTERPRETER


def full_pass_cost(program: InMemoryProgram) -> float:
    """Return the cost of an iteration that sees every comparison."""
    n_comparisons = sum(term.size for term in program.terms)
    return iteration_cost(program.order, program.X.shape[0], n_comparisons)


class Cadence:
    """Spaces checks so that they are a small share of the work, and wider as a run ages."""

    def __init__(self, program: InMemoryProgram, step_cost: float) -> None:
        check_cost = 2 * full_pass_cost(program)
        self._least_interval = math.ceil(_WORK_PER_CHECK * check_cost / step_cost)
        self._next_check = self._least_interval

    def is_due(self, n_iter: int) -> bool:
        """Return whether to check now, and if so plan the next check."""
        if n_iter < self._next_check:
            return False
        self._next_check = n_iter + max(self._least_interval, n_iter // _AGE_PER_INTERVAL)
        return True
