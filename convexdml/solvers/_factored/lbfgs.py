"""Limited-memory BFGS in preconditioned coordinates."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from convexdml._base.backend import Array
from convexdml._base.linalg import inner
from convexdml.solvers._factored.lagrangian import Point

MEMORY = 6
# The curvature model errs on the soft side.
_FIRST_LENGTH = 0.5
_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_MAX_TRIALS = 20


class ChangeOfVariable(Protocol):
    """A linear map, `push`, whose transpose is `rotate` followed by `pull`."""

    def push(self, direction: Array) -> Array: ...
    def rotate(self, gradient: Array) -> Array: ...
    def pull(self, rotated_gradient: Array, /) -> Array: ...


class _Secant(NamedTuple):
    step: Array
    change: Array
    product: float


def descend(
    function: Callable[[Array], Point], point: Point, preconditioner: ChangeOfVariable
) -> Iterator[tuple[Point, Array]]:
    """Yield each new point with its gradient in the frame, until none is found."""
    secants: deque[_Secant] = deque(maxlen=MEMORY)
    gradient = preconditioner.pull(preconditioner.rotate(point.gradient))
    direction = -_FIRST_LENGTH * gradient
    slope = float(inner(gradient, direction))
    while slope < 0:
        found = _line_search(function, point, preconditioner.push(direction), slope)
        if found is None:
            return
        point, length, new_slope = found
        rotated = preconditioner.rotate(point.gradient)
        yield point, rotated
        previous, gradient = gradient, preconditioner.pull(rotated)
        if new_slope > slope:
            product = length * (new_slope - slope)
            secants.append(_Secant(length * direction, gradient - previous, product))
        direction = -_apply_inverse_hessian(secants, gradient)
        slope = float(inner(gradient, direction))


def _apply_inverse_hessian(secants: deque[_Secant], gradient: Array) -> Array:
    if not secants:
        return gradient
    # The coefficients stay on the device as arrays of no dimension.
    coefficients = []
    for step, change, product in reversed(secants):
        coefficients.append(inner(step, gradient) / product)
        gradient = gradient - coefficients[-1] * change
    gradient *= secants[-1].product / inner(secants[-1].change, secants[-1].change)
    for (step, change, product), coefficient in zip(secants, reversed(coefficients), strict=True):
        gradient += (coefficient - inner(change, gradient) / product) * step
    return gradient


def _line_search(
    function: Callable[[Array], Point], start: Point, move: Array, slope: float
) -> tuple[Point, float, float] | None:
    """Return a point that meets the Wolfe conditions, its step length and its slope."""
    best = None
    low, low_value, low_slope = 0.0, start.value, slope
    length, high = 1.0, math.inf
    for _ in range(_MAX_TRIALS):
        trial = function(start.factor + length * move)
        trial_slope = float(inner(trial.gradient, move))
        rise = trial.value - start.value
        # Near the optimum the values differ by rounding alone, but the slopes still tell.
        lower = rise <= _SUFFICIENT_DECREASE * length * slope or (
            rise <= start.rounding and trial_slope <= -_CURVATURE * slope
        )
        if lower and math.isfinite(trial_slope):
            best = trial, length, trial_slope
            if trial_slope >= _CURVATURE * slope or high < math.inf:
                break
            low, low_value, low_slope = length, trial.value, trial_slope
            length *= 4
        else:
            high, width = length, length - low
            curvature = trial.value - low_value - low_slope * width
            share = -low_slope * width / (2 * curvature) if 0 < curvature < math.inf else 0.0
            length = low + width * min(max(share, 0.1), 0.5)
    return best
