"""A norm of entries as a loss on the entries of M."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from convexdml._base.backend import Array, Backend, namespace
from convexdml.losses import Loss
from convexdml.regularizers._norms import GroupNorm


@dataclass(frozen=True)
class GroupRoots(Loss):
    """The root mean square of each group of entries, given to each entry of the group.

    These add up to `norm`, whose weight is the square root of a group's size.
    """

    norm: GroupNorm
    order: int

    is_separable = False

    @classmethod
    def of(cls, norm: GroupNorm, order: int) -> "GroupRoots":
        n_groups = math.prod(norm.group_norms(Backend().zeros(order, order)).shape)
        return cls(replace(norm, weight=order / math.sqrt(n_groups)), order)

    def value(self, t: Array) -> Array:
        return self._on_matrix(self._roots, t)

    def subgradient(self, t: Array) -> Array:
        return self._on_matrix(self.norm.subgradient, t)

    def prox(self, t: Array, step: float) -> Array:
        return self._on_matrix(partial(self.norm.prox, step=step), t)

    def conjugate(self, slope: Array) -> Array:
        return namespace(slope).zeros_like(slope)

    def to_cvxpy(self, t: Any) -> Any:
        raise NotImplementedError("CVXPY takes the norm itself.")

    def moreau_envelope(self, t: Array, anchor: Array, penalty: float) -> tuple[Array, Array]:
        shifted = anchor + penalty * t
        slopes = self._on_matrix(partial(self.norm.project, radius=self.norm.weight), shifted)
        return slopes * (2 * shifted - slopes) / (2 * penalty), slopes

    def envelope_curvature(self, t: Array, slopes: Array, penalty: float) -> Array:
        xp = namespace(t)
        # Away from zero, a group resists only being turned, which a single entry cannot be.
        turning = (1 - self.norm.weight**-2) / (1 + penalty * self.value(t))
        return penalty * xp.where(self.is_held_at_zero(slopes), xp.ones_like(t), turning)

    def is_held_at_zero(self, slopes: Array) -> Array:
        """Return whether each entry's group has slopes to spare, which it has only at zero."""
        return self.value(slopes) < 1 - 1e-5

    def _roots(self, matrix: Array) -> Array:
        return (
            namespace(matrix).zeros_like(matrix) + self.norm.group_norms(matrix) / self.norm.weight
        )

    def _on_matrix(self, function: Callable[[Array], Array], entries: Array) -> Array:
        xp = namespace(entries)
        return xp.reshape(function(xp.reshape(entries, (self.order, self.order))), (-1,))
