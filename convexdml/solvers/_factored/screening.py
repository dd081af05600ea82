"""Leaving out, for one cycle, the comparisons whose slopes are not about to change.

Far from its margin a hinge is linear: it is either zero, and can be skipped, or surely active,
and can be folded into the matrix C. The guess may be wrong, so it is tested on all comparisons
at the end of the cycle. Either way the slopes are a dual point of the whole problem.
"""

from dataclasses import dataclass, replace
from functools import partial

from convexdml._base.backend import Array, namespace, take_rows
from convexdml._base.linalg import count_true, scatter, true_positions
from convexdml._program.bound_term import BoundTerm
from convexdml._program.program import Program, Slopes
from convexdml.solvers._factored.costs import fixed_step_cost, step_cost
from convexdml.solvers._factored.lagrangian import Lagrangian, Point

_FIRST_REACH = 0.25
# Setting a screen up costs about three steps, so it has to spare most of each one.
_MOST_FIXED_COST = 0.3
_MOST_KEPT = 0.4
# On a GPU, starting a step's kernels takes about a millisecond, which no screen spares.
_COST_OF_LAUNCHES = 1e9


@dataclass(frozen=True)
class Screen:
    """A Lagrangian on the comparisons that are kept, and the way back to all of them."""

    lagrangian: Lagrangian
    whole: Program
    is_kept: Slopes
    fixed_slopes: Slopes

    @classmethod
    def of(cls, lagrangian: Lagrangian, point: Point, is_kept: Slopes) -> "Screen":
        """Fix the other comparisons at the slopes that they have at `point`."""
        whole = lagrangian.program
        fixed_slopes = whole.each(_zero_where, is_kept, point.slopes)
        linear = whole.linear + whole.adjoint(fixed_slopes)
        part = replace(whole.select(is_kept), linear=linear, whole=whole)
        anchors = whole.each(_compress, is_kept, lagrangian.anchors)
        return cls(replace(lagrangian, program=part, anchors=anchors), whole, is_kept, fixed_slopes)

    def all_slopes(self, point: Point) -> Slopes:
        """Return the slopes of all comparisons, given a point of the screened Lagrangian."""
        return self.whole.each(_expand, self.is_kept, point.slopes, self.fixed_slopes)

    def lift(self, point: Point) -> Point:
        """Return that point with the arguments and slopes of all comparisons."""
        arguments = self.whole.arguments(point.factor)
        return point._replace(arguments=arguments, slopes=self.all_slopes(point))


class Screening:
    """Guesses how far each argument will move in a cycle, from how far it did in the last one."""

    def __init__(self) -> None:
        self._reach = _FIRST_REACH
        self._earlier_arguments: Slopes = None

    def remember(self, start: Point) -> None:
        """Note where a cycle starts."""
        self._earlier_arguments = start.arguments

    def widen(self) -> None:
        """Keep more from now on, because a screen has missed too much."""
        self._reach *= 3

    def choose(self, lagrangian: Lagrangian, start: Point) -> Screen | None:
        """Return a screen for the cycle from `start`, if one would pay."""
        program, rank = lagrangian.program, start.factor.shape[1]
        launches = _COST_OF_LAUNCHES if program.backend.is_cuda else 0.0
        fixed, whole = (launches + cost(program, rank) for cost in (fixed_step_cost, step_cost))
        may_pay = fixed < _MOST_FIXED_COST * whole
        if self._earlier_arguments is None or not may_pay or not program.can_select:
            return None
        moves = program.each(_distance, start.arguments, self._earlier_arguments)
        typical = program.total(BoundTerm.total, moves) / program.total_weight
        may_change = partial(_may_change, lagrangian.penalty, self._reach, typical)
        is_kept = program.each(may_change, start.arguments, lagrangian.anchors, moves)
        if program.total(_count, is_kept) > _MOST_KEPT * program.n_comparisons:
            return None
        return Screen.of(lagrangian, start, is_kept)


def _distance(_: BoundTerm, left: Array, right: Array) -> Array:
    return abs(left - right)


def _may_change(
    penalty: float,
    reach: float,
    typical: float,
    term: BoundTerm,
    arguments: Array,
    anchors: Array,
    moves: Array,
) -> Array:
    xp, band = namespace(arguments), reach * (moves + typical)
    if not term.loss.is_separable:
        return xp.ones_like(arguments, dtype=xp.bool)
    # A slope never falls as its argument grows, so one that is equal at both ends is constant.
    low, high = (
        term.loss.moreau_envelope(arguments + b, anchors, penalty)[1] for b in (-band, band)
    )
    is_kept = low != high
    # A term cannot be empty.
    is_kept[0] = True
    return is_kept


def _count(_: BoundTerm, is_kept: Array) -> int:
    return count_true(is_kept)


def _zero_where(_: BoundTerm, is_kept: Array, slopes: Array) -> Array:
    return slopes * namespace(slopes).astype(~is_kept, slopes.dtype)


def _compress(_: BoundTerm, is_kept: Array, values: Array) -> Array:
    return take_rows(values, true_positions(is_kept))


def _expand(_: BoundTerm, is_kept: Array, kept: Array, others: Array) -> Array:
    return scatter(namespace(others).asarray(others, copy=True), true_positions(is_kept), kept)
