"""A program on a block-diagonal M, which never forms an entry outside the blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse

from convexdml._base.backend import (
    Array,
    Backend,
    Data,
    Indices,
    blocks,
    is_sparse,
    take_rows,
    to_dense,
)
from convexdml._base.layout import Blocks, Diagonal
from convexdml._base.linalg import Spectrum, true_positions
from convexdml._program.bound_term import BoundTerm
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.program import Slopes
from convexdml._program.smooth import Curvature, Smooth, Tangent
from convexdml._program.softmax import bind_smooth
from convexdml._terms.term import Term
from convexdml.comparisons._base import Operator
from convexdml.regularizers import Regularizer

# Under a diagonal M, dense rows get a table of their comparisons up to this many entries.
_LARGEST_TABLE = 2**24
_ROWS_OF_SPARSE_TABLE = 8192


@dataclass(frozen=True, eq=False)
class BlockProgram(InMemoryProgram):
    """The columns of X are in the layout's order. All steps are in float64."""

    is_tabulated: bool = False

    @classmethod
    def of(
        cls, X: Data, terms: Sequence[Term], regularizer: Regularizer, layout: Blocks
    ) -> "BlockProgram":
        backend, listed = layout.backend, [term for term in terms if not term.loss.is_smooth]
        n_entries = sum(len(term.comparisons) for term in listed) * layout.order
        is_tabulated = isinstance(layout, Diagonal) and (
            is_sparse(X) or n_entries <= _LARGEST_TABLE
        )
        X = X if is_tabulated else to_dense(X)
        linear, kept = backend.zeros(layout.order, layout.width), []
        for term in (BoundTerm.bind(term, backend, X.shape[0]) for term in listed):
            operator = _InBlocks(term.operator, layout)
            if is_tabulated:
                operator = _Tabulated(term.operator, layout, diagonal_table(term, X))
            if term.loss.is_linear:
                linear += operator.adjoint(backend.zeros(term.size) + term.gain, X)
            else:
                kept.append(replace(term, operator=operator))
        smooth = bind_smooth(X, terms)
        return cls(
            X,
            tuple(terms),
            tuple(kept),
            is_tabulated,
            linear=linear,
            regularizer=regularizer,
            smooth=smooth and _SmoothInBlocks(smooth, layout),
            layout=layout,
        )

    @property
    def can_select(self) -> bool:
        return self.is_tabulated and super().can_select

    def select(self, is_kept: Slopes) -> Self:
        part, terms = super().select(is_kept), []
        for term, kept, mask in zip(self.terms, part.terms, is_kept, strict=True):
            assert isinstance(term.operator, _Tabulated)
            table = take_rows(term.operator.table, true_positions(mask))
            terms.append(
                replace(kept, operator=_Tabulated(kept.operator, term.operator.layout, table))
            )
        return replace(part, terms=tuple(terms))

    def among(self, rows: Indices) -> None:
        return None

    def astype(self, dtype: str) -> Self:
        return self

    def arguments(self, factor: Array, embedding: Array | None = None) -> list[Array]:
        if self.terms and not self.is_tabulated:
            factor = self.layout.embed(self.X, factor)
        return [term.arguments(factor) for term in self.terms]

    def pull_back(self, slopes: Slopes, factor: Array, embedding: Array | None = None) -> Array:
        return self.layout.times(self.adjoint(slopes), factor)

    def loss(self, factor: Array) -> float:
        return self.total(BoundTerm.total_loss, self.arguments(factor))

    def _is_worth_adjoint(self, factor: Array) -> bool:
        return True


def diagonal_table(term: BoundTerm, X: Data) -> Data:
    """Return the matrix, sparse if X is, that takes the diagonal of M to the comparisons."""
    backend, parts = Backend.of(X), []
    for part in blocks(term.size, _ROWS_OF_SPARSE_TABLE):
        left, right = term.operator.sides(X, backend.upload(np.arange(part.start, part.stop)))
        parts.append(left * right)
    return scipy.sparse.vstack(parts, format="csr") if is_sparse(X) else backend.xp.concat(parts)


@dataclass(frozen=True, eq=False)
class _InBlocks(Operator):
    """Gives only the blocks of a gradient."""

    operator: Operator
    layout: Blocks

    def measure(self, embedding: Array) -> Array:
        return self.operator.measure(embedding)

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        return self.operator.pull_back(coefficients, embedding)

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        return self.operator.sides(rows, positions)

    def adjoint(self, coefficients: Array, X: Data) -> Array:
        return self.layout.gather(X, self.operator.pull_back(coefficients, X))

    def scatter(self, coefficients: Array, X: Data) -> Array:
        return self.layout.gather(X, self.operator.spread(coefficients, X))


@dataclass(frozen=True, eq=False)
class _Tabulated(_InBlocks):
    """Measures the factor of a diagonal M itself, and no embedding."""

    table: Any

    def measure(self, embedding: Array) -> Array:
        return self.table @ embedding[:, 0] ** 2

    def adjoint(self, coefficients: Array, X: Data) -> Array:
        return (coefficients @ self.table)[:, None]

    def scatter(self, coefficients: Array, X: Data) -> Array:
        # A root mean square makes the solver's curvature exact for a feature that is seldom used.
        total = self.layout.backend.xp.sum(coefficients)
        return (total * (coefficients @ self._squares))[:, None] ** 0.5

    @cached_property
    def _squares(self) -> Any:
        return self.table.power(2) if is_sparse(self.table) else self.table**2


@dataclass(frozen=True, eq=False)
class _SmoothInBlocks(Smooth):
    """A smooth function of whole matrices, of whose gradients only the blocks are kept."""

    whole: Smooth
    layout: Blocks

    def astype(self, dtype: str) -> Self:
        return self

    def value(self, factor: Array) -> float:
        return self.whole.value(self.layout.unpack(factor))

    def at_factor(self, factor: Array) -> tuple[Array, Array]:
        value, half_gradient = self.whole.at_factor(self.layout.unpack(factor))
        return value, self.layout.pack(half_gradient)

    def tangent(self, point: Spectrum) -> Tangent:
        tangent = self.whole.tangent(Spectrum(point.values, self.layout.unpack(point.vectors)))
        return tangent._replace(point=point, gradient=self.layout.pack(tangent.gradient))

    def curvature(self, factor: Array) -> Curvature:
        return Curvature(*map(self.layout.pack, self.whole.curvature(self.layout.unpack(factor))))

    def scatter(self) -> Array:
        return self.layout.pack(self.whole.scatter())

    def response(self, directions: Array) -> float:
        return self.whole.response(self.layout.unpack(directions))

    def cost(self, rank: int) -> float:
        return self.whole.cost(self.layout.order)
