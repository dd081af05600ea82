"""Norms of the entries of M, which select features. They depend on the basis."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from convexdml._base.backend import Array, namespace
from convexdml.regularizers._base import Regularizer

_TINY = 1e-30


class GroupNorm(Regularizer):
    """The sum of the Euclidean norms of groups of entries.

    `prox` and `conjugate` hold over all matrices: over the positive semidefinite cone neither
    has a closed form, so solvers keep the cone apart, with a dual matrix of its own.
    """

    is_entrywise = True
    is_conic = True

    @abstractmethod
    def group_norms(self, matrix: Array) -> Array:
        """Return the norm of each group, in a shape that broadcasts against `matrix`."""

    @property
    def diagonal_weight(self) -> float:
        """The c for which the norm is ``c tr M`` on diagonal matrices, and elsewhere no less."""
        return self.weight * self.slope_at_zero

    def value(self, matrix: Array) -> float:
        return self.weight * float(namespace(matrix).sum(self.group_norms(matrix)))

    def subgradient(self, matrix: Array) -> Array:
        return self.weight * matrix / namespace(matrix).maximum(self.group_norms(matrix), _TINY)

    def prox(self, matrix: Array, step: float) -> Array:
        return matrix - self.project(matrix, step * self.weight)

    def conjugate(self, matrix: Array) -> float:
        largest = float(namespace(matrix).max(self.group_norms(matrix)))
        return 0.0 if largest <= self.weight * (1 + 1e-12) else math.inf

    def project(self, matrix: Array, radius: float) -> Array:
        """Return the nearest matrix in which no group has a norm above `radius`."""
        norms = namespace(matrix).maximum(self.group_norms(matrix), max(radius, _TINY))
        return matrix * (radius / norms)


class L1(GroupNorm):
    """``weight * sum of |M_ij|``, which favours few interactions between features."""

    def group_norms(self, matrix: Array) -> Array:
        return namespace(matrix).abs(matrix)

    def to_cvxpy(self, matrix: Any) -> Any:
        import cvxpy as cp

        return self.weight * cp.sum(cp.abs(matrix))


class OffDiagonalL1(L1):
    """``weight * sum of |M_ij| over i != j``, which favours a diagonal M but not a small one."""

    @property
    def slope_at_zero(self) -> float:
        return 0.0

    def value(self, matrix: Array) -> float:
        return super().value(_off_diagonal(matrix))

    def subgradient(self, matrix: Array) -> Array:
        return super().subgradient(_off_diagonal(matrix))

    def conjugate(self, matrix: Array) -> float:
        xp = namespace(matrix)
        largest = float(xp.max(xp.abs(xp.linalg.diagonal(matrix))))
        return super().conjugate(matrix) if largest <= 1e-12 * self.weight else math.inf

    def project(self, matrix: Array, radius: float) -> Array:
        return super().project(_off_diagonal(matrix), radius)

    def to_cvxpy(self, matrix: Any) -> Any:
        import cvxpy as cp

        return super().to_cvxpy(cp.multiply(1 - np.eye(matrix.shape[0]), matrix))


class L21(GroupNorm):
    """``weight * sum of the Euclidean norms of the rows of M``, which favours few features."""

    def group_norms(self, matrix: Array) -> Array:
        return namespace(matrix).linalg.vector_norm(matrix, axis=1, keepdims=True)

    def to_cvxpy(self, matrix: Any) -> Any:
        import cvxpy as cp

        return self.weight * cp.sum(cp.norm(matrix, 2, axis=1))


def project_on_balls(norms: Sequence[GroupNorm], matrix: Array) -> Array:
    """Return a sum of one matrix from each norm's dual ball, which is `matrix` if that is one.

    The norms of single entries must come first.
    """
    total = norms[0].project(matrix, norms[0].weight)
    for norm in norms[1:]:
        total = total + norm.project(matrix - total, norm.weight)
    return total


def _off_diagonal(matrix: Array) -> Array:
    xp = namespace(matrix)
    return matrix * (1 - xp.eye(matrix.shape[0], dtype=matrix.dtype, device=matrix.device))
