"""Estimators that learn from similar and dissimilar pairs."""

import math
from typing import Any, cast

import numpy as np

from convexdml import objectives
from convexdml._base.backend import Data, Indices
from convexdml._base.validation import check_choice, check_count, frozen
from convexdml._problem.problem import Problem
from convexdml._supervision.labels import encode_labels
from convexdml._supervision.pair_sets import RowGroups
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml.comparisons import Distances
from convexdml.constraints import Constraint, Diagonal
from convexdml.estimators._base import parameters
from convexdml.estimators._convex import ConvexEstimator, RegularizedEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._labels import LabelEstimator
from convexdml.estimators._on_cluster import declare_on_cluster
from convexdml.estimators._prior import scaled_prior
from convexdml.estimators._scaling import scaled_rows
from convexdml.estimators._shard_drawing import PairDrawing
from convexdml.estimators._targets import is_balanced
from convexdml.regularizers import LogDet, Regularizer
from convexdml.sampling import sample_pairs


@parameters
class PairEstimator(LabelEstimator):
    """Draws pairs from the labels. `PairClassifier` hands over the user's pairs instead."""

    n_pairs: int = 20_000

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        n_pairs = check_count(self.n_pairs, "n_pairs")
        balanced = is_balanced(self.class_weight)
        self._check_memory(X, n_pairs if balanced else min(n_pairs, _least_dissimilar_pairs(y)))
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


def _least_dissimilar_pairs(y: Any) -> int:
    # Counting those of label sets would take time in n^2.
    return RowGroups.from_codes(encode_labels(y)[1]).across().size if y.ndim == 1 else 0


def fit_pairs(
    learner: PairEstimator, X: Data, pairs: Indices, signs: Indices, rng: np.random.Generator
) -> None:
    """Fit the learner to given pairs of rows, which are similar where their sign is positive."""
    learner._check_memory(X, int(np.sum(signs < 0)))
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
    """Information-theoretic metric learning: stay near a prior metric, in LogDet.

    It solves `objectives.itml` on pairs drawn from the labels.

    Parameters
    ----------
    gamma : float, default=1
        The weight of each pair's slack.
    bounds : (float, float), optional
        The learned squared distance that similar pairs should stay within, and that which
        dissimilar ones should reach. By default they are the 5th and 95th percentiles of the
        pairs' squared distances under the prior. Where most columns are noise, that asks too
        little of the similar pairs: try (0.1, 1).
    prior : {"identity", "covariance"} or array-like of shape (d, d), default="identity"
        The metric to stay near. "identity" is the Euclidean one of the scaled rows, under which
        dissimilar pairs are at a mean squared distance of 1 unless `scale` is None.
        "covariance" is the inverse of the rows' covariance. A matrix is in the input's units.
    """

    gamma: float = 1.0
    bounds: tuple[float, float] | None = None
    prior: Any = "identity"
    n_pairs: int = 2_000

    def _make_regularizer(self) -> Regularizer:
        return LogDet(1.0)

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        rows, scales = scaled_rows(X, self.scale, dissimilar, self._rest_value())
        prior = scaled_prior(self.prior, rows, scales)
        problem = objectives.itml(
            rows, similar, dissimilar, gamma=self.gamma, bounds=self.bounds, prior=prior
        )
        self._solve(problem, scales, rng)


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

    Parameters
    ----------
    diagonal : bool, default=False
        Learn only a weight for each feature, as `constraints.Diagonal` does.
    """

    diagonal: bool = False
    n_pairs: int = 5_000

    @property
    def _auto_weight(self) -> float:  # type: ignore[override]
        # A diagonal M cannot mix features, and under a light weight it keeps too few of them.
        return 1e-1 if any(isinstance(c, Diagonal) for c in self._all_constraints()) else 1e-2

    def _declare(self, X: Data, similar: Indices, dissimilar: Indices) -> Problem:
        regularizer = self._make_regularizer(len(similar))
        spread = 1 if self.scale is None else len(dissimilar)
        return objectives.mmc(
            X, similar, dissimilar, regularizer=regularizer, spread=spread, constraints=self._own
        )

    @property
    def _own(self) -> list[Constraint]:
        check_choice(self.diagonal, "diagonal", (False, True))
        return [Diagonal()] if self.diagonal else []

    def _all_constraints(self) -> list[Any]:
        return [*super()._all_constraints(), *self._own]

    def _with_constraints(self, problem: Problem, constraints: list[Constraint]) -> Problem:
        # The weight that makes the penalty exact depends on the constraints.
        pull, push = (cast(Distances, term.comparisons).pairs for term in problem.terms)
        spread = len(push) / math.sqrt(problem.terms[1].scale)
        regularizer, prior = problem.regularizer, problem.prior
        return objectives.mmc(
            problem.X,
            pull,
            push,
            regularizer=regularizer,
            spread=spread,
            prior=prior,
            constraints=[*self._own, *constraints],
        )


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
