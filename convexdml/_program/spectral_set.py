"""The matrices whose eigenvalues and trace are within bounds, and a regulariser on them.

A regulariser that sums f over the eigenvalues keeps its formulas on this set. The box clips each
eigenvalue, and the trace adds one multiplier, which shifts all of the gradient's.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize

from convexdml._base.backend import Floats
from convexdml._base.linalg import EPSILON
from convexdml.constraints import Constraint, EigenvalueBounds, TraceBound
from convexdml.regularizers import SpectralRegularizer


class Conjugate(NamedTuple):
    """R* on the set, and how fast the optimum falls as each of the three bounds rises."""

    value: float
    lower: float = 0.0
    upper: float = 0.0
    trace: float = 0.0


@dataclass(frozen=True)
class SpectralSet:
    """``lower <= eigenvalues <= upper`` and ``sum of the eigenvalues <= trace``, on the host.

    After a reduction, `n_outside` more eigenvalues count in the trace. They share one value,
    which is the best that the others leave room for.
    """

    lower: float = 0.0
    upper: float = math.inf
    trace: float = math.inf
    n_outside: int = 0

    @classmethod
    def of(cls, constraints: Iterable[Constraint], n_outside: int = 0) -> "SpectralSet":
        lower, upper, trace = 0.0, math.inf, math.inf
        for constraint in constraints:
            if isinstance(constraint, EigenvalueBounds):
                lower, upper = max(lower, constraint.lower), min(upper, constraint.upper)
            elif isinstance(constraint, TraceBound):
                trace = min(trace, constraint.upper)
        return cls(lower, upper, trace, n_outside)

    @property
    def is_bounded(self) -> bool:
        return min(self.upper, self.trace) < math.inf

    @property
    def is_free(self) -> bool:
        return not (self.lower or self.is_bounded)

    def is_empty(self, order: int) -> bool:
        least_trace = self.lower * (order + self.n_outside)
        return self.lower > self.upper or least_trace > self.trace * (1 + 1e-12)

    def rest_value(self, regularizer: SpectralRegularizer, order: int) -> float:
        """Return the p for which ``p I`` minimises the regulariser on the set."""
        return self.outside_value(regularizer, 0.0, order + self.n_outside)

    def outside_value(self, regularizer: SpectralRegularizer, used: float, count: int) -> float:
        """Return the best common value of `count` eigenvalues, if others add up to `used`."""
        room = (self.trace - used) / max(count, 1)
        return max(min(regularizer.rest_value, self.upper, room), self.lower)

    def nearby(self, values: Floats) -> Floats:
        """Return eigenvalues of the set: these, clipped and then shrunk towards the lower bound."""
        above = np.clip(values, self.lower, self.upper) - self.lower
        room = max(self.trace - self.lower * (len(values) + self.n_outside), 0.0)
        return self.lower + (above if above.sum() <= room else above * (room / above.sum()))

    def shifted(
        self, regularizer: SpectralRegularizer, step: Callable[[float], Floats], scale: float
    ) -> tuple[float, Floats]:
        """Return the least multiplier of the trace under which a step stays in the set.

        `step` gives the eigenvalues without any bound, if that multiplier were added to the
        gradient's. They are returned too, clipped. `scale` is a guess at the multiplier.
        """

        def excess(multiplier: float) -> float:
            outside = self.n_outside * float(
                self.maximizer(regularizer, -np.full(1, multiplier))[0]
            )
            return float(self._clipped(step(multiplier)).sum()) + outside - self.trace

        multiplier = 0.0
        if self.trace < math.inf and excess(0.0) > 0:
            multiplier = scale or 1.0
            while (left := excess(multiplier)) > 0 and multiplier < 1e30 * scale:
                multiplier *= 8
            if left <= 0:
                accuracy = {"xtol": EPSILON * 1e-6 * scale, "maxiter": 200, "disp": False}
                multiplier = scipy.optimize.brentq(excess, 0.0, multiplier, **accuracy)
        return multiplier, self._clipped(step(multiplier))

    def maximizer(self, regularizer: SpectralRegularizer, slopes: Floats) -> Floats:
        """Return the p in the box with the largest ``slope * p - weight * f(p)``."""
        is_unlimited = slopes > (regularizer.weight and regularizer.weight * regularizer.max_slope)
        with np.errstate(all="ignore"):
            best = regularizer.inverse_slope(slopes / (regularizer.weight or 1.0))
        return self._clipped(np.where(is_unlimited, math.inf, best if regularizer.weight else 0.0))

    def conjugate(self, regularizer: SpectralRegularizer, slopes: Floats) -> Conjugate:
        """Return the largest ``<S, M> - R(M)`` on the set, given the eigenvalues of S."""
        scale = float(np.abs(slopes).max()) + regularizer.weight or 1.0
        shift, _ = self.shifted(
            regularizer, lambda s: self.maximizer(regularizer, slopes - s), scale
        )
        slopes = np.append(slopes, np.zeros(self.n_outside)) - shift
        best = self.maximizer(regularizer, slopes)
        with np.errstate(all="ignore"):
            value = float(slopes @ best) - regularizer.total_penalty(best)
            pushes = slopes - (regularizer.weight and regularizer.weight * regularizer.slope(best))
        if not math.isfinite(value):
            return Conjugate(math.inf)
        lower = np.sum(pushes, where=(best == self.lower) & (pushes < 0) & (self.lower > 0))
        upper = np.sum(pushes, where=(best == self.upper) & (pushes > 0))
        return Conjugate(value + (shift and shift * self.trace), float(lower), float(upper), shift)

    def _clipped(self, values: Floats) -> Floats:
        # The trace's own limit keeps the values finite, and at twice its size never binds.
        return np.clip(values, self.lower, min(self.upper, 2 * self.trace))
