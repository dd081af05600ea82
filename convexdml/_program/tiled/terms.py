"""A `ClassPairTerm` on the pairs of one tile, with coefficients that are made from the labels."""

from functools import cached_property
from typing import Any

import numpy as np

from convexdml._base.backend import Array, Backend, Indices, take_rows
from convexdml._program.bound_term import BoundTerm
from convexdml._program.tiled.tiles import Listed, Tile
from convexdml._terms.class_pairs import ClassPairTerm


class TileTerms:
    """The rows are taken in the `order` of their classes, so most tiles hold one kind of pair."""

    def __init__(self, term: ClassPairTerm, backend: Backend, dtype: str) -> None:
        self._term, self._backend, self._xp, self._dtype = term, backend, backend.xp, dtype
        self.order: Indices = np.argsort(term.relation.groups, kind="stable")
        self.groups = term.relation.groups[self.order]
        self._operator = term.comparisons.operator_on(backend, len(self.order))
        self._classes = backend.upload(self.groups)
        own = np.ones(len(self.order)) if term.row_weights is None else term.row_weights[self.order]
        self._weights, self._half_weights = (
            backend.upload(w.astype(dtype)) for w in (own, own / 2)
        )

    def bind(self, tile: Tile, listed: Listed | None = None) -> BoundTerm:
        """Return the term on all of a tile's pairs, or on the listed ones and one other."""
        similar = self.is_similar(tile) if listed is None else listed.is_similar
        similar = float(similar) if isinstance(similar, bool) else self._as_numbers(similar)
        offset = similar + self._term.dissimilar_max * (similar - 1)
        return BoundTerm(
            self._term, self._operator, self.weight(tile, listed), 1 - 2 * similar, offset
        )

    def weight(self, tile: Tile, listed: Listed | None = None) -> Any:
        """Return the weight of the pairs of `bind`, as one float if they all have the same."""
        xp, (left, right) = self._xp, (self._weights[side] for side in tile)
        if self._term.row_weights is None:
            return tile.multiplicity
        if listed is None:
            return xp.reshape(tile.multiplicity * left[:, None] * right, (-1,))
        positions, width = listed.positions, tile.shape[1]
        products = take_rows(left, positions // width) * take_rows(right, positions % width)
        return xp.concat([tile.multiplicity * products, xp.zeros_like(left[:1])])

    def is_similar(self, tile: Tile) -> Array | bool:
        """Return whether each pair is similar, or the one answer that holds for all."""
        rows, columns = tile
        if self._term.relation.label_sets is not None:
            is_similar = self._labels[rows, :] @ self._labels[columns, :].T > 0
            if rows == columns:
                is_similar |= self._backend.eye(tile.shape[0], self._dtype) > 0
        elif self.groups[rows.stop - 1] < self.groups[columns.start]:
            return False
        elif self.groups[rows.start] == self.groups[columns.stop - 1]:
            return True
        else:
            is_similar = self._classes[rows][:, None] == self._classes[columns]
        return self._xp.reshape(is_similar, (-1,))

    def classes(self, tile: Tile) -> tuple[Array, Array]:
        return self._classes[tile.rows], self._classes[tile.columns]

    def side_weights(self, tile: Tile) -> tuple[Array, Array]:
        """Return weights of the rows and of the columns, whose products are half of `weight`."""
        left = self._half_weights if tile.rows == tile.columns else self._weights
        return left[tile.rows], self._weights[tile.columns]

    def _as_numbers(self, flags: Array) -> Array:
        return self._xp.astype(flags, self._weights.dtype)

    @cached_property
    def _labels(self) -> Array:
        assert self._term.relation.label_sets is not None
        return self._backend.upload(self._term.relation.label_sets[self.groups].astype(np.float32))
