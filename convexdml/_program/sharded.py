"""A program whose comparisons are shared out, so that only matrices of its order travel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from convexdml._base.backend import Array, Backend, Floats, cast
from convexdml._program.bound_term import ActiveComparisons
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.program import Program, Slopes, Smoothed, TermStats
from convexdml._program.shard import ComparisonBlock, Kind, Pass, Shards
from convexdml.regularizers import Regularizer, Trace


@dataclass(frozen=True, eq=False)
class ShardedProgram(Program):
    """Each block is a small `InMemoryProgram`, and each method here adds up that method of theirs.

    The blocks compute on their own devices, and the matrices here are on the host. With a prior,
    each vector is multiplied by its `root`.
    """

    shards: Shards
    root: Floats | None = None

    @classmethod
    def build(
        cls, shards: Shards, order: int, regularizer: Regularizer, root: Floats | None
    ) -> "ShardedProgram":
        program = cls(shards, root, linear=np.zeros((order, order)), regularizer=regularizer)
        if not program.has_linear_part:
            return program
        return replace(program, linear=program._run(_linear_part, kind="linear")[0])

    @property
    def order(self) -> int:
        return len(self.linear)

    @cached_property
    def n_rows(self) -> int:
        return self.shards.n_vectors

    @property
    def n_fixed_rows(self) -> int:
        return 0

    @property
    def backend(self) -> Backend:
        return Backend()

    @property
    def term_stats(self) -> Sequence[TermStats]:
        return self.shards.term_stats

    @property
    def can_select(self) -> bool:
        return self.shards.can_select

    def select(self, is_kept: Slopes) -> Self:
        return replace(self, shards=self.shards.select(is_kept))

    def astype(self, dtype: str) -> Self:
        if dtype == self.dtype:
            return self
        return replace(self, linear=cast(self.linear, dtype), dtype=dtype)

    def each(self, function: Callable[..., Array], *values: Slopes) -> Slopes:
        return self._run(_each, function, *values)[1]

    def total(self, function: Callable[..., Any], *values: Slopes) -> float:
        return float(self._run(_total, function, *values)[0])

    def zero_slopes(self) -> Slopes:
        return self._run(_zeros)[1]

    def arguments(self, factor: Array) -> Slopes:
        return self._run(_arguments, factor)[1]

    def loss(self, factor: Array) -> float:
        return float(self._run(_of_factor, InMemoryProgram.loss, factor)[0])

    def smoothed(
        self, factor: Array, anchors: Slopes, penalty: float, arguments: Slopes = None
    ) -> Smoothed:
        # A block has to map its vectors in any case, so known arguments would spare nothing.
        (total, half_gradient), arguments, slopes = self._run(_smoothed, factor, anchors, penalty)
        return Smoothed([total], cast(half_gradient, self.dtype), arguments, slopes)

    def adjoint(self, slopes: Slopes) -> Array:
        return cast(self._run(_of_slopes, InMemoryProgram.adjoint, slopes)[0], self.dtype)

    def pull_back(self, slopes: Slopes, factor: Array) -> Array:
        return cast(self._run(_of_slopes, InMemoryProgram.pull_back, slopes, factor)[0], self.dtype)

    def spread(self, shares: Slopes) -> Array:
        return cast(self._run(_of_slopes, InMemoryProgram.spread, shares)[0], self.dtype)

    def response(self, directions: Array) -> float:
        return float(self._run(_of_factor, InMemoryProgram.response, directions, kind="all")[0])

    def curved(self, curvatures: Slopes) -> list[ActiveComparisons]:
        return [
            ActiveComparisons(*part)
            for part in self._run(_of_slopes, InMemoryProgram.curved, curvatures)[0]
        ]

    def to_multipliers(self, slopes: Slopes) -> tuple[Any, ...]:
        return self.shards.to_multipliers(slopes)

    def to_slopes(self, multipliers: Sequence[Any]) -> Slopes:
        return self.shards.to_slopes(multipliers)

    def _run(self, function: Pass, *arguments: Any, kind: Kind = "others") -> tuple[Any, ...]:
        return self.shards.run(function, _View(self.dtype, self.root), *arguments, kind=kind)


def declared_values(shards: Shards, factor: Floats) -> list[float]:
    """Return each term at ``M = F F'``, from its own comparisons, in float64."""
    view, n_terms = _View("float64", None), len(shards.term_stats)
    return list(map(float, shards.run(_value_by_term, view, factor, n_terms, kind="all")[0]))


class _View(NamedTuple):
    dtype: str
    root: Floats | None

    def program(self, block: ComparisonBlock) -> InMemoryProgram:
        vectors, term = block.vectors(self.dtype), block.bound(self.dtype)
        if self.root is not None:
            vectors = vectors @ cast(block.backend.upload(self.root), self.dtype)
        return InMemoryProgram(
            vectors, (block.term,), (term,), linear=None, regularizer=Trace(0.0), dtype=self.dtype
        )


def _each(block: ComparisonBlock, view: _View, function: Any, *values: Array) -> tuple[None, Array]:
    return None, function(block.bound(view.dtype), *values)


def _total(block: ComparisonBlock, view: _View, function: Any, *values: Array) -> tuple[float]:
    return (float(function(block.bound(view.dtype), *values)),)


def _zeros(block: ComparisonBlock, view: _View) -> tuple[None, Array]:
    return None, block.backend.zeros(len(block.term.comparisons), dtype=view.dtype)


def _arguments(block: ComparisonBlock, view: _View, factor: Array) -> tuple[None, Array]:
    return None, view.program(block).arguments(factor)[0]


def _of_factor(block: ComparisonBlock, view: _View, method: Any, factor: Array) -> tuple[Any]:
    return (method(view.program(block), factor),)


def _value_by_term(
    block: ComparisonBlock, view: _View, factor: Array, n_terms: int
) -> tuple[Floats]:
    values = np.zeros(n_terms)
    values[block.place] = view.program(block).loss(factor)
    return (values,)


def _of_slopes(
    block: ComparisonBlock, view: _View, method: Any, slopes: Array, *more: Array
) -> tuple[Any]:
    return (method(view.program(block), [slopes], *more),)


def _linear_part(block: ComparisonBlock, view: _View) -> tuple[Array]:
    return _of_slopes(block, view, InMemoryProgram.adjoint, _zeros(block, view)[1] + 1.0)


def _smoothed(
    block: ComparisonBlock, view: _View, factor: Array, anchors: Array, penalty: float
) -> tuple[tuple[float, Array], Array, Array]:
    part = view.program(block).smoothed(factor, [anchors], penalty)
    return (float(part.totals[0]), part.half_gradient), part.arguments[0], part.slopes[0]
