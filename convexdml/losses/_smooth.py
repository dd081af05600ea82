"""Losses with a continuous slope."""

import math
from abc import abstractmethod
from typing import Any

from convexdml._base.backend import Array, namespace
from convexdml._base.linalg import positive_part
from convexdml._base.scalar import log_barrier_prox
from convexdml.losses._base import Loss


class _Curved(Loss):
    @abstractmethod
    def _second_derivative(self, slope: Array) -> Array:
        """Return the loss's second derivative where it has this slope."""

    def envelope_curvature(self, t: Array, slopes: Array, penalty: float) -> Array:
        second_derivatives = self._second_derivative(slopes)
        return second_derivatives / (1 + second_derivatives / penalty)


class Squared(_Curved):
    """The loss ``t^2``."""

    def value(self, t: Array) -> Array:
        return t**2

    def subgradient(self, t: Array) -> Array:
        return 2 * t

    def prox(self, t: Array, step: float) -> Array:
        return t / (1 + 2 * step)

    def conjugate(self, slope: Array) -> Array:
        return slope**2 / 4

    def to_cvxpy(self, t: Any) -> Any:
        import cvxpy as cp

        return cp.square(t)

    def _second_derivative(self, slope: Array) -> Array:
        return namespace(slope).full_like(slope, 2.0)


class Logistic(_Curved):
    """The loss ``log(1 + exp(t))``."""

    slope_range = (0.0, 1.0)

    def value(self, t: Array) -> Array:
        xp = namespace(t)
        return positive_part(t) + xp.log1p(xp.exp(-xp.abs(t)))

    def subgradient(self, t: Array) -> Array:
        return namespace(t).exp(-self.value(-t))

    def prox(self, t: Array, step: float) -> Array:
        # Solve z + step * sigmoid(z) = t. By symmetry take z <= 0, where that is convex in z.
        xp = namespace(t)
        mirrored = t > step / 2
        target = xp.where(mirrored, step - t, t)
        rough = xp.log(2 * (positive_part(target) + (1 + max(math.log(step), 0.0))) / step)
        z = xp.minimum(xp.minimum(target, rough), 0.0)
        for _ in range(7):
            odds = xp.exp(z)
            share = odds / (1 + odds)
            change = (z + step * share - target) / (1 + step * share * (1 - share))
            z = xp.minimum(z - change, 0.0)
        return xp.where(mirrored, -z, z)

    def conjugate(self, slope: Array) -> Array:
        xp = namespace(slope)
        tiny = float(xp.finfo(slope.dtype).smallest_normal)
        return sum(p * xp.log(xp.maximum(p, tiny)) for p in (slope, 1 - slope))

    def to_cvxpy(self, t: Any) -> Any:
        import cvxpy as cp

        return cp.logistic(t)

    def moreau_envelope(self, t: Array, anchor: Array, penalty: float) -> tuple[Array, Array]:
        # The general formula takes the slope from a difference, which a large penalty magnifies.
        nearest = self.prox(t + anchor / penalty, 1 / penalty)
        slopes = self.subgradient(nearest)
        return self.value(nearest) + slopes**2 / (2 * penalty), slopes

    def _second_derivative(self, slope: Array) -> Array:
        return slope * (1 - slope)


class _LogDetSlack(_Curved):
    """The LogDet divergence ``t - log t - 1`` on one side of t = 1, and zero on the other."""

    @abstractmethod
    def _violation(self, t: Array) -> Array:
        """Return t where it is on the wrong side of 1, and 1 elsewhere."""

    def value(self, t: Array) -> Array:
        xp = namespace(t)
        ratio = self._violation(t)
        safe = xp.where(ratio > 0, ratio, xp.ones_like(t))
        return xp.where(ratio > 0, safe - 1 - xp.log(safe), xp.full_like(t, math.inf))

    def subgradient(self, t: Array) -> Array:
        return 1 - 1 / namespace(t).maximum(self._violation(t), 1e-12)

    def prox(self, t: Array, step: float) -> Array:
        return namespace(t).where(self._violation(t) == 1, t, log_barrier_prox(t - step, step))

    def conjugate(self, slope: Array) -> Array:
        xp = namespace(slope)
        safe = xp.where(slope < 1, slope, xp.zeros_like(slope))
        return xp.where(slope < 1, -xp.log1p(-safe), xp.full_like(slope, math.inf))

    def to_cvxpy(self, t: Any) -> Any:
        import cvxpy as cp

        # The loss is the least divergence over a slack, which is a variable of its own.
        side = 1 if self.slope_range[1] > 0 else -1
        return cp.kl_div(1, t + side * cp.Variable(t.shape, nonneg=True))

    def _second_derivative(self, slope: Array) -> Array:
        return namespace(slope).astype(slope != 0, slope.dtype) * (1 - slope) ** 2


class LogDetExcess(_LogDetSlack):
    """The loss ``t - log t - 1`` for t > 1, and zero below: ITML's softened ``t <= 1``."""

    slope_range = (0.0, 1.0)

    def _violation(self, t: Array) -> Array:
        return namespace(t).maximum(t, 1.0)


class LogDetShortfall(_LogDetSlack):
    """The loss ``t - log t - 1`` for 0 < t < 1, and zero above: ITML's softened ``t >= 1``."""

    slope_range = (-math.inf, 0.0)

    def _violation(self, t: Array) -> Array:
        return namespace(t).minimum(t, 1.0)

    def moreau_envelope(self, t: Array, anchor: Array, penalty: float) -> tuple[Array, Array]:
        # The curvature 1 / t^2 has no limit, so no one penalty suits all comparisons. Each is
        # measured in its own unit: the t at which the loss has the anchor's slope.
        unit = 1 / (1 - anchor)
        nearest = self._violation(unit * log_barrier_prox(t / unit - 1 / penalty, 1 / penalty))
        slopes = 1 - 1 / nearest
        return self.value(nearest) + (unit * slopes) ** 2 / (2 * penalty), slopes

    def envelope_curvature(self, t: Array, slopes: Array, penalty: float) -> Array:
        return self._second_derivative(slopes) / (1 + 1 / penalty)
