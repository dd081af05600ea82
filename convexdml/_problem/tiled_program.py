"""A program on all pairs of rows that visits each unordered pair once, a tile at a time.

A pass does all its work on a tile while that is in the cache. It runs on the CPU.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convexdml._base.backend import Array, Floats, cast
from convexdml._base.linalg import symmetrize
from convexdml._base.threads import map_blocks, one_blas_thread
from convexdml._problem.tiles import Tile
from convexdml._program.bound_term import BoundTerm, multipliers_of, slopes_of
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.program import ActiveComparisons, Slopes, Smoothed, TermStats

# The passes over a tile cost about as much as its product with this many columns.
_COST_OF_PASSES = 32
# Each thread also keeps a heap of its own, which a small job cannot afford.
_WORTH_THREADS = 2**28


@dataclass(frozen=True, eq=False)
class TiledProgram(InMemoryProgram):
    """Each tile of the one declared term is a bound term, on the tile's own rows."""

    tiles: tuple[Tile, ...]

    @cached_property
    def term_stats(self) -> Sequence[TermStats]:
        parts = [TermStats.of(tile.term) for tile in self.tiles]
        weight = sum(part.total_weight for part in parts)
        return [
            TermStats(self.n_rows**2, False, weight, max(part.largest_offset for part in parts))
        ]

    def each(self, function: Callable[..., Array], *values: Slopes) -> list[Array]:
        return list(self._map(function, *values))

    def total(self, function: Callable[..., Any], *values: Slopes) -> float:
        return sum(map(float, self._map(function, *values)))

    def arguments(self, factor: Array, embedding: Array | None = None) -> list[Array]:
        return self.each(BoundTerm.arguments, self._shares_of(self.X @ factor))

    def loss(self, factor: Array) -> float:
        shares = self._shares_of(self.X @ factor)
        return self.total(lambda term, rows: term.total_loss(term.arguments(rows)), shares)

    def smoothed(
        self, factor: Array, anchors: Slopes, penalty: float, arguments: Slopes = None
    ) -> Smoothed:
        def visit(term: BoundTerm, rows: Array, anchor: Array, known: Any) -> tuple[Array, ...]:
            t = term.arguments(rows) if known is None else known
            values, slopes = term.loss.moreau_envelope(t, anchor, penalty)
            return term.total(values), _pull_back(term, slopes, rows), t, slopes

        shares, known = self._shares_of(self.X @ factor), arguments or [None] * len(self.terms)
        visits = self._map(visit, shares, anchors, known, width=factor.shape[1])
        totals, pulled, arguments, slopes = map(list, zip(*visits, strict=True))
        return Smoothed(totals, self.X.T @ self._sum_rows(pulled), arguments, slopes)

    def adjoint(self, slopes: Slopes) -> Array:
        return symmetrize(self.X.T @ self._apply(_pull_back, slopes, self.X))

    def pull_back(self, slopes: Slopes, factor: Array, embedding: Array | None = None) -> Array:
        return self.X.T @ self._apply(_pull_back, slopes, self.X @ factor)

    def spread(self, shares: Slopes) -> Array:
        degrees = self._apply(_spread, shares, np.ones((self.n_rows, 1), dtype=self.dtype))
        return symmetrize(self.X.T @ (degrees * self.X))

    def response(self, directions: Array) -> float:
        # A light pair sees a direction as surely as a heavy one. Some tiles stand for two.
        counts = [
            np.full(term.size, 1.0 if rows is columns else 2.0) * (term.gain != 0)
            for term, (rows, columns, _) in zip(self.terms, self.tiles, strict=True)
        ]
        ones = np.ones((self.n_rows, 1))
        degrees = self._apply(lambda term, *parts: term.operator.spread(*parts), counts, ones)
        return float(np.max(np.abs(degrees * (self.X @ directions))))

    def curved(self, curvatures: Slopes) -> list[ActiveComparisons]:
        found = []
        for tile, term, curvature in zip(self.tiles, self.terms, curvatures, strict=True):
            positions = np.flatnonzero(curvature > 0)
            left, right = term.operator.sides(self.X[tile.members], positions)
            weights = (curvature * (term.gain * term.scale))[positions]
            found.append(
                ActiveComparisons(*(cast(part, "float64") for part in (left, right, weights)))
            )
        return found

    def to_multipliers(self, slopes: Slopes) -> tuple[Floats, ...]:
        square = np.empty((self.n_rows, self.n_rows))
        for (rows, columns, _), part in zip(self.tiles, slopes, strict=True):
            tile = part.reshape(len(rows), len(columns))
            square[np.ix_(columns, rows)] = tile.T
            square[np.ix_(rows, columns)] = tile
        return (multipliers_of(self.declared_terms[0], square.ravel()),)

    def to_slopes(self, multipliers: Sequence[Any]) -> list[Array]:
        square = slopes_of(self.declared_terms[0], multipliers[0]).reshape(self.n_rows, self.n_rows)
        return [
            (square[np.ix_(rows, columns)] + square[np.ix_(columns, rows)].T).ravel() / 2
            for rows, columns, _ in self.tiles
        ]

    def _map(self, function: Callable[..., Any], *values: Slopes, width: int = 0) -> Iterator[Any]:
        """Yield the function of each tile, which multiplies it by about `width` columns."""
        errors, parts = np.geterr(), list(zip(self.terms, *values, strict=True))

        def call(arguments: tuple[Any, ...]) -> Any:
            with np.errstate(**errors):
                return function(*arguments)

        if self.n_rows**2 * (width + _COST_OF_PASSES) >= _WORTH_THREADS:
            yield from map_blocks(call, parts)
            return
        with one_blas_thread():
            yield from map(call, parts)

    def _shares_of(self, embedding: Array) -> list[Array]:
        return [embedding[tile.members] for tile in self.tiles]

    def _apply(self, function: Callable[..., Array], slopes: Slopes, embedding: Array) -> Array:
        """Return the sum over the tiles of ``function(term, slopes, its rows of embedding)``."""

        def visit(term: BoundTerm, tile: Tile, part: Array) -> Array:
            return function(term, part, embedding[tile.members])

        return self._sum_rows(self._map(visit, self.tiles, slopes, width=embedding.shape[1]))

    def _sum_rows(self, parts: Iterable[Array]) -> Array:
        """Add up arrays that have a row for each member of their tile."""
        total = None
        for (rows, columns, _), part in zip(self.tiles, parts, strict=True):
            if total is None:
                total = np.zeros((self.n_rows, part.shape[1]), dtype=part.dtype)
            total[rows] += part[: len(rows)]
            total[columns] += part[len(rows) :]
        return total


def _pull_back(term: BoundTerm, slopes: Array, rows: Array) -> Array:
    if isinstance(term.gain, float):
        return term.gain * term.operator.pull_back(slopes, rows)
    return term.operator.pull_back(term.gain * slopes, rows)


def _spread(term: BoundTerm, shares: Array, rows: Array) -> Array:
    return term.operator.spread(abs(term.gain) * shares, rows)
