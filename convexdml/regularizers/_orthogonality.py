"""The convex orthogonality-promoting regularisers of Xie, Wu, Zhu and Xing (2018)."""

import math
from typing import Any

import numpy as np

from convexdml._base.backend import Array, namespace
from convexdml._base.linalg import inner
from convexdml._base.scalar import log_barrier_prox, wright_omega
from convexdml.regularizers._classic import trace_less_log_det
from convexdml.regularizers._spectral import SpectralRegularizer

EPS = 1e-5
"""The paper's shift, which keeps the logarithms finite at a singular M."""


class CSFN(SpectralRegularizer):
    """Convex squared Frobenius norm: ``weight * (||M - I||_F^2 + tr M)``."""

    is_quadratic = True

    def penalty(self, p: Array) -> Array:
        return (p - 1) ** 2 + p

    def slope(self, p: Array) -> Array:
        return 2 * p - 1

    def inverse_slope(self, g: Array) -> Array:
        return (g + 1) / 2

    def shrink(self, v: Array, t: float) -> Array:
        return (v + t) / (1 + 2 * t)

    def expression(self, matrix: Any) -> Any:
        import cvxpy as cp

        return cp.sum_squares(matrix - np.eye(matrix.shape[0])) + cp.trace(matrix)

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        gram = factor.T @ factor
        total = inner(gram, gram) - inner(factor, factor)
        return self.weight * total, self.weight * (2 * (factor @ gram) - factor)


class CVND(SpectralRegularizer):
    """Convex von Neumann divergence, with eps = 1e-5.

    ``weight * sum over eigenvalues p of ((p + eps) log(p + eps) + 1 - eps)``
    """

    # The entropy atom expands to 2 (d - 1) semidefinite cones of order d.
    max_cvxpy_order = 20
    is_steep_at_zero = True

    def penalty(self, p: Array) -> Array:
        return (p + EPS) * namespace(p).log(p + EPS) + (1 - EPS)

    def slope(self, p: Array) -> Array:
        return namespace(p).log(p + EPS) + 1

    def inverse_slope(self, g: Array) -> Array:
        return namespace(g).exp(g - 1) - EPS

    def shrink(self, v: Array, t: float) -> Array:
        return t * wright_omega((v + EPS) / t - (1 + math.log(t))) - EPS

    def expression(self, matrix: Any) -> Any:
        import cvxpy as cp

        order = matrix.shape[0]
        shifted = matrix + EPS * np.eye(order)
        # The matrix atom cannot take order 1, where it is the scalar entropy.
        entropy = cp.von_neumann_entr(shifted) if order > 1 else cp.sum(cp.entr(shifted))
        return order * (1 - EPS) - entropy


class CLDD(SpectralRegularizer):
    """Convex log-determinant divergence, with eps = 1e-5 and c = log(1 / eps).

    ``weight * sum over eigenvalues p of (c p - log(p + eps) - 1 + eps)``
    """

    max_slope = math.log(1 / EPS)
    max_cvxpy_order = 32
    is_steep_at_zero = True

    def penalty(self, p: Array) -> Array:
        return self.max_slope * p - namespace(p).log(p + EPS) - (1 - EPS)

    def slope(self, p: Array) -> Array:
        return self.max_slope - 1 / (p + EPS)

    def inverse_slope(self, g: Array) -> Array:
        return 1 / (self.max_slope - g) - EPS

    def shrink(self, v: Array, t: float) -> Array:
        return log_barrier_prox(v + (EPS - t * self.max_slope), t) - EPS

    def expression(self, matrix: Any) -> Any:
        import cvxpy as cp

        order = matrix.shape[0]
        log_det = cp.log_det(matrix + EPS * np.eye(order))
        return self.max_slope * cp.trace(matrix) - log_det - order * (1 - EPS)

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        try:
            total, half_gradient = trace_less_log_det(factor, self.max_slope, EPS)
        except np.linalg.LinAlgError:
            return super().at_factor(factor)
        return self.weight * total, self.weight * half_gradient
