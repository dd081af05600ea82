"""What every loss provides."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from convexdml._base.backend import Array, namespace


@dataclass(frozen=True)
class Loss(ABC):
    """A convex function of one number, applied to each entry of an array.

    A loss is never negative, which makes the least value of the regulariser a lower bound. To add
    one, give a subclass its `slope_range` and the five abstract methods. The other members have
    general forms, and are internal. A differentiable loss needs less: see `SmoothLoss`.

    Attributes
    ----------
    slope_range : tuple of float
        The least and the greatest slope of the loss: the domain of its conjugate.
    """

    slope_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    is_separable: ClassVar[bool] = True
    is_linear: ClassVar[bool] = False
    # It offers a gradient, and neither a proximal step nor a conjugate.
    is_smooth: ClassVar[bool] = False

    @abstractmethod
    def value(self, t: Array) -> Array:
        """Return ``loss(t)``."""

    @abstractmethod
    def subgradient(self, t: Array) -> Array:
        """Return a slope of the loss at `t`."""

    @abstractmethod
    def prox(self, t: Array, step: float) -> Array:
        """Return the z that minimises ``step * loss(z) + (z - t)^2 / 2``."""

    @abstractmethod
    def conjugate(self, slope: Array) -> Array:
        """Return the supremum over t of ``slope * t - loss(t)``, for slopes in `slope_range`."""

    @abstractmethod
    def to_cvxpy(self, t: Any) -> Any:
        """Return the loss of each entry of a CVXPY expression."""

    def moreau_envelope(self, t: Array, anchor: Array, penalty: float) -> tuple[Array, Array]:
        """Return a smooth stand-in for the loss, up to a constant, and its slope.

        It is the augmented Lagrangian: the Moreau envelope at ``t + anchor / penalty``. Its
        slope is the next estimate of the multiplier `anchor`.
        """
        shifted = t + anchor / penalty
        nearest = self.prox(shifted, 1 / penalty)
        slopes = penalty * (shifted - nearest)
        return self.value(nearest) + slopes**2 / (2 * penalty), slopes

    def envelope_curvature(self, t: Array, slopes: Array, penalty: float) -> Array:
        """Return the second derivative of the stand-in, given its slopes."""
        low, high = self.slope_range
        return penalty * namespace(t).astype((slopes > low) & (slopes < high), t.dtype)


class SmoothLoss(Loss):
    """A differentiable convex function of all of a term's arguments, which it may couple.

    A subclass gives the value, which is never negative, its gradient and a CVXPY expression. The
    lower bound comes from a tangent plane, so no conjugate is needed. Its term has one weight.
    """

    is_separable = False
    is_smooth = True

    @abstractmethod
    def total(self, t: Array) -> Array:
        """Return the loss of the arguments `t`, of shape (m,), as one number."""

    @abstractmethod
    def gradient(self, t: Array) -> Array:
        """Return the gradient of `total`, of shape (m,)."""

    @abstractmethod
    def expression(self, t: Any) -> Any:
        """Return `total` of a CVXPY vector."""

    def value(self, t: Array) -> Array:
        return namespace(t).zeros_like(t) + self.total(t) / t.shape[0]

    def subgradient(self, t: Array) -> Array:
        return self.gradient(t)

    def prox(self, t: Array, step: float) -> Array:
        raise NotImplementedError("A SmoothLoss has no proximal step.")

    def conjugate(self, slope: Array) -> Array:
        raise NotImplementedError("A SmoothLoss has no conjugate.")

    def to_cvxpy(self, t: Any) -> Any:
        import cvxpy as cp

        return cp.promote(self.expression(t) / t.size, t.shape)
