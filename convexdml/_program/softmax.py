"""The softmax terms of a program, as one smooth function of M.

They have no multiplier for each candidate. Their dual point is a tangent plane: the terms are
convex and never negative, so any share from 0 to 1 of a tangent is nowhere above them.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from convexdml._base.backend import Array, Backend, Data, cast, namespace, to_host
from convexdml._base.linalg import EPSILON, Spectrum, inner, symmetrize
from convexdml._program.log_sum_exp import LogSumExp, plus
from convexdml._terms.softmax import SoftmaxTerm
from convexdml._terms.term import Term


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
    """The sum of some softmax terms, on a device: log-sum-exps, plus ``<linear, M> - entropy``.

    `linear` is the targets' part. It stays in float64, since it cancels most of the rest.
    """

    parts: tuple[LogSumExp, ...]
    linear: Array
    entropy: float

    @classmethod
    def of(cls, X: Data, terms: Iterable[Term]) -> Self | None:
        """Bind the softmax terms among `terms` to float64 rows, or return None if there is none."""
        parts, linear, entropy = [], 0.0, 0.0
        for term in terms:
            if isinstance(term, SoftmaxTerm):
                part, own_linear = LogSumExp.bind(term, X)
                parts.append(part)
                linear = linear + own_linear
                entropy += float(np.sum(term.weight * term.comparisons.entropies))
        return cls(tuple(parts), symmetrize(linear), entropy) if parts else None

    def astype(self, dtype: str) -> Self:
        return replace(self, parts=tuple(part.astype(dtype) for part in self.parts))

    def value(self, factor: Array) -> float:
        """Return the terms at ``M = F F'``."""
        matrix = _matrix_if_cheaper(factor)
        losses = (part.sweep(factor, matrix, None).loss for part in self.parts)
        total = float(sum(losses) + inner(factor, self.linear @ factor)) - self.entropy
        return max(total, 0.0) if not math.isnan(total) else math.inf

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        """Return the terms at ``M = F F'``, and half of their gradient in F."""
        exact, matrix = cast(factor, "float64"), _matrix_if_cheaper(factor)
        pulled = self.linear @ exact
        loss = inner(exact, pulled) - self.entropy
        gradient: Array = None
        is_embedded = matrix is None and not any(part.lists for part in self.parts)
        for part in self.parts:
            sweep = part.sweep(factor, matrix, "embedding" if is_embedded else "rows")
            own = sweep.gradient if is_embedded else part.gradient(sweep.averages, sweep.masses)
            loss, gradient = loss + sweep.loss, plus(gradient, own)
        half_gradient = gradient / 2 if is_embedded else symmetrize(gradient) @ factor
        return loss, half_gradient + namespace(factor).astype(pulled, factor.dtype, copy=False)

    def tangent(self, point: Spectrum) -> Tangent:
        factor = point.factor()
        matrix, aims = _matrix_if_cheaper(factor), inner(factor, self.linear @ factor)
        value, size, gradient = aims - self.entropy, abs(aims), self.linear
        for part in self.parts:
            sweep = part.sweep(factor, matrix, "rows")
            value, size = value + sweep.loss, size + part.size(sweep)
            gradient = gradient + part.gradient(sweep.averages, sweep.masses)
        gradient = symmetrize(gradient)
        # Large scores cancel in the loss, and the plane must stay below it despite their rounding.
        offset = value - inner(factor, gradient @ factor) - 64 * EPSILON * size
        value, offset = _read(value, offset)
        return Tangent(point, max(value, 0.0), offset, gradient)

    def curvature(self, factor: Array) -> Curvature:
        """Approximate the Hessian as K-FAC does (Martens and Grosse, 2015), with one factor."""
        matrix = _matrix_if_cheaper(factor)
        moments = [part.moments(part.sweep(factor, matrix, "rows")) for part in self.parts]
        gradient, anchors, candidates, mass = (sum(column) for column in zip(*moments, strict=True))
        trace = namespace(factor).linalg.trace
        *traces, mass = _read(trace(anchors), trace(candidates), mass)
        left, right = (max(side, 1e-300) for side in traces)
        size = math.sqrt(left * right / (2 * max(mass, 1e-30)))
        root = size * symmetrize(anchors / left + candidates / right) / 2
        return Curvature(self.linear + symmetrize(cast(gradient, "float64")), root)

    def scatter(self) -> Array:
        """Return a semidefinite matrix that says how strongly the terms see each direction."""
        return sum(part.scatter() for part in self.parts)

    def response(self, directions: Array) -> float:
        return sum(part.response(directions) for part in self.parts)

    def cost(self, rank: int) -> float:
        """Return the floating-point operations of `at_factor`."""
        return sum(part.cost(rank) for part in self.parts)


def _matrix_if_cheaper(factor: Array) -> Array | None:
    """Return M, unless the factor is so thin that products with it are cheaper."""
    return None if 2 * factor.shape[1] < factor.shape[0] else factor @ factor.T


def _read(*numbers: Array) -> list[float]:
    """Bring numbers to the host in one transfer."""
    return list(map(float, to_host(namespace(numbers[0]).stack(numbers))))


def softmax_loss(embedding: Array, terms: Sequence[Term]) -> float:
    """Return the sum of the softmax terms among `terms`, where ``E E' = X M X'``."""
    identity = Backend.of(embedding).eye(embedding.shape[1])
    bound = (Softmax.of(embedding, [term]) for term in terms)
    return sum(softmax.value(identity) for softmax in bound if softmax)


def n_scores(terms: Sequence[Term]) -> int:
    """Return how many pairs of an anchor and a candidate the softmax terms have."""
    return sum(math.prod(t.comparisons.shape) for t in terms if isinstance(t, SoftmaxTerm))
