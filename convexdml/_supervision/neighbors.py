"""Exact neighbours among the similar or the dissimilar rows, with no n x n array."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from convexdml._base.backend import (
    Array,
    Backend,
    Data,
    Floats,
    Indices,
    blocks,
    cast,
    is_sparse,
    namespace,
    take_rows,
    to_host,
)
from convexdml._base.linalg import row_products
from convexdml._base.stored import StoredRows
from convexdml._base.threads import run_blocks
from convexdml._supervision.relation import Relation

if TYPE_CHECKING:
    from convexdml._kernels.nearest import Gallery

_FAR = 1e300
_BUNDLE = 32
_TILT = 1e-9
_TILE = 1024
_COMPILED_QUERIES = 192
# Fewer pairs do not pay for loading the compiler. The kernel inserts, so it suits few ranks.
_PAIRS_WORTH_COMPILING = 2**26
_MOST_INSERTED = 256


def nearest_rows(
    rows: Data, relation: Relation, count: int, *, similar: bool
) -> tuple[Indices, Floats]:
    """Do as `NeighborSearch.nearest`, for rows that may be stored."""
    if not isinstance(rows, StoredRows):
        return NeighborSearch(rows, relation).nearest(count, similar=similar)
    order = np.argsort(relation.groups, kind="stable")
    tiles = list(blocks(len(order), _TILE))
    indices = np.zeros((len(order), count), dtype=np.int64)
    distances = np.full((len(order), count), np.inf)
    tilt, groups = _tilt(len(order)), relation.groups[order]
    is_compiled = _is_worth_compiling(len(order), count)
    for tile in tiles:
        queries = order[tile]
        block = rows[queries]
        origin = block.mean(axis=0, dtype=np.float64)
        left = _augment(block - origin, as_queries=True)
        columns, values = indices[queries], distances[queries]
        for other in tiles:
            ends = groups[[tile.start, other.start, tile.stop - 1, other.stop - 1]]
            may_meet = relation.label_sets is not None or ends[:2].max() <= ends[2:].min()
            if similar and not may_meet:
                continue
            right = _augment(rows[order[other]] - origin) * tilt[other, None]
            if is_compiled:
                gallery = _compiled_gallery(right, other.start, groups, relation)
                whole = slice(0, len(right))
                gallery.merge(left, tile.start, whole, columns, values, similar=similar)
                continue
            found = left @ right.T
            if may_meet:
                found[relation.related(queries, order[other]) != similar] = np.inf
            if other == tile:
                np.fill_diagonal(found, np.inf)
            # Once a row has seen a few tiles, most others have nothing nearer for it.
            some = np.flatnonzero(found.min(axis=1) < values[:, -1])
            if len(some):
                near, near_values = _smallest(Backend(), found[some], count)
                merged = np.hstack([values[some], near_values])
                best = np.argsort(merged, axis=1, stable=True)[:, :count]
                candidates = np.hstack([columns[some], other.start + near])
                columns[some] = np.take_along_axis(candidates, best, axis=1)
                values[some] = np.take_along_axis(merged, best, axis=1)
        indices[queries], distances[queries] = order[columns], values / tilt[columns]
    return indices, np.maximum(distances, 0)


def _is_worth_compiling(n_rows: int, count: int) -> bool:
    return n_rows**2 >= _PAIRS_WORTH_COMPILING and count <= _MOST_INSERTED


def _compiled_gallery(rows: Floats, first: int, groups: Indices, relation: Relation) -> "Gallery":
    from convexdml._kernels.nearest import Gallery

    return Gallery(rows, first, groups, relation.label_bits)


def _tilt(n_rows: int) -> Floats:
    """Return factors that decide ties by position, since rounding changes with the unit."""
    return 1 + _TILT * np.arange(n_rows) / n_rows


def _augment(rows: Array, *, as_queries: bool = False) -> Array:
    """Add the two columns with which one matrix product gives the squared distances."""
    xp, norms = namespace(rows), row_products(rows, rows)[:, None]
    ones = xp.ones_like(norms)
    return xp.concat([-2 * rows, ones, norms] if as_queries else [rows, norms, ones], axis=1)


class NeighborSearch:
    """Squared Euclidean distances between rows, a block at a time, on the rows' own device.

    The columns of a block are sorted by class, so that a row's own class is a short range.
    """

    def __init__(self, rows: Data, relation: Relation, backend: Backend | None = None) -> None:
        self._backend = backend = backend or Backend.of(rows)
        rows = backend.upload(rows)
        self._order = np.argsort(relation.groups, kind="stable")
        self._groups = relation.groups[self._order]
        self._relation = Relation(self._groups, relation.label_sets)
        rows = take_rows(cast(rows, "float64"), backend.upload(self._order))
        if is_sparse(rows):
            self._norms = rows.multiply(rows).sum(axis=1).ravel()
        else:
            rows = _augment(rows - backend.xp.mean(rows, axis=0))
        self._rows = rows

    def nearest(self, count: int, *, similar: bool) -> tuple[Indices, Floats]:
        """Return each row's `count` nearest other rows of that kind, and their distances.

        Both are (n, count), nearest first. A row with too few has infinite distances last.
        """
        n_rows = len(self._order)
        indices = np.zeros((n_rows, count), dtype=np.int64)
        distances = np.full((n_rows, count), np.inf)
        tilt = _tilt(n_rows)
        gallery = self._rows
        if not is_sparse(gallery):
            gallery = gallery * self._backend.upload(tilt)[:, None]
        compiled, chunks = None, self._chunks(n_rows)
        may_compile = self._backend.is_host and self._backend.has_kernels and not is_sparse(gallery)
        if may_compile and _is_worth_compiling(n_rows, count):
            compiled = _compiled_gallery(gallery, 0, self._groups, self._relation)
            chunks = blocks(n_rows, _COMPILED_QUERIES)

        def fill(chunk: slice) -> None:
            places = np.arange(chunk.start, chunk.stop)
            if compiled:
                among = self._range_of_similar(places) if similar else slice(0, n_rows)
                queries = _augment(self._rows[chunk, :-2], as_queries=True)
                columns, values = indices[self._order[chunk]], distances[self._order[chunk]]
                compiled.merge(queries, chunk.start, among, columns, values, similar=similar)
            else:
                first, block = self._block(places, gallery, tilt, similar=similar)
                columns, values = map(to_host, _smallest(self._backend, block, count))
                columns = first + columns
            found = self._order[places], slice(0, columns.shape[1])
            indices[found] = self._order[columns]
            distances[found] = np.where(values < _FAR, values / tilt[columns], np.inf)

        run_blocks(fill, chunks, n_rows**2 if self._backend.is_host else 0)
        return indices, np.maximum(distances, 0)

    def dissimilar_blocks(self, anchors: Indices) -> Iterator[tuple[Indices, Array]]:
        """Yield some of `anchors` with their distances to all rows. Similar rows are far off."""
        places, level = np.sort(np.argsort(self._order)[anchors]), np.ones(len(self._order))
        for chunk in self._chunks(len(places)):
            _, block = self._block(places[chunk], self._rows, level, similar=False)
            yield self._order[places[chunk]], block

    def _chunks(self, length: int) -> Iterator[slice]:
        return blocks(length, min(self._backend.memory_block // (2 * len(self._order)), 512))

    def _block(
        self, places: Indices, gallery: Data, tilt: Floats, *, similar: bool
    ) -> tuple[int, Array]:
        """Return the first column, and the distances with the other kind of row far off."""
        xp, kin = self._backend.xp, self._range_of_similar(places)
        columns = kin if similar else slice(0, len(self._order))
        block = self._distances(places, gallery[columns, :], columns, tilt)
        is_far = self._relation.related_to_range(places, kin)
        if similar:
            is_far = ~is_far
        is_far[np.arange(len(places)), places - kin.start] = True
        # With label sets the mask is irregular, and a sum is several times faster than a choice.
        far = xp.astype(self._backend.upload(is_far), xp.float64)
        far *= _FAR
        block[:, slice(None) if similar else kin] += far
        return columns.start, block

    def _range_of_similar(self, places: Indices) -> slice:
        if self._relation.label_sets is not None:
            return slice(0, len(self._order))
        first, last = self._groups[places[0]], self._groups[places[-1]]
        return slice(*map(int, np.searchsorted(self._groups, [first, last + 1])))

    def _distances(self, places: Indices, gallery: Data, columns: slice, tilt: Floats) -> Array:
        places = self._backend.upload(places)
        queries = take_rows(self._rows, places)
        if is_sparse(queries):
            # In this order the passes that follow run along the rows.
            block = (gallery @ (-2 * queries).T).T.toarray(order="C")
            block += self._norms[places, None]
            block += self._norms[columns]
            block *= tilt[columns]
            return block
        swapped = [-2 * queries[:, :-2], queries[:, -1:], queries[:, -2:-1]]
        return self._backend.xp.concat(swapped, axis=1) @ gallery.T


def _smallest(backend: Backend, block: Array, count: int) -> tuple[Array, Array]:
    """Return the columns and values of each row's `count` smallest entries, in ascending order."""
    xp = backend.xp
    n_rows, n_columns = block.shape
    n_bundles = n_columns // _BUNDLE
    if n_bundles < 4 * count:
        columns = _smallest_columns(backend, block, count)
        return columns, xp.take_along_axis(block, columns, axis=1)
    # The smallest entries lie in the bundles with the smallest minima, or in the leftover columns.
    bundled = xp.reshape(block[:, : n_bundles * _BUNDLE], (n_rows, _BUNDLE, n_bundles))
    bundles = _smallest_columns(backend, xp.min(bundled, axis=1), count)
    members = bundles[:, :, None] + n_bundles * xp.arange(_BUNDLE, device=backend.device)
    leftover = xp.arange(n_bundles * _BUNDLE, n_columns, device=backend.device)
    parts = [
        xp.reshape(members, (n_rows, -1)),
        xp.broadcast_to(leftover, (n_rows, *leftover.shape)),
    ]
    candidates = xp.concat(parts, axis=1)
    values = xp.take_along_axis(block, candidates, axis=1)
    best = _smallest_columns(backend, values, count)
    return xp.take_along_axis(candidates, best, axis=1), xp.take_along_axis(values, best, axis=1)


def _smallest_columns(backend: Backend, block: Array, count: int) -> Array:
    if not backend.is_host or 2 * count >= block.shape[1]:
        return backend.xp.argsort(block, axis=1, stable=True)[:, : min(count, block.shape[1])]
    columns = np.sort(np.argpartition(block, count, axis=1)[:, :count], axis=1)
    ranks = np.argsort(np.take_along_axis(block, columns, axis=1), axis=1, stable=True)
    return np.take_along_axis(columns, ranks, axis=1)
