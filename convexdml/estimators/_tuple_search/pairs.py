"""What ``PairClassifier(estimator=MetricLearnerCV())`` fits."""

from numbers import Integral
from typing import Any, Self

import numpy as np

from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.validation import check_count
from convexdml.estimators._base import parameters
from convexdml.estimators._convex import ConvexEstimator
from convexdml.estimators._pairwise import PairEstimator
from convexdml.estimators._tuple_search.folds import N_FOLDS, tuple_folds
from convexdml.estimators._tuple_search.search import TupleSearch
from convexdml.estimators._tuple_search.tasks import PairTask, typical_distance
from convexdml.regularizers import Regularizer


@parameters
class PairSearch(PairEstimator, ConvexEstimator):
    """Chooses a weight and a scaling, and leaves the distances from which to set a threshold."""

    cv: int = N_FOLDS

    @classmethod
    def like(cls, search: Any) -> Self:
        """Take the options of a `MetricLearnerCV` that apply to pairs."""
        if search.kernel != "linear":
            raise ValueError(
                f"From pairs, MetricLearnerCV learns only a linear metric, but kernel is "
                f"{search.kernel!r}. Set kernel='linear'."
            )
        names = ("n_components", "tol", "max_time", "device", "random_state", "verbose")
        return cls(
            cv=check_count(search.cv, "cv", minimum=2)
            if isinstance(search.cv, Integral)
            else N_FOLDS,
            **{name: getattr(search, name) for name in names},
        )

    def _make_regularizer(self) -> Regularizer:
        return PairTask.regularizer

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        signs = np.repeat([1, -1], [len(similar), len(dissimilar)])
        task = PairTask(np.vstack([similar, dissimilar]), signs)
        search = TupleSearch(self, X, task, tuple_folds(task.tuples, signs, self.cv, rng))
        best = search.choose()
        if best.weight is None:
            search.keep_euclidean(best.scale)
            # Nothing was learned from the pairs, so all of them are as good as held out.
            self.calibration_: tuple[Floats, Indices] | None = None
            return
        problem, scales = search.problem(best)
        self._solve(problem, scales, rng)
        # The folds' metrics differ from the last one in size, which the measures leave out.
        unit = typical_distance(problem.X, self._mapping.metric)
        self.calibration_ = unit * best.measures, signs[search.held_out]
