"""Drawing triplets from labels without listing them."""

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._base.bits import select_bits
from convexdml._supervision.relation import Relation


def draw_triplets(
    relation: Relation, shares: Floats, count: int, rng: np.random.Generator
) -> Indices:
    """Draw anchors in proportion to `shares`, each with a uniform similar and dissimilar row."""
    anchors = np.sort(rng.choice(len(relation), size=count, p=shares))
    near_ranks = rng.integers(relation.n_related[anchors])
    far_ranks = rng.integers(relation.n_unrelated[anchors])
    if relation.label_sets is None:
        order = np.argsort(relation.groups, kind="stable")
        sizes = np.bincount(relation.groups)
        starts, sizes = (
            part[relation.groups[anchors]] for part in (np.cumsum(sizes) - sizes, sizes)
        )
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
