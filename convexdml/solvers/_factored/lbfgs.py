"""Limited-memory BFGS in preconditioned coordinates."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from convexdml._base.backend import Array, Backend, to_host
from convexdml._base.entrywise import add_scaled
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


class _Secants:
    """The last steps and changes of the gradient, as the rows of one matrix.

    The two-loop recursion runs on their inner products, so that a direction takes two products
    with that matrix and one read (Chen, Wang and Zhou, 2014).
    """

    def __init__(self, gradient: Array) -> None:
        self._backend, self._shape = Backend.of(gradient), gradient.shape
        xp, size = self._backend.xp, math.prod(gradient.shape)
        # Row 0 is the gradient. The step of slot k is row 2k + 1, and its change the next row.
        self._rows = xp.empty((2 * MEMORY + 1, size), dtype=gradient.dtype, device=gradient.device)
        self._rows[0, :] = xp.reshape(gradient, (-1,))
        self._gram = np.zeros((2 * MEMORY + 1,) * 2)
        self._gram[0, 0] = float(inner(gradient, gradient))
        self._slots: deque[int] = deque(maxlen=MEMORY)

    def advance(self, gradient: Array, direction: Array, length: float, product: float) -> None:
        """Move to a new gradient. `product` is that of the step with the gradient's change."""
        xp, rows, gram = self._backend.xp, self._rows, self._gram
        flat, is_curved = xp.reshape(gradient, (-1,)), product > 0
        if is_curved:
            step = self._slots[0] if len(self._slots) == MEMORY else 2 * len(self._slots) + 1
            self._slots.append(step)
            change = flat - rows[0, :]
            rows[step, :], rows[step + 1, :] = length * xp.reshape(direction, (-1,)), change
        rows[0, :] = flat
        n_rows, earlier = 2 * len(self._slots) + 1, gram[0].copy()
        products = rows[:n_rows, :] @ flat
        if is_curved:
            products = xp.concat([products, inner(change, change)[None]])
        products = to_host(products)
        gram[0, :n_rows] = gram[:n_rows, 0] = products[:n_rows]
        if is_curved:
            # The change's products with the older rows are the changes of the gradient's.
            gram[step + 1, 1:] = gram[1:, step + 1] = (gram[0] - earlier)[1:]
            gram[step, step + 1] = gram[step + 1, step] = product
            gram[step + 1, step + 1] = products[-1]

    def direction(self, scale: float = 1.0) -> tuple[Array, float]:
        """Return minus the inverse Hessian times the gradient, and the slope along that."""
        gram, weights = self._gram, np.zeros(len(self._gram))
        weights[0] = -scale
        for step in reversed(self._slots):
            weights[step + 1] = -(gram[step] @ weights) / gram[step, step + 1]
        first_pass = weights.copy()
        if self._slots:
            step = self._slots[-1]
            weights *= gram[step, step + 1] / gram[step + 1, step + 1]
        for step in self._slots:
            weights[step] = -first_pass[step + 1] - gram[step + 1] @ weights / gram[step, step + 1]
        xp, n_rows = self._backend.xp, 2 * len(self._slots) + 1
        own = xp.asarray(weights[:n_rows], dtype=self._rows.dtype, device=self._rows.device)
        return xp.reshape(own @ self._rows[:n_rows, :], self._shape), float(gram[0] @ weights)


def descend(
    function: Callable[[Array], Point], point: Point, preconditioner: ChangeOfVariable
) -> Iterator[tuple[Point, Array]]:
    """Yield each new point with its gradient in the frame, until none is found."""
    secants = _Secants(preconditioner.pull(preconditioner.rotate(point.gradient)))
    direction, slope = secants.direction(_FIRST_LENGTH)
    while slope < 0:
        found = _line_search(function, point, preconditioner.push(direction), slope)
        if found is None:
            return
        point, length, new_slope = found
        rotated = preconditioner.rotate(point.gradient)
        yield point, rotated
        product = length * (new_slope - slope)
        secants.advance(preconditioner.pull(rotated), direction, length, product)
        direction, slope = secants.direction()


def _line_search(
    function: Callable[[Array], Point], start: Point, move: Array, slope: float
) -> tuple[Point, float, float] | None:
    """Return a point that meets the Wolfe conditions, its step length and its slope."""
    best = None
    low, low_value, low_slope = 0.0, start.value, slope
    length, high = 1.0, math.inf
    for _ in range(_MAX_TRIALS):
        trial = function(add_scaled(start.factor, length, move))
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
