"""The convex problems that `MetricLearnerCV` chooses among.

All are a mean hinge on triplets, a pull on their similar pairs, and CVND. They differ in how near
to its anchor the rows of a triplet are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from convexdml._backend import Data, Floats, Indices
from convexdml._metric import Metric
from convexdml._problem import Problem
from convexdml._relation import Relation
from convexdml._result import Result
from convexdml._term import Term
from convexdml._triplet_sampling import draw_triplets
from convexdml.comparisons import Distances, Triplets
from convexdml.estimators._cv_triplets import Reach, draw_near_triplets
from convexdml.estimators._mapping import Mapping, scale_features
from convexdml.estimators._scaling import feature_scales, unit_factor
from convexdml.losses import Hinge, Linear
from convexdml.regularizers import CVND
from convexdml.solvers import solve


class Objective(NamedTuple):
    """Which triplets to draw (with no reach, any), and the weight of the pull."""

    reach: Reach | None
    pull_weight: float


OBJECTIVES = {
    "nearest": Objective(Reach(n_targets=5, n_impostors=100), pull_weight=0.2),
    "neighborhood": Objective(Reach(n_targets=20, n_impostors=1000), pull_weight=0.1),
    "ranking": Objective(None, pull_weight=0.1),
}

# At rest, dissimilar rows are four margins apart in mean squared distance.
_DISSIMILAR_DISTANCE = 2.0
_PAIRS_FOR_SCALE = 4096
_TRIPLETS_PER_ANCHOR = 40
_MOST_ANCHORS = 8000
_PILOT_WEIGHT = 1e-2
_ROUGH_TOL = 3e-2
_ROUGH_MAX_ITER = 300


@dataclass(frozen=True)
class Declarer:
    """Declares an objective on labelled rows, the same way in a fold and in the final fit."""

    balanced: bool
    device: Any
    seed: int

    def declare(self, rows: Data, relation: Relation, name: str) -> tuple[Problem, float]:
        """Return the problem, at the pilot's weight, and the factor that its rows were given."""
        objective, regularizer = OBJECTIVES[name], CVND(_PILOT_WEIGHT)
        rng = np.random.default_rng(self.seed)
        shares = (relation.n_related * relation.n_unrelated > 0).astype(np.float64)
        far_pairs = draw_triplets(relation, shares / shares.sum(), _PAIRS_FOR_SCALE, rng)[:, [0, 2]]
        factor = _DISSIMILAR_DISTANCE * unit_factor(rows, far_pairs, regularizer.rest_value)
        rows = rows * factor
        if self.balanced:
            shares *= relation.balancing_weights()
        terms = _draw_terms(rows, relation, shares, objective, rng)
        problem = Problem(rows, terms, regularizer=regularizer)
        if objective.reach is None:
            return problem, factor
        # Neighbours under a first answer are better ones than the Euclidean.
        pilot = self._solve_roughly(problem, None).metric
        # The rows differ only inside the basis, so wide ones need not be mapped in full.
        embedding = pilot._basis.project(rows) * np.sqrt(pilot.eigenvalues)
        if embedding.shape[1]:
            terms = _draw_terms(embedding, relation, shares, objective, rng)
        return replace(problem, terms=terms), factor

    def path(self, problem: Problem, weights: Sequence[float]) -> Iterator[Result]:
        """Yield a rough answer for each weight, each started from the one before."""
        result = None
        for weight in weights:
            result = self._solve_roughly(with_weight(problem, weight), result)
            yield result

    def _solve_roughly(self, problem: Problem, start: Result | None) -> Result:
        return solve(
            problem, tol=_ROUGH_TOL, max_iter=_ROUGH_MAX_ITER, device=self.device, warm_start=start
        )


def with_weight(problem: Problem, weight: float) -> Problem:
    """Return the problem with another weight on its regulariser."""
    return replace(problem, regularizer=CVND(weight))


def useful_scalings(X: Data) -> tuple[str, ...]:
    """Return the scalings that are worth a path."""
    scales = feature_scales(X, "features")
    is_standardized = np.ptp(scales) < 0.01 * scales.max()
    # In counts of terms, standardising would let the rarest ones dominate.
    is_like_text = X.shape[1] > 1000 and (X != 0).sum() < 0.05 * X.shape[0] * X.shape[1]
    return ("global",) if is_standardized or is_like_text else ("global", "features")


def euclidean_mapping(X: Data, scales: Floats, n_components: int | None) -> Mapping:
    """Return the Euclidean metric of the scaled rows, or that of their principal components."""
    identity = Mapping.of(scales, Metric(np.zeros((X.shape[1], 0)), [], 1.0))
    if n_components is None:
        return identity
    return identity.truncate(scale_features(X, scales), n_components, center=True)


def _draw_terms(
    rows: Data, relation: Relation, shares: Floats, objective: Objective, rng: np.random.Generator
) -> list[Term]:
    anchors = np.flatnonzero(shares)
    shares = shares / shares.sum()
    if len(anchors) > _MOST_ANCHORS:
        anchors, counts = np.unique(
            rng.choice(len(shares), _MOST_ANCHORS, p=shares), return_counts=True
        )
        anchor_shares = counts / _MOST_ANCHORS
    else:
        anchor_shares = shares[anchors]
    # Few rows can afford more triplets each, which takes the luck of the draw out.
    per_anchor = int(np.clip(10_000 // len(anchors), _TRIPLETS_PER_ANCHOR, 200))
    if objective.reach is None:
        triplets = draw_triplets(relation, shares, per_anchor * len(anchors), rng)
        weights = np.full(len(triplets), 1 / len(triplets))
    else:
        triplets = draw_near_triplets(rows, relation, anchors, per_anchor, objective.reach, rng)
        weights = np.repeat(anchor_shares / per_anchor, per_anchor)
    pairs, pair_weights = _merge_repeats(triplets[:, :2], weights)
    triplets, weights = _merge_repeats(triplets, weights)
    return [
        Term(Distances(pairs), Linear(), weight=objective.pull_weight * pair_weights),
        Term(Triplets(triplets), Hinge(), weight=weights, offset=1.0),
    ]


def _merge_repeats(tuples: Indices, weights: Floats) -> tuple[Indices, Floats]:
    order = np.lexsort(tuples.T[::-1])
    tuples = tuples[order]
    firsts = np.flatnonzero(np.diff(tuples, axis=0, prepend=-1).any(axis=1))
    return tuples[firsts], np.add.reduceat(weights[order], firsts)
