"""The smooth terms of a program, as one function of M.

They have no multiplier for each comparison. Their dual point is a tangent plane: the terms are
convex and never negative, so any share from 0 to 1 of a tangent is nowhere above them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from convexdml._base.backend import Array, Backend, Data, cast
from convexdml._base.linalg import EPSILON, Spectrum, inner
from convexdml._program.bound_term import BoundTerm


class Tangent(NamedTuple):
    """The terms' `value` at a `point`, and the plane ``offset + <gradient, M>`` below them."""

    point: Spectrum
    value: float
    offset: float
    gradient: Array


class Curvature(NamedTuple):
    """The gradient in M, and a K such that the second derivative along D is near ``2 tr DKDK``."""

    gradient: Array
    root: Array


class Smooth(ABC):
    """What a smooth term offers to a solver, on a device."""

    @abstractmethod
    def astype(self, dtype: str) -> Self:
        """Return the function in another precision."""

    @abstractmethod
    def value(self, factor: Array) -> float:
        """Return the function at ``M = F F'``."""

    @abstractmethod
    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        """Return the function at ``M = F F'``, and half of its gradient in F."""

    @abstractmethod
    def tangent(self, point: Spectrum) -> Tangent:
        """Return a plane that touches the function at `point`, and is below it despite rounding."""

    @abstractmethod
    def curvature(self, factor: Array) -> Curvature:
        """Return the gradient and a model of the Hessian at ``M = F F'``."""

    @abstractmethod
    def scatter(self) -> Array:
        """Return a semidefinite matrix that says how strongly the function sees each direction."""

    @abstractmethod
    def response(self, directions: Array) -> float:
        """Return how strongly it sees some directions, to first order in their extent."""

    @abstractmethod
    def cost(self, rank: int) -> float:
        """Return the floating-point operations of `at_factor`."""


@dataclass(frozen=True, eq=False)
class SmoothLossTerm(Smooth):
    """A term with a `SmoothLoss`, on the rows X."""

    X: Data
    term: BoundTerm

    def astype(self, dtype: str) -> Self:
        return replace(self, X=cast(self.X, dtype), term=self.term.astype(dtype))

    def value(self, factor: Array) -> float:
        return self.term.total_loss(self.term.arguments(self.X @ factor))

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        term, embedding = self.term, self.X @ factor
        arguments = term.arguments(embedding)
        pulled = term.operator.pull_back(term.gain * term.loss.subgradient(arguments), embedding)
        return term.total(term.loss.value(arguments)), self.X.T @ pulled

    def tangent(self, point: Spectrum) -> Tangent:
        term = self.term
        arguments = term.arguments(self.X @ point.factor())
        value, slopes = term.total_loss(arguments), term.loss.subgradient(arguments)
        rises = slopes * (arguments - term.offset)
        offset = value - term.total(rises) - 64 * EPSILON * (value + term.total(abs(rises)))
        gradient = term.operator.adjoint(term.gain * slopes, self.X)
        return Tangent(point, value, float(offset), gradient)

    def curvature(self, factor: Array) -> Curvature:
        term, backend = self.term, Backend.of(factor)
        arguments = term.arguments(self.X @ factor)
        slopes = term.loss.subgradient(arguments)
        # A step with random signs gives the mean of the Hessian's diagonal (Hutchinson, 1989).
        length = 0.1 * (float(backend.xp.mean(abs(arguments) + abs(term.offset))) or 1.0)
        signs = backend.upload(np.random.default_rng(0).choice([-1.0, 1.0], term.size))
        signs = backend.xp.astype(signs, arguments.dtype)
        change = term.loss.subgradient(arguments + length * signs) - slopes
        mean = float(inner(signs, change) + 1e-3 * backend.xp.sum(abs(slopes))) / length / term.size
        root = math.sqrt(max(mean, 0.0) / (term.weight * term.size or 1.0)) * self.scatter()
        return Curvature(term.operator.adjoint(term.gain * slopes, self.X), root)

    def scatter(self) -> Array:
        return self.term.operator.scatter(self._gains(), self.X)

    def response(self, directions: Array) -> float:
        spread = self.term.operator.spread(self._gains(), self.X @ directions)
        return float(Backend.of(spread).xp.max(abs(spread)))

    def cost(self, rank: int) -> float:
        return float(rank * (4 * math.prod(self.X.shape) + 12 * self.term.size))

    def _gains(self) -> Array:
        zeros = Backend.of(self.X).zeros(self.term.size)
        return Backend.of(self.X).xp.astype(zeros + abs(self.term.gain), self.X.dtype)


@dataclass(frozen=True, eq=False)
class SmoothSum(Smooth):
    """The sum of several smooth functions."""

    parts: tuple[Smooth, ...]

    def astype(self, dtype: str) -> Self:
        return replace(self, parts=tuple(part.astype(dtype) for part in self.parts))

    def value(self, factor: Array) -> float:
        return sum(part.value(factor) for part in self.parts)

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        values, gradients = zip(*(part.at_factor(factor) for part in self.parts), strict=True)
        return sum(map(float, values)), sum(gradients)

    def tangent(self, point: Spectrum) -> Tangent:
        _, *columns = zip(*(part.tangent(point) for part in self.parts), strict=True)
        return Tangent(point, *map(sum, columns))

    def curvature(self, factor: Array) -> Curvature:
        gradients, roots = zip(*(part.curvature(factor) for part in self.parts), strict=True)
        return Curvature(sum(cast(part, "float64") for part in gradients), sum(roots))

    def scatter(self) -> Array:
        return sum(part.scatter() for part in self.parts)

    def response(self, directions: Array) -> float:
        return sum(part.response(directions) for part in self.parts)

    def cost(self, rank: int) -> float:
        return sum(part.cost(rank) for part in self.parts)
