"""The penalties whose multiplier is a whole matrix: norms, bounds on eigenvalues, and blocks."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

from convexdml._base.backend import Array, Backend, cast, namespace
from convexdml._base.layout import WHOLE, Layout
from convexdml._base.linalg import (
    Spectrum,
    count_true,
    inner,
    read_inners,
    rough_eigh,
    true_positions,
)
from convexdml._program.bound_term import ActiveComparisons
from convexdml.regularizers._norms import GroupNorm
from convexdml.solvers._factored.penalties import Aim, Penalty, Pull


class _Hessian(NamedTuple):
    """The second derivative in each entry, in an orthonormal basis or else the features' own."""

    basis: Array | None
    curvatures: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixPenalty(Penalty):
    """A term on all entries of ``y = root M root``, or with no root on those of M itself.

    M is ``F F' + shift * I``.
    """

    unit: float
    layout: Layout
    outer_root: Array | None = None
    shift: float = 0.0

    @property
    def own_layout(self) -> Layout:
        """How y and the multiplier are held."""
        return WHOLE

    @abstractmethod
    def _maximize(self, shifted: Array, rho: float) -> tuple[Array, Callable[[], _Hessian]]:
        """Return the next multiplier, given ``z0 + rho y``, and what gives the Hessian there."""

    def at(self, factor: Array, stiffness: float) -> Pull:
        own, rho = self.own_layout, stiffness * self.strength / self.unit**2
        image = self._image(factor)
        xp, matrix = namespace(factor), own.square(image)
        if self.shift:
            matrix = matrix + xp.astype(self.shift * self._identity(matrix), matrix.dtype)
        anchor = xp.astype(self.multiplier, matrix.dtype, copy=False)
        shifted = anchor + rho * matrix
        multiplier, hessian = self._maximize(shifted, rho)
        change = multiplier - anchor
        pairs = (multiplier, multiplier), (change, multiplier), (change, change)
        square, product, squared_change = map(float, read_inners(pairs) / rho)
        value = square / 2 + self._excess_value(multiplier, shifted, rho)
        pulled = own.times((multiplier + own.transposed(multiplier)) / 2, image)
        error = self._error(matrix, multiplier, abs(product) + squared_change)
        return Pull(value, self._back(pulled), multiplier, error, cache(hessian))

    def _excess_value(self, multiplier: Array, shifted: Array, rho: float) -> float:
        """Return what h adds at its own proximal point. A constraint adds nothing."""
        return 0.0

    def _error(self, matrix: Array, multiplier: Array, residual: float) -> float:
        return residual

    def gradient(self, pull: Pull) -> Array:
        multiplier = cast(pull.multiplier, "float64")
        return self._congruent((multiplier + self.own_layout.transposed(multiplier)) / 2)

    def root(self, pull: Pull) -> Array:
        own, (basis, curvatures) = self.own_layout, pull.state()
        xp, curvatures = namespace(curvatures), cast(curvatures, "float64")
        curvatures = (curvatures + own.transposed(curvatures)) / 2
        # The outer product of these with themselves is the nearest to the curvatures.
        sums = xp.sum(curvatures, axis=1)
        sums = sums + 0.05 * xp.mean(sums) if basis is None else sums
        sizes = sums / xp.sqrt(xp.sum(own.by_column(sums), axis=-1) + 1e-300)
        vectors = self._identity(sizes) if basis is None else cast(basis, "float64")
        return self._congruent(own.compose(Spectrum(sizes, vectors)))

    def n_curved(self, pull: Pull) -> int:
        return int(self._curved(pull)[0].shape[0])

    def jacobian(self, pull: Pull, factor: Array, frame: Array) -> Iterator[Array]:
        own, basis, xp = self.own_layout, pull.state().basis, namespace(factor)
        rows, columns, weights = self._curved(pull)
        axes = xp.arange(factor.shape[0], dtype=rows.dtype, device=rows.device)
        sides = [xp.astype(each[:, None] == axes, xp.float64) for each in (rows, columns)]
        if basis is not None and rows.shape[0]:
            sides = [own.embed(side, own.transposed(cast(basis, "float64"))) for side in sides]
        if self.outer_root is not None:
            sides = [side @ self.outer_root for side in sides]
        return ActiveComparisons(sides[0], sides[1], weights).jacobian(self.layout, factor, frame)

    def _curved(self, pull: Pull) -> tuple[Array, Array, Array]:
        """Return the row, the column and the curvature of each entry on or above the diagonal."""
        own, curvatures = self.own_layout, cast(pull.state().curvatures, "float64")
        xp, (order, width) = namespace(curvatures), curvatures.shape
        numbers = xp.arange(order, dtype=xp.float64, device=curvatures.device)
        columns = own.by_column(numbers) + xp.zeros_like(curvatures)
        shares = xp.astype(columns > numbers[:, None], xp.float64)
        shares = shares + 0.5 * xp.astype(columns == numbers[:, None], xp.float64)
        weights = xp.reshape(shares * (curvatures + own.transposed(curvatures)), (-1,))
        places = true_positions(weights > 0)
        columns = xp.astype(xp.take(xp.reshape(columns, (-1,)), places), places.dtype)
        return places // width, columns, xp.take(weights, places)

    def _identity(self, like: Array) -> Array:
        return self.own_layout.identity(Backend.of(like), like.shape[0])

    def _image(self, factor: Array) -> Array:
        if self.outer_root is not None:
            return self.outer_root @ cast(factor, "float64")
        return factor if self.own_layout is self.layout else self.layout.unpack(factor)

    def _back(self, pulled: Array) -> Array:
        if self.outer_root is not None:
            return self.outer_root @ pulled
        return pulled if self.own_layout is self.layout else self.layout.pack(pulled)

    def _congruent(self, matrix: Array) -> Array:
        return self._back(matrix if self.outer_root is None else matrix @ self.outer_root)


