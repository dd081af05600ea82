"""The weight above which the optimum is M = 0."""

import math

from convexdml._linalg import eigvalsh
from convexdml._program import Program
from convexdml._result import Status
from convexdml.regularizers import SpectralRegularizer


def largest_useful_weight(program: Program) -> float:
    """Return a weight from which on M = 0 is optimal, or infinity if there is none.

    Zero is optimal once the regulariser's slope there outweighs the steepest descent of the
    losses. For `Trace` this is exact, unless a loss has its kink at M = 0. For a norm of entries
    it is an upper limit, since such a norm is at least the trace.
    """
    regularizer = program.regularizer
    slope = regularizer._at_zero[1] if isinstance(regularizer, SpectralRegularizer) else 1.0
    slopes = [
        term.loss.subgradient(zeros + term.offset)
        for term, zeros in zip(program.terms, program.zero_slopes(), strict=True)
    ]
    steepest = -float(eigvalsh(program.linear + program.adjoint(slopes))[0])
    if slope > 0:
        return max(steepest / slope, 0.0)
    return 0.0 if steepest <= 0 else math.inf


def describe_collapse(program: Program, status: Status) -> str | None:
    """Say why a run returned M = 0, or return None if it only stopped too early to leave it."""
    limit = largest_useful_weight(program)
    opening = "The learned matrix is M = 0, which maps all rows to one point."
    if limit == 0:
        return (
            f"{opening} No weight avoids that: in every direction, the comparisons pull at "
            "least as much as they push. Check the labels or the pairs."
        )
    if status != "optimal" and program.regularizer.weight < limit:
        return None
    advice = f"The largest useful weight is {limit:.4g}" if limit < math.inf else "Lower it"
    return f"{opening} The weight {program.regularizer.weight:g} is too large. {advice}."
