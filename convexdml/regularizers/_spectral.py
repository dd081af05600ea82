"""Lifting a function of one eigenvalue to matrices."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from convexdml._base.backend import Array, namespace
from convexdml._base.linalg import (
    Spectrum,
    eigvalsh,
    nearest_psd,
    positive_part,
    read_eigh,
    rough_eigh,
    symmetrize,
)
from convexdml.regularizers._base import Regularizer


class SpectralRegularizer(Regularizer):
    """``R(M) = weight * sum of f(p) over the eigenvalues p of M``, for positive semidefinite M.

    A subclass gives four formulas for one eigenvalue and one CVXPY expression, all without the
    weight. The formulas take arrays of any library. `prox` and `conjugate` then hold over the
    positive semidefinite cone, and every solver and check works with the new regulariser.

    Parameters
    ----------
    weight : float
        The factor in front of the penalty. It must not be negative.

    Attributes
    ----------
    max_slope : float
        The limit of f'(p) as p grows. The conjugate is infinite above it.
    is_quadratic : bool
        Set it if f' is a straight line. `LinearizedADMM` then works on whitened data.
    is_steep_at_zero : bool
        Set it if f' falls like a logarithm or faster as p nears zero. `ProxSSD` then measures its
        steps by f's own divergence.
    """

    max_slope: ClassVar[float] = math.inf
    is_quadratic: ClassVar[bool] = False
    is_steep_at_zero: ClassVar[bool] = False
    is_spectral = True

    @abstractmethod
    def penalty(self, p: Array) -> Array:
        """Return f(p), for p >= 0."""

    @abstractmethod
    def slope(self, p: Array) -> Array:
        """Return f'(p), for p >= 0."""

    @abstractmethod
    def inverse_slope(self, g: Array) -> Array:
        """Return the p with f'(p) = g, for g < `max_slope`. It may be negative."""

    @abstractmethod
    def shrink(self, v: Array, t: float) -> Array:
        """Return the p with ``p + t f'(p) = v``, for t > 0. It may be negative."""

    @abstractmethod
    def expression(self, matrix: Any) -> Any:
        """Return the sum of f over the eigenvalues of a symmetric CVXPY variable."""

    @cached_property
    def rest_value(self) -> float:
        return max(float(self.inverse_slope(np.zeros(1))[0]), 0.0)

    def value(self, matrix: Array) -> float:
        return self.total_penalty(positive_part(eigvalsh(matrix)))

    def subgradient(self, matrix: Array) -> Array:
        values, vectors = nearest_psd(matrix)
        return Spectrum(self.weight * self.slope(values), vectors).to_dense()

    def prox(self, matrix: Array, step: float) -> Array:
        values, vectors = read_eigh(symmetrize(matrix))
        if (t := step * self.weight) > 0:
            values = self.shrink(values, t)
        return Spectrum(positive_part(values), vectors).to_dense()

    def conjugate(self, matrix: Array) -> float:
        return self.total_conjugate(eigvalsh(symmetrize(matrix)))

    def to_cvxpy(self, matrix: Any) -> Any:
        return self.weight * self.expression(matrix)

    @property
    def value_at_zero(self) -> float:
        return self._at_zero[0]

    @property
    def slope_at_zero(self) -> float:
        return self._at_zero[1]

    @cached_property
    def _at_zero(self) -> tuple[float, float]:
        """f(0) and f'(0), which are infinite for a barrier."""
        zero = np.zeros(1)
        with np.errstate(divide="ignore"):
            return float(self.penalty(zero)[0]), float(self.slope(zero)[0])

    def total_penalty(self, values: Array, n_zeros: int = 0) -> float:
        if self.weight == 0:
            return 0.0
        with np.errstate(divide="ignore"):
            total = float(namespace(values).sum(self.penalty(values)))
        return self.weight * (total + n_zeros * self._at_zero[0] if n_zeros else total)

    def total_conjugate(self, values: Array) -> float:
        xp = namespace(values)
        largest = float(xp.max(values))
        if self.weight == 0:
            return 0.0 if largest <= 0 else math.inf
        if largest > self.weight * self.max_slope:
            return math.inf
        slopes = values / self.weight
        with np.errstate(all="ignore"):
            p = positive_part(self.inverse_slope(slopes))
            total = self.weight * float(xp.sum(slopes * p - self.penalty(p)))
        # An overflow, or a slope on the edge of a barrier's domain, gives inf - inf.
        return total if math.isfinite(total) else math.inf

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        """Return R at ``F F'``, less any finite R(0), and half its gradient, ``R'(F F') F``."""
        values, vectors = rough_eigh(factor.T @ factor)
        values = positive_part(values)
        slope = Spectrum(self.weight * self.slope(values), vectors).to_dense()
        return float(self.total_above_zero(values)), factor @ slope

    def at_orthogonal_factor(self, factor: Array, values: Array) -> tuple[Array, Array]:
        """Return `at_factor`, for orthogonal columns whose squared norms are `values`."""
        return self.total_above_zero(values), factor * (self.weight * self.slope(values))

    def total_above_zero(self, values: Array) -> Array:
        """Return R less any finite R(0), so that an eigenvalue of zero changes nothing."""
        at_zero = self._at_zero[0] if math.isfinite(self._at_zero[0]) else 0.0
        return self.weight * namespace(values).sum(self.penalty(values) - at_zero)

    def at_matrix(self, eigenvalues: Array, to_dense: Callable[[], Array]) -> float:
        return self.total_penalty(eigenvalues)

    def at_spectrum(self, spectrum: Spectrum) -> float:
        n_zeros = spectrum.vectors.shape[0] - spectrum.values.shape[0]
        return self.total_penalty(spectrum.values, n_zeros)

    def least_value(self, order: int) -> float:
        return order * self.total_penalty(np.full(1, self.rest_value))
