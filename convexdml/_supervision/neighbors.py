"""Exact neighbours among the similar or the dissimilar rows, with no n x n array."""

from collections.abc import Iterator
from functools import cached_property, partial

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
from convexdml._base.deadline import current_deadline
from convexdml._base.linalg import row_products
from convexdml._base.stored import StoredRows, parts_of
from convexdml._base.threads import run_blocks
from convexdml._supervision.relation import Relation

_FAR = 1e300
_BUNDLE = 32
_TILT = 1e-9
_STORED_TILE = 2048
_DISTANCES_AT_A_TIME = 2**21
_COMPILED_QUERIES = 192
# Fewer pairs do not pay for loading Numba. The kernel's insertion sort suits few neighbours.
_PAIRS_WORTH_COMPILING = 2**26
_MOST_INSERTED = 256


def _augment(rows: Array, *, as_queries: bool = False) -> Array:
    """Add the two columns with which one matrix product gives the squared distances."""
    xp, norms = namespace(rows), row_products(rows, rows)[:, None]
    ones = xp.ones_like(norms)
    return xp.concat([-2 * rows, ones, norms] if as_queries else [rows, norms, ones], axis=1)


class NeighborSearch:
    """Squared Euclidean distances between rows, a block at a time, on the rows' own device.

    Stored rows are read a tile at a time. The columns of a block are sorted by class, so
    that a row's own class is a short range. In the set-up of a fit that has run out of time, the
    search raises `OutOfTimeError`.
    """

    def __init__(self, rows: Data, relation: Relation, backend: Backend | None = None) -> None:
        self._backend, self._source = backend or Backend.of(rows), rows
        self._deadline = current_deadline()
        self._order = np.argsort(relation.groups, kind="stable")
        self._groups = relation.groups[self._order]
        self._relation = Relation(self._groups, relation.label_sets)

    def nearest(self, count: int, *, similar: bool) -> tuple[Indices, Floats]:
        """Return each row's `count` nearest other rows of that kind, and their distances.

        Both are (n, count), nearest first. A row with too few has infinite distances last.
        """
        n_rows, backend = len(self._order), self._backend
        columns = np.zeros((n_rows, count), dtype=np.int64)
        values = np.full((n_rows, count), np.inf)
        # Factors just above 1 break ties by position, and so alike in any unit.
        tilt = 1 + _TILT * np.arange(n_rows) / n_rows
        may_compile = backend.is_host and backend.has_kernels and not is_sparse(self._source)
        if isinstance(self._source, StoredRows):
            self._fill_compiled(columns, values, tilt, similar, _STORED_TILE)
        elif may_compile and n_rows**2 >= _PAIRS_WORTH_COMPILING and count <= _MOST_INSERTED:
            self._fill_compiled(columns, values, tilt, similar, n_rows)
        else:
            self._fill(columns, values, tilt, similar)
        place_of = np.argsort(self._order)
        distances = np.where(values < _FAR, np.maximum(values / tilt[columns], 0), np.inf)
        return self._order[columns[place_of]], distances[place_of]

    def at_ranks(self, anchors: Indices, near: Indices, far: Indices) -> tuple[Indices, Indices]:
        """Return the similar rows at the ranks `near`, and the dissimilar ones at the ranks `far`.

        Each has a row of ranks for each anchor, and rank 0 is the nearest.
        """
        n_rows = len(self._order)
        place_of, near, far = np.argsort(self._order), near.copy(), far.copy()
        for chunk in blocks(len(anchors), _DISTANCES_AT_A_TIME // n_rows):
            places = place_of[anchors[chunk]]
            block = self._distances(places, self._rows, slice(None), np.ones(n_rows))
            # Single precision makes ties exact, so that the data's unit does not break them.
            block = np.maximum(block, 0, dtype=np.float32).take(place_of, axis=1)
            block[np.arange(len(places)), anchors[chunk]] = np.inf
            related = self._relation.related(places, place_of)
            near[chunk] = _columns_at(near[chunk], np.where(related, block, np.inf))
            far[chunk] = _columns_at(far[chunk], np.where(related, np.inf, block))
        return near, far

    def dissimilar_blocks(self, anchors: Indices) -> Iterator[tuple[Indices, Array]]:
        """Yield some of `anchors` with their distances to all rows. Similar rows are far off."""
        places, level = np.sort(np.argsort(self._order)[anchors]), np.ones(len(self._order))
        for chunk in self._chunks(len(places)):
            _, block = self._block(places[chunk], self._rows, level, False)
            yield self._order[places[chunk]], block

    @cached_property
    def _rows(self) -> Data:
        """The rows in the order of their classes. Dense ones are centred and augmented."""
        upload = self._backend.upload
        rows = take_rows(cast(upload(self._source), "float64"), upload(self._order))
        return rows if is_sparse(rows) else _augment(rows - self._backend.xp.mean(rows, axis=0))

    @cached_property
    def _norms(self) -> Floats:
        return np.ravel(self._rows.multiply(self._rows).sum(axis=1))

    def _fill(self, columns: Indices, values: Floats, tilt: Floats, similar: bool) -> None:
        """Select from whole blocks of distances, in array code that runs on any device."""
        backend, gallery, n_rows = self._backend, self._rows, len(self._order)
        if not is_sparse(gallery):
            gallery = gallery * backend.upload(tilt)[:, None]

        def fill(chunk: slice) -> None:
            first, block = self._block(np.arange(chunk.start, chunk.stop), gallery, tilt, similar)
            found, smallest = map(to_host, _smallest(backend, block, columns.shape[1]))
            filled = chunk, slice(0, found.shape[1])
            columns[filled], values[filled] = first + found, smallest

        run_blocks(fill, self._chunks(n_rows), n_rows**2 if backend.is_host else 0)

    def _fill_compiled(
        self, columns: Indices, values: Floats, tilt: Floats, similar: bool, tile_size: int
    ) -> None:
        """Merge one tile of rows after another into every row's nearest, with the kernel."""
        from convexdml._kernels.nearest import Gallery

        n_rows, rows = len(self._order), to_host(self._source)
        origin = sum(part.sum(axis=0, dtype=np.float64) for part in parts_of(rows)) / n_rows

        def merge(gallery: Gallery, tile: slice, chunk: slice) -> None:
            self._deadline.check()
            wanted = self._range_of_similar([chunk.start, chunk.stop - 1]) if similar else tile
            start, stop = max(wanted.start, tile.start), min(wanted.stop, tile.stop)
            if start < stop:
                queries = _augment(rows[self._order[chunk]] - origin, as_queries=True)
                among, found = slice(start - tile.start, stop - tile.start), columns[chunk]
                gallery.merge(queries, chunk.start, among, found, values[chunk], similar=similar)

        for tile in blocks(n_rows, tile_size):
            tilted = _augment(rows[self._order[tile]] - origin) * tilt[tile, None]
            gallery = Gallery(tilted, tile.start, self._groups, self._relation.label_bits)
            chunks = blocks(n_rows, _COMPILED_QUERIES)
            run_blocks(partial(merge, gallery, tile), chunks, n_rows * len(tilted))

    def _chunks(self, length: int) -> Iterator[slice]:
        return blocks(length, min(self._backend.memory_block // (2 * len(self._order)), 512))

    def _block(
        self, places: Indices, gallery: Data, tilt: Floats, similar: bool
    ) -> tuple[int, Array]:
        """Return the first column, and the distances with the other kind of row far off."""
        self._deadline.check()
        xp, own_class = self._backend.xp, self._range_of_similar(places)
        columns = own_class if similar else slice(0, len(self._order))
        block = self._distances(places, gallery[columns, :], columns, tilt)
        is_far = self._relation.related(places, own_class)
        if similar:
            is_far = ~is_far
        is_far[np.arange(len(places)), places - own_class.start] = True
        # With label sets the mask is irregular, and a sum is several times faster than a choice.
        far = xp.astype(self._backend.upload(is_far), xp.float64)
        far *= _FAR
        block[:, slice(None) if similar else own_class] += far
        return columns.start, block

    def _range_of_similar(self, places: Indices | list[int]) -> slice:
        if self._relation.label_sets is not None:
            return slice(0, len(self._order))
        first, last = self._groups[places[0]], self._groups[places[-1]]
        return slice(*map(int, np.searchsorted(self._groups, [first, last + 1])))

    def _distances(self, places: Indices, gallery: Data, columns: slice, tilt: Floats) -> Array:
        places = self._backend.upload(places)
        queries = take_rows(self._rows, places)
        if is_sparse(queries):
            # C order lets the passes that follow run along the rows.
            block = (gallery @ (-2 * queries).T).T.toarray(order="C")
            block += self._norms[places, None]
            block += self._norms[columns]
            block *= tilt[columns]
            return block
        return _augment(queries[:, :-2], as_queries=True) @ gallery.T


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


def _columns_at(ranks: Indices, distances: Floats) -> Indices:
    """Return the columns that have the given ranks in each row, where rank 0 is the nearest."""
    last = int(ranks.max())
    nearest = np.argpartition(distances, last, axis=1)[:, : last + 1]
    order = np.take_along_axis(distances, nearest, axis=1).argsort(axis=1)
    return np.take_along_axis(nearest, np.take_along_axis(order, ranks, axis=1), axis=1)
