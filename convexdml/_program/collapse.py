"""The weight above which the optimum is M = 0."""

import math

from convexdml._base.backend import Array
from convexdml._base.linalg import Spectrum
from convexdml._program.bound_term import BoundTerm
from convexdml._program.program import Program

COLLAPSED = "The learned matrix is M = 0, which maps all rows to one point."


class CollapseWarning(UserWarning):
    """The learned matrix is M = 0, most often because the regulariser's weight is too large."""


def gradient_at_zero(program: Program) -> Array:
    """Return the gradient at M = 0 of the terms that are not linear."""
    rank = 1 if program.layout.is_whole else program.order
    zero = Spectrum(program.backend.zeros(rank), program.identity[:, : min(rank, program.width)])
    arguments = program.arguments(program.layout.factor(zero))
    gradient = program.adjoint(program.each(subgradients, arguments))
    if program.smooth:
        gradient += program.smooth.tangent(zero).gradient
    return gradient


def subgradients(term: BoundTerm, arguments: Array) -> Array:
    """Return a slope of each of a term's losses."""
    return term.loss.subgradient(arguments)


def largest_useful_weight(program: Program, gradient: Array | None = None) -> float:
    """Return a weight from which on M = 0 is optimal, or infinity if there is none.

    Zero is optimal once the regulariser's slope there outweighs the steepest descent of the
    losses. For `Trace` this is exact, unless a loss has its kink at M = 0. For a norm of entries
    it is an upper limit, since such a norm is at least the trace. `gradient` replaces the
    program's own gradient of the terms that are not linear.
    """
    slope = program.regularizer.slope_at_zero
    gradient = gradient_at_zero(program) if gradient is None else gradient
    steepest = -float(program.layout.eigvalsh(program.linear + gradient)[0])
    if slope > 0:
        return max(steepest / slope, 0.0)
    return 0.0 if steepest <= 0 else math.inf


def describe_collapse(limit: float, weight: float, status: str) -> str | None:
    """Say why a run returned M = 0, or return None if it only stopped too early to leave it."""
    if limit == 0:
        return (
            f"{COLLAPSED} No weight avoids that: in every direction, the comparisons pull at "
            "least as much as they push. Check the labels or the pairs."
        )
    if status != "optimal" and weight < limit:
        return None
    advice = f"The largest useful weight is {limit:.4g}" if limit < math.inf else "Lower it"
    return f"{COLLAPSED} The weight {weight:g} is too large. {advice}."
