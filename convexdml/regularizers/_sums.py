"""Sums of regularisers, which ``+`` builds."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexdml._base.backend import Array, Backend, Floats, namespace, to_host
from convexdml._base.fingerprint import StoredForm, stored_form
from convexdml._base.linalg import Spectrum
from convexdml.regularizers._base import Regularizer
from convexdml.regularizers._classic import ElasticNet, Frobenius, Trace
from convexdml.regularizers._norms import L21, GroupNorm
from convexdml.regularizers._spectral import SpectralRegularizer

# This many halvings of the exponents' range leave less than the rounding of float64.
_BISECTIONS, _LARGEST_LOG = 62, 300.0


def add(regularizers: Iterable[Regularizer]) -> Regularizer:
    """Return the sum, with like parts merged. That of nothing is a trace of no weight."""
    summands = [part for whole in regularizers for part in whole.summands if part.weight]
    units = [replace(part, weight=1.0) for part in summands]
    parts = tuple(
        unit
        * sum(part.weight for part, other in zip(summands, units, strict=True) if other == unit)
        for place, unit in enumerate(units)
        if unit not in units[:place]
    )
    if len(parts) < 2:
        return parts[0] if parts else Trace(0.0)
    if (by_kind := {type(part): part.weight for part in parts}).keys() == {Trace, Frobenius}:
        total = sum(by_kind.values())
        share = by_kind[Trace] / total
        return ElasticNet(total, share) if share < 1 else Trace(total)
    return (SpectralSum if all(part.is_spectral for part in parts) else Sum)(1.0, parts)


def spectral_part(regularizer: Regularizer) -> SpectralRegularizer:
    """Return the regulariser without its norms of entries."""
    if isinstance(regularizer, SpectralRegularizer):
        return regularizer
    spectral = add(part for part in regularizer.summands if part.is_spectral)
    assert isinstance(spectral, SpectralRegularizer)
    return spectral


def norms_of(regularizer: Regularizer) -> list[GroupNorm]:
    """Return the norms of entries, those of single entries first."""
    norms = [part for part in regularizer.summands if isinstance(part, GroupNorm)]
    return sorted(norms, key=lambda norm: isinstance(norm, L21))


def on_diagonals(regularizer: Regularizer) -> SpectralRegularizer:
    """Return the spectral regulariser that equals this one on diagonal matrices.

    It is nowhere above this one, since a norm of entries is least without the other entries.
    """
    if isinstance(regularizer, SpectralRegularizer):
        return regularizer
    trace = Trace(sum(norm.diagonal_weight for norm in norms_of(regularizer)))
    return spectral_part(add([spectral_part(regularizer), trace]))


@dataclass(frozen=True, repr=False)
class Sum(Regularizer):
    """``weight`` times the sum of the `parts`. As a norm is among them, it has no closed prox."""

    parts: tuple[Regularizer, ...] = ()

    @cached_property
    def summands(self) -> tuple[Regularizer, ...]:
        return tuple(self.weight * part for part in self.parts)

    @property
    def max_cvxpy_order(self) -> int:  # type: ignore[override]
        return min(part.max_cvxpy_order for part in self.parts)

    @property
    def rest_value(self) -> float:
        return on_diagonals(self).rest_value

    @property
    def slope_at_zero(self) -> float:
        return sum(part.weight * part.slope_at_zero for part in self.parts)

    def value(self, matrix: Array) -> float:
        return sum(part.value(matrix) for part in self.summands)

    def subgradient(self, matrix: Array) -> Array:
        return sum(part.subgradient(matrix) for part in self.summands)

    def prox(self, matrix: Array, step: float) -> Array:
        raise NotImplementedError(f"{self} has no closed proximal step.")

    def conjugate(self, matrix: Array) -> float:
        raise NotImplementedError(f"{self} has no closed conjugate.")

    def to_cvxpy(self, matrix: Any) -> Any:
        return sum(part.to_cvxpy(matrix) for part in self.summands)

    def at_matrix(self, eigenvalues: Array, to_dense: Callable[[], Array]) -> float:
        return sum(part.at_matrix(eigenvalues, to_dense) for part in self.summands)

    def at_spectrum(self, spectrum: Spectrum) -> float:
        return sum(part.at_spectrum(spectrum) for part in self.summands)

    def least_value(self, order: int) -> float:
        return on_diagonals(self).least_value(order)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.summands))

    def _stored_form(self) -> StoredForm:
        return stored_form("Sum", self, "summands")


class SpectralSum(SpectralRegularizer, Sum):
    """A sum of spectral regularisers, whose f is the weighted sum of theirs."""

    parts: tuple[SpectralRegularizer, ...]

    @property
    def max_slope(self) -> float:  # type: ignore[override]
        return sum(part.weight * part.max_slope for part in self.parts)

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return all(part.is_quadratic for part in self.parts)

    @property
    def is_steep_at_zero(self) -> bool:  # type: ignore[override]
        return any(part.is_steep_at_zero for part in self.parts)

    def penalty(self, p: Array) -> Array:
        return sum(part.weight * part.penalty(p) for part in self.parts)

    def slope(self, p: Array) -> Array:
        return sum(part.weight * part.slope(p) for part in self.parts)

    def inverse_slope(self, g: Array) -> Array:
        if (split := self._as_one_curve) is not None:
            price, curved = split
            return curved.inverse_slope((g - price) / curved.weight)
        return _solve_increasing(self.slope, g)

    def shrink(self, v: Array, t: float) -> Array:
        if (split := self._as_one_curve) is not None:
            price, curved = split
            return curved.shrink(v - t * price, t * curved.weight)
        return _solve_increasing(lambda p: p + t * self.slope(p), v)

    @cached_property
    def _as_one_curve(self) -> tuple[float, SpectralRegularizer] | None:
        """The weight of a trace and the one other part, which lends the sum its closed forms."""
        others = [part for part in self.parts if not isinstance(part, Trace)]
        price = sum(part.weight for part in self.parts if isinstance(part, Trace))
        return (price, others[0]) if len(others) == 1 else None

    def expression(self, matrix: Any) -> Any:
        return sum(part.to_cvxpy(matrix) for part in self.parts)


def _solve_increasing(function: Callable[[Floats], Floats], targets: Array) -> Array:
    """Return the p >= 0 at which the function reaches each target, by bisection of log p."""
    wanted = np.asarray(to_host(targets), dtype=np.float64)
    logs, step = np.zeros_like(wanted), _LARGEST_LOG
    with np.errstate(all="ignore"):
        for _ in range(_BISECTIONS):
            step /= 2
            logs += np.where(function(np.exp(logs)) < wanted, step, -step)
        roots = np.where(logs > _LARGEST_LOG - 1, math.inf, np.exp(logs))
        roots[function(np.zeros(1)) >= wanted] = 0.0
        return namespace(targets).astype(Backend.of(targets).upload(roots), targets.dtype)
