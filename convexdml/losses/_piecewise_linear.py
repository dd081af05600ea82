"""Losses made of straight pieces. Their conjugates are zero on the range of their slopes."""

from typing import Any

from convexdml._base.backend import Array, namespace
from convexdml._base.entrywise import can_fuse, fuse
from convexdml._base.linalg import clip, positive_part, sign
from convexdml.losses._base import Loss


class _PiecewiseLinear(Loss):
    """The greater of ``low * t`` and ``high * t``, where (low, high) is the range of slopes."""

    def value(self, t: Array) -> Array:
        low, high = self.slope_range
        return namespace(t).maximum(low * t, high * t)

    def subgradient(self, t: Array) -> Array:
        return clip(sign(t), *self.slope_range)

    def prox(self, t: Array, step: float) -> Array:
        low, high = self.slope_range
        return t - clip(t, step * low, step * high)

    def conjugate(self, slope: Array) -> Array:
        return namespace(slope).zeros_like(slope)

    def moreau_envelope(self, t: Array, anchor: Array, penalty: float) -> tuple[Array, Array]:
        if can_fuse(t, anchor):
            numbers = penalty, *self.slope_range
            values, slopes = fuse("piecewise_envelope", (t, anchor), numbers, n_results=2)
            return values, slopes
        # In place: with all pairs of rows, these passes are most of an iteration.
        values = penalty * t
        values += anchor
        slopes = clip(values, *self.slope_range)
        values *= 2.0
        values -= slopes
        values *= slopes
        values *= 0.5 / penalty
        return values, slopes


class Linear(_PiecewiseLinear):
    """The loss ``t``, which pulls `Distances` in. Its term has no offset or negative scale."""

    slope_range = (1.0, 1.0)
    is_linear = True

    def to_cvxpy(self, t: Any) -> Any:
        return t


class Hinge(_PiecewiseLinear):
    """The loss ``max(t, 0)``."""

    slope_range = (0.0, 1.0)

    def value(self, t: Array) -> Array:
        return positive_part(t)

    def to_cvxpy(self, t: Any) -> Any:
        import cvxpy as cp

        return cp.pos(t)


class Absolute(_PiecewiseLinear):
    """The loss ``|t|``."""

    slope_range = (-1.0, 1.0)

    def to_cvxpy(self, t: Any) -> Any:
        import cvxpy as cp

        return cp.abs(t)
