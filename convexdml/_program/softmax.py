"""The softmax terms of a program, as one smooth function of M."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Floats, cast, namespace, to_host
from convexdml._base.linalg import EPSILON, Spectrum, inner, symmetrize
from convexdml._program.bound_term import BoundTerm
from convexdml._program.log_sum_exp import LogSumExp, plus
from convexdml._program.smooth import Curvature, Smooth, SmoothLossTerm, SmoothSum, Tangent
from convexdml._terms.softmax import SoftmaxTerm
from convexdml._terms.term import Term


@dataclass(frozen=True, eq=False)
class Softmax(Smooth):
    """The sum of some softmax terms, on a device: log-sum-exps, plus ``<linear, M> - entropy``.

    `linear` is the targets' part. It stays in float64, since it cancels most of the rest.
    """

    parts: tuple[LogSumExp, ...]
    linear: Array
    entropy: float

    @classmethod
    def of(cls, X: Data, terms: Sequence[SoftmaxTerm]) -> Self:
        parts, linears = zip(*(LogSumExp.bind(term, X) for term in terms), strict=True)
        entropy = sum(float(np.sum(term.weight * term.comparisons.entropies)) for term in terms)
        return cls(parts, symmetrize(sum(linears)), entropy)

    def astype(self, dtype: str) -> Self:
        return replace(self, parts=tuple(part.astype(dtype) for part in self.parts))

    def value(self, factor: Array) -> float:
        matrix = _matrix_if_cheaper(factor)
        losses = (part.sweep(factor, matrix, None).loss for part in self.parts)
        total = float(sum(losses) + inner(factor, self.linear @ factor)) - self.entropy
        return max(total, 0.0) if not math.isnan(total) else math.inf

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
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
        return sum(part.scatter() for part in self.parts)

    def response(self, directions: Array) -> float:
        return sum(part.response(directions) for part in self.parts)

    def cost(self, rank: int) -> float:
        return sum(part.cost(rank) for part in self.parts)


def _matrix_if_cheaper(factor: Array) -> Array | None:
    """Return M, unless the factor is so thin that products with it are cheaper."""
    return None if 2 * factor.shape[1] < factor.shape[0] else factor @ factor.T


def _read(*numbers: Array) -> list[float]:
    """Bring numbers to the host in one transfer."""
    return list(map(float, to_host(namespace(numbers[0]).stack(numbers))))


def anchor_losses(term: SoftmaxTerm, embedding: Array) -> Floats:
    """Return the weighted divergence of each anchor, where ``E E' = X M X'``."""
    part, _ = LogSumExp.bind(term, embedding)
    sweep = part.sweep(Backend.of(embedding).eye(embedding.shape[1]), None, None)
    logs = to_host(namespace(embedding).log(sweep.totals) + sweep.peaks)
    declared, anchors, candidates = (
        term.comparisons,
        to_host(part.anchors),
        to_host(part.candidates),
    )
    targets = declared.targets.tocoo()
    columns = to_host(part.lists.places)[targets.row, targets.col] if part.lists else targets.col
    scores = np.vecdot(anchors[targets.row], candidates[columns]) - to_host(sweep.biases)[columns]
    aims = np.bincount(targets.row, targets.data * scores, len(declared))
    return np.asarray(term.weight * np.maximum(logs - aims - declared.entropies, 0))


def bind_smooth(X: Data, terms: Sequence[Term]) -> Smooth | None:
    """Bind the smooth terms among `terms` to float64 rows, or return None if there is none."""
    softmax = [term for term in terms if isinstance(term, SoftmaxTerm)]
    parts: list[Smooth] = [Softmax.of(X, softmax)] if softmax else []
    for term in terms:
        if term.loss.is_smooth and term not in softmax:
            parts.append(SmoothLossTerm(X, BoundTerm.bind(term, Backend.of(X), X.shape[0])))
    return SmoothSum(tuple(parts)) if len(parts) > 1 else next(iter(parts), None)
