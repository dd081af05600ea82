"""Drawing triplets from labels without listing them."""

from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Data, Floats, Indices
from convexdml._supervision.bits import select_bits
from convexdml._supervision.neighbors import NeighborSearch
from convexdml._supervision.pair_sets import RowGroups
from convexdml._supervision.relation import Relation


def draw_triplets(
    relation: Relation, shares: Floats, count: int, rng: np.random.Generator
) -> Indices:
    """Draw anchors in proportion to `shares`, each with a uniform similar and dissimilar row."""
    anchors = np.sort(rng.choice(len(relation), size=count, p=shares))
    near_ranks = rng.integers(relation.n_related[anchors])
    far_ranks = rng.integers(relation.n_unrelated[anchors])
    if relation.label_sets is None:
        classes, own = RowGroups.from_codes(relation.groups), relation.groups[anchors]
        order, starts, sizes = classes.rows, classes.starts[own], classes.sizes[own]
        # Ranks step over the anchor itself, and over the anchor's class.
        near = starts + near_ranks
        near = order[near + (near >= np.argsort(order)[anchors])]
        far = order[far_ranks + sizes * (far_ranks >= starts)]
        return np.column_stack([anchors, near, far])
    near, far = np.empty_like(anchors), np.empty_like(anchors)
    groups, places = np.unique(relation.groups[anchors], return_inverse=True)
    for block, similar in relation.similar_rows(groups):
        chosen = np.flatnonzero((block.start <= places) & (places < block.stop))
        rows, ranks = places[chosen] - block.start, near_ranks[chosen]
        here, following = select_bits(similar, rows, np.stack([ranks, ranks + 1]))
        near[chosen] = np.where(here < anchors[chosen], here, following)
        far[chosen] = select_bits(~similar, rows, far_ranks[chosen])
    return np.column_stack([anchors, near, far])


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

    The target's rank is uniform. The impostor's is log-uniform: near impostors decide a k-NN vote,
    and a few far ones keep the metric from moving those closer.
    """
    shape = len(anchors), per_anchor
    n_targets = np.minimum(relation.n_related[anchors], reach.n_targets)[:, None]
    n_impostors = np.minimum(relation.n_unrelated[anchors], reach.n_impostors)[:, None]
    near = rng.integers(n_targets, size=shape)
    far = np.minimum((n_impostors + 1) ** rng.random(shape), n_impostors).astype(np.int64) - 1
    near, far = NeighborSearch(rows, relation).at_ranks(anchors, near, far)
    return np.column_stack([np.repeat(anchors, per_anchor), near.ravel(), far.ravel()])
