"""Estimators that learn from triplets, which they find or draw from the labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from convexdml import objectives
from convexdml._backend import Data, Floats, Indices, is_sparse
from convexdml._impostors import Impostors
from convexdml._pair_distances import squared_distances
from convexdml._problem import Problem
from convexdml._relation import Relation
from convexdml._triplet_sampling import draw_triplets
from convexdml._validation import check_choice, check_count
from convexdml.comparisons import Triplets
from convexdml.estimators._base import parameters
from convexdml.estimators._convex import ConvexEstimator, RegularizedEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._fitting import LabelEstimator
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._scaling import feature_scales, unit_factor
from convexdml.estimators._targets import distinct_rows, is_balanced

_PAIRS_FOR_SCALE = 4096
# With many rows, the nearest few impostors say as much as twenty do with few.
_MOST_TRIPLETS = 300_000
_LEAST_IMPOSTORS, _MOST_IMPOSTORS = 5, 20


@parameters
class _RelationEstimator(LabelEstimator, ConvexEstimator):
    def _row_weights(self, y: Any) -> Floats | None:
        balanced = is_balanced(self.class_weight)
        return Relation.from_labels(y).balancing_weights() if balanced else None


@shared_docs
@parameters
class LMNN(_RelationEstimator, RegularizedEstimator):
    """Large-margin nearest neighbours, for k-NN classification.

    It solves `objectives.lmnn` with a regulariser, whose weight is for each target pair. Copies
    of a row with the same label count once, so that they do not become each other's targets.

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of same-class neighbours that each row should have nearest.
    push_weight : float, default=0.5
        The share of the loss that goes to pushing impostors out.
    n_impostors : int, "auto" or None, default="auto"
        How many of each row's nearest other-class rows can be impostors. "auto" is 20, or as few
        as 5 to stay within 300,000 triplets. None is all of them, as in the paper, at a cost
        in time that grows with n^2.
    $regularizer
    $labels
    $scaling
    $solving

    Attributes
    ----------
    $attributes
    """

    n_neighbors: int = 3
    push_weight: float = 0.5
    n_impostors: int | str | None = "auto"

    _auto_weight = 1e-2

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        groups = Relation.from_labels(y).groups
        distinct = distinct_rows(X, groups)
        # If copies are the only similar rows there are, they have to stay.
        if len(distinct) < len(groups) and np.bincount(groups[distinct]).max() > 1:
            X, y = X[distinct], y[distinct]
        scales = feature_scales(X, self.scale)
        rows = scale_features(X, scales)
        problem = objectives.lmnn(
            rows if is_sparse(rows) else self._backend.upload(rows),
            y,
            n_neighbors=self.n_neighbors,
            push_weight=self.push_weight,
            n_impostors=self._count_impostors(len(y)),
            sample_weight=self._row_weights(y),
        )
        # The margin is to matter among neighbours, so the nearest impostors set the unit.
        factor = 1.0
        if self.scale is not None:
            factor = unit_factor(rows, _unit_pairs(problem, rows), self._rest_value())
        regularizer = self._make_regularizer(len(problem.terms[0].comparisons))
        problem = replace(problem, X=factor * problem.X, regularizer=regularizer)
        self._solve(problem, factor * scales, rng)

    def _count_impostors(self, n_rows: int) -> int | None:
        if not isinstance(self.n_impostors, str):
            return self.n_impostors
        check_choice(self.n_impostors, "n_impostors", ("auto",))
        n_targets = n_rows * check_count(self.n_neighbors, "n_neighbors")
        return min(max(_MOST_TRIPLETS // n_targets, _LEAST_IMPOSTORS), _MOST_IMPOSTORS)


@shared_docs
@parameters
class MLR(_RelationEstimator):
    """Metric learning to rank, for retrieval: `objectives.mlr` on a sample of triplets.

    Parameters
    ----------
    C : float, default=1000
        The weight of the mean loss, beside the trace.
    n_triplets : int or None, default=50000
        How many triplets to draw. If there are fewer, or with None, all are used.
    $labels
    $scaling
    $solving

    Attributes
    ----------
    $attributes
    """

    C: float = 1000.0
    n_triplets: int | None = 50_000

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        relation, weights = Relation.from_labels(y), self._row_weights(y)
        # The unit is a property of the data, so it must not change with the seed.
        sample = draw_triplets(
            relation, relation.anchor_shares(), _PAIRS_FOR_SCALE, np.random.default_rng(0)
        )
        rows, scales = self._scale(X, sample[:, [0, 2]], self._rest_value())
        problem = objectives.mlr(
            rows, y, C=self.C, n_triplets=self.n_triplets, sample_weight=weights, random_state=rng
        )
        self._solve(problem, scales, rng)

    def _advice(self, factor: float) -> str:
        return f"C={self.C:g} is too small. The smallest useful C is {self.C / factor:.4g}."


def _unit_pairs(problem: Problem, rows: Data) -> Indices:
    """Return each anchor of an LMNN problem with each of its nearest impostors."""
    triplets = problem.terms[-1].comparisons
    if isinstance(triplets, Impostors):
        triplets, _ = triplets.triplets(triplets.nearest_positions(problem.X, _MOST_IMPOSTORS))
    assert isinstance(triplets, Triplets)
    pairs = triplets.indices[:, [0, 2]]
    # If all are copies of their anchors, only the targets are left to give a unit.
    step = 1 + len(pairs) // _PAIRS_FOR_SCALE
    is_apart = any(squared_distances(rows, part).any() for part in (pairs[::step], pairs))
    return pairs if is_apart else triplets.indices[:, :2]
