"""Estimators that learn from triplets, which they find or draw from the labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from convexdml import objectives
from convexdml._base.backend import Data, Floats
from convexdml._base.deadline import OutOfTimeError
from convexdml._base.stored import select_rows
from convexdml._base.validation import check_choice, check_count
from convexdml._problem.problem import Problem
from convexdml._supervision.copies import rows_without_copies
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml.estimators._base import parameters
from convexdml.estimators._convex import ConvexEstimator, RegularizedEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._labels import LabelEstimator
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._on_cluster import declare_on_cluster
from convexdml.estimators._scaling import (
    feature_scales,
    mean_square,
    nearest_impostor_pairs,
    scaled_rows,
    unit_factor,
)
from convexdml.estimators._shard_drawing import TripletDrawing
from convexdml.estimators._targets import is_balanced, row_weights

_PAIRS_FOR_SCALE = 4096
# With many rows, a few impostors for each row constrain the metric well enough.
_MOST_TRIPLETS = 300_000
_LEAST_IMPOSTORS, _MOST_IMPOSTORS = 5, 20


@shared_docs
@parameters
class LMNN(LabelEstimator, RegularizedEstimator):
    """Large-margin nearest neighbours, for k-NN classification.

    It solves `objectives.lmnn` with a regulariser, whose weight is for each target pair. Copies
    of a row with the same label count once, so that they do not become each other's targets.
    On a Dask collection, a row's targets and impostors are its nearest within its shard.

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
    """

    n_neighbors: int = 3
    push_weight: float = 0.5
    n_impostors: int | str | None = "auto"

    _auto_weight = 1e-2

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        distinct = rows_without_copies(X, Relation.from_labels(y).groups)
        if len(distinct) < len(y):
            X, y = select_rows(X, distinct), y[distinct]
        self._check_memory(X, self._count_triplets(Relation.from_labels(y)))
        try:
            self._solve(*self._declare(X, y), rng)
        except OutOfTimeError:
            self._give_up(X)

    def _count_triplets(self, relation: Relation) -> int:
        """Return how many triplets the solver starts with, at least."""
        depth = self._triplet_options(len(relation))["n_impostors"]
        depth = 1 if depth is None else min(check_count(depth, "n_impostors"), len(relation))
        n_targets = min(check_count(self.n_neighbors, "n_neighbors"), len(relation))
        targets = np.minimum(relation.n_related, n_targets)
        return int(targets @ np.minimum(relation.n_unrelated, depth))

    def _declare(self, X: Data, y: Any) -> tuple[Problem, Floats]:
        scales = feature_scales(X, self.scale)
        rows = scale_features(X, scales)
        problem = objectives.lmnn(
            self._backend.upload(rows) if isinstance(rows, np.ndarray) else rows,
            y,
            sample_weight=row_weights(y, self.class_weight),
            **self._triplet_options(len(y)),
        )
        # The margin is to matter among neighbours, so the nearest impostors set the unit.
        factor = 1.0
        if self.scale is not None:
            square = mean_square(rows, nearest_impostor_pairs(problem, rows))
            factor = unit_factor(square, self._rest_value())
        regularizer = self._make_regularizer(len(problem.terms[0].comparisons))
        return replace(problem, X=factor * problem.X, regularizer=regularizer), factor * scales

    def _fit_cluster(self, X: Any, y: Any, rng: np.random.Generator) -> None:
        if self.n_impostors is None:
            raise ValueError(
                "On a cluster the triplets are a fixed set: n_impostors cannot be None."
            )
        # Declaring a tiny problem checks the options before any rows are moved.
        objectives.lmnn(np.eye(3), [0, 0, 1], **self._triplet_options(3))
        drawing = TripletDrawing(self._triplet_options, is_balanced(self.class_weight), self.device)
        self._solve(*declare_on_cluster(self, X, y, drawing, self._make_regularizer(), rng), rng)

    def _triplet_options(self, n_rows: int) -> dict[str, Any]:
        count = self.n_impostors
        if isinstance(count, str):
            check_choice(count, "n_impostors", ("auto",))
            n_targets = n_rows * check_count(self.n_neighbors, "n_neighbors")
            count = min(max(_MOST_TRIPLETS // n_targets, _LEAST_IMPOSTORS), _MOST_IMPOSTORS)
        return {
            "n_neighbors": self.n_neighbors,
            "push_weight": self.push_weight,
            "n_impostors": count,
        }


@shared_docs
@parameters
class MLR(LabelEstimator, ConvexEstimator):
    """Metric learning to rank, for retrieval: `objectives.mlr` on a sample of triplets.

    Parameters
    ----------
    C : float, default=1000
        The weight of the mean loss, beside the trace.
    n_triplets : int or None, default=50000
        How many triplets to draw. If there are fewer, or with None, all are used.
    """

    C: float = 1000.0
    n_triplets: int | None = 50_000

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        relation, weights = Relation.from_labels(y), row_weights(y, self.class_weight)
        # Without a limit, `objectives.mlr` refuses to list too many, with its own advice.
        most = 0 if self.n_triplets is None else check_count(self.n_triplets, "n_triplets")
        total = (relation.n_related * relation.n_unrelated).sum(dtype=float)
        self._check_memory(X, int(min(most, total)))
        # The unit is a property of the data, so it must not change with the seed.
        sample = draw_triplets(
            relation, relation.anchor_shares(), _PAIRS_FOR_SCALE, np.random.default_rng(0)
        )
        rows, scales = scaled_rows(X, self.scale, sample[:, [0, 2]], self._rest_value())
        problem = objectives.mlr(
            rows, y, C=self.C, n_triplets=self.n_triplets, sample_weight=weights, random_state=rng
        )
        self._solve(problem, scales, rng)

    def _advice(self, factor: float) -> str:
        return f"C={self.C:g} is too small. The smallest useful C is {self.C / factor:.4g}."
