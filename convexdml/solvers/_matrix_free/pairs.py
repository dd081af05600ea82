"""LRSML's hinge over all pairs, a cache-sized block of the upper triangle at a time.

Rows are sorted by class. A pair's *residual* is its similarity minus its target, which is 1
within a class and `dissimilar_max` across. Its *pull* is its multiplier with the sign of the
gradient in the similarity: from -1 to 0 within a class, and from 0 to 1 across.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from convexdml._base.backend import Array, Indices, blocks

_BLOCK = 2**18


class Strip(NamedTuple):
    """Some rows against all rows from their first on. `same` covers the first columns only."""

    rows: slice
    same: Any
    is_upper: Any


class Pulls(NamedTuple):
    """For each block, the flat positions and the values of the pulls that are not zero."""

    positions: list[Any]
    values: list[Array]


class SmoothedHinges(NamedTuple):
    """The augmented Lagrangian of the hinges, ``(matrix of pulls) @ E``, and the pulls."""

    value: float
    pushed: Array
    pulls: Pulls


class ClassPairs:
    """All pairs of rows whose sorted classes are given."""

    def __init__(self, classes: Indices, dissimilar_max: float) -> None:
        self.classes, self.dissimilar_max = classes, dissimilar_max
        self.n_rows = n_rows = len(classes)
        self._blocks = []
        for rows in blocks(n_rows, min(max(_BLOCK // n_rows, 32), 256)):
            end = np.searchsorted(classes, classes[rows.stop - 1], side="right")
            same = classes[rows, None] == classes[rows.start : end]
            self._blocks.append(Strip(rows, same, ~np.tri(len(same), k=-1, dtype=bool)))

    def loss(self, embedding: Array) -> float:
        """Return the sum of the hinges over all ordered pairs."""
        total = 0.0
        for block, residuals in self._residuals(embedding, 1.0):
            positions = self._active(block, residuals)
            total += self._ordered_sum(block, positions, np.abs(residuals.ravel()[positions]))
        return total

    def smoothed(self, embedding: Array, anchors: Pulls | None, penalty: float) -> SmoothedHinges:
        """Smooth the hinges about `anchors`. The pulls are the next estimate of those."""
        value, pushed, pulls = 0.0, np.zeros_like(embedding), Pulls([], [])
        for number, (block, shifted) in enumerate(self._residuals(embedding, penalty)):
            if anchors is not None:
                shifted.ravel()[anchors.positions[number]] += anchors.values[number]
            positions = self._active(block, shifted)
            active = shifted.ravel()[positions]
            values = np.clip(active, -1, 1)
            half = self._half(block, positions, values)
            # The half has the diagonal halved, so twice its sum counts each ordered pair once.
            value += 2 * float((half.data * (active - values / 2)).sum(dtype=np.float64)) / penalty
            pushed[block.rows] += half @ embedding[block.rows.start :]
            pushed[block.rows.start :] += half.T @ embedding[block.rows]
            pulls.positions.append(positions.astype(np.int32))
            pulls.values.append(values)
        return SmoothedHinges(value, pushed, pulls)

    def from_multipliers(self, multipliers: Array, order: Indices, dtype: str) -> Pulls:
        """Return the pulls of an n x n matrix of multipliers, whose rows `order` sorts."""
        pulls = Pulls([], [])
        for block in self._blocks:
            part = np.clip(multipliers[np.ix_(order[block.rows], order[block.rows.start :])], 0, 1)
            part[:, : block.same.shape[1]][block.same] *= -1
            part[:, : len(block.same)] *= block.is_upper
            positions = np.flatnonzero(np.nan_to_num(part))
            pulls.positions.append(positions.astype(np.int32))
            pulls.values.append(part.ravel()[positions].astype(dtype))
        return pulls

    def upper_half(self, pulls: Pulls) -> Any:
        """Return the sparse float64 T for which ``T + T'`` is the n x n matrix of pulls."""
        parts = []
        for block, positions, values in zip(self._blocks, *pulls, strict=True):
            half = self._half(block, positions, values.astype(np.float64))
            columns = half.indices + block.rows.start
            shape = (half.shape[0], self.n_rows)
            parts.append(scipy.sparse.csr_array((half.data, columns, half.indptr), shape=shape))
        return scipy.sparse.vstack(parts, format="csr")

    def dual_gain(self, upper_half: Any) -> float:
        """Return the losses' share of the dual value: minus the sum of pulls times targets."""
        pulls = upper_half.data
        return -2 * float(pulls[pulls < 0].sum() + self.dissimilar_max * pulls[pulls > 0].sum())

    def _residuals(self, embedding: Array, factor: float) -> Iterator[tuple[Strip, Array]]:
        # The extra column takes the target across classes off inside the product.
        ones = np.ones((self.n_rows, 1), dtype=embedding.dtype)
        left = factor * np.hstack([embedding, -self.dissimilar_max * ones])
        right = np.hstack([embedding, ones]).T.copy()
        for block in self._blocks:
            residuals = left[block.rows] @ right[:, block.rows.start :]
            kin = residuals[:, : block.same.shape[1]]
            np.subtract(kin, factor * (1 - self.dissimilar_max), out=kin, where=block.same)
            yield block, residuals

    @staticmethod
    def _active(block: Strip, residuals: Array) -> Any:
        is_active = residuals > 0
        is_active[:, : block.same.shape[1]] ^= block.same
        is_active[:, : len(block.same)] &= block.is_upper
        return np.flatnonzero(is_active)

    def _diagonal(self, block: Strip, positions: Any) -> Any:
        """Return the places in `positions` of the pairs of a row with itself."""
        wanted = np.arange(len(block.same)) * (self.n_rows - block.rows.start + 1)
        places = np.searchsorted(positions, wanted[wanted <= positions.max(initial=-1)])
        return places[positions[places] == wanted[: len(places)]]

    def _ordered_sum(self, block: Strip, positions: Any, values: Array) -> float:
        on_diagonal = values[self._diagonal(block, positions)]
        return float(2 * values.sum(dtype=np.float64) - on_diagonal.sum(dtype=np.float64))

    def _half(self, block: Strip, positions: Any, values: Array) -> Any:
        height, width = len(block.same), self.n_rows - block.rows.start
        values = values.copy()
        values[self._diagonal(block, positions)] /= 2
        starts = np.searchsorted(positions, width * np.arange(height + 1)).astype(np.int32)
        columns = positions - np.repeat(width * np.arange(height), np.diff(starts))
        return scipy.sparse.csr_array((values, columns.astype(np.int32), starts), (height, width))
