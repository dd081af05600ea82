"""A problem as numbers on one device, with all its rows in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from convexdml._any_program import AnyProgram, Curved, Outline, Slopes, Smoothed
from convexdml._backend import Array, Backend, Data, Floats, blocks, cast, is_sparse, to_dense
from convexdml._bound_term import BoundTerm, multipliers_of, slopes_of
from convexdml._linalg import qr, symmetrize, true_positions
from convexdml._term import Term
from convexdml.regularizers import Regularizer

_LEAST_WIDTH = 128


@dataclass(frozen=True, eq=False)
class Program(AnyProgram):
    """A program on rows X that are all in memory. `terms` are those that are not linear."""

    X: Data
    declared_terms: tuple[Term, ...]
    terms: tuple[BoundTerm, ...]

    @classmethod
    def build(cls, X: Data, terms: Sequence[Term], regularizer: Regularizer) -> "Program":
        backend = Backend.of(X)
        linear = backend.zeros(X.shape[1], X.shape[1])
        kept = []
        for term in (BoundTerm.bind(term, backend, X.shape[0]) for term in terms):
            if term.declared._is_linear:
                gains = backend.zeros(term.size) + term.gain
                linear += _sandwich(X, term.operator.pull_back, gains)
            else:
                kept.append(term)
        return cls(X, tuple(terms), tuple(kept), linear=linear, regularizer=regularizer)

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
    def outlines(self) -> Sequence[Outline]:
        return [Outline.of(term) for term in self.declared_terms]

    def astype(self, dtype: str) -> Self:
        if dtype == self.dtype:
            return self
        terms = tuple(term.astype(dtype) for term in self.terms)
        X, linear = cast(self.X, dtype), cast(self.linear, dtype)
        return replace(self, X=X, terms=terms, linear=linear, dtype=dtype)

    def each(self, function: Callable[..., Array], *values: Slopes) -> list[Array]:
        return [function(*parts) for parts in zip(self.terms, *values, strict=True)]

    def total(self, function: Callable[..., Any], *values: Slopes) -> float:
        return sum(map(float, self.each(function, *values)))

    def zero_slopes(self) -> list[Array]:
        return [self.backend.zeros(term.size, dtype=self.dtype) for term in self.terms]

    def smoothed(self, factor: Array, anchors: Slopes, penalty: float) -> Smoothed:
        embedding = None if self.is_worth_blocks(factor) else self.X @ factor
        arguments, totals, slopes = self.arguments(factor, embedding), [], []
        for term, t, anchor in zip(self.terms, arguments, anchors, strict=True):
            values, term_slopes = term.loss._augmented(t, anchor, penalty)
            slopes.append(term_slopes)
            totals.append(term.total(values))
        return Smoothed(totals, self.pull_back(slopes, factor, embedding), arguments, slopes)

    def curved(self, curvatures: Slopes) -> list[Curved]:
        found = []
        for term, bends in zip(self.terms, curvatures, strict=True):
            positions = true_positions(bends > 0)
            left, right = map(to_dense, term.operator.sides(self.X, positions))
            weights = self.backend.xp.take(bends * (term.gain * term.scale), positions)
            found.append(Curved(*(cast(part, "float64") for part in (left, right, weights))))
        return found

    def to_multipliers(self, slopes: Slopes) -> tuple[Floats, ...]:
        rest = iter(slopes)
        return tuple(
            multipliers_of(term, None if term._is_linear else next(rest))
            for term in self.declared_terms
        )

    def to_slopes(self, multipliers: Sequence[Any]) -> list[Array]:
        pairs = zip(self.declared_terms, multipliers, strict=True)
        return [self.backend.upload(slopes_of(t, part)) for t, part in pairs if not t._is_linear]

    def arguments(self, factor: Array, embedding: Array | None = None) -> list[Array]:
        if not self.is_worth_blocks(factor):
            embedding = self.X @ factor if embedding is None else embedding
            return [term.arguments(embedding) for term in self.terms]
        # Comparisons add over columns, so the embedding is never held whole. A triangular factor
        # of the same matrix spares nearly half of the product.
        triangle = qr(factor.T)[1].T
        totals = [self.backend.zeros(term.size, dtype=self.dtype) for term in self.terms]
        for columns in blocks(triangle.shape[1], _block_width(self.X)):
            embedding = self.X[:, columns.start :] @ triangle[columns.start :, columns]
            for term, total in zip(self.terms, totals, strict=True):
                total += term.operator.measure(embedding)
        return [
            term.offset + term.scale * total for term, total in zip(self.terms, totals, strict=True)
        ]

    def is_worth_blocks(self, factor: Array) -> bool:
        """Return whether the rows are so many, and the rank so high, that triangles pay."""
        is_tall = self.X.shape[0] >= 12 * self.order and not is_sparse(self.X)
        return is_tall and factor.shape[1] > max(0.6 * self.order, 2 * _LEAST_WIDTH)

    def adjoint(self, slopes: Slopes) -> Array:
        gradient = self.backend.zeros(self.order, self.order, dtype=self.dtype)
        for term, term_slopes in zip(self.terms, slopes, strict=True):
            gradient += _sandwich(self.X, term.operator.pull_back, term.gain * term_slopes)
        return gradient

    def pull_back(self, slopes: Slopes, factor: Array, embedding: Array | None = None) -> Array:
        if self.is_worth_blocks(factor):
            return self.adjoint(slopes) @ factor
        embedding = self.X @ factor if embedding is None else embedding
        product = self.backend.xp.zeros_like(factor)
        for term, term_slopes in zip(self.terms, slopes, strict=True):
            product += self.X.T @ term.operator.pull_back(term.gain * term_slopes, embedding)
        return product

    def spread(self, shares: Slopes) -> Array:
        scatter = self.backend.zeros(self.order, self.order, dtype=self.dtype)
        for term, term_shares in zip(self.terms, shares, strict=True):
            scatter += _sandwich(self.X, term.operator.spread, abs(term.gain) * term_shares)
        return scatter

    def response(self, directions: Array) -> float:
        embedding, xp = self.X @ directions, self.backend.xp
        bound = (
            BoundTerm.bind(term, self.backend, self.X.shape[0]) for term in self.declared_terms
        )
        return sum(
            float(xp.max(xp.abs(term.operator.spread(sizes + abs(term.gain), embedding))))
            for term in bound
            for sizes in [self.backend.zeros(term.size)]
        )

    def loss(self, factor: Array) -> float:
        return self.total(BoundTerm.total_loss, self.arguments(factor))


def _block_width(X: Data) -> int:
    n_rows, order = X.shape
    return int(max(min(Backend.of(X).memory_block // n_rows, -(-order // 4)), _LEAST_WIDTH))


def _sandwich(X: Data, apply: Callable[[Array, Array], Array], coefficients: Array) -> Array:
    """Return the symmetric ``X' apply(coefficients, X)``, by blocks of columns of one triangle."""
    backend = Backend.of(X)
    order = X.shape[1]
    product = backend.xp.zeros((order, order), dtype=X.dtype, device=backend.device)
    for columns in blocks(order, _block_width(X)):
        applied = apply(coefficients, to_dense(X[:, columns]))
        below = slice(columns.start, order)
        part = (X.T @ applied)[below, :] if is_sparse(X) else X[:, below].T @ applied
        product[below, columns] = part
        product[columns, below] = part.T
    return symmetrize(product)
