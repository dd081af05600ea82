"""The candidates of `MetricLearnerCV` on triplets.

Both are `objectives.triplet_hinge` with CVND. They differ in how near to its anchor the rows of a
triplet are.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import laplacian

from convexdml import objectives
from convexdml._base.backend import Data, Floats, Indices, is_sparse, to_dense
from convexdml._base.linalg import eigh
from convexdml._base.span import find_span
from convexdml._problem.problem import Problem
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import Reach, draw_near_triplets, draw_triplets
from convexdml.estimators._scaling import mean_square, unit_factor
from convexdml.regularizers import CVND


class Objective(NamedTuple):
    """Which triplets to draw (with no reach, any), and the weight of the pull."""

    reach: Reach | None
    pull_weight: float


OBJECTIVES = {
    "nearest": Objective(Reach(n_targets=5, n_impostors=100), pull_weight=0.2),
    "ranking": Objective(None, pull_weight=0.1),
}

# Under the regulariser's own optimum, dissimilar rows are at a mean squared distance of 4 margins.
_DISSIMILAR_DISTANCE = 2.0
_PAIRS_FOR_SCALE = 4096
_WANTED_TRIPLETS = 10_000
_TRIPLETS_PER_ANCHOR = (40, 200)
_MOST_ANCHORS = 8000


def declare(
    rows: Data, relation: Relation, name: str, balanced: bool, rng: np.random.Generator
) -> tuple[Problem, float]:
    """Return the problem, to be given a regulariser, and the factor that its rows were given."""
    objective = OBJECTIVES[name]
    shares = relation.is_anchor.astype(np.float64)
    far_pairs = draw_triplets(relation, shares / shares.sum(), _PAIRS_FOR_SCALE, rng)[:, [0, 2]]
    factor = _DISSIMILAR_DISTANCE * unit_factor(mean_square(rows, far_pairs), CVND(1.0).rest_value)
    rows = rows * factor
    if balanced:
        shares *= relation.balancing_weights()
    triplets, weights = _draw(rows, relation, shares, objective.reach, rng)
    if objective.reach is not None:
        # Euclidean neighbours are often near by accident, so they are sought a second time.
        whitened = _whiten(rows, triplets[:, :2], weights)
        triplets, weights = _draw(whitened, relation, shares, objective.reach, rng)
    pull_weight = objective.pull_weight
    return objectives.triplet_hinge(
        rows, triplets, pull_weight=pull_weight, weights=weights
    ), factor


def _draw(
    rows: Data, relation: Relation, shares: Floats, reach: Reach | None, rng: np.random.Generator
) -> tuple[Indices, Floats]:
    """Return triplets, and weights of sum one that give each anchor its share."""
    anchors, shares = np.flatnonzero(shares), shares / shares.sum()
    anchor_shares = shares[anchors]
    if len(anchors) > _MOST_ANCHORS:
        drawn = rng.choice(len(shares), _MOST_ANCHORS, p=shares)
        anchors, counts = np.unique(drawn, return_counts=True)
        anchor_shares = counts / _MOST_ANCHORS
    # Few rows can afford more triplets each, which lowers the variance of the draw.
    per_anchor = int(np.clip(_WANTED_TRIPLETS // len(anchors), *_TRIPLETS_PER_ANCHOR))
    if reach is None:
        count = per_anchor * len(anchors)
        return draw_triplets(relation, shares, count, rng), np.full(count, 1 / count)
    triplets = draw_near_triplets(rows, relation, anchors, per_anchor, reach, rng)
    return triplets, np.repeat(anchor_shares / per_anchor, per_anchor)


def _whiten(rows: Data, pairs: Indices, weights: Floats) -> Data:
    """Shrink the directions in which the pairs differ more than in the average direction.

    A rough solve would serve as well, but its answer moves with rounding, and with it the
    triplets. A formula gives the same ones for sparse and dense rows, and in any unit.
    """
    n_rows = rows.shape[0]
    if n_rows < rows.shape[1] and (span := find_span(rows)) is not None:
        rows = span.coordinates
    if not is_sparse(rows):
        rows = rows - rows.mean(axis=0)
    graph = scipy.sparse.csr_array((weights, tuple(pairs.T)), shape=(n_rows, n_rows))
    values, vectors = eigh(to_dense(rows.T @ (laplacian(graph + graph.T).tocsr() @ rows)))
    # Dissimilar rows are about one apart, so a scatter this small is only rounding.
    if values.mean() < 1e-12 / len(values):
        return rows
    return rows @ (vectors / np.sqrt(1 + values / values.mean()))
