"""The augmented Lagrangian's terms for constraints and for norms of entries.

Each is a convex function h of some linear image y of M. With the multiplier z0 and the penalty
rho, its term is the maximum over z of ``<z, y> - h*(z) - |z - z0|^2 / (2 rho)``, and the maximiser
is the next multiplier. Each term sets its own rho from the size of its multipliers, so that one
`stiffness` means the same for all of them and for the losses.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.optimize

from convexdml._base.backend import Array, Backend, Floats, cast, namespace, to_host
from convexdml._base.layout import WHOLE, Layout
from convexdml._base.linalg import (
    Spectrum,
    inner,
    read_inners,
    rough_eigh,
    symmetrize,
    true_positions,
)
from convexdml._program.bound_term import ActiveComparisons
from convexdml._program.linear_bounds import LinearBounds
from convexdml._program.spectral_set import SpectralSet
from convexdml.constraints import TOLERANCE
from convexdml.regularizers import SpectralRegularizer
from convexdml.regularizers._norms import GroupNorm

# A penalty follows the size of its multipliers by at most this factor a round.
_MOST_CHANGE = 10.0
_MOST_TIGHTENING = 0.01


class Pull(NamedTuple):
    """A term at one factor. `error` is its share of the gap, and `state` is the term's own."""

    value: float
    half_gradient: Array
    multiplier: Any
    error: float
    state: Any = None


class Aim(NamedTuple):
    """The denominator of the relative gap, the gap so far and the tolerance."""

    scale: float
    gap: float
    tol: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Penalty(ABC):
    """`strength` is a typical multiplier times a typical entry of y, in the objective's unit."""

    multiplier: Any
    strength: float

    @property
    def size(self) -> float:
        """How many directions of M the term can resist, if that is few."""
        return math.inf

    @abstractmethod
    def at(self, factor: Array, stiffness: float) -> Pull:
        """Evaluate the term at ``M = F F'``."""

    @abstractmethod
    def gradient(self, pull: Pull) -> Array:
        """Return the gradient in M."""

    @abstractmethod
    def root(self, pull: Pull) -> Array:
        """Return a K such that the second derivative along D is near ``tr DKDK``."""

    @abstractmethod
    def n_curved(self, pull: Pull) -> int:
        """Return the number of rows of `jacobian`."""

    @abstractmethod
    def jacobian(self, pull: Pull, factor: Array, frame: Array) -> Iterator[Array]:
        """Yield stacks of matrices whose outer products add up to the Gauss-Newton Hessian."""

    @abstractmethod
    def updated(self, pull: Pull, aim: Aim) -> Self:
        """Return the term of the next round."""

    def scatter(self) -> Array | float:
        """Return a semidefinite matrix that says how strongly the term sees each direction."""
        return 0.0

    def _following(self, multiplier: Any, observed: float, least: float) -> Self:
        wanted = max(observed, least)
        strength = min(max(wanted, self.strength / _MOST_CHANGE), self.strength * _MOST_CHANGE)
        return replace(self, multiplier=multiplier, strength=min(max(strength, 1e-60), 1e60))


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundsPenalty(Penalty):
    """Linear bounds, each measured in its own unit.

    The steps aim a little inside the bounds, by a share of the gap, so that they end feasible.
    """

    bounds: LinearBounds
    units: Floats
    tightening: float = _MOST_TIGHTENING
    least_error: float = 0.0

    @property
    def size(self) -> float:
        return len(self.units)

    def at(self, factor: Array, stiffness: float) -> Pull:
        bounds, rho = self.bounds, stiffness * self.strength / self.units**2
        values = bounds.values(factor)
        inset = np.minimum(self.tightening * self.units, (bounds.upper - bounds.lower) / 4)
        shifted = values + self.multiplier / rho
        nearest = np.clip(shifted, bounds.lower + inset, bounds.upper - inset)
        multiplier = rho * (shifted - nearest)
        value = float(multiplier @ (shifted - nearest)) / 2
        # To become feasible, all values may have to move as far as the worst one.
        missed = float(
            np.max(abs(values - np.clip(values, bounds.lower, bounds.upper)) / self.units)
        )
        error = abs(multiplier) @ (abs(values - nearest) + missed * self.units)
        error += self.least_error * (missed > TOLERANCE / 10)
        half_gradient = bounds.pull_back(multiplier, factor)
        return Pull(value, half_gradient, multiplier, float(error), rho * (multiplier != 0))

    def gradient(self, pull: Pull) -> Array:
        return self.bounds.adjoint(pull.multiplier)

    def root(self, pull: Pull) -> Array:
        # Any function may reach its bound within a round, so each keeps a small share.
        shares = pull.state * self.units**2
        shares = (shares + 0.05 * shares.mean()) / self.units
        return self.bounds.spread(shares / math.sqrt(float(shares @ self.units) or 1.0))

    def n_curved(self, pull: Pull) -> int:
        return int(np.count_nonzero(pull.state))

    def jacobian(self, pull: Pull, factor: Array, frame: Array) -> Iterator[Array]:
        return self.bounds.jacobian(pull.state, factor, frame)

    def updated(self, pull: Pull, aim: Aim) -> Self:
        forces = abs(pull.multiplier) * self.units
        total = float(forces.sum())
        observed = total / max(int(np.count_nonzero(forces)), 1)
        tightening = (0.1 * aim.gap + 0.2 * aim.tol) * aim.scale / max(total, aim.scale, 1e-300)
        return replace(
            self._following(pull.multiplier, observed, aim.scale / len(forces)),
            tightening=min(tightening, _MOST_TIGHTENING),
            least_error=aim.tol * aim.scale,
        )

    def scatter(self) -> Array:
        return self.bounds.spread(self.strength / self.units)


