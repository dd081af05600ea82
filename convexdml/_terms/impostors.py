"""LMNN's triplets over all impostors, which are too many to list.

The triplet of the target pair p and the row l has the position ``p n + l``. Nearly all have no
loss and a multiplier of zero, so solvers and checks work on the few that are listed, and a scan
over all pairs of rows accounts for the others.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Array, Backend, Floats, Indices, blocks, to_host
from convexdml._base.fingerprint import StoredForm, stored_form
from convexdml._base.linalg import positive_part
from convexdml._base.memory import require_memory
from convexdml._supervision.neighbors import NeighborSearch
from convexdml._supervision.relation import Relation
from convexdml.comparisons import Comparisons, Distances, Triplets
from convexdml.comparisons._base import Operator

_FIRST_DEPTH = 16
# A triplet this near its margin is listed before it crosses, which saves a round.
_REACH = 1.15


class Scan(NamedTuple):
    """Each target pair's weighted hinges, and the positions of those near or past the margin."""

    by_target: Floats
    near: Indices
    is_violated: Any
    is_complete: bool

    @property
    def total(self) -> float:
        return float(self.by_target.sum())


class Impostors(Comparisons):
    """``d(i, j) - d(i, l)`` for each target pair (i, j) and each row l that is dissimilar to i."""

    def __init__(self, targets: Indices, shares: Floats, relation: Relation) -> None:
        self.targets, self.shares, self.relation = targets, shares, relation
        self._anchors = targets[:, 0]

    def __len__(self) -> int:
        return int(self.relation.n_unrelated[self._anchors].sum())

    def _stored_form(self) -> StoredForm:
        anchors = self.targets[:, 0]
        return stored_form("Impostors", self, "targets", "shares", "relation", _anchors=anchors)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the sparse matrix of multipliers."""
        return len(self.targets), len(self.relation)

    def triplets(self, positions: Indices) -> tuple[Triplets, Floats]:
        """Return the triplets at `positions`, and each one's share of the term's weight."""
        pairs, impostors = np.divmod(positions, len(self.relation))
        return Triplets(np.column_stack([self.targets[pairs], impostors])), self.shares[pairs]

    def all_positions(self) -> Indices:
        require_memory(8 * math.prod(self.shape), "Listing all triplets", "solve() needs no list.")
        return np.flatnonzero(~self.relation.related(self._anchors, np.arange(len(self.relation))))

    def one_position(self) -> Indices:
        """Return some triplet, for a list that may not be empty."""
        pair, rows = np.argmax(self.relation.n_unrelated[self._anchors]), len(self.relation)
        related = self.relation.related(self._anchors[[pair]], np.arange(rows))
        return np.array([pair * rows + np.argmin(related)])

    def nearest_positions(self, rows: Any, depth: int) -> Indices:
        """Return the triplets of each anchor's `depth` nearest dissimilar rows."""
        impostors, distances = NeighborSearch(rows, self.relation).nearest(depth, similar=False)
        return self._positions(impostors, np.isfinite(distances[self._anchors]))

    def scan(
        self,
        embedding: Array,
        margin: float,
        depth: int = _FIRST_DEPTH,
        backend: Backend | None = None,
    ) -> Scan:
        """Sum all hinges, and find the near triplets among each anchor's `depth` nearest rows."""
        backend, n_rows = backend or Backend.of(embedding), len(self.relation)
        if embedding.shape[1] == 0:
            nothing = np.zeros(0, dtype=np.int64)
            hinges = margin * self.shares * self.relation.n_unrelated[self._anchors]
            return Scan(hinges, nothing, nothing > 0, is_complete=False)
        radii = margin + to_host(
            Distances(self.targets).operator_on(backend, n_rows).measure(embedding)
        )
        search = NeighborSearch(embedding, self.relation, backend)
        impostors, distances = search.nearest(min(depth, n_rows), similar=False)
        distances = distances[self._anchors]
        hinges = positive_part(radii[:, None] - distances)
        totals = hinges.sum(axis=1)
        # Where even the last of them is inside the radius, there may be more.
        crowded = np.flatnonzero(hinges[:, -1] > 0)
        for anchors, block in search.dissimilar_blocks(np.unique(self._anchors[crowded])):
            pairs = crowded[np.isin(self._anchors[crowded], anchors)]
            places = np.searchsorted(anchors, self._anchors[pairs])
            rows = backend.xp.take(block, backend.upload(places), axis=0)
            inside = positive_part(backend.upload(radii[pairs])[:, None] - rows)
            totals[pairs] = to_host(backend.xp.sum(inside, axis=1))
        is_near = distances < _REACH * radii[:, None]
        near = self._positions(impostors, is_near)
        return Scan(self.shares * totals, near, hinges[is_near] > 0, len(crowded) == 0)

    def gradient_at_zero(self, X: Floats) -> Floats:
        """Return the sum over all triplets of their share times their gradient in M."""
        n_rows = len(self.relation)
        near = X[self._anchors] - X[self.targets[:, 1]]
        gradient: Floats = (
            near.T * (self.shares * self.relation.n_unrelated[self._anchors])
        ) @ near
        anchor_shares, rows = np.bincount(self._anchors, self.shares, n_rows), np.arange(n_rows)
        column_sums = np.zeros(n_rows)
        for block in blocks(n_rows, Backend().memory_block // n_rows):
            weights = anchor_shares[block, None] * ~self.relation.related(rows[block], rows)
            across = X[block].T @ (weights @ X)
            gradient += across + across.T - (X[block].T * weights.sum(axis=1)) @ X[block]
            column_sums += weights.sum(axis=0)
        gradient -= (X.T * column_sums) @ X
        return gradient

    def _positions(self, impostors: Indices, chosen: Any) -> Indices:
        pairs, places = np.nonzero(chosen)
        positions: Indices = pairs * len(self.relation) + impostors[self._anchors[pairs], places]
        return positions

    def total_share(self) -> float:
        return float(self.shares @ self.relation.n_unrelated[self._anchors])

    def check_n_rows(self, n_rows: int) -> None:
        if n_rows != len(self.relation):
            raise ValueError(f"The impostors are of {len(self.relation)} rows, but X has {n_rows}.")

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        raise ValueError("LMNN's impostor term works only as the last term of a problem.")
