"""Estimators that learn from similar and dissimilar pairs."""

from typing import Any

import numpy as np

from convexdml import objectives
from convexdml._base.backend import Data, Indices
from convexdml._base.validation import check_count, frozen
from convexdml._problem.problem import Problem
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml.estimators._base import parameters
from convexdml.estimators._convex import ConvexEstimator, RegularizedEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._fitting import LabelEstimator, ScalingEstimator
from convexdml.estimators._on_cluster import ClusterEstimator, Dealt
from convexdml.estimators._shard_drawing import PairDrawing
from convexdml.estimators._targets import is_balanced
from convexdml.sampling import sample_pairs


@parameters
class PairEstimator(LabelEstimator, ScalingEstimator):
    """Draws pairs from the labels. `PairClassifier` hands over the user's pairs instead."""

    n_pairs: int = 20_000

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        n_pairs = check_count(self.n_pairs, "n_pairs")
        balanced = is_balanced(self.class_weight)
        if balanced and y.ndim == 2:
            # Label sets have no classes to draw from, so the first row of a pair is weighted.
            relation = Relation.from_labels(y)
            shares = relation.anchor_shares(relation.balancing_weights())
            triplets = draw_triplets(relation, shares, n_pairs, rng)
            pairs = triplets[:, [0, 1]], triplets[:, [0, 2]]
        else:
            pairs = sample_pairs(y, n_pairs, n_pairs, balanced=balanced, random_state=rng)
        self._fit_pairs(X, frozen(pairs[0]), frozen(pairs[1]), rng)

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        raise NotImplementedError


@parameters
class ConvexPairEstimator(PairEstimator, ConvexEstimator):
    """Declares a problem on the scaled rows and the pairs."""

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        rows, scales = self._scale(X, dissimilar, self._rest_value())
        self._solve(self._declare(rows, similar, dissimilar), scales, rng)

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        raise NotImplementedError


@shared_docs
@parameters
class MDML(ConvexPairEstimator, ClusterEstimator):
    """Mahalanobis distance metric learning with an orthogonality-promoting regulariser.

    It solves `objectives.mdml` on pairs drawn from the labels. Pairs from all over the data suit
    retrieval; for k-NN, `LMNN` usually does better. On a Dask collection, the two rows of a pair
    are from one shard.

    Parameters
    ----------
    $regularizer
    margin : float, default=1
        The squared distance that dissimilar pairs should reach, in the scaled units.
    $pairs
    $labels
    $scaling
    $solving

    Attributes
    ----------
    $attributes
    """

    margin: float = 1.0

    _has_mean_terms = True

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        regularizer = self._make_regularizer()
        return objectives.mdml(X, similar, dissimilar, regularizer=regularizer, margin=self.margin)

    def _check_cluster_options(self) -> None:
        super()._check_cluster_options()
        # Making the drawing checks its options.
        self._pair_drawing()

    def _draw_on_cluster(self, dealt: Dealt, rng: np.random.Generator) -> list[Any]:
        return self._pair_drawing().on(dealt, rng)

    def _pair_drawing(self) -> PairDrawing:
        pair = np.array([[0, 1]])
        terms = self._declare(np.eye(2), pair, pair).terms
        n_pairs = check_count(self.n_pairs, "n_pairs")
        return PairDrawing(terms, n_pairs, is_balanced(self.class_weight))


@shared_docs
@parameters
class ITML(ConvexPairEstimator):
    """Information-theoretic metric learning: stay near the Euclidean metric, in LogDet.

    It solves `objectives.itml` on pairs drawn from the labels.

    Parameters
    ----------
    gamma : float, default=1
        The weight of each pair's slack.
    $pairs
    $labels
    $scaling
    $solving

    Attributes
    ----------
    $attributes
    """

    gamma: float = 1.0
    n_pairs: int = 2_000

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        return objectives.itml(X, similar, dissimilar, gamma=self.gamma)


@shared_docs
@parameters
class LDML(ConvexPairEstimator, RegularizedEstimator):
    """Logistic discriminant metric learning: the likelihood of the pairs' labels.

    It solves `objectives.ldml` on pairs drawn from the labels.

    Parameters
    ----------
    $regularizer
    threshold : float, default=2
        The squared distance, in the scaled units, at which a pair is as likely similar as not.
    $pairs
    $labels
    $scaling
    $solving

    Attributes
    ----------
    $attributes
    """

    threshold: float = 2.0

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        regularizer = self._make_regularizer(len(similar) + len(dissimilar))
        return objectives.ldml(
            X, similar, dissimilar, threshold=self.threshold, regularizer=regularizer
        )


@shared_docs
@parameters
class MMC(ConvexPairEstimator, RegularizedEstimator):
    """Mahalanobis metric learning for clustering: shrink similar pairs at a fixed spread.

    It solves `objectives.mmc` on pairs drawn from the labels, holding the dissimilar pairs at a
    mean distance of one. With ``scale=None`` their sum is one, as in the paper.

    Parameters
    ----------
    $regularizer
    $pairs
    $labels
    $scaling
    $solving

    Attributes
    ----------
    $attributes
    """

    n_pairs: int = 5_000

    _auto_weight = 1e-2

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        regularizer = self._make_regularizer(len(similar))
        spread = 1 if self.scale is None else len(dissimilar)
        return objectives.mmc(X, similar, dissimilar, regularizer=regularizer, spread=spread)


@shared_docs
@parameters
class OnlineReg(ConvexPairEstimator):
    """Regularised distance metric learning: a hinge on each pair, and the Frobenius norm.

    It solves `objectives.online_reg` on pairs drawn from the labels, all at once.

    Parameters
    ----------
    C : float, default=1000
        The weight of the mean loss.
    $pairs
    $labels
    $scaling
    $solving

    Attributes
    ----------
    $attributes
    """

    C: float = 1000.0

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        return objectives.online_reg(X, similar, dissimilar, C=self.C)
