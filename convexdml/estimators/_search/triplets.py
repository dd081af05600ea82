"""Drawing triplets by how near their rows are to the anchor, with no n x n array."""

from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from convexdml._base.backend import Data, Floats, Indices, blocks, is_sparse
from convexdml._supervision.relation import Relation

_DISTANCES_AT_A_TIME = 2**21


class Reach(NamedTuple):
    """How many of an anchor's nearest similar and dissimilar rows its triplets may use."""

    n_targets: int
    n_impostors: int


def draw_near_triplets(
    rows: Data,
    relation: Relation,
    anchors: Indices,
    per_anchor: int,
    reach: Reach,
    rng: np.random.Generator,
) -> Indices:
    """Return `per_anchor` triplets for each anchor, which must have rows of both kinds.

    The target's rank is uniform. The impostor's is log-uniform: the nearest decide a vote, and the
    few far ones keep the metric from drawing them in.
    """
    shape = len(anchors), per_anchor
    n_targets = np.minimum(relation.n_related[anchors], reach.n_targets)[:, None]
    n_impostors = np.minimum(relation.n_unrelated[anchors], reach.n_impostors)[:, None]
    near = rng.integers(n_targets, size=shape)
    far = np.minimum((n_impostors + 1) ** rng.random(shape), n_impostors).astype(np.int64) - 1
    if not is_sparse(rows):
        rows = rows - rows.mean(axis=0)
    everyone = np.arange(len(relation))
    for block in blocks(len(anchors), max(_DISTANCES_AT_A_TIME // len(everyone), 1)):
        some = anchors[block]
        # Single precision makes ties exact, so that the data's unit does not break them.
        distances = euclidean_distances(rows[some], rows, squared=True).astype(np.float32)
        distances[np.arange(len(some)), some] = np.inf
        related = relation.related(some, everyone)
        near[block] = _columns_at(near[block], np.where(related, distances, np.inf))
        far[block] = _columns_at(far[block], np.where(related, np.inf, distances))
    return np.column_stack([np.repeat(anchors, per_anchor), near.ravel(), far.ravel()])


def _columns_at(ranks: Indices, distances: Floats) -> Indices:
    """Return the columns that have the given ranks in each row, where rank 0 is the nearest."""
    last = int(ranks.max())
    nearest = np.argpartition(distances, last, axis=1)[:, : last + 1]
    order = np.take_along_axis(distances, nearest, axis=1).argsort(axis=1)
    return np.take_along_axis(nearest, np.take_along_axis(order, ranks, axis=1), axis=1)
