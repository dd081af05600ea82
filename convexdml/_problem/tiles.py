"""A symmetric term on all pairs of rows, cut into the tiles of its upper triangle."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Indices, blocks, take_rows
from convexdml._problem.class_pairs import ClassPairTerm
from convexdml._program.term import Term
from convexdml.comparisons import AllSimilarities, Comparisons
from convexdml.comparisons._base import Operator

# A few arrays of this order fit in a core's cache together.
_TILE_ORDER = 256


class Tile(NamedTuple):
    """Some rows against some others. The term is on the data's `rows` and then its `columns`."""

    rows: Indices
    columns: Indices
    term: Term

    @property
    def members(self) -> Indices:
        return np.concatenate([self.rows, self.columns])


def is_worth_tiles(term: Term) -> bool:
    """Return whether the term is on many rows, and treats the pairs (i, j) and (j, i) alike."""
    pairs = term.comparisons
    if not isinstance(pairs, AllSimilarities) or pairs.n_rows <= 2 * _TILE_ORDER:
        return False
    return term.loss.is_separable and (
        isinstance(term, ClassPairTerm)
        or all(np.array_equal(square, square.T) for square in _squares(term, pairs.n_rows))
    )


def cut_into_tiles(term: Term, n_rows: int) -> Iterator[Tile]:
    """Yield tiles whose terms add up to the given one."""
    order = np.arange(n_rows)
    if isinstance(term, ClassPairTerm):
        # Most tiles then hold one kind of pair, and need no coefficient for each.
        order = np.argsort(term.relation.groups, kind="stable")
    parts = [order[part] for part in blocks(n_rows, _TILE_ORDER)]
    for rows, columns in combinations_with_replacement(parts, 2):
        weight, scale, offset = _coefficients(term, n_rows, rows, columns)
        # A tile off the diagonal stands for its mirror image too.
        weight = weight if rows is columns else 2 * weight
        pairs = _CrossSimilarities(len(rows), len(columns))
        yield Tile(rows, columns, Term(pairs, term.loss, weight=weight, scale=scale, offset=offset))


def _squares(term: Term, n_rows: int) -> list[Array]:
    coefficients = term.weight, term.scale, term.offset
    return [np.reshape(part, (n_rows, n_rows) if np.ndim(part) else ()) for part in coefficients]


def _coefficients(term: Term, n_rows: int, rows: Indices, columns: Indices) -> list[Any]:
    if isinstance(term, ClassPairTerm):
        parts = [term.weight, *term.coefficients(rows, columns)]
    else:
        cells = np.ix_(rows, columns)
        parts = [square[cells] if square.ndim else square for square in _squares(term, n_rows)]
    return [flat if np.ptp(flat) else float(flat[0]) for flat in map(np.ravel, parts)]


class _CrossSimilarities(Comparisons, Operator):
    """The similarity of each of the first `height` rows to each of the `width` others."""

    is_translation_invariant = False

    def __init__(self, height: int, width: int) -> None:
        self._height, self._width = height, width

    def __len__(self) -> int:
        return self._height * self._width

    def check_n_rows(self, n_rows: int) -> None:
        assert n_rows == self._height + self._width

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        return self

    def measure(self, embedding: Array) -> Array:
        return (embedding[: self._height] @ embedding[self._height :].T).ravel()

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        tile = coefficients.reshape(self._height, self._width)
        top, bottom = embedding[: self._height], embedding[self._height :]
        return np.concatenate([tile @ bottom, tile.T @ top]) / 2

    def spread(self, coefficients: Array, embedding: Array) -> Array:
        tile = coefficients.reshape(self._height, self._width)
        return np.concatenate([tile.sum(axis=1), tile.sum(axis=0)])[:, None] / 2 * embedding

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        first, second = np.divmod(positions, self._width)
        return take_rows(rows, first), take_rows(rows, self._height + second)
