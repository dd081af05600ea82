"""Bounds on linear functions ``<A_i, M>``, on a program's device and in its coordinates."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Floats, blocks, cast, to_dense, to_host
from convexdml._base.layout import Layout
from convexdml._base.linalg import Spectrum, inner
from convexdml._program.bound_term import BoundTerm
from convexdml.constraints import Bounds

if TYPE_CHECKING:
    from convexdml._program.in_memory import InMemoryProgram


class Violation(NamedTuple):
    """By how much each value misses its bounds, and the largest share of a bound that is missed."""

    excess: Floats
    share: float


def violation_of(constraint: Bounds, values: Floats, zero_sizes: Floats) -> Violation:
    """Return how the values break the bounds. `zero_sizes` stands in for a bound of zero."""
    nearest = np.clip(values, *constraint.limits)
    excess, sizes = abs(values - nearest), np.where(nearest == 0, zero_sizes, abs(nearest))
    with np.errstate(all="ignore"):
        share = float(np.max(excess / sizes, where=excess != 0, initial=0.0))
    return Violation(excess, math.inf if math.isnan(share) else share)


def comparison_norms(term: BoundTerm, X: Data) -> Floats:
    """Return the product of the lengths of each comparison's two vectors."""
    backend, norms = Backend.of(X), []
    # The size of sparse rows counts their entries.
    for part in blocks(term.size, backend.memory_block * X.shape[0] // max(X.size, 1)):
        sides = term.operator.sides(X, backend.upload(np.arange(part.start, part.stop)))
        left, right = ((side * side).sum(axis=1) for side in map(to_host, sides))
        norms.append(np.sqrt(left * right))
    return np.concatenate(norms)


class LinearBounds(ABC):
    """The functions of one constraint. Their values and multipliers are vectors on the host.

    A multiplier is positive at an upper bound, and negative at a lower one.
    """

    size_of_zero = 1.0

    def __init__(self, constraint: Bounds, layout: Layout, backend: Backend) -> None:
        self.constraint, self.layout, self.backend = constraint, layout, backend
        self.lower, self.upper = constraint.limits
        # The size of the larger bound of each function.
        self.sizes = np.nan_to_num(np.abs(constraint.limits), posinf=0).max(axis=0)

    @abstractmethod
    def values(self, factor: Array) -> Floats:
        """Return ``<A_i, F F'>``."""

    @abstractmethod
    def adjoint(self, multipliers: Floats) -> Array:
        """Return the sum of the A_i times their multipliers."""

    @abstractmethod
    def pull_back(self, multipliers: Floats, factor: Array) -> Array:
        """Return ``adjoint(multipliers) @ factor``, the cheaper way."""

    @abstractmethod
    def spread(self, shares: Floats) -> Array:
        """Do as `adjoint`, with each A_i replaced by a semidefinite bound on its size."""

    @abstractmethod
    def response(self, directions: Array) -> float:
        """Return how strongly the functions see some directions, to first order in their extent."""

    @abstractmethod
    def jacobian(self, curvatures: Floats, factor: Array, frame: Array) -> Iterator[Array]:
        """Yield stacks of the gradients in the frame, each times the root of its curvature."""

    @property
    @abstractmethod
    def norms(self) -> Floats:
        """The size of each A_i."""

    @property
    @abstractmethod
    def sign(self) -> float:
        """1 if all A_i are positive semidefinite, -1 if all are negative, and otherwise 0."""

    def zero_sizes(self, eigenvalue: float) -> Floats:
        """Return what each bound of zero counts as, if M's largest eigenvalue is this."""
        return np.minimum(eigenvalue * self.norms, self.size_of_zero)

    def less(self, values: Floats) -> Self:
        """Return the bounds on what is added to these values. They keep their `sizes`."""
        shifted = copy.copy(self)
        shifted.lower, shifted.upper = self.lower - values, self.upper - values
        return shifted

    def admissible(self, multipliers: Floats) -> Floats:
        """Return the multipliers without those on a side that has no bound."""
        limits = np.where(multipliers > 0, self.upper, self.lower)
        return np.where(np.isfinite(limits) & np.isfinite(multipliers), multipliers, 0.0)

    def support(self, multipliers: Floats) -> float:
        """Return the most that ``multipliers @ values`` can be within the bounds."""
        limits = np.where(multipliers > 0, self.upper, self.lower)
        return float(multipliers @ np.where(multipliers == 0, 0.0, limits))


class RowBounds(LinearBounds):
    """Comparisons of rows, which are the one term of a small program of their own."""

    def __init__(self, constraint: Bounds, program: "InMemoryProgram") -> None:
        super().__init__(constraint, program.layout, program.backend)
        self._program, self._term = program, program.terms[0]

    def values(self, factor: Array) -> Floats:
        return np.asarray(to_host(self._program.arguments(cast(factor, "float64"))[0]))

    def adjoint(self, multipliers: Floats) -> Array:
        return self._program.adjoint([self.backend.upload(multipliers)])

    def pull_back(self, multipliers: Floats, factor: Array) -> Array:
        return self._program.pull_back([self.backend.upload(multipliers)], cast(factor, "float64"))

    def spread(self, shares: Floats) -> Array:
        return self._program.spread([self.backend.upload(shares)])

    def response(self, directions: Array) -> float:
        return self._program.response(directions)

    def jacobian(self, curvatures: Floats, factor: Array, frame: Array) -> Iterator[Array]:
        (curved,) = self._program.curved([self.backend.upload(curvatures)])
        return curved.jacobian(self.layout, factor, frame)

    @cached_property
    def norms(self) -> Floats:
        return comparison_norms(self._term, self._program.X)

    @property
    def sign(self) -> float:
        return float(self._term.declared.comparisons.is_nonnegative)


class MatrixBound(LinearBounds):
    """One function, of a matrix A that is given."""

    def __init__(self, constraint: Bounds, matrix: Array, layout: Layout, backend: Backend) -> None:
        super().__init__(constraint, layout, backend)
        self._norm = math.sqrt(float((matrix * matrix).sum()))
        self._matrix = backend.upload(to_dense(layout.pack(matrix)))

    def values(self, factor: Array) -> Floats:
        factor = cast(factor, "float64")
        return np.full(1, float(inner(factor, self.layout.times(self._matrix, factor))))

    def adjoint(self, multipliers: Floats) -> Array:
        return float(multipliers[0]) * self._matrix

    def pull_back(self, multipliers: Floats, factor: Array) -> Array:
        return self.layout.times(self.adjoint(multipliers), cast(factor, "float64"))

    def spread(self, shares: Floats) -> Array:
        return float(shares[0]) * self._absolute[0]

    def response(self, directions: Array) -> float:
        return float(self.backend.xp.max(abs(self._matrix @ directions)))

    def jacobian(self, curvatures: Floats, factor: Array, frame: Array) -> Iterator[Array]:
        if curvatures[0] > 0:
            yield self.layout.cross(frame, self.pull_back(2 * np.sqrt(curvatures), factor))[
                None, ...
            ]

    @property
    def norms(self) -> Floats:
        return np.full(1, self._norm)

    @property
    def sign(self) -> float:
        return self._absolute[1]

    @cached_property
    def _absolute(self) -> tuple[Array, float]:
        """The matrix with the sizes of A's eigenvalues, and their common sign."""
        values, vectors = self.layout.eigh(self._matrix)
        signs = np.sign(np.round(to_host(values) / (self._norm or 1.0), 12))
        absolute = self.layout.compose(Spectrum(abs(values), vectors))
        return absolute, float(np.sign(signs.min() + signs.max()))
