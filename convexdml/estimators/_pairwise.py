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
from convexdml.estimators._labels import LabelEstimator
from convexdml.estimators._on_cluster import declare_on_cluster
from convexdml.estimators._scaling import scaled_rows
from convexdml.estimators._shard_drawing import PairDrawing
from convexdml.estimators._targets import is_balanced
from convexdml.sampling import sample_pairs


@parameters
class PairEstimator(LabelEstimator):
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


def fit_pairs(
    learner: PairEstimator, X: Data, pairs: Indices, signs: Indices, rng: np.random.Generator
) -> None:
    """Fit the learner to given pairs of rows, which are similar where their sign is positive."""
    learner._fit_pairs(X, pairs[signs > 0], pairs[signs < 0], rng)


@parameters
class ConvexPairEstimator(PairEstimator, ConvexEstimator):
    """Declares a problem on the scaled rows and the pairs."""

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        rows, scales = scaled_rows(X, self.scale, dissimilar, self._rest_value())
        self._solve(self._declare(rows, similar, dissimilar), scales, rng)

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        raise NotImplementedError


@shared_docs
@parameters
class MDML(ConvexPairEstimator, RegularizedEstimator):
    """Mahalanobis distance metric learning with an orthogonality-promoting regulariser.

    It solves `objectives.mdml` on pairs drawn from the labels. Pairs from all over the data suit
    retrieval; for k-NN, `LMNN` usually does better. On a Dask collection, the two rows of a pair
    are from one shard.

    Parameters
    ----------
    margin : float, default=1
        The squared distance that dissimilar pairs should reach, in the scaled units.
    """

    margin: float = 1.0

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        regularizer = self._make_regularizer()
        return objectives.mdml(X, similar, dissimilar, regularizer=regularizer, margin=self.margin)

    def _fit_cluster(self, X: Any, y: Any, rng: np.random.Generator) -> None:
        pair = np.array([[0, 1]])
        template = self._declare(np.eye(2), pair, pair)
        n_pairs = check_count(self.n_pairs, "n_pairs")
        drawing = PairDrawing(template.terms, n_pairs, is_balanced(self.class_weight))
        self._solve(*declare_on_cluster(self, X, y, drawing, template.regularizer, rng), rng)


@shared_docs
@parameters
class ITML(ConvexPairEstimator):
    """Information-theoretic metric learning: stay near the Euclidean metric, in LogDet.

    It solves `objectives.itml` on pairs drawn from the labels.

    Parameters
    ----------
    gamma : float, default=1
        The weight of each pair's slack.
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
    threshold : float, default=2
        The squared distance, in the scaled units, at which a pair is as likely similar as not.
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
    """

    C: float = 1000.0

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        return objectives.online_reg(X, similar, dissimilar, C=self.C)
