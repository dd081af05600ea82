"""A program whose one term is on all pairs of rows, and is taken a tile at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from convexdml._base.backend import Array, Backend, cast, take_rows
from convexdml._base.linalg import symmetrize
from convexdml._program.bound_term import ActiveComparisons, BoundTerm, check_multipliers
from convexdml._program.program import Program, Slopes, Smoothed, TermStats
from convexdml._program.tiled.all_pairs import AllPairs


@dataclass(frozen=True, eq=False)
class TiledProgram(Program):
    """The rows X are dense, and in the order of the `pairs`."""

    X: Array
    pairs: AllPairs

    @property
    def order(self) -> int:
        return int(self.X.shape[1])

    @property
    def n_rows(self) -> int:
        return self.pairs.n_rows

    @property
    def backend(self) -> Backend:
        return self.pairs.backend

    @cached_property
    def term_stats(self) -> Sequence[TermStats]:
        term = self.pairs.term
        largest_offset = max(abs(term.dissimilar_max), 1.0)
        return [TermStats(self.n_rows**2, False, term.total_weight, largest_offset)]

    def astype(self, dtype: str) -> Self:
        if dtype == self.dtype:
            return self
        X, linear = cast(self.X, dtype), cast(self.linear, dtype)
        pairs = AllPairs(self.pairs.term, self.backend, dtype)
        return replace(self, X=X, pairs=pairs, linear=linear, dtype=dtype)

    def each(self, function: Callable[..., Array], *values: Slopes) -> Slopes:
        return self.pairs.each(function, *values)

    def total(self, function: Callable[..., Any], *values: Slopes) -> float:
        return self.pairs.total(function, *values)

    def zero_slopes(self) -> Slopes:
        return self.pairs.zeros()

    def arguments(self, factor: Array) -> Slopes:
        return self.pairs.arguments(self.X @ factor)

    def loss(self, factor: Array) -> float:
        return self.pairs.loss(self.X @ factor)

    def smoothed(
        self, factor: Array, anchors: Slopes, penalty: float, arguments: Slopes = None
    ) -> Smoothed:
        total, pulled, arguments, slopes = self.pairs.smoothed(self.X @ factor, anchors, penalty)
        return Smoothed([total], self.X.T @ pulled, arguments, slopes)

    def adjoint(self, slopes: Slopes) -> Array:
        return symmetrize(self.X.T @ self.pairs.pull_back(slopes, self.X))

    def pull_back(self, slopes: Slopes, factor: Array) -> Array:
        return self.X.T @ self.pairs.pull_back(slopes, self.X @ factor)

    def spread(self, shares: Slopes) -> Array:
        return symmetrize(self.X.T @ (self.pairs.degrees(shares) * self.X))

    def response(self, directions: Array) -> float:
        # The weights are ignored here, since whether a pair sees a direction depends on its rows.
        ones, xp = self.each(_ones, self.zero_slopes()), self.backend.xp
        degrees = self.pairs.degrees(ones, is_weighted=False)
        return float(xp.max(xp.abs(degrees * (self.X @ directions))))

    def curved(self, curvatures: Slopes) -> list[ActiveComparisons]:
        found, X = [], cast(self.X, "float64")
        for tile, positions, weights in self.pairs.positive(curvatures):
            left = take_rows(X[tile.rows, :], positions // tile.shape[1])
            right = take_rows(X[tile.columns, :], positions % tile.shape[1])
            found.append(ActiveComparisons(left, right, cast(weights, "float64")))
        return found

    def to_multipliers(self, slopes: Slopes) -> tuple[Any, ...]:
        return (self.pairs.to_multipliers(slopes),)

    def to_slopes(self, multipliers: Sequence[Any]) -> Slopes:
        return self.pairs.to_slopes(check_multipliers(multipliers[0], self.n_rows**2))


def _ones(_: BoundTerm, zeros: Array) -> Array:
    return zeros + 1
