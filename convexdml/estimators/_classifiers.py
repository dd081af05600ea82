"""Learning from pairs or triplets, where there are no class labels."""

import copy
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import ClassifierMixin, clone

from convexdml import objectives
from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.stored import is_worth_storing
from convexdml._base.validation import check_number
from convexdml._problem.problem import Problem
from convexdml.estimators._base import (
    MetricEstimator,
    copy_fit,
    fitting,
    generator_of,
    mapping_of,
    parameters,
)
from convexdml.estimators._convex import RegularizedEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._inputs import check_n_components
from convexdml.estimators._learner_cv.estimator import MetricLearnerCV
from convexdml.estimators._pairwise import MDML, PairEstimator, fit_pairs
from convexdml.estimators._scaling import scaled_rows
from convexdml.estimators._scml import BasisEstimator
from convexdml.estimators._threshold import best_threshold, check_calibration
from convexdml.estimators._tuple_search.search import PairSearch, choose, copy_report
from convexdml.estimators._tuple_search.tasks import TripletTask
from convexdml.estimators._tuples import read_pair_labels, read_signs, read_tuples
from convexdml.regularizers import Regularizer
from convexdml.selection._tuple_folds import N_FOLDS

_ONLY_SIMILAR = (
    "y has only one class: there is no dissimilar pair (-1 or 0). To learn from similar pairs "
    "alone, such as queries and their answers, use RetrievalAdapter."
)


class _TupleClassifier(ClassifierMixin, MetricEstimator):
    preprocessor: Any

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> NoReturn:
        """Raise, since `fit` takes tuples and `transform` takes rows."""
        raise ValueError(
            f"{type(self).__name__} learns from tuples but maps rows, so it has no fit_transform. "
            "Call fit(tuples, y), and then transform(rows)."
        )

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

    def _record_features(self, rows: Data, classes: Any) -> None:
        self.n_features_in_, self.classes_ = rows.shape[1], classes
        columns = getattr(self.preprocessor, "columns", ())
        if len(columns) == rows.shape[1] and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.asarray(columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _members(self, tuples: Any, size: int, name: str) -> list[Data]:
        """Return the first rows of the tuples, the second rows, and so on."""
        mapping_of(self)
        rows, indices = read_tuples(tuples, size, self.preprocessor, name)
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"{name} has {rows.shape[1]} features, but the fit had {self.n_features_in_}."
            )
        return [rows[column] for column in indices.T]

    def _check_pairs(self, pairs: Any, others: Any) -> tuple[Data, Data]:
        if others is not None:
            return super()._check_pairs(pairs, others)
        first, second = self._members(pairs, 2, "pairs")
        return first, second


