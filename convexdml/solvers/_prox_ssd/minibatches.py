"""Stochastic subgradients of one term, and the average slope of each comparison."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Array, Backend, Data, blocks, take_rows, to_dense
from convexdml._base.linalg import row_products
from convexdml._program.bound_term import BoundTerm

_LEAST_BATCHES_A_ROUND = 32


def newest_share(count: float) -> float:
    """Return the share of the `count`-th value in a mean whose weights grow like its cube."""
    return 4 / (count + 3)


class _Batch(NamedTuple):
    left: Array
    right: Array
    gain: Any
    scale: Any
    offset: Any

    def part(self, block: slice) -> "_Batch":
        coefficients = (c if isinstance(c, float) else c[block] for c in self[2:])
        return _Batch(self.left[block, :], self.right[block, :], *coefficients)


class Minibatches:
    """Goes through a term's comparisons in rounds, each of a few freshly shuffled passes.

    Unlike independent draws, a round visits all comparisons equally often. That lowers the
    noise, and lets a gather put the slopes back in order: the array API has no scatter.
    """

    def __init__(
        self,
        term: BoundTerm,
        rows: Data,
        batch_size: int,
        rng: np.random.Generator,
        earlier_slopes: Array | None = None,
    ) -> None:
        self.term = term
        self.batch_size = min(batch_size, term.size)
        self._rows = rows
        self._rng = rng
        self._backend = Backend.of(rows)
        self._n_passes = math.ceil(_LEAST_BATCHES_A_ROUND * self.batch_size / term.size)
        self._n_batches = math.ceil(self._n_passes * term.size / self.batch_size)
        self._mean_slopes = 0.0 if earlier_slopes is None else earlier_slopes
        self._n_rounds = int(earlier_slopes is not None)
        self._round_slopes: list[Array] = []
        self._batches = self._draw()

    def subgradient(self, matrix: Array) -> Array:
        """Return the next batch's estimate of the term's subgradient, not yet symmetric."""
        left, right, gain, scale, offset = next(self._batches)
        coefficients = gain * (self.term.size / self.batch_size)
        if not self.term.loss.is_linear:
            slopes = self.term.loss.subgradient(offset + scale * row_products(left @ matrix, right))
            self._round_slopes.append(slopes)
            coefficients = coefficients * slopes
        return (left.T * coefficients) @ right

    def mean_slopes(self, embedding: Array) -> Array:
        """Return the averages. The slopes at `embedding` stand in for the unfinished round."""
        progress = len(self._round_slopes) / self._n_batches
        share = progress * newest_share(self._n_rounds + 1) if self._n_rounds else 1.0
        latest = self.term.loss.subgradient(self.term.arguments(embedding))
        return (1 - share) * self._mean_slopes + share * latest

    def _draw(self) -> Iterator[_Batch]:
        size, batch_size = self.term.size, self.batch_size
        # One gather serves several batches, which matters most for sparse rows.
        batches_a_gather = max(self._backend.cache_block // (batch_size * self._rows.shape[1]), 1)
        while True:
            passes = [self._rng.permutation(size) for _ in range(self._n_passes)]
            padding = self._rng.integers(size, size=-self._n_passes * size % batch_size)
            positions = self._backend.upload(np.concatenate([*passes, padding]))
            for chunk in blocks(positions.shape[0], batches_a_gather * batch_size):
                gathered = self._gather(positions[chunk])
                yield from map(gathered.part, blocks(chunk.stop - chunk.start, batch_size))
            if self._round_slopes:
                self._average_round(positions[: self._n_passes * size])

    def _gather(self, positions: Array) -> _Batch:
        term = self.term
        left, right = map(to_dense, term.operator.sides(self._rows, positions))
        coefficients = (term.gain, term.scale, term.offset)
        return _Batch(
            left,
            right,
            *(c if isinstance(c, float) else take_rows(c, positions) for c in coefficients),
        )

    def _average_round(self, positions: Array) -> None:
        xp = self._backend.xp
        in_order = xp.take(xp.concat(self._round_slopes), xp.argsort(positions, stable=True))
        slopes = xp.mean(xp.reshape(in_order, (self.term.size, self._n_passes)), axis=1)
        self._round_slopes = []
        self._n_rounds += 1
        share = newest_share(self._n_rounds)
        self._mean_slopes = (1 - share) * self._mean_slopes + share * slopes
