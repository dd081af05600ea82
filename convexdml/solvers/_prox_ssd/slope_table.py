"""One slope for each comparison of a term, renewed a minibatch at a time."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Array, Backend, Data, take_rows, to_dense
from convexdml._base.linalg import row_products, symmetrize
from convexdml._program.bound_term import BoundTerm


class Change(NamedTuple):
    """What a batch did to the term's gradient, and its slopes' moves with and without weights."""

    gradient: Array
    moves: tuple[Array, Array]


class SlopeTable:
    """Deals the comparisons into batches once, and visits those in shuffled passes.

    With fixed batches the table is a list, so it needs no scatter, which the array API lacks.
    """

    def __init__(
        self, term: BoundTerm, rows: Data, slopes: Array, batch_size: int, rng: np.random.Generator
    ) -> None:
        self.term, self._rows, self._backend = term, rows, Backend.of(rows)
        self.n_batches = math.ceil(term.size / batch_size)
        dealt = rng.permutation(term.size)
        self._positions = list(map(self._backend.upload, np.array_split(dealt, self.n_batches)))
        self._places = self._backend.upload(np.argsort(dealt))
        self._slopes = [take_rows(slopes, positions) for positions in self._positions]
        passes = map(rng.permutation, itertools.repeat(self.n_batches))
        self._turns = itertools.chain.from_iterable(passes)

    def slopes(self) -> Array:
        """Return the slopes in the order of the term."""
        return take_rows(self._backend.xp.concat(self._slopes), self._places)

    def renew(self, matrix: Array, penalty: float) -> Change:
        """Give the next batch the slopes at M of its losses, smoothed around their old slopes."""
        term, turn = self.term, next(self._turns)
        positions, old = self._positions[turn], self._slopes[turn]
        weight, scale, offset = (_at(c, positions) for c in (term.weight, term.scale, term.offset))
        left, right = map(to_dense, term.operator.sides(self._rows, positions))
        arguments = offset + scale * row_products(left @ matrix, right)
        _, self._slopes[turn] = term.loss.moreau_envelope(arguments, old, penalty)
        moves = self._slopes[turn] - old
        gains = weight * scale * moves
        if self._backend.is_host:
            # Most slopes of a hinge stay at 0 or 1. On a device, finding the others costs more.
            moved = np.flatnonzero(gains)
            left, right, gains = left[moved], right[moved], gains[moved]
        return Change(symmetrize((left.T * gains) @ right), (weight * moves, moves))


def _at(coefficient: Any, positions: Array) -> Any:
    return coefficient if isinstance(coefficient, float) else take_rows(coefficient, positions)