@shared_docs
@parameters
class PairClassifier(_TupleClassifier):
    """Learn a metric from labelled pairs, and call a pair similar if it is near.

    Pairs are an (m, 2, d) array of vectors, or an (m, 2) array of row indices. Their labels are
    +1 for similar, and -1 or 0 for dissimilar.

    Parameters
    ----------
    estimator : MetricLearnerCV, MDML, ITML, LDML, MMC, SDML, OnlineReg, GMML or KISSME, optional
        The method and its options, of which those for labels and sampling are not used. The
        default is ``MDML()``. `MetricLearnerCV` chooses the weight and the scaling of a logistic
        loss on held-out pairs, and keeps the Euclidean metric unless the gain is clear. Its
        `scoring` and `n_jobs` are not used, nor is a `cv` that is not a number.
    preprocessor : array-like or sparse matrix of shape (n, d), or callable, optional
        The rows that indices refer to, or a function from an array of indices to rows. It is a
        parameter, so a pickled model holds it.
    random_state : int or numpy.random.Generator, optional
        Seeds the folds and a stochastic solver. None takes the estimator's.

    Attributes
    ----------
    threshold_ : float
        The distance up to which a pair is called similar. `fit` sets it for the best accuracy
        on the training pairs, or by its `calibration_params`. With `MetricLearnerCV`, it takes
        the distances that the pairs had when they were held out.
    best_params_ : dict
        With `MetricLearnerCV`, the chosen "scale" and "weight". A weight of None is the Euclidean
        metric, for which `problem_` and `result_` are None.
    best_score_, euclidean_score_, gain_ : float
        With `MetricLearnerCV`, the held-out ROC areas of the choice and of the Euclidean metric,
        and their difference. They are NaN if there are too few pairs to hold some out.
    classes_ : ndarray of shape (2,)
        What `predict` returns for a dissimilar and a similar pair: the labels that `fit` saw.
    """

    estimator: PairEstimator | MetricLearnerCV | None = None
    preprocessor: Any = None
    random_state: Any = None

    def fit(self, pairs: Any, y: Any, calibration_params: dict[str, Any] | None = None) -> Self:
        """Learn the metric and the threshold.

        Parameters
        ----------
        pairs : array-like of shape (m, 2, d) or (m, 2)
            Vectors, or row indices.
        y : array-like of shape (m,)
            +1 and -1, or 1 and 0, or True and False.
        calibration_params : dict, optional
            Options of `calibrate_threshold`.

        Returns
        -------
        self
        """
        calibration = {} if calibration_params is None else calibration_params
        check_calibration(calibration)
        learner = MDML() if self.estimator is None else self.estimator
        if isinstance(learner, MetricLearnerCV):
            learner = PairSearch.like(learner)
        if not isinstance(learner, PairEstimator):
            raise ValueError(
                "estimator must learn from pairs: MetricLearnerCV, MDML, ITML, LDML, MMC, SDML, "
                f"OnlineReg, GMML or KISSME, not {type(learner).__name__}."
            )
        learner = clone(learner)
        rng = generator_of(learner, self.random_state)
        if self.__sklearn_is_fitted__():
            copy_fit(self, learner)
        with fitting(learner, pairs if self.preprocessor is None else self.preprocessor):
            rows, indices = read_tuples(pairs, 2, self.preprocessor, "pairs", learner._check_memory)
            signs, classes = read_pair_labels(y, len(indices))
            if np.all(signs > 0):
                raise ValueError(_ONLY_SIMILAR)
            if np.all(signs < 0):
                raise ValueError("y has only one class: there is no similar pair (+1).")
            check_n_components(learner.n_components, rows.shape[1])
            fit_pairs(learner, rows, indices, signs, rng)
        self._record_features(rows, classes)
        copy_fit(learner, self)
        copy_report(learner, self)
        if isinstance(learner, PairSearch) and learner.calibration_ is not None:
            return self.set_threshold(best_threshold(*learner.calibration_, **calibration))
        return self.calibrate_threshold(pairs, signs, **calibration)

    def decision_function(self, pairs: Any) -> Floats:
        """Return ``threshold_ - distance`` for each pair, which is high for a similar one."""
        distances = self.pair_distance(pairs)
        return self.threshold_ - distances

    def predict(self, pairs: Any) -> Indices:
        """Return +1 for each pair within `threshold_`, and -1 or 0, as in `fit`, for the others."""
        is_similar = self.decision_function(pairs) >= 0
        return np.asarray(self.classes_[is_similar.astype(np.intp)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the pairs X that are predicted right. y is as for `fit`."""
        predicted = self.predict(X) > 0
        signs, _ = read_pair_labels(y, len(predicted))
        return float(np.average(predicted == (signs > 0), weights=sample_weight))

    def set_threshold(self, threshold: float) -> Self:
        """Set `threshold_` by hand."""
        mapping_of(self)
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
            The weight of recall in "f_beta". At 0 only precision counts.

        Returns
        -------
        self
        """
        distances = self.pair_distance(pairs)
        signs, _ = read_pair_labels(y, len(distances))
        return self.set_threshold(best_threshold(distances, signs, strategy, min_rate, beta))


@shared_docs
@parameters
class TripletClassifier(_TupleClassifier, BasisEstimator, RegularizedEstimator):
    """Learn a metric from triplets (a, b, c), each of which says that a is nearer to b than to c.

    Triplets are an (m, 3, d) array of vectors, or an (m, 3) array of row indices. It solves
    `objectives.triplet_hinge`, which with squared distances d is::

        mean of max(1 + d(a, b) - d(a, c), 0)  +  pull_weight * mean of d(a, b)  +  R(M)

    ``weight="cv"`` chooses the weight on held-out triplets, and with ``scale="auto"`` or
    "global" also whether to standardise. It keeps the Euclidean metric unless the gain is clear.

    Parameters
    ----------
    pull_weight : float, default=0
        A positive one suits triplets in which b is not only nearer to a, but near.
    basis : "local" or array-like of shape (K, d), optional
    n_basis : int, default=400
        Learn only weights for fixed directions, as `SCML` does. With ``regularizer="trace"``,
        this is SCML on the given triplets.
    preprocessor : array-like or sparse matrix of shape (n, d), or callable, optional
        As for `PairClassifier`.

    Attributes
    ----------
    best_params_, best_score_, euclidean_score_, gain_
        With ``weight="cv"``, as for `PairClassifier`. The score is the share of triplets in the
        right order. If the c's are hard negatives, it is instead the mean of 1 / log2(1 + rank),
        for the rank of b among all b's and c's by distance from a.
    """

    pull_weight: float = 0.0
    basis: Any = None
    n_basis: int = 400
    preprocessor: Any = None

    def fit(self, triplets: Any, y: Any = None) -> Self:
        """Learn the metric from m triplets. A label of -1 in the optional y swaps b and c."""
        rng = generator_of(self)
        with fitting(self, triplets if self.preprocessor is None else self.preprocessor):
            rows, indices = read_tuples(
                triplets, 3, self.preprocessor, "triplets", self._check_memory
            )
            if y is not None:
                is_in_order = read_signs(y, len(indices))[:, None] > 0
                indices = np.where(is_in_order, indices, indices[:, [0, 2, 1]])
            check_n_components(self.n_components, rows.shape[1])
            self._check_memory(rows, len(indices))
            copy_report(None, self)
            self.__dict__.pop("basis_", None)
            if declared := self._declare(rows, indices, rng):
                problem, scales = declared
                # Existing checkpoints hash the terms with the hinge first.
                solve = self._solve if self.basis is None else self._solve_on_basis
                solve(replace(problem, terms=problem.terms[::-1]), scales, rng)
        self._record_features(rows, np.array([-1, 1]))
        return self

    def decision_function(self, triplets: Any) -> Floats:
        """Return ``distance(a, c) - distance(a, b)``, which is positive for the right order."""
        anchors, near, far = self._members(triplets, 3, "triplets")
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

    @property
    def _searches(self) -> bool:
        return isinstance(self.weight, str) and self.weight == "cv"

    def _make_regularizer(self, loss_total: float = 1.0) -> Regularizer | None:
        if not self._searches:
            return super()._make_regularizer(loss_total)
        if self.regularizer is None:
            raise ValueError("weight='cv' chooses the weight of a regularizer, but that is None.")
        return RegularizedEstimator(regularizer=self.regularizer)._make_regularizer()

    def _declare(
        self, X: Data, triplets: Indices, rng: np.random.Generator
    ) -> tuple[Problem, Floats] | None:
        """Return the problem and the features' factors, unless the Euclidean metric is kept."""
        regularizer = self._make_regularizer()
        if not self._searches:
            rows, scales = scaled_rows(X, self.scale, triplets[:, [0, 2]], self._rest_value())
            return objectives.triplet_hinge(
                rows, triplets, pull_weight=self.pull_weight, regularizer=regularizer
            ), scales
        if self.constraints or self.basis is not None:
            raise ValueError(
                "weight='cv' may keep the Euclidean metric, so it takes no constraints or basis."
            )
        assert regularizer is not None
        pull_weight = check_number(self.pull_weight, "pull_weight", minimum=0)
        task = TripletTask(triplets, pull_weight, regularizer).watching_for_mining(X, rng)
        best = choose(self, X, task, N_FOLDS, rng)
        return None if best is None else (best.problem, best.scales)
