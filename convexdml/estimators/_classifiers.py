"""Learning from pairs or triplets, where there are no class labels."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone

from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.stored import is_worth_storing
from convexdml._base.validation import check_number, check_random_state
from convexdml._problem.problem import Problem
from convexdml._program.term import Term
from convexdml.comparisons import Distances, Triplets
from convexdml.estimators._base import MetricEstimator, parameters
from convexdml.estimators._convex import RegularizedEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._pairwise import MDML, PairEstimator
from convexdml.estimators._threshold import best_threshold
from convexdml.estimators._tuples import read_signs, read_tuples
from convexdml.losses import Hinge, Linear


class _TupleClassifier(ClassifierMixin, MetricEstimator):
    preprocessor: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.classifier_tags.multi_class = False
        return tags

    def __sklearn_clone__(self) -> Self:
        if not is_worth_storing(self.preprocessor):
            return super().__sklearn_clone__()  # type: ignore[no-any-return]
        # A clone would load a memory map, to have a copy of its own.
        bare = copy.copy(self).set_params(preprocessor=None)
        return clone(bare).set_params(preprocessor=self.preprocessor)  # type: ignore[no-any-return]

    def _start_fit(self, rows: Data) -> None:
        self.n_features_in_ = rows.shape[1]
        self.classes_ = np.array([-1, 1])
        columns = getattr(self.preprocessor, "columns", ())
        if len(columns) == rows.shape[1] and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.asarray(columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _ends(self, tuples: Any, size: int, name: str) -> list[Data]:
        """Return the first rows of the tuples, the second rows, and so on."""
        self._fitted_mapping()
        rows, indices = read_tuples(tuples, size, self.preprocessor, name)
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"{name} has {rows.shape[1]} features, but the fit had {self.n_features_in_}."
            )
        return [rows[column] for column in indices.T]

    def _check_pairs(self, pairs: Any, others: Any) -> tuple[Data, Data]:
        if others is not None:
            return super()._check_pairs(pairs, others)
        first, second = self._ends(pairs, 2, "pairs")
        return first, second


@shared_docs
@parameters
class PairClassifier(_TupleClassifier):
    """Learn a metric from labelled pairs, and call a pair similar if it is near.

    Pairs are an (m, 2, d) array of vectors, or an (m, 2) array of row indices. Their labels are
    +1 for similar and -1 for dissimilar.

    Parameters
    ----------
    estimator : MDML, ITML, LDML, MMC, OnlineReg, GMML or KISSME, optional
        The method and its options, of which those for labels and sampling are not used. The
        default is ``MDML()``.
    preprocessor : array-like or sparse matrix of shape (n, d), or callable, optional
        The rows that indices refer to, or a function from an array of indices to rows. It is a
        parameter, so a pickled model holds it.
    random_state : int or numpy.random.Generator, optional
        Seeds a stochastic solver. None takes the estimator's.

    Attributes
    ----------
    threshold_ : float
        The distance up to which a pair is called similar. `fit` sets it for the best accuracy
        on the training pairs.
    $attributes
    """

    estimator: PairEstimator | None = None
    preprocessor: Any = None
    random_state: Any = None

    def fit(self, pairs: Any, y: Any) -> Self:
        """Learn the metric and the threshold from m pairs and their labels, +1 or -1."""
        learner = MDML() if self.estimator is None else self.estimator
        if not isinstance(learner, PairEstimator):
            raise ValueError(
                "estimator must learn from pairs: MDML, ITML, LDML, MMC, OnlineReg, GMML or "
                f"KISSME, not {type(learner).__name__}."
            )
        learner = clone(learner)
        rng = check_random_state(
            learner.random_state if self.random_state is None else self.random_state
        )
        rows, indices = read_tuples(pairs, 2, self.preprocessor, "pairs")
        signs = read_signs(y, len(indices))
        if np.ptp(signs) == 0:
            missing = "dissimilar pair (-1)" if signs[0] > 0 else "similar pair (+1)"
            raise ValueError(f"y has only one class: there is no {missing}.")
        learner._check_n_components(rows.shape[1])
        if self.__sklearn_is_fitted__():
            learner._adopt(self)
        with learner._all_or_nothing(pairs if self.preprocessor is None else self.preprocessor):
            learner._fit_pairs(rows, indices[signs > 0], indices[signs < 0], rng)
        self._start_fit(rows)
        self._adopt(learner)
        return self.calibrate_threshold(pairs, signs)

    def decision_function(self, pairs: Any) -> Floats:
        """Return ``threshold_ - distance`` for each pair, which is high for a similar one."""
        distances = self.pair_distance(pairs)
        return self.threshold_ - distances

    def predict(self, pairs: Any) -> Indices:
        """Return +1 for each pair within `threshold_`, and -1 for the others."""
        return np.where(self.decision_function(pairs) >= 0, 1, -1)

    def set_threshold(self, threshold: float) -> Self:
        """Set `threshold_` by hand."""
        self._fitted_mapping()
        self.threshold_ = check_number(threshold, "threshold")
        return self

    def calibrate_threshold(
        self,
        pairs: Any,
        y: Any,
        *,
        strategy: str = "accuracy",
        min_rate: float | None = None,
        beta: float = 1.0,
    ) -> Self:
        """Set `threshold_` from labelled pairs, preferably held-out ones.

        Parameters
        ----------
        pairs : array-like of shape (m, 2, d) or (m, 2)
        y : array-like of shape (m,)
            As for `fit`.
        strategy : {"accuracy", "f_beta", "max_tpr", "max_tnr"}, default="accuracy"
            What to maximise. The last two maximise the true positive or negative rate, while
            the other of the two is at least `min_rate`.
        min_rate : float, optional
            From 0 to 1.
        beta : float, default=1
            The weight of recall in "f_beta".

        Returns
        -------
        self
        """
        distances = self.pair_distance(pairs)
        signs = read_signs(y, len(distances))
        return self.set_threshold(best_threshold(distances, signs, strategy, min_rate, beta))


@shared_docs
@parameters
class TripletClassifier(_TupleClassifier, RegularizedEstimator):
    """Learn a metric from triplets (a, b, c), each of which says that a is nearer to b than to c.

    Triplets are an (m, 3, d) array of vectors, or an (m, 3) array of row indices. With squared
    distances d, it minimises::

        mean of max(1 + d(a, b) - d(a, c), 0)  +  pull_weight * mean of d(a, b)  +  R(M)

    Parameters
    ----------
    pull_weight : float, default=0
        A positive one suits triplets in which b is not only nearer to a, but near.
    preprocessor : array-like or sparse matrix of shape (n, d), or callable, optional
        As for `PairClassifier`.
    $regularizer
    $scaling
    $solving

    Attributes
    ----------
    $attributes
    """

    pull_weight: float = 0.0
    preprocessor: Any = None

    def fit(self, triplets: Any, y: Any = None) -> Self:
        """Learn the metric from m triplets. A label of -1 in the optional y swaps b and c."""
        rng = check_random_state(self.random_state)
        pull_weight = check_number(self.pull_weight, "pull_weight", minimum=0)
        rows, indices = read_tuples(triplets, 3, self.preprocessor, "triplets")
        if y is not None:
            indices = np.where(
                read_signs(y, len(indices))[:, None] > 0, indices, indices[:, [0, 2, 1]]
            )
        self._check_n_components(rows.shape[1])
        rows, scales = self._scale(rows, indices[:, [0, 2]], self._rest_value())
        terms = [Term(Triplets(indices), Hinge(), weight=1 / len(indices), offset=1.0)]
        if pull_weight:
            terms.append(
                Term(Distances(indices[:, :2]), Linear(), weight=pull_weight / len(indices))
            )
        with self._all_or_nothing(triplets if self.preprocessor is None else self.preprocessor):
            self._solve(Problem(rows, terms, regularizer=self._make_regularizer()), scales, rng)
        self._start_fit(rows)
        return self

    def decision_function(self, triplets: Any) -> Floats:
        """Return ``distance(a, c) - distance(a, b)``, which is positive for the right order."""
        anchors, near, far = self._ends(triplets, 3, "triplets")
        return self._mapping.distance(anchors, far) - self._mapping.distance(anchors, near)

    def predict(self, triplets: Any) -> Indices:
        """Return +1 for each triplet whose a is nearer to b than to c, and -1 for the others."""
        return np.where(self.decision_function(triplets) > 0, 1, -1)

    def score(self, triplets: Any, y: Any = None) -> float:
        """Return the share of triplets that are in the right order, or in that which y gives."""
        predicted = self.predict(triplets)
        return float(np.mean(predicted == (1 if y is None else read_signs(y, len(predicted)))))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags
