"""The spectral regularisers that predate both papers."""

from typing import Any

from convexdml._backend import Array, namespace
from convexdml._linalg import inner
from convexdml.regularizers._spectral import SpectralRegularizer


class Trace(SpectralRegularizer):
    """``weight * tr M``, which favours low rank."""

    max_slope = 1.0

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

    def _factored(self, factor: Array) -> tuple[Array, Array]:
        return self.weight * inner(factor, factor), self.weight * factor


class Frobenius(SpectralRegularizer):
    """``weight * ||M||_F^2``."""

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

    def _factored(self, factor: Array) -> tuple[Array, Array]:
        gram = factor.T @ factor
        return self.weight * inner(gram, gram), factor @ (2 * self.weight * gram)


class LogDet(SpectralRegularizer):
    """``weight * (tr M - log det M)``, which keeps M positive definite and near I."""

    max_slope = 1.0
    _cvxpy_order = 32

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


def log_barrier_prox(b: Array, t: float) -> Array:
    """Return the positive root of ``p^2 - b p - t``, with no cancellation for negative b."""
    xp = namespace(b)
    larger = (xp.abs(b) + xp.sqrt(b**2 + 4 * t)) / 2
    return xp.where(b >= 0, larger, t / larger)