@dataclass(frozen=True, eq=False, kw_only=True)
class TracePenalty(Penalty):
    """The bound on the trace, of which the directions outside the span take their own part."""

    spectral: SpectralSet
    regularizer: SpectralRegularizer
    identity: Array
    layout: Layout

    @property
    def size(self) -> float:
        return 1

    def at(self, factor: Array, stiffness: float) -> Pull:
        spectral, trace = self.spectral, float(inner(factor, factor))
        rho = stiffness * self.strength / spectral.trace**2

        def outside(multiplier: float) -> Floats:
            return spectral.maximizer(self.regularizer, -np.full(1, multiplier))

        def slope(multiplier: float) -> float:
            used = trace + (
                spectral.n_outside and spectral.n_outside * float(outside(multiplier)[0])
            )
            return float(used - spectral.trace - (multiplier - self.multiplier) / rho)

        multiplier = max(rho * slope(0.0), 0.0)
        if spectral.n_outside and 0 < multiplier < math.inf and slope(multiplier) < 0:
            multiplier = scipy.optimize.brentq(slope, 0, multiplier, xtol=1e-300, disp=False)
        change = multiplier - self.multiplier
        value = multiplier * (trace - spectral.trace + (self.multiplier - change) / (2 * rho))
        if spectral.n_outside:
            values, at_rest = outside(multiplier), outside(0.0)
            rise = self.regularizer.total_penalty(values) - self.regularizer.total_penalty(at_rest)
            value += spectral.n_outside * (rise + multiplier * float(values[0]))
        error = abs(change) * (multiplier + abs(change)) / rho
        return Pull(value, multiplier * factor, multiplier, error, rho * (multiplier > 0))

    def gradient(self, pull: Pull) -> Array:
        return pull.multiplier * self.identity

    def root(self, pull: Pull) -> Array:
        return math.sqrt(pull.state) * self.identity

    def n_curved(self, pull: Pull) -> int:
        return int(pull.state > 0)

    def jacobian(self, pull: Pull, factor: Array, frame: Array) -> Iterator[Array]:
        if pull.state:
            yield (2 * math.sqrt(pull.state) * self.layout.cross(frame, factor))[None, ...]

    def updated(self, pull: Pull, aim: Aim) -> Self:
        return self._following(
            pull.multiplier, pull.multiplier * self.spectral.trace, aim.scale / 10
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixPenalty(Penalty):
    """A term on all entries of ``y = root M root``, or with no `root` on those of M itself.

    In some orthonormal basis its Hessian is diagonal. The state holds that basis, or None for
    the features' own, and the second derivative in each entry.
    """

    unit: float
    layout: Layout
    outer_root: Array | None = None

    @property
    def own_layout(self) -> Layout:
        """How y and the multiplier are held."""
        return WHOLE

    @abstractmethod
    def _maximize(self, shifted: Array, rho: float) -> tuple[Array, Array | None, Array]:
        """Return the next multiplier, given ``z0 + rho y``, and the two parts of the state."""

    def at(self, factor: Array, stiffness: float) -> Pull:
        own, rho = self.own_layout, stiffness * self.strength / self.unit**2
        image = self._image(factor)
        xp, matrix = namespace(factor), own.square(image)
        anchor = xp.astype(self.multiplier, matrix.dtype, copy=False)
        shifted = anchor + rho * matrix
        multiplier, *state = self._maximize(shifted, rho)
        change = multiplier - anchor
        pairs = (multiplier, multiplier), (change, multiplier), (change, change)
        square, product, squared_change = map(float, read_inners(pairs) / rho)
        value = square / 2 + self._excess_value(multiplier, shifted, rho)
        pulled = own.times((multiplier + own.transposed(multiplier)) / 2, image)
        error = self._error(matrix, multiplier, abs(product) + squared_change)
        return Pull(value, self._back(pulled), multiplier, error, state)

    def _excess_value(self, multiplier: Array, shifted: Array, rho: float) -> float:
        """Return what h adds at its own proximal point. A constraint adds nothing."""
        return 0.0

    def _error(self, matrix: Array, multiplier: Array, residual: float) -> float:
        return residual

    def gradient(self, pull: Pull) -> Array:
        multiplier = cast(pull.multiplier, "float64")
        return self._congruent((multiplier + self.own_layout.transposed(multiplier)) / 2)

    def root(self, pull: Pull) -> Array:
        own, (basis, curvatures) = self.own_layout, pull.state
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
        own, basis, xp = self.own_layout, pull.state[0], namespace(factor)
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
        own, curvatures = self.own_layout, cast(pull.state[1], "float64")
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

    def _maximize(self, shifted: Array, rho: float) -> tuple[Array, None, Array]:
        xp, norm = namespace(shifted), self.norm
        sizes = norm.group_norms(shifted)
        # Away from zero, a group resists only being turned, which a single entry cannot be.
        turning = (1 - math.prod(sizes.shape) / math.prod(shifted.shape)) * norm.weight
        shares = xp.where(sizes < norm.weight, xp.ones_like(sizes), turning / (sizes + 1e-30))
        return norm.project(shifted, norm.weight), None, rho * shares + xp.zeros_like(shifted)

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
        xp, norm = namespace(multiplier), self.norm
        is_penalized = norm.subgradient(xp.ones_like(multiplier)) > 0
        return is_penalized & (norm.group_norms(multiplier) < (1 - 1e-5) * norm.weight)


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

    def _maximize(self, shifted: Array, rho: float) -> tuple[Array, Array, Array]:
        layout, xp = self.layout, namespace(shifted)
        values, vectors = (
            rough_eigh(symmetrize(shifted)) if layout.is_whole else layout.eigh(shifted)
        )
        values = Backend.of(vectors).upload(values)
        excess = self.side * xp.maximum(self.side * (values - rho * self.unit), 0.0)
        # These divided differences are the derivative of a function of eigenvalues.
        gaps, is_binding = values[:, None] - layout.by_column(values), excess != 0
        binding = xp.astype(is_binding, values.dtype)
        both = binding[:, None] * layout.by_column(binding)
        is_across = (binding[:, None] + layout.by_column(binding) == 1) & (gaps != 0)
        rises = excess[:, None] - layout.by_column(excess)
        slopes = xp.where(is_across, rises / xp.where(is_across, gaps, xp.ones_like(gaps)), both)
        slopes = slopes * layout.by_column(xp.ones_like(values))
        binds = Spectrum(excess, vectors)
        binds = binds.select(is_binding) if layout.is_whole else binds
        return layout.compose(binds), vectors, rho * slopes

    def _n_binding(self, pull: Pull) -> int:
        curvatures = pull.state[1]
        on_diagonal = to_host(curvatures * self._identity(curvatures))
        return int(np.count_nonzero(on_diagonal))


@dataclass(frozen=True, eq=False, kw_only=True)
class OffBlockPenalty(_SetPenalty):
    """The zeros between the blocks, where a prior keeps them out of the layout."""

    outside: Array

    def _maximize(self, shifted: Array, rho: float) -> tuple[Array, None, Array]:
        return self.outside * shifted, None, rho * self.outside

    def _n_binding(self, pull: Pull) -> int:
        return int(namespace(self.outside).sum(self.outside))
