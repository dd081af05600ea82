"""A problem as numbers on one device: the form that solvers and bounds work on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from convexdml._backend import Array, Backend, Data, blocks, cast, is_sparse, namespace, to_dense
from convexdml._linalg import Spectrum, inner, qr, symmetrize
from convexdml._term import Term
from convexdml.comparisons._base import Operator
from convexdml.losses import Loss
from convexdml.regularizers import Regularizer

_LEAST_WIDTH = 128

Slopes = Sequence[Array]
"""For each term that is not linear, each comparison's multiplier over its weight."""


@dataclass(frozen=True, eq=False)
class BoundTerm:
    """A `Term` on a device. Each coefficient is a float or an array."""

    declared: Term
    operator: Operator
    weight: Any
    scale: Any
    offset: Any

    @classmethod
    def bind(cls, term: Term, backend: Backend, n_rows: int) -> "BoundTerm":
        operator = term.comparisons._operator(backend, n_rows)
        on_host = cls(term, operator, term.weight, term.scale, term.offset)
        return on_host._map_arrays(backend.upload)

    @property
    def loss(self) -> Loss:
        return self.declared.loss

    @property
    def size(self) -> int:
        return len(self.declared.comparisons)

    @cached_property
    def total_weight(self) -> float:
        return float(np.mean(self.declared.weight)) * self.size

    @cached_property
    def gain(self) -> Any:
        """The factor between a slope and its comparison's share of the gradient."""
        is_one = isinstance(self.weight, float) and self.weight == 1
        return self.scale if is_one else self.weight * self.scale

    def astype(self, dtype: str) -> "BoundTerm":
        return self._map_arrays(lambda array: cast(array, dtype))

    def arguments(self, embedding: Array) -> Array:
        """Return what the loss is applied to."""
        values = self.operator.measure(embedding)
        values *= self.scale
        values += self.offset
        return values

    def total(self, values: Array) -> Array:
        """Return the weighted sum of one value for each comparison."""
        if isinstance(self.weight, float):
            return self.weight * namespace(values).sum(values)
        return inner(self.weight, values)

    def total_loss(self, arguments: Array) -> float:
        return float(self.total(self.loss.value(arguments)))

    def _map_arrays(self, convert: Callable[[Array], Array]) -> "BoundTerm":
        coefficients = {name: getattr(self, name) for name in ("weight", "scale", "offset")}
        arrays = {name: c for name, c in coefficients.items() if not isinstance(c, float)}
        return replace(self, **{name: convert(array) for name, array in arrays.items()})


@dataclass(frozen=True, eq=False)
class Program:
    """``<C, M> + sum over terms of their losses + R(M)``, on the rows X.

    The declared linear terms are folded into the matrix C, so `terms` holds the others.
    """

    X: Data
    declared_terms: tuple[Term, ...]
    terms: tuple[BoundTerm, ...]
    linear: Array
    regularizer: Regularizer
    dtype: str = "float64"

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
        return cls(X, tuple(terms), tuple(kept), linear, regularizer)

    @cached_property
    def backend(self) -> Backend:
        return Backend.of(self.X)

    @property
    def order(self) -> int:
        return int(self.X.shape[1])

    @property
    def has_linear_part(self) -> bool:
        return len(self.terms) < len(self.declared_terms)

    @cached_property
    def floor(self) -> float:
        return self.regularizer._least_value(self.order)

    @cached_property
    def total_weight(self) -> float:
        return sum(term.total_weight for term in self.terms) or 1.0

    @cached_property
    def scatter(self) -> Array:
        """A semidefinite matrix that says how strongly the terms see each direction."""
        return self.spread([zeros + 1.0 for zeros in self.zero_slopes()])

    @cached_property
    def argument_unit(self) -> float:
        """The typical size of what the losses are applied to, such as the margin."""
        largest = max((float(np.abs(term.declared.offset).max()) for term in self.terms), default=0)
        return largest or 1.0

    def astype(self, dtype: str) -> "Program":
        if dtype == self.dtype:
            return self
        terms = tuple(term.astype(dtype) for term in self.terms)
        X, linear = cast(self.X, dtype), cast(self.linear, dtype)
        return replace(self, X=X, terms=terms, linear=linear, dtype=dtype)

    def zero_slopes(self) -> list[Array]:
        return [self.backend.zeros(term.size, dtype=self.dtype) for term in self.terms]

    def arguments(self, factor: Array, embedding: Array | None = None) -> list[Array]:
        """Return what each term's loss is applied to at ``M = F F'``."""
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
        """Return the gradient in M of the terms, if their losses had these slopes."""
        gradient = self.backend.zeros(self.order, self.order, dtype=self.dtype)
        for term, term_slopes in zip(self.terms, slopes, strict=True):
            gradient += _sandwich(self.X, term.operator.pull_back, term.gain * term_slopes)
        return gradient

    def pull_back(self, slopes: Slopes, factor: Array, embedding: Array | None = None) -> Array:
        """Return ``adjoint(slopes) @ factor``, the cheaper way. `embedding` is ``X @ factor``."""
        if self.is_worth_blocks(factor):
            return self.adjoint(slopes) @ factor
        embedding = self.X @ factor if embedding is None else embedding
        product = self.backend.xp.zeros_like(factor)
        for term, term_slopes in zip(self.terms, slopes, strict=True):
            product += self.X.T @ term.operator.pull_back(term.gain * term_slopes, embedding)
        return product

    def spread(self, shares: Slopes) -> Array:
        """Return `scatter` with each comparison's part multiplied by its share."""
        scatter = self.backend.zeros(self.order, self.order, dtype=self.dtype)
        for term, term_shares in zip(self.terms, shares, strict=True):
            scatter += _sandwich(self.X, term.operator.spread, abs(term.gain) * term_shares)
        return scatter

    def response(self, directions: Array) -> float:
        """Return how strongly the terms see some directions, to first order in their extent."""
        embedding, xp = self.X @ directions, self.backend.xp
        bound = (
            BoundTerm.bind(term, self.backend, self.X.shape[0]) for term in self.declared_terms
        )
        return sum(
            float(xp.max(xp.abs(term.operator.spread(sizes + abs(term.gain), embedding))))
            for term in bound
            for sizes in [self.backend.zeros(term.size)]
        )

    def value(self, spectrum: Spectrum) -> float:
        """Return the objective."""
        factor = spectrum.factor()
        total = self.regularizer._value_at(spectrum)
        if self.has_linear_part:
            total += float(inner(factor, self.linear @ factor))
        for term, arguments in zip(self.terms, self.arguments(factor), strict=True):
            total += term.total_loss(arguments)
        return total if not math.isnan(total) else math.inf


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
