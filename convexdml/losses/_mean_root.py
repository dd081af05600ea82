"""MMC's constraint, which couples all of its comparisons."""

import math
from typing import Any

from convexdml._base.backend import Array, namespace
from convexdml._base.fingerprint import StoredForm, stored_form
from convexdml._base.linalg import positive_part
from convexdml._base.scalar import positive_cubic_root
from convexdml.losses._base import Loss


class MeanRootShortfall(Loss):
    """``max(1 - mean of sqrt(t), 0)``, given to each entry of t >= 0.

    With a weight above the multiplier of the constraint ``mean of sqrt(t) >= 1``, this penalty
    has the constraint's own optimum. Writing it as the maximum over 0 <= nu <= 1 of
    ``nu (1 - mean of sqrt(t))`` gives the conjugate and the prox. All weights must be equal.
    """

    slope_range = (-math.inf, 0.0)
    is_separable = False

    def value(self, t: Array) -> Array:
        xp = namespace(t)
        return xp.zeros_like(t) + positive_part(1 - xp.mean(xp.sqrt(positive_part(t))))

    def subgradient(self, t: Array) -> Array:
        xp = namespace(t)
        return -xp.sign(self.value(t)) / (2 * xp.sqrt(xp.maximum(t, 1e-24)))

    def prox(self, t: Array, step: float) -> Array:
        return self._roots(t, step)[0] ** 2

    def conjugate(self, slope: Array) -> Array:
        xp = namespace(slope)
        spread = xp.mean(1 / xp.maximum(-slope, 1e-30))
        nu = xp.minimum(2 / spread, 1.0)
        return xp.zeros_like(slope) + (nu**2 * spread / 4 - nu)

    def to_cvxpy(self, t: Any) -> Any:
        import cvxpy as cp

        return cp.promote(cp.pos(1 - cp.sum(cp.sqrt(t)) / t.size), t.shape)

    def moreau_envelope(self, t: Array, anchor: Array, penalty: float) -> tuple[Array, Array]:
        xp = namespace(t)
        shifted = t + anchor / penalty
        roots, nu = self._roots(shifted, 1 / penalty)
        slopes = -nu / (2 * roots) if nu else penalty * xp.minimum(shifted, 0.0)
        return nu * (1 - roots) + slopes**2 / (2 * penalty), slopes

    def envelope_curvature(self, t: Array, slopes: Array, penalty: float) -> Array:
        second_derivatives = -slopes / (2 * namespace(t).maximum(t, 1e-12))
        return second_derivatives / (1 + second_derivatives / penalty)

    def _stored_form(self) -> StoredForm:
        return stored_form("MeanRootShortfall", self)

    def _roots(self, t: Array, step: float) -> tuple[Array, float]:
        """Return the square roots of the prox, and the multiplier nu."""
        xp = namespace(t)
        roots = xp.sqrt(positive_part(t))
        if float(xp.mean(roots)) >= 1:
            return roots, 0.0
        # Each root y solves y^3 - t y = push. Their mean grows with the push, about linearly in
        # its cube root, so a bracketed Newton's method on that finds the mean of one.
        rounding = 4 * float(xp.finfo(t.dtype).eps)
        most = (step / 2) ** (1 / 3)
        low, high, lever = 0.0, most, most
        for _ in range(60):
            roots = positive_cubic_root(t, lever**3)
            excess = float(xp.mean(roots)) - 1
            if abs(excess) <= rounding or (excess < 0 and lever == most):
                break
            low, high = (lever, high) if excess < 0 else (low, lever)
            rate = float(xp.mean(1 / (3 * roots**2 - t)))
            guess = max(lever**3 - excess / rate, 0.0) ** (1 / 3)
            lever = guess if low < guess < high else (low + high) / 2
        return roots, (lever / most) ** 3
