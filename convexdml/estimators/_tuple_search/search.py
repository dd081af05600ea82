"""The walk along the weights, and the choice among what it found."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Data, Floats, Indices, is_sparse
from convexdml._base.deadline import current_deadline
from convexdml._base.validation import check_number
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml.estimators._convex import ConvexEstimator
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._scaling import feature_scales, scaled_rows, standardizes
from convexdml.estimators._search.candidates import euclidean_mapping
from convexdml.estimators._tuple_search.folds import Fold
from convexdml.estimators._tuple_search.scores import Score
from convexdml.estimators._tuple_search.tasks import Task
from convexdml.solvers._solve import solve_silently

REPORTED = ("best_params_", "best_score_", "euclidean_score_", "gain_")

# The loss's slope in one direction falls with their number, so these are divided by that.
_WEIGHTS = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_PATIENCE = 2
_ROUGH_TOL, _ROUGH_MAX_ITER = 3e-2, 50


class Trial(NamedTuple):
    """A candidate, which with no weight is a Euclidean metric, and how it did when held out."""

    scale: str | None
    weight: float | None
    measures: Floats
    score: Score | None

    @property
    def mean(self) -> float:
        return math.nan if self.score is None else self.score.mean

    def beats(self, other: "Trial") -> bool:
        return self.score is not None and other.score is not None and self.score.beats(other.score)


@dataclass(frozen=True, eq=False)
class TupleSearch:
    """Keeps the simplest candidate that no other clearly beats on held-out tuples."""

    estimator: ConvexEstimator
    X: Data
    task: Task
    folds: list[Fold]

    @property
    def held_out(self) -> Indices:
        """The positions of the tuples that a trial's measures are of."""
        return np.concatenate([fold.held_out for fold in self.folds])

    def choose(self) -> Trial:
        """Return the best trial, and report on it in the estimator's attributes."""
        check_number(self.estimator.tol, "tol", minimum=0)
        scalings = self._scalings()
        plain = best = Trial(scalings[0], None, np.zeros(0), None)
        if self.folds:
            plain = best = self._euclidean(scalings[0])
            standardized = [self._euclidean(scale) for scale in scalings[1:]]
            learned = [trial for scale in scalings for trial in self._path(scale)]
            for trials in (standardized, learned):
                challenger = max(trials, key=lambda trial: trial.mean, default=best)
                best = challenger if challenger.beats(best) else best
        scale = None if best.weight is None and best.scale == "global" else best.scale
        report = {"scale": scale, "weight": best.weight}, best.mean, plain.mean
        for name, value in zip(REPORTED, (*report, best.mean - plain.mean), strict=True):
            setattr(self.estimator, name, value)
        return best

    def problem(self, best: Trial) -> tuple[Problem, Floats]:
        """Return a learned candidate's problem on all tuples, and each feature's factor."""
        assert best.weight is not None
        rows, scales = self._scaled(best.scale)
        return self.task.problem(rows, self.task.tuples, self.task.signs, best.weight), scales

    def _scaled(self, scale: str | None) -> tuple[Data, Floats]:
        rest_value = self.task.regularizer.rest_value
        rows, scales = scaled_rows(self.X, scale, self.task.far_pairs, rest_value)
        return rows, scales

    def keep_euclidean(self, scale: str | None) -> None:
        """Give the estimator the Euclidean metric, or that of the principal components."""
        estimator, scales = self.estimator, feature_scales(self.X, scale)
        estimator._mapping = euclidean_mapping(self.X, scales, estimator.n_components)
        is_whole = estimator.n_components in (None, len(scales))
        estimator.problem_ = estimator.result_ = None
        estimator.scale_, estimator.n_iter_ = scales, 0
        estimator.truncation_cost_ = 0.0 if is_whole else math.nan

    def _scalings(self) -> list[str | None]:
        if self.estimator.scale not in ("auto", "global"):
            return [self.estimator.scale]
        if not self.folds and standardizes(self.X, self.estimator.scale):
            return ["features"]
        scales = feature_scales(self.X, "features")
        # Standardising changes little where the features are alike, and favours rare words in text.
        is_idle = scales.max() < 2 * scales.min() or (is_sparse(self.X) and len(scales) > 1000)
        return ["global"] if is_idle else ["global", "features"]

    def _euclidean(self, scale: str | None) -> Trial:
        rows, _ = self._scaled(scale)
        return self._trial(rows, scale, None, [self._identity()] * len(self.folds))

    def _path(self, scale: str | None) -> Iterator[Trial]:
        """Yield a trial for each weight, until they stop gaining or half of the time is spent."""
        rows, _ = self._scaled(scale)
        n_directions = min(*rows.shape)
        starts: list[Result | None] = [None] * len(self.folds)
        highest, n_worse = -math.inf, 0
        for weight in (float(f"{weight / n_directions:.2g}") for weight in _WEIGHTS):
            results = []
            for fold, start in zip(self.folds, starts, strict=True):
                if (seconds := current_deadline().time_to_half) == 0:
                    return
                results.append(self._solve(rows, fold.training, weight, start, seconds))
            trial = self._trial(rows, scale, weight, [result.metric for result in results])
            yield trial
            n_worse = n_worse + 1 if trial.mean < highest else 0
            starts, highest = [*results], max(highest, trial.mean)
            if n_worse == _PATIENCE:
                return

    def _solve(
        self, rows: Data, some: Indices, weight: float, start: Result | None, seconds: float | None
    ) -> Result:
        used, tuples = np.unique(self.task.tuples[some], return_inverse=True)
        tuples = tuples.reshape(len(some), -1)
        return solve_silently(
            self.task.problem(rows[used], tuples, self.task.signs[some], weight),
            tol=_ROUGH_TOL,
            max_iter=_ROUGH_MAX_ITER,
            max_time=seconds,
            device=self.estimator._backend,
            warm_start=start,
            progress=bool(self.estimator.verbose),
        ).result

    def _trial(
        self, rows: Data, scale: str | None, weight: float | None, metrics: list[Metric]
    ) -> Trial:
        measures = np.concatenate(
            [
                self.task.measure(rows, self._cut(rows, metric), self.task.tuples[fold.held_out])
                for fold, metric in zip(self.folds, metrics, strict=True)
            ]
        )
        return Trial(scale, weight, measures, self.task.score(measures, self.held_out))

    def _identity(self) -> Metric:
        return Metric(np.zeros((self.X.shape[1], 0)), [], 1.0)

    def _cut(self, rows: Data, metric: Metric) -> Metric:
        if self.estimator.n_components is None:
            return metric
        mapping = Mapping.of(np.ones(metric.n_features), metric)
        return mapping.truncate(rows, self.estimator.n_components, center=True).metric


def report_on(model: object, search: object) -> None:
    """Give the model what `search` reports of its choice, and drop what an earlier fit did."""
    for name in REPORTED:
        vars(model).pop(name, None)
    vars(model).update({name: getattr(search, name) for name in REPORTED if hasattr(search, name)})