@dataclass(frozen=True, eq=False, kw_only=True)
class NormPenalty(MatrixPenalty):
    """A norm of entries. Its multiplier is as large as its weight, so its strength is fixed."""

    norm: GroupNorm

    def _maximize(self, shifted: Array, rho: float) -> tuple[Array, Callable[[], _Hessian]]:
        xp, norm = namespace(shifted), self.norm

        def hessian() -> _Hessian:
            sizes = norm.group_norms(shifted)
            # Away from zero, a group resists only being turned, which a single entry cannot be.
            turning = (1 - math.prod(sizes.shape) / math.prod(shifted.shape)) * norm.weight
            shares = xp.where(sizes < norm.weight, xp.ones_like(sizes), turning / (sizes + 1e-30))
            return _Hessian(None, rho * shares * self._is_penalized(shifted))

        return norm.project(shifted, norm.weight), hessian

    def _excess_value(self, multiplier: Array, shifted: Array, rho: float) -> float:
        return float(inner(multiplier, shifted - multiplier)) / rho

    def _error(self, matrix: Array, multiplier: Array, residual: float) -> float:
        return self.norm.value(matrix) - float(inner(matrix, multiplier))

    def updated(self, pull: Pull, aim: Aim) -> Self:
        return replace(self, multiplier=pull.multiplier)

    def scatter(self) -> Array:
        order = self.multiplier.shape[0]
        identity = self.layout.identity(Backend.of(self.multiplier), order)
        return self.strength / self.unit * order * identity

    def is_held_at_zero(self, multiplier: Array) -> Array:
        """Return whether each entry's group has multiplier to spare, as it has only at zero."""
        has_spare = self.norm.group_norms(multiplier) < (1 - 1e-5) * self.norm.weight
        return has_spare & (self._is_penalized(multiplier) > 0)

    def _is_penalized(self, like: Array) -> Array:
        xp = namespace(like)
        return xp.astype(self.norm.project(xp.ones_like(like), 1.0) > 0, like.dtype)


class _SetPenalty(MatrixPenalty):
    def updated(self, pull: Pull, aim: Aim) -> Self:
        order = pull.multiplier.shape[0]
        length = math.sqrt(float(inner(pull.multiplier, pull.multiplier)))
        observed = self.unit * length / math.sqrt(max(self._n_binding(pull), 1))
        return self._following(pull.multiplier, observed, aim.scale / (10 * order))

    @abstractmethod
    def _n_binding(self, pull: Pull) -> int: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class EigenvaluePenalty(_SetPenalty):
    """The `unit` as an upper bound on the eigenvalues if `side` is 1, or a lower one if -1."""

    side: float

    @property
    def own_layout(self) -> Layout:
        return self.layout

    def _maximize(self, shifted: Array, rho: float) -> tuple[Array, Callable[[], _Hessian]]:
        layout, xp = self.layout, namespace(shifted)
        values, vectors = (rough_eigh if layout.is_whole else layout.eigh)(shifted)
        values = Backend.of(vectors).upload(values)
        excess = self.side * xp.maximum(self.side * (values - rho * self.unit), 0.0)

        def hessian() -> _Hessian:
            # These divided differences are the derivative of a function of eigenvalues.
            gaps, rises = (each[:, None] - layout.by_column(each) for each in (values, excess))
            binds = xp.astype(excess != 0, values.dtype)
            is_across = (binds[:, None] + layout.by_column(binds) == 1) & (gaps != 0)
            across = rises / xp.where(is_across, gaps, xp.ones_like(gaps))
            slopes = xp.where(is_across, across, binds[:, None] * layout.by_column(binds))
            return _Hessian(vectors, rho * slopes * layout.by_column(xp.ones_like(values)))

        beyond = Spectrum(excess, vectors)
        return layout.compose(beyond.select(excess != 0) if layout.is_whole else beyond), hessian

    def _n_binding(self, pull: Pull) -> int:
        curvatures = cast(pull.state().curvatures, "float64")
        return count_true(curvatures * self._identity(curvatures) != 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class OffBlockPenalty(_SetPenalty):
    """The zeros between the blocks, where a prior keeps them out of the layout."""

    outside: Array

    def _maximize(self, shifted: Array, rho: float) -> tuple[Array, Callable[[], _Hessian]]:
        return self.outside * shifted, lambda: _Hessian(None, rho * self.outside)

    def _n_binding(self, pull: Pull) -> int:
        return int(namespace(self.outside).sum(self.outside))
