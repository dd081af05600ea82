"""Drawing triplets from labels without listing them."""

import numpy as np

from convexdml._backend import Floats, Indices
from convexdml._relation import Relation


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
    near, far, rows = np.empty_like(anchors), np.empty_like(anchors), np.arange(len(relation))
    for group in np.unique(relation.groups[anchors]):
        chosen = np.flatnonzero(relation.groups[anchors] == group)
        related = relation.related(anchors[chosen[:1]], rows)[0]
        kin, ranks = rows[related], near_ranks[chosen]
        near[chosen] = kin[ranks + (ranks >= np.searchsorted(kin, anchors[chosen]))]
        far[chosen] = rows[~related][far_ranks[chosen]]
    return np.column_stack([anchors, near, far])
