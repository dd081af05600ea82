"""A problem as numbers on one device, with all its rows in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from convexdml._base.backend import (
    Array,
    Backend,
    Data,
    Floats,
    Indices,
    blocks,
    cast,
    take_rows,
    to_dense,
    to_host,
)
from convexdml._base.linalg import inner, sign, true_positions
from convexdml._kernels.sandwich import STRIP, has_cheap_slices
from convexdml._program.bound_term import ActiveComparisons, BoundTerm, multipliers_of, slopes_of
from convexdml._program.program import Program, Slopes, Smoothed, TermStats
from convexdml._program.softmax import bind_smooth
from convexdml._terms.term import Term, has_slopes, part_of
from convexdml.comparisons._base import Listed
from convexdml.regularizers import Regularizer


@dataclass(frozen=True, eq=False)
class InMemoryProgram(Program):
    """A program on rows X that are all in memory. `terms` are those that are not linear."""

    X: Data
    declared_terms: tuple[Term, ...]
    terms: tuple[BoundTerm, ...]

    @classmethod
    def build(cls, X: Data, terms: Sequence[Term], regularizer: Regularizer) -> "InMemoryProgram":
        backend = Backend.of(X)
        linear = backend.zeros(X.shape[1], X.shape[1])
        kept = []
        for term in (
            BoundTerm.bind(term, backend, X.shape[0]) for term in terms if not term.loss.is_smooth
        ):
            if term.loss.is_linear:
                gains = backend.zeros(term.size) + term.gain
                linear += term.operator.adjoint(gains, X)
            else:
                kept.append(term)
        smooth = bind_smooth(X, terms)
        return cls(
            X, tuple(terms), tuple(kept), linear=linear, regularizer=regularizer, smooth=smooth
        )

    @property
    def order(self) -> int:
        return int(self.X.shape[1])

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @cached_property
    def backend(self) -> Backend:
        return Backend.of(self.X)

    @cached_property
    def term_stats(self) -> Sequence[TermStats]:
        return [TermStats.of(term) for term in self.declared_terms]

    @property
    def can_select(self) -> bool:
        is_selectable = all(term.declared.comparisons.is_selectable for term in self.terms)
        return is_selectable and self.smooth is None

    def select(self, is_kept: Slopes) -> Self:
        parts = []
        for term, mask in zip(self.terms, is_kept, strict=True):
            positions = to_host(true_positions(mask))
            comparisons = term.declared.comparisons.select(positions)
            parts.append(part_of(term.declared, positions, comparisons))
        return self._with_parts(self.X, parts)

    def among(self, rows: Indices) -> Self | None:
        places, parts = np.full(self.n_rows, -1), []
        places[rows] = np.arange(len(rows))
        for term in self.terms:
            if not isinstance(comparisons := term.declared.comparisons, Listed):
                return None
            indices = places[comparisons.row_indices]
            positions = np.flatnonzero(indices.min(axis=1) >= 0)
            if len(positions) == 0:
                return None
            part = part_of(term.declared, positions, type(comparisons)(indices[positions]))
            parts.append(replace(part, weight=part.weight * term.size / len(positions)))
        return self._with_parts(take_rows(self.X, self.backend.upload(rows)), parts)

    def _with_parts(self, X: Data, parts: Sequence[Term]) -> Self:
        terms = []
        for term, part in zip(self.terms, parts, strict=True):
            # A subset of the pairs uses the compiled kernel whenever the full set does.
            least = self.backend.least_compiled * len(part.comparisons) / term.size
            backend = replace(self.backend, least_compiled=least)
            terms.append(BoundTerm.bind(part, backend, X.shape[0]).astype(self.dtype))
        return replace(self, X=X, terms=tuple(terms), declared_terms=tuple(parts), whole=self)

    def astype(self, dtype: str) -> Self:
        if dtype == self.dtype:
            return self
        terms = tuple(term.astype(dtype) for term in self.terms)
        X, linear = cast(self.X, dtype), cast(self.linear, dtype)
        smooth = self.smooth.astype(dtype) if self.smooth else None
        return replace(self, X=X, terms=terms, linear=linear, smooth=smooth, dtype=dtype)

    def each(self, function: Callable[..., Array], *values: Slopes) -> list[Array]:
        return [function(*parts) for parts in zip(self.terms, *values, strict=True)]

    def total(self, function: Callable[..., Any], *values: Slopes) -> float:
        return sum(map(float, self.each(function, *values)))

    def zero_slopes(self) -> list[Array]:
        return [self.backend.zeros(term.size, dtype=self.dtype) for term in self.terms]

    def smoothed(
        self, factor: Array, anchors: Slopes, penalty: float, arguments: Slopes = None
    ) -> Smoothed:
        if not self.terms:
            return Smoothed([], self.backend.xp.zeros_like(factor), [], [])
        is_worth_adjoint = self._is_worth_adjoint(factor)
        embedding = None if is_worth_adjoint else self.X @ factor
        arguments, totals, slopes = arguments or self.arguments(factor, embedding), [], []
        for term, t, anchor in zip(self.terms, arguments, anchors, strict=True):
            values, term_slopes = term.loss.moreau_envelope(t, anchor, penalty)
            slopes.append(term_slopes)
            totals.append(term.total(values))
        if not (is_worth_adjoint and self.has_linear_part):
            return Smoothed(totals, self.pull_back(slopes, factor, embedding), arguments, slopes)
        # One product serves both parts, since <C, M> = <C + A, M> - <A, M> for the adjoint A.
        gradient = self.linear + self.adjoint(slopes)
        half_gradient = self.layout.times(gradient, factor)
        totals += [inner(factor, half_gradient), *self.each(_less_adjoint, arguments, slopes)]
        return Smoothed(totals, half_gradient, arguments, slopes, gradient)

    def curved(self, curvatures: Slopes) -> list[ActiveComparisons]:
        found = []
        for term, curvature in zip(self.terms, curvatures, strict=True):
            positions = true_positions(curvature > 0)
            left, right = map(to_dense, term.operator.sides(self.X, positions))
            weights = self.backend.xp.take(curvature * (term.gain * term.scale), positions)
            found.append(
                ActiveComparisons(*(cast(part, "float64") for part in (left, right, weights)))
            )
        return found

    def to_multipliers(self, slopes: Slopes) -> tuple[Floats, ...]:
        rest = iter(slopes)
        return tuple(
            multipliers_of(term, next(rest) if has_slopes(term) else None)
            for term in self.declared_terms
        )

    def to_slopes(self, multipliers: Sequence[Any]) -> list[Array]:
        pairs = zip(self.declared_terms, multipliers, strict=True)
        return [self.backend.upload(slopes_of(t, part)) for t, part in pairs if has_slopes(t)]

    def arguments(self, factor: Array, embedding: Array | None = None) -> list[Array]:
        if not self.terms:
            return []
        if embedding is not None or not self._is_worth_triangle(factor):
            embedding = self.X @ factor if embedding is None else embedding
            return [term.arguments(embedding) for term in self.terms]
        # Comparisons add over columns, so the embedding is never held whole. A triangular factor
        # of the same matrix spares nearly half of the product.
        triangle = np.transpose(np.linalg.qr(factor.T, mode="r"))
        totals = [self.backend.zeros(term.size, dtype=self.dtype) for term in self.terms]
        for columns in blocks(triangle.shape[1], STRIP):
            embedding = self.X[:, columns.start :] @ triangle[columns.start :, columns]
            for term, total in zip(self.terms, totals, strict=True):
                total += term.operator.measure(embedding)
        return [
            term.offset + term.scale * total for term, total in zip(self.terms, totals, strict=True)
        ]

    def _is_worth_triangle(self, factor: Array) -> bool:
        """Return whether the rows are so many that a triangular factor pays for its QR."""
        is_tall = self.X.shape[0] >= 12 * self.order and has_cheap_slices(self.X)
        return is_tall and factor.shape[1] > max(0.4 * self.order, 2 * STRIP)

    def _is_worth_adjoint(self, factor: Array) -> bool:
        """Return whether one triangle of the gradient in M is cheaper than that in the factor."""
        n_rows, (order, rank) = self.X.shape[0], factor.shape
        is_cheaper = order * (0.65 * n_rows + rank) < n_rows * rank
        is_cheaper = is_cheaper and rank > 2 * STRIP and has_cheap_slices(self.X)
        # Where there are triangles, there is no embedding to pull back through.
        return is_cheaper or self._is_worth_triangle(factor)

    def adjoint(self, slopes: Slopes) -> Array:
        parts = (
            term.operator.adjoint(term.gain * term_slopes, self.X)
            for term, term_slopes in zip(self.terms, slopes, strict=True)
        )
        return self._added(parts, (self.order, self.width), getattr(self.backend.xp, self.dtype))

    def pull_back(self, slopes: Slopes, factor: Array, embedding: Array | None = None) -> Array:
        if self._is_worth_adjoint(factor):
            return self.adjoint(slopes) @ factor
        embedding = self.X @ factor if embedding is None else embedding
        parts = (
            self.X.T @ term.operator.pull_back(term.gain * term_slopes, embedding)
            for term, term_slopes in zip(self.terms, slopes, strict=True)
        )
        return self._added(parts, factor.shape, factor.dtype)

    def _added(self, parts: Iterator[Array], shape: tuple[int, ...], dtype: Any) -> Array:
        """Add new arrays into the first, which spares a device the launches for a zero."""
        xp = self.backend.xp
        if (total := next(parts, None)) is None:
            return xp.zeros(shape, dtype=dtype, device=self.backend.device)
        for part in parts:
            total += part
        return xp.astype(total, dtype, copy=False)

    def spread(self, shares: Slopes) -> Array:
        scatter = self.backend.zeros(self.order, self.width, dtype=self.dtype)
        for term, term_shares in zip(self.terms, shares, strict=True):
            scatter += term.operator.scatter(abs(term.gain) * term_shares, self.X)
        return scatter

    def response(self, directions: Array) -> float:
        embedding, xp = self.X @ directions, self.backend.xp
        bound = (
            BoundTerm.bind(term, self.backend, self.X.shape[0])
            for term in self.declared_terms
            if not term.loss.is_smooth
        )
        # The weights are ignored here, since whether a term sees a direction depends on its rows.
        return (self.smooth.response(directions) if self.smooth else 0.0) + sum(
            float(xp.max(xp.abs(term.operator.spread(abs(sign(gains)), embedding))))
            for term in bound
            for gains in [self.backend.zeros(term.size) + term.gain]
        )

    def loss(self, factor: Array) -> float:
        if has_cheap_slices(self.X) and _is_multiple_of_identity(factor):
            # Every run scores the regulariser's own minimiser, which needs no product.
            unit = float(factor[0, 0]) ** 2
            return sum(
                term.total_loss(term.offset + unit * term.scale * term.operator.measure(self.X))
                for term in self.terms
            )
        return self.total(BoundTerm.total_loss, self.arguments(factor))


def _less_adjoint(term: BoundTerm, arguments: Array, slopes: Array) -> Array:
    return term.total(slopes * (term.offset - arguments))


def _is_multiple_of_identity(factor: Floats) -> bool:
    is_square = factor.shape[0] == factor.shape[1] > 0
    return is_square and np.array_equal(factor, factor[0, 0] * np.eye(len(factor)))
