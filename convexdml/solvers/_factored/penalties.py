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

from convexdml._base.backend import Array, Floats
from convexdml._base.layout import Layout
from convexdml._base.linalg import (
    inner,
)
from convexdml._program.linear_bounds import LinearBounds
from convexdml._program.spectral_set import SpectralSet
from convexdml.constraints import TOLERANCE
from convexdml.regularizers import SpectralRegularizer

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
