"""The spectral regularisers that predate both papers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from convexdml._base.backend import Array, Backend, cast, namespace
from convexdml._base.linalg import inner, lower_inverse
from convexdml._base.scalar import log_barrier_prox
from convexdml._base.validation import check_number
from convexdml.regularizers._spectral import SpectralRegularizer


class Trace(SpectralRegularizer):
    """``weight * tr M``, which favours low rank."""

    max_slope = 1.0
    is_conic = True
    is_quadratic = True

    def penalty(self, p: Array) -> Array:
        return p

    def slope(self, p: Array) -> Array:
        return namespace(p).ones_like(p)

    def inverse_slope(self, g: Array) -> Array:
        return namespace(g).zeros_like(g)

    def shrink(self, v: Array, t: float) -> Array:
        return v - t

    def expression(self, matrix: Any) -> Any:
        import cvxpy as cp

        return cp.trace(matrix)

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        if not self.weight:
            return 0.0, namespace(factor).zeros_like(factor)
        return self.weight * inner(factor, factor), self.weight * factor


class Frobenius(SpectralRegularizer):
    """``weight * ||M||_F^2``."""

    is_quadratic = True

    def penalty(self, p: Array) -> Array:
        return p**2

    def slope(self, p: Array) -> Array:
        return 2 * p

    def inverse_slope(self, g: Array) -> Array:
        return g / 2

    def shrink(self, v: Array, t: float) -> Array:
        return v / (1 + 2 * t)

    def expression(self, matrix: Any) -> Any:
        import cvxpy as cp

        return cp.sum_squares(matrix)

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        gram = factor.T @ factor
        return self.weight * inner(gram, gram), factor @ (2 * self.weight * gram)


class LogDet(SpectralRegularizer):
    """``weight * (tr M - log det M)``, which keeps M positive definite and near I."""

    max_slope = 1.0
    max_cvxpy_order = 32
    is_steep_at_zero = True

    def penalty(self, p: Array) -> Array:
        return p - namespace(p).log(p)

    def slope(self, p: Array) -> Array:
        return 1 - 1 / p

    def inverse_slope(self, g: Array) -> Array:
        return 1 / (1 - g)

    def shrink(self, v: Array, t: float) -> Array:
        return log_barrier_prox(v - t, t)

    def expression(self, matrix: Any) -> Any:
        import cvxpy as cp

        return cp.trace(matrix) - cp.log_det(matrix)

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        try:
            total, half_gradient = trace_less_log_det(factor, 1.0, 0.0)
        except np.linalg.LinAlgError:
            return super().at_factor(factor)
        return self.weight * total, self.weight * half_gradient


@dataclass(frozen=True)
class ElasticNet(SpectralRegularizer):
    """``weight * (trace_ratio * tr M + (1 - trace_ratio) * ||M||_F^2)``.

    ``Trace(a) + Frobenius(b)`` builds one.

    Parameters
    ----------
    weight : float
        The factor in front of the penalty. It must not be negative.
    trace_ratio : float, default=0.5
        The trace's share, from 0 up to but not including 1.
    """

    trace_ratio: float = 0.5

    is_quadratic = True

    def __post_init__(self) -> None:
        super().__post_init__()
        ratio = check_number(self.trace_ratio, "trace_ratio", minimum=0)
        if ratio >= 1:
            raise ValueError(f"trace_ratio must be below 1, but is {ratio:g}. For 1, use Trace.")
        object.__setattr__(self, "trace_ratio", ratio)

    def penalty(self, p: Array) -> Array:
        return p * (self.trace_ratio + (1 - self.trace_ratio) * p)

    def slope(self, p: Array) -> Array:
        return self.trace_ratio + 2 * (1 - self.trace_ratio) * p

    def inverse_slope(self, g: Array) -> Array:
        return (g - self.trace_ratio) / (2 * (1 - self.trace_ratio))

    def shrink(self, v: Array, t: float) -> Array:
        return (v - t * self.trace_ratio) / (1 + 2 * t * (1 - self.trace_ratio))

    def expression(self, matrix: Any) -> Any:
        import cvxpy as cp

        return self.trace_ratio * cp.trace(matrix) + (1 - self.trace_ratio) * cp.sum_squares(matrix)


def trace_less_log_det(factor: Array, slope: float, shift: float) -> tuple[Array, Array]:
    """Return ``slope tr G - log det(G + shift I)`` for ``G = F'F``, and half its gradient in F.

    With a shift, the value at F = 0 is taken off. A Cholesky factor is cheaper than the
    eigenvalues, and keeps the digits of a short column beside a long one.
    """
    backend = Backend.of(factor)
    xp, rank = backend.xp, factor.shape[1]
    triangle = xp.linalg.cholesky(cast(factor.T @ factor, "float64") + shift * backend.eye(rank))
    root = lower_inverse(triangle)
    log_det = xp.sum(xp.log(xp.linalg.diagonal(triangle) ** 2 / (shift or 1.0)))
    inverse, log_det = (xp.astype(part, factor.dtype) for part in (root.T @ root, log_det))
    return slope * inner(factor, factor) - log_det, slope * factor - factor @ inverse
