"""The package's nearest-neighbour search: exact, a tile at a time, and on any device.

A float32 product gives lower bounds on the distances, which rule out nearly all pairs. The few
others are measured in float64, from the differences of the rows themselves. So neither an offset
nor a copy of a row changes the answer. Of two rows at one distance, the lower comes first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexdml._base import cuda
from convexdml._base.backend import (
    Array,
    Data,
    Floats,
    Indices,
    blocks,
    is_sparse,
    namespace,
    to_host,
)
from convexdml._base.deadline import Deadline
from convexdml._base.linalg import true_positions
from convexdml._base.threads import run_blocks
from convexdml._kernels.gallery import Gallery, LowerBounds, Side, at_rank

_TILE_NUMBERS, _SHORTEST_TILE, _LONGEST_TILE = 2**20, 2048, 16384
# The product of so many queries and rows is still in the cache when the compiled loop reads it.
_COMPILED_QUERIES, _COMPILED_ROWS = 512, 512
# Few queries are still shared among the threads.
_LEAST_CHUNKS, _SHORTEST_CHUNK = 8, 128
# In array code, this many pairs cost as much as one number of `Backend.least_compiled`.
_PAIRS_A_NUMBER = 16
# The kernels sort by insertion, which suits few neighbours.
_MOST_INSERTED = 256
_LEAST_BUNDLES = 128
# This is above every bound, and within the range of float32.
_FAR = 2.0**120


class Neighbors(NamedTuple):
    """Each query's rows and their distances, nearest first. Too few end in infinite distances."""

    rows: Indices
    distances: Floats


class LabelFilter(NamedTuple):
    """Which rows a query may find: those with its labels if `similar`, and else the others.

    A row's labels are one class code, or with `are_sets`, words with a bit for each label.
    """

    of_queries: Array
    of_rows: Array
    are_sets: bool
    similar: bool

    def rejects(self, queries: slice, rows: slice) -> Array:
        """Return the mask of a block, on the device of the labels."""
        left, right = self.of_queries[queries, :], self.of_rows[rows, :]
        if not self.are_sets:
            return left != right.T if self.similar else left == right.T
        shared = left[:, :1] & right[:, 0]
        for word in range(1, left.shape[1]):
            shared |= left[:, word : word + 1] & right[:, word]
        return shared == 0 if self.similar else shared != 0


