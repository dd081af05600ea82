"""Exact neighbours among the similar or the dissimilar rows, with no n x n array."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Indices, blocks, take_rows
from convexdml._base.deadline import current_deadline
from convexdml._base.stored import StoredRows, select_rows
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import LabelFilter, Neighbors, nearest
from convexdml._supervision.relation import Relation

# Distances that differ by less than this share may count as tied, so that the data's unit does
# not change the neighbours.
_TILT = 1e-9
# Small classes are searched together, since each search has a fixed cost.
_LEAST_ROWS_ON_HOST, _LEAST_ROWS_ON_DEVICE = 256, 8192


class NeighborSearch:
    """Searches rows among each other by squared Euclidean distance, on their own device.

    In the set-up of a fit that has run out of time, it raises `OutOfTimeError`.
    """

    def __init__(self, rows: Data, relation: Relation, backend: Backend | None = None) -> None:
        self._backend, self._relation = backend or Backend.of(rows), relation
        self._deadline = current_deadline()
        # CuPy makes an array on the current device, whatever device it is asked for.
        with self._backend.session():
            self._gallery = Gallery(rows, backend=self._backend)

    def nearest(self, count: int, *, similar: bool) -> Neighbors:
        """Return each row's `count` nearest other rows of that kind, and their distances."""
        n_rows, backend = len(self._relation), self._backend
        found = Neighbors(np.zeros((n_rows, count), np.int64), np.empty((n_rows, count)))
        with backend.session():
            for part in self._whole_classes() if similar else [np.arange(n_rows)]:
                gallery = self._gallery
                if len(part) < n_rows:
                    # A subset of the rows uses the compiled loop whenever the full set would.
                    least = backend.least_compiled * (len(part) / n_rows) ** 2
                    gallery = Gallery(
                        self._take(part), backend=replace(backend, least_compiled=least)
                    )
                places, found.distances[part] = nearest(
                    gallery,
                    gallery.rows,
                    count,
                    own=np.arange(len(part)),
                    labels=self._filter(part, part, similar=similar),
                    tilt=_TILT,
                    deadline=self._deadline,
                )
                found.rows[part] = part[places]
        return found

    def at_ranks(self, anchors: Indices, near: Indices, far: Indices) -> tuple[Indices, Indices]:
        """Return the similar rows at the ranks `near`, and the dissimilar ones at the ranks `far`.

        Each has a row of ranks for each anchor, and rank 0 is the nearest. This is for the host.
        """
        near, far = near.copy(), far.copy()
        for chunk, block in self._blocks(anchors):
            # Single precision makes ties exact, so that the data's unit does not break them.
            block = np.maximum(block, 0, dtype=np.float32)
            block[np.arange(len(block)), anchors[chunk]] = np.inf
            related = self._relation.related(anchors[chunk], slice(None))
            near[chunk] = _columns_at(near[chunk], np.where(related, block, np.inf))
            far[chunk] = _columns_at(far[chunk], np.where(related, np.inf, block))
        return near, far

    def dissimilar_blocks(self, anchors: Indices) -> Iterator[tuple[Indices, Array]]:
        """Yield some of `anchors` with their distances to all rows, infinite for similar rows."""
        xp, rows = self._backend.xp, np.arange(len(self._relation))
        labels, columns = self._filter(anchors, rows, similar=False), self._backend.upload(rows)
        own = self._backend.upload(anchors)[:, None]
        for chunk, block in self._blocks(anchors):
            is_similar = labels.rejects(chunk, slice(None)) | (own[chunk, :] == columns)
            yield anchors[chunk], xp.where(is_similar, xp.inf, block)

    def _blocks(self, anchors: Indices) -> Iterator[tuple[slice, Array]]:
        for chunk in blocks(len(anchors), self._gallery.block_entries // len(self._gallery)):
            self._deadline.check()
            yield chunk, self._gallery.distances(self._take(anchors[chunk]))

    def _take(self, positions: Indices) -> Data:
        rows = self._gallery.rows
        if isinstance(rows, StoredRows):
            return select_rows(rows, positions)
        return take_rows(rows, self._backend.upload(positions))

    def _filter(self, queries: Indices, rows: Indices, *, similar: bool) -> LabelFilter:
        relation, upload = self._relation, self._backend.upload
        are_sets = relation.label_sets is not None
        ends = relation.groups[queries], relation.groups[rows]
        of_queries, of_rows = (
            upload((relation.label_bits[end] if are_sets else end[:, None]).astype(np.int64))
            for end in ends
        )
        return LabelFilter(of_queries, of_rows, are_sets, similar)

    def _whole_classes(self) -> list[Indices]:
        """Cut the rows into parts, each in ascending order, that share no label."""
        groups = self._relation.groups
        if self._relation.label_sets is not None:
            return [np.arange(len(groups))]
        least = _LEAST_ROWS_ON_HOST if self._backend.is_host else _LEAST_ROWS_ON_DEVICE
        sizes = np.bincount(groups)
        parts = ((np.cumsum(sizes) - sizes) // least)[groups]
        order = np.argsort(parts, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(parts[order])) + 1)


def _columns_at(ranks: Indices, distances: Array) -> Indices:
    """Return the columns that have the given ranks in each row of float32 distances."""
    # The bits of a positive number sort as it does, and the column below them breaks its ties.
    keys = distances.view(np.int32).astype(np.int64)
    keys <<= 32
    keys |= np.arange(keys.shape[1])
    last = int(ranks.max())
    keys.partition(last, axis=1)
    chosen = np.take_along_axis(np.sort(keys[:, : last + 1], axis=1), ranks, axis=1)
    return np.asarray(chosen & (2**32 - 1))
