"""The estimator that chooses its own objective, scaling and weight."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.model_selection import KFold, check_cv

from convexdml._metric import Metric
from convexdml._validation import check_choice, check_random_state
from convexdml.estimators._base import MetricEstimator, parameters
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._neighbors import LMNN
from convexdml.estimators._pairwise import MDML
from convexdml.estimators._targets import labeled_rows
from convexdml.evaluation import knn_accuracy, mean_average_precision


@parameters
class MetricLearnerCV(MetricEstimator):
    """Learn a metric, choosing the objective, the scaling and the weight on held-out folds."""

    scoring: str = "knn"
    cv: Any = 3
    n_components: int | None = None
    class_weight: str | None = None
    unlabeled: Any = None
    tol: float = 1e-4
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool = False

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose a candidate, and fit it on all rows."""
        check_choice(self.scoring, "scoring", ("knn", "map"))
        seed = int(check_random_state(self.random_state).integers(2**31))
        X = self._check_rows(X, reset=True)
        kept, y = labeled_rows(X, y, self.unlabeled)
        X = X[kept]
        score = knn_accuracy if self.scoring == "knn" else mean_average_precision
        name, learner = ("lmnn", LMNN) if self.scoring == "knn" else ("mdml", MDML)
        cv = self.cv
        cv = KFold(cv, shuffle=True, random_state=seed) if isinstance(cv, int) else check_cv(cv)
        options = {"class_weight": self.class_weight, "device": self.device, "random_state": seed}
        grid = [{"scale": s, "weight": w} for s in ("global", "features") for w in (1e-2, 1e-3)]
        table = []
        for train, test in cv.split(X, y, groups):
            table.append([score(X[test], y[test], X[train], y[train])])
            for params in grid:
                with warnings.catch_warnings(action="ignore"):
                    model = learner(tol=1e-2, **params, **options).fit(X[train], y[train])
                rows = model.transform(X)
                table[-1].append(score(rows[test], y[test], rows[train], y[train]))
        means = np.mean(table, axis=0)
        candidates = [{"objective": "euclidean", "scale": None, "weight": None}]
        candidates += [{"objective": name, **params} for params in grid]
        self.cv_results_ = {"params": candidates, "mean_test_score": means}
        self.best_index_ = best = int(means.argmax())
        self.best_params_ = candidates[best]
        self.best_score_, self.euclidean_score_ = float(means[best]), float(means[0])
        self.gain_ = self.best_score_ - self.euclidean_score_
        if best:
            options |= {"tol": self.tol, "n_components": self.n_components, **grid[best - 1]}
            self._adopt(learner(**options).fit(X, y))
            return self
        self.problem_ = self.result_ = None
        self.scale_, self.truncation_cost_, self.n_iter_ = np.ones(X.shape[1]), 0.0, 0
        self._mapping = Mapping.of(self.scale_, Metric(np.zeros((X.shape[1], 0)), [], 1.0))
        if self.n_components is not None:
            self._mapping = self._mapping.truncate(X, self.n_components, center=True)
        return self