def nearest(
    gallery: Gallery,
    queries: Data,
    count: int,
    *,
    own: Indices | None = None,
    labels: LabelFilter | None = None,
    tilt: float = 0.0,
    deadline: Deadline | None = None,
) -> Neighbors:
    """Return the `count` nearest rows of each query, which never finds its `own` row.

    With a `tilt`, row j of n is ranked by ``1 + tilt * j / n`` times its squared distance. Ties
    that the data's rounding has broken then still go to the lower row.
    """
    backend, n_queries = gallery.backend, queries.shape[0]
    bounds, n_pairs = LowerBounds(gallery, queries, tilt), n_queries * len(gallery)
    kind: type[_Search] = _Search
    if backend.has_kernels and bounds.dtype == "float32" and count <= _MOST_INSERTED:
        if backend.is_cuda:
            kind = _CudaSearch
        elif backend.is_host and n_pairs >= _PAIRS_A_NUMBER * backend.least_compiled:
            kind = _CompiledSearch
    if labels is None and kind is not _Search:
        # With no filter, a kernel is told that every row is of the query's class.
        codes = [backend.zeros(n, 1, dtype="int64") for n in (n_queries, len(gallery))]
        labels = LabelFilter(codes[0], codes[1], are_sets=False, similar=True)
    found = Neighbors(np.zeros((n_queries, count), np.int64), np.full((n_queries, count), np.inf))
    own = np.full(n_queries, -1) if own is None else own
    search = kind(bounds, found, own, labels, tilt / len(gallery))

    def merge(tile: slice, rows: Side, chunk: slice) -> None:
        if deadline is not None:
            deadline.check()
        search.merge(chunk, bounds.side(queries[chunk, :], is_query=True), tile, rows)

    for tile, rows in _tiles(bounds):
        size, work = search.queries_at_a_time(rows), 0
        if backend.is_host:
            work = n_queries * (tile.stop - tile.start)
            size = min(size, max(-(-n_queries // _LEAST_CHUNKS), _SHORTEST_CHUNK))
        run_blocks(partial(merge, tile, rows), blocks(n_queries, size), work)
    rows, distances = map(to_host, search.found)
    return Neighbors(rows, distances / (1 + search.step * rows) if tilt else distances)


def count_before(gallery: Gallery, queries: Data, first: Indices, second: Indices) -> Indices:
    """Return how many rows come before each row ``second`` for the query ``first``, on the host.

    `first` must be sorted. A row at the same distance counts if it is later, as in trec_eval.
    """
    bounds, wanted = LowerBounds(gallery, queries), np.empty(len(first))
    for part in blocks(len(first), _TILE_NUMBERS // queries.shape[1]):
        ends = gallery.read(queries[first[part]]), gallery.read(gallery.rows[second[part]])
        places = np.arange(part.stop - part.start)
        wanted[part] = gallery.measure(*ends, places, places)
    counts = np.zeros(len(first), dtype=np.int64)

    def count(tile: slice, rows: Side, chunk: slice) -> None:
        side = bounds.side(queries[chunk], is_query=True)
        block, (shifts, factor) = side.times(rows), bounds.looseness(side, rows)
        start, stop = np.searchsorted(first, [chunk.start, chunk.stop])
        for part in blocks(stop - start, gallery.backend.cache_block * 4 // block.shape[1]):
            pairs = slice(start + part.start, start + part.stop)
            asking, high = first[pairs] - chunk.start, bounds.unit * wanted[pairs]
            low, scores = high / factor - shifts[asking], block[asking]
            is_before = scores < low.astype(block.dtype)[:, None]
            is_unsure = (scores <= high.astype(block.dtype)[:, None]) ^ is_before
            places, columns = np.divmod(np.flatnonzero(is_unsure), block.shape[1])
            exact = gallery.measure(side.rows, rows.rows, asking[places], columns)
            own, is_later = wanted[pairs][places], tile.start + columns > second[pairs][places]
            wins = (exact < own) | ((exact == own) & is_later)
            counts[pairs] += np.bincount(places[wins], minlength=len(asking))
            counts[pairs] += np.bitwise_count(np.packbits(is_before, axis=1)).sum(1, np.int64)

    for tile, rows in _tiles(bounds):
        for chunk in blocks(len(queries), _queries_in_a_block(gallery, rows)):
            count(tile, rows, chunk)
    return counts


def smallest(block: Floats, count: int) -> Neighbors:
    """Return the `count` smallest entries in each row of a block of distances, on the host."""
    limits = np.minimum(_above_smallest(block, count), np.finfo(block.dtype).max)
    queries, rows = np.divmod(np.flatnonzero(block <= limits[:, None]), block.shape[1])
    return _first_of_each(queries, rows, block[queries, rows], (len(block), count))


@dataclass
class _Search:
    """Merges one tile after another into the rows `found`, in array code for any device."""

    bounds: LowerBounds
    found: Neighbors
    own: Indices
    labels: Any
    step: float

    def queries_at_a_time(self, rows: Side) -> int:
        return _queries_in_a_block(self.bounds.gallery, rows)

    def merge(self, chunk: slice, queries: Side, tile: slice, rows: Side) -> None:
        gallery, block, own = self.bounds.gallery, queries.times(rows), self.own[chunk]
        xp, (kept_rows, kept) = gallery.backend.xp, (part[chunk] for part in self.found)
        if self.labels is not None:
            # The mask is irregular, and then a sum is several times faster than a choice.
            far = xp.astype(self.labels.rejects(chunk, tile), block.dtype)
            far *= _FAR
            block += far
        shifts, factor = self.bounds.looseness(queries, rows)
        enough = _above_smallest(block, kept.shape[1] + bool(own.max() >= 0))
        limits = np.minimum((enough + shifts) * factor, self.bounds.unit * kept[:, -1])
        limits = gallery.backend.upload(np.minimum(limits, _FAR / 2).astype(self.bounds.dtype))
        survivors = to_host(true_positions(xp.reshape(block <= limits[:, None], (-1,))))
        asking, columns = np.divmod(survivors, block.shape[1])
        is_other = tile.start + columns != own[asking]
        asking, columns = asking[is_other], columns[is_other]
        exact = gallery.measure(queries.rows, rows.rows, asking, columns)
        columns += tile.start
        exact *= 1 + self.step * columns
        earlier = np.nonzero(np.isfinite(kept))
        both = np.r_[earlier[0], asking], np.r_[kept_rows[earlier], columns]
        kept_rows[:], kept[:] = _first_of_each(*both, np.r_[kept[earlier], exact], kept.shape)


class _CompiledSearch(_Search):
    def queries_at_a_time(self, rows: Side) -> int:
        return _COMPILED_QUERIES

    def merge(self, chunk: slice, queries: Side, tile: slice, rows: Side) -> None:
        from convexdml._kernels.nearest_loop import insert_nearest

        of_queries, of_rows, *rule = self.labels
        asking = queries.rows, self.own[chunk], of_queries[chunk]
        found = [part[chunk] for part in self.found]
        numbers = self.bounds.unit, self.step, self.bounds.gallery.is_euclidean
        for part in _scattered(tile.stop - tile.start, _COMPILED_ROWS):
            block, first = queries.factor @ rows.factor[part].T, tile.start + part.start
            insert_nearest(block, *asking, rows.rows[part], first, of_rows, *rule, *numbers, *found)


class _CudaSearch(_Search):
    """Keeps the rows found on the device, so that no block waits for the host."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        upload = self.bounds.gallery.backend.upload
        self.found, self.own = Neighbors(*map(upload, self.found)), upload(self.own)
        self._numbers = upload(np.array([self.bounds.unit, self.step]))

    def merge(self, chunk: slice, queries: Side, tile: slice, rows: Side) -> None:
        of_queries, of_rows, *rule = self.labels
        # With a column for each query, neighbouring threads read neighbouring bounds.
        block, (n_queries, width) = rows.times(queries), queries.rows.shape
        arrays = queries.rows, rows.rows, block, self.own[chunk], of_queries[chunk, :], of_rows
        sizes = n_queries, block.shape[0], width, tile.start, of_rows.shape[1]
        options = *rule, self.bounds.gallery.is_euclidean, self._numbers
        found = *(part[chunk, :] for part in self.found), self.found.rows.shape[1]
        arguments = *map(cuda.packed, arrays), *sizes, *options, *found
        cuda.launch("insert_nearest", arguments, n_queries)


def _tiles(bounds: LowerBounds) -> Iterator[tuple[slice, Side]]:
    rows, backend = bounds.gallery.rows, bounds.gallery.backend
    width = rows.shape[1] if bounds.dtype == "float32" else 1
    # On a GPU, short tiles leave room for more queries, each of which is a thread.
    length = min(max(_TILE_NUMBERS // width * backend.is_host, _SHORTEST_TILE), _LONGEST_TILE)
    for tile in _scattered(rows.shape[0], length):
        yield tile, bounds.side(rows[tile, :], is_query=False)


def _queries_in_a_block(gallery: Gallery, rows: Side) -> int:
    length, width = rows.factor.shape
    return int(gallery.block_entries // (length if is_sparse(rows.factor) else max(length, width)))


def _scattered(length: int, size: int) -> list[slice]:
    """Return ranges out of order, since in sorted rows each could be nearer than all before."""
    return sorted(blocks(length, size), key=lambda part: part.start // size * 0.618034 % 1)


def _above_smallest(block: Array, count: int) -> Floats:
    """Return a number for each row that at least `count` of its entries do not exceed."""
    xp, (n_rows, n_columns) = namespace(block), block.shape
    if count > n_columns:
        return np.full(n_rows, np.inf)
    # Few of the smallest entries share a bundle, so the bundles' minima give a tight limit.
    n_bundles = max(4 * count, _LEAST_BUNDLES)
    if (size := n_columns // n_bundles) > 1:
        block = xp.min(xp.reshape(block[:, : size * n_bundles], (n_rows, size, -1)), axis=1)
    limits: Floats = to_host(at_rank(block, count - 1))
    return limits


def _first_of_each(
    queries: Indices, rows: Indices, distances: Floats, shape: tuple[int, ...]
) -> Neighbors:
    """Return each query's nearest among listed pairs."""
    sizes, by_query = np.bincount(queries, minlength=shape[0]), np.argsort(queries, stable=True)
    # Many short sorts are several times faster than one long one.
    is_listed = np.arange(max(sizes.max(), shape[1])) < sizes[:, None]
    listed = np.zeros(is_listed.shape, dtype=np.int64), np.full(is_listed.shape, np.inf)
    listed[0][is_listed], listed[1][is_listed] = rows[by_query], distances[by_query]
    order = np.lexsort(listed, axis=1)[:, : shape[1]]
    return Neighbors._make(np.take_along_axis(part, order, axis=1) for part in listed)
