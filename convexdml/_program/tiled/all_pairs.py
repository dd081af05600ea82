"""The one pass over all pairs of rows, for LRSML and its kin, on any device.

It visits each unordered pair once, a tile at a time. V is the symmetric n x n gradient of the
losses in the similarities, which a pass never holds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convexdml._base import cuda
from convexdml._base.backend import Array, Backend, cast, take_rows
from convexdml._base.linalg import true_positions
from convexdml._base.threads import map_blocks, one_blas_thread
from convexdml._program.bound_term import BoundTerm
from convexdml._program.tiled.terms import TileTerms
from convexdml._program.tiled.tiles import (
    Listed,
    Tile,
    TileValues,
    dense_symmetric,
    in_full,
    sparse_symmetric,
    symmetric_block,
    upper_tiles,
)
from convexdml._terms.class_pairs import ClassPairTerm
from convexdml.losses import Hinge

PerTile: TypeAlias = Sequence[TileValues]

# The passes over a tile cost about as much as its product with this many columns.
_COST_OF_PASSES = 16
# Each thread also keeps a heap of its own, which a small job cannot afford.
_WORTH_THREADS = 2**25
# The compiled loop spares as much on an ordered pair as on this many numbers of a listed one.
_COST_OF_PAIR = 8


class SmoothedPairs(NamedTuple):
    """The augmented Lagrangian of the losses, V E, and each pair's argument and slope."""

    total: Array
    pulled: Array
    arguments: PerTile
    slopes: PerTile


class _Sides(NamedTuple):
    """What a tile adds to its rows and to its columns, and to a total."""

    rows: Array
    columns: Array
    total: Any = 0.0


