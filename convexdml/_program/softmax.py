"""The softmax terms of a program, as one smooth function of M.

They have no multiplier for each candidate. Their dual point is a tangent plane: the terms are
convex and never negative, so any share from 0 to 1 of a tangent is nowhere above them.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from convexdml._base.backend import Array, Backend, Data, namespace
from convexdml._base.linalg import EPSILON, Spectrum, inner, symmetrize
from convexdml._program.choices import Choices
from convexdml._program.softmax_term import SoftmaxTerm
from convexdml._program.term import Term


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


@dataclass(frozen=True, eq=False)
class Softmax:
    """The sum of some softmax terms, on a device."""

    parts: tuple[Choices, ...]

    @classmethod
    def of(cls, X: Data, terms: Iterable[Term]) -> Self | None:
        """Bind the softmax terms among `terms` to float64 rows, or return None if there is none."""
        parts = tuple(Choices.bind(term, X) for term in terms if isinstance(term, SoftmaxTerm))
        return cls(parts) if parts else None

    def astype(self, dtype: str) -> Self:
        return replace(self, parts=tuple(part.astype(dtype) for part in self.parts))

    def value(self, factor: Array) -> float:
        """Return the terms at ``M = F F'``."""
        total = float(sum(part.sweep(factor, averages=None).loss for part in self.parts))
        return max(total, 0.0) if not math.isnan(total) else math.inf

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        """Return the terms at ``M = F F'``, and half of their gradient in F."""
        losses, products = zip(*(part.at_factor(factor) for part in self.parts), strict=True)
        return sum(losses), sum(products)

    def tangent(self, point: Spectrum) -> Tangent:
        factor, value, size, gradient = point.factor(), 0.0, 0.0, 0.0
        for part in self.parts:
            sweep = part.sweep(factor, averages="rows")
            value, size = value + float(sweep.loss), size + float(sweep.size)
            gradient = gradient + part.gradient(sweep)
        # Large scores cancel in the loss, and the plane must stay below it despite their rounding.
        offset = value - float(inner(factor, gradient @ factor)) - 64 * EPSILON * size
        return Tangent(point, max(value, 0.0), offset, gradient)

    def curvature(self, factor: Array) -> Curvature:
        """Approximate the Hessian as K-FAC does (Martens and Grosse, 2015), with one factor."""
        moments = [part.moments(part.sweep(factor, averages="rows")) for part in self.parts]
        gradient, anchors, candidates, mass = (sum(column) for column in zip(*moments, strict=True))
        trace = namespace(factor).linalg.trace
        left, right = (max(float(trace(side)), 1e-300) for side in (anchors, candidates))
        size = math.sqrt(left * right / (2 * max(float(mass), 1e-30)))
        return Curvature(gradient, size * symmetrize(anchors / left + candidates / right) / 2)

    def scatter(self) -> Array:
        """Return a semidefinite matrix that says how strongly the terms see each direction."""
        return sum(part.scatter() for part in self.parts)

    def response(self, directions: Array) -> float:
        return sum(part.response(directions) for part in self.parts)

    def cost(self, rank: int) -> float:
        """Return the floating-point operations of `at_factor`."""
        return sum(part.cost(rank) for part in self.parts)


def softmax_loss(embedding: Array, terms: Sequence[Term]) -> float:
    """Return the sum of the softmax terms among `terms`, where ``E E' = X M X'``."""
    identity = Backend.of(embedding).eye(embedding.shape[1])
    bound = (Softmax.of(embedding, [term]) for term in terms)
    return sum(softmax.value(identity) for softmax in bound if softmax)


def n_scores(terms: Sequence[Term]) -> int:
    """Return how many pairs of an anchor and a candidate the softmax terms have."""
    return sum(math.prod(t.comparisons.shape) for t in terms if isinstance(t, SoftmaxTerm))