class AllPairs:
    """A `ClassPairTerm` on a device. An embedding E has its rows in the given `order`."""

    def __init__(self, term: ClassPairTerm, backend: Backend, dtype: str = "float64") -> None:
        self.term, self.backend, self.dtype = term, backend, dtype
        self._terms, self._xp = TileTerms(term, backend, dtype), backend.xp
        self.order, self.groups = self._terms.order, self._terms.groups
        self.n_rows = len(self.order)
        self.tiles = upper_tiles(self.n_rows, backend)
        self.is_hinge = type(term.loss) is Hinge
        has_kernel = self.is_hinge and backend.has_kernels and term.relation.label_sets is None
        is_large = self.n_rows**2 * _COST_OF_PAIR >= backend.least_compiled
        self._is_fused = has_kernel and backend.is_cuda
        self._is_compiled = has_kernel and backend.is_host and is_large

    def each(self, function: Callable[..., Array], *values: PerTile) -> PerTile:
        """Return ``function(a tile's term, its part of each of the values)`` for all tiles."""
        parts = zip(self.tiles, *values, strict=True)
        return [TileValues(partial(self._apply, function, *part)) for part in parts]

    def total(self, function: Callable[..., Any], *values: PerTile) -> float:
        """Return the sum of a function that gives one number, and zero for an inactive hinge."""
        return float(sum(self._map(lambda *parts: self._call(function, *parts)[0], *values)))

    def zeros(self) -> PerTile:
        def zeros_of(tile: Tile) -> Array | Listed:
            if not self.is_hinge:
                return self.backend.zeros(tile.shape[0] * tile.shape[1], dtype=self.dtype)
            kinds = "int32", "bool", self.dtype
            return Listed.of(*(self.backend.zeros(0, dtype=kind) for kind in kinds))

        return [TileValues(partial(zeros_of, tile)) for tile in self.tiles]

    def arguments(self, embedding: Array) -> PerTile:
        """Return what the losses are applied to."""
        return [TileValues(partial(self._arguments, tile, embedding)) for tile in self.tiles]

    def loss(self, embedding: Array) -> float:
        """Return the sum of the losses over all ordered pairs."""

        def loss_of(tile: Tile) -> Array:
            term = self._terms.bind(tile)
            return term.total(term.loss.value(self._arguments(tile, embedding, term)))

        return float(sum(self._map(loss_of, width=embedding.shape[1])))

    def smoothed(self, embedding: Array, anchors: PerTile, penalty: float) -> SmoothedPairs:
        """Smooth the losses about `anchors`. The slopes are the next estimate of those."""
        embedding, visit = cast(embedding, self.dtype), self._visit
        if self._is_fused or self._is_compiled:
            visit = self._visit_fused if self._is_fused else self._visit_compiled
        visits = self._map(partial(visit, embedding, penalty), anchors, width=embedding.shape[1])
        # A descent passes most points by, and never asks for their arguments or slopes.
        both = [
            cache(partial(self._arguments_and_slopes, embedding, penalty, *parts))
            for parts in zip(self.tiles, anchors, strict=True)
        ]
        arguments, slopes = (
            [TileValues(partial(_item, pair, place), is_kept=True) for pair in both]
            for place in (0, 1)
        )
        return SmoothedPairs(*self._add_up(visits), arguments, slopes)

    def pull_back(self, slopes: PerTile, embedding: Array) -> Array:
        """Return V E."""

        def visit(tile: Tile, gains: TileValues) -> _Sides:
            return self._pull(tile, in_full(tile, gains.read()), embedding)

        visits = self._map(visit, self.each(_times_gain, slopes), width=embedding.shape[1])
        return self._add_up(visits)[1]

    def degrees(self, shares: PerTile, *, is_weighted: bool = True) -> Array:
        """Return the sum of the shares of each row's pairs, as a column."""
        ones = self.backend.zeros(self.n_rows, 1, dtype=self.dtype) + 1

        def visit(tile: Tile, part: TileValues) -> _Sides:
            weight = self._terms.weight(tile)
            if not is_weighted and not isinstance(weight, float):
                weight = tile.multiplicity * self._xp.astype(weight > 0, weight.dtype)
            return self._pull(tile, weight * in_full(tile, part.read()), ones)

        return self._add_up(self._map(visit, shares))[1]

    def gradient(self, slopes: PerTile) -> Any:
        """Return V of a hinge as a sparse matrix on the host."""
        gains = self._listed(self.each(_times_gain, slopes))
        return sparse_symmetric(self.tiles, gains, np.arange(self.n_rows))

    def positive(self, values: PerTile) -> Iterator[tuple[Tile, Array, Array]]:
        """Yield each tile, the positions of its positive values, and those times their weights."""
        for tile, part in zip(self.tiles, self.each(_times_weight, values), strict=True):
            numbers = part.read()
            products = numbers.values[:-1] if isinstance(numbers, Listed) else numbers
            places = true_positions(products > 0)
            is_listed = isinstance(numbers, Listed)
            positions = take_rows(numbers.positions, places) if is_listed else places
            yield tile, positions, take_rows(products, places)

    def to_multipliers(self, slopes: PerTile) -> Any:
        """Return the multipliers in the declared order of the rows, as `Dual` holds them."""
        multipliers = self.each(_times_weight, self.each(_in_float64, slopes))
        if not self.is_hinge:
            return dense_symmetric(self.tiles, multipliers, self.order).ravel()
        matrix = sparse_symmetric(self.tiles, self._listed(multipliers), self.order)
        matrix.sum_duplicates()
        return matrix

    def to_slopes(self, multipliers: Any) -> PerTile:
        """Return the slopes of checked multipliers, which are one vector or a sparse matrix."""
        square = multipliers.reshape(self.n_rows, self.n_rows)

        def slopes_of(tile: Tile) -> Array | Listed:
            rows, columns = self.order[tile.rows], self.order[tile.columns]
            weights = self.term.pair_weights(rows[:, None], columns)
            slopes = symmetric_block(square, rows, columns) / np.where(weights > 0, weights, np.inf)
            slopes = self.backend.upload(slopes.astype(self.dtype).ravel())
            return self._list(tile, slopes) if self.is_hinge else slopes

        return [TileValues(partial(slopes_of, tile), is_kept=True) for tile in self.tiles]

    def _call(
        self, function: Callable[..., Any], tile: Tile, *values: TileValues
    ) -> tuple[Any, Listed | None]:
        """Return the function of a tile, and the pairs that it saw if those are listed."""
        parts = [part.read() for part in values]
        first = parts[0]
        if all(isinstance(part, Listed) and part.positions is first.positions for part in parts):
            return function(self._terms.bind(tile, first), *(part.values for part in parts)), first
        return function(self._terms.bind(tile), *(in_full(tile, part) for part in parts)), None

    def _apply(self, function: Callable[..., Array], *parts: Any) -> Array | Listed:
        values, listed = self._call(function, *parts)
        return values if listed is None else listed._replace(values=values)

    def _map(self, function: Callable[..., Any], *values: PerTile, width: int = 0) -> Iterator[Any]:
        """Yield the function of each tile, which multiplies it by about `width` columns."""
        errors, parts = np.geterr(), list(zip(self.tiles, *values, strict=True))

        def call(arguments: tuple[Any, ...]) -> Any:
            with np.errstate(**errors):
                return function(*arguments)

        if not self.backend.is_host:
            yield from map(call, parts)
        elif self.n_rows**2 // 2 * (width + _COST_OF_PASSES) >= _WORTH_THREADS:
            yield from map_blocks(call, parts)
        else:
            with one_blas_thread():
                yield from map(call, parts)

    def _add_up(self, visits: Iterable[_Sides]) -> tuple[Any, Array]:
        total, pulled = 0.0, None
        for tile, sides in zip(self.tiles, visits, strict=True):
            if pulled is None:
                shape, like = (self.n_rows, sides.rows.shape[1]), sides.rows
                pulled = self._xp.zeros(shape, dtype=like.dtype, device=like.device)
            pulled[tile.rows, :] += sides.rows
            pulled[tile.columns, :] += sides.columns
            total = total + sides.total
        return total, pulled

    def _listed(self, values: PerTile) -> PerTile:
        def listed(tile: Tile, part: TileValues) -> Listed:
            numbers = part.read()
            return numbers if isinstance(numbers, Listed) else self._list(tile, numbers)

        return [TileValues(partial(listed, *pair)) for pair in zip(self.tiles, values, strict=True)]

    def _list(self, tile: Tile, values: Array) -> Listed:
        """Return the values that are not zero."""
        xp, positions = self._xp, true_positions(values != 0)
        is_similar = self._terms.is_similar(tile)
        if isinstance(is_similar, bool):
            is_similar = xp.full(positions.shape, is_similar, device=self.backend.device)
        else:
            is_similar = take_rows(is_similar, positions)
        compact = positions.astype(np.int32) if self.backend.is_host else positions
        return Listed.of(compact, is_similar, take_rows(values, positions))

    def _similarities(self, tile: Tile, embedding: Array) -> Array:
        right = embedding[tile.columns, :]
        if self.backend.is_host and tile.rows == tile.columns:
            # NumPy would compute one half and mirror it, which costs more than a thin product.
            right = right.copy()
        return embedding[tile.rows, :] @ right.T

    def _arguments(self, tile: Tile, embedding: Array, term: BoundTerm | None = None) -> Array:
        values = self._xp.reshape(self._similarities(tile, embedding), (-1,))
        return (term or self._terms.bind(tile)).affine(values)

    def _arguments_and_slopes(
        self, embedding: Array, penalty: float, tile: Tile, anchors: TileValues
    ) -> tuple[Any, Any]:
        if self._is_compiled:
            from convexdml._kernels.hinge_loop import list_hinges

            inputs = self._loop_inputs(embedding, penalty, tile, anchors)
            slopes, arguments = Listed.of(*list_hinges(*inputs)), inputs[0].ravel()
        else:
            arguments, known = self._arguments(tile, embedding), in_full(tile, anchors.keep())
            slopes = self.term.loss.moreau_envelope(arguments, known, penalty)[1]
            if not self.is_hinge:
                return arguments, slopes
            slopes = self._list(tile, slopes)
        # An argument of zero serves for the inactive hinges, since it has no loss either.
        active = take_rows(arguments, slopes.positions)
        return slopes._replace(values=self._xp.concat([active, slopes.values[-1:]])), slopes

    def _pull(self, tile: Tile, gains: Array, embedding: Array, share: float = 0.5) -> _Sides:
        square = self._xp.reshape(gains, tile.shape)
        left, right = embedding[tile.rows, :], embedding[tile.columns, :]
        if share != 1:
            left, right = share * left, share * right
        return _Sides(square @ right, square.T @ left)

    def _visit(self, embedding: Array, penalty: float, tile: Tile, anchors: TileValues) -> _Sides:
        """Return a tile's share of the smoothed losses. The two kernels must equal this."""
        term, known = self._terms.bind(tile), in_full(tile, anchors.keep())
        arguments = self._arguments(tile, embedding, term)
        values, slopes = term.loss.moreau_envelope(arguments, known, penalty)
        return self._pull(tile, term.gain * slopes, embedding)._replace(total=term.total(values))

    def _visit_compiled(
        self, embedding: Array, penalty: float, tile: Tile, anchors: TileValues
    ) -> _Sides:
        from convexdml._kernels.hinge_loop import pull_through_hinges

        sides = tuple(np.ascontiguousarray(embedding[side]) for side in tile)
        pulled, weights = tuple(map(np.zeros_like, sides)), self._terms.side_weights(tile)
        inputs = self._loop_inputs(embedding, penalty, tile, anchors)
        total = pull_through_hinges(*inputs, weights, sides, pulled)
        return _Sides(pulled[0], pulled[1], 2 * total)

    def _loop_inputs(
        self, embedding: Array, penalty: float, tile: Tile, anchors: TileValues
    ) -> tuple[Any, ...]:
        positions, _, values = anchors.keep()
        known, classes = (positions, cast(values, self.dtype)), self._terms.classes(tile)
        limit = self.term.dissimilar_max
        return self._similarities(tile, embedding), classes, known, limit, float(penalty)

    def _visit_fused(
        self, embedding: Array, penalty: float, tile: Tile, anchors: TileValues
    ) -> _Sides:
        xp, (height, width) = self._xp, tile.shape
        gains = xp.reshape(self._similarities(tile, embedding), (-1,))
        known = cast(in_full(tile, anchors.keep()), self.dtype)
        labels = *self._terms.classes(tile), *self._terms.side_weights(tile)
        totals = xp.empty(height, dtype=gains.dtype, device=gains.device)
        settings = self.term.dissimilar_max, float(penalty)
        arguments = gains, height, width, known, *labels, *settings, totals
        cuda.launch("class_hinges", arguments, height, cuda.lanes_for(width))
        return self._pull(tile, gains, embedding, share=1)._replace(total=xp.sum(totals))


def _item(pair: Callable[[], tuple[Any, Any]], place: int) -> Any:
    return pair()[place]


def _times_gain(term: BoundTerm, slopes: Array) -> Array:
    return term.gain * slopes


def _times_weight(term: BoundTerm, values: Array) -> Array:
    return term.weight * values


def _in_float64(_: BoundTerm, values: Array) -> Array:
    return cast(values, "float64")
