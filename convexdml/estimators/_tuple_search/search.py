"""The choice of a scaling and a weight, on held-out pairs or triplets."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.deadline import current_deadline
from convexdml._base.validation import check_count, check_number
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml.estimators._base import parameters
from convexdml.estimators._convex import ConvexEstimator
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._pairwise import PairEstimator
from convexdml.estimators._scaling import (
    feature_scales,
    keep_euclidean,
    scaled_rows,
    scalings_to_try,
    standardizes,
)
from convexdml.estimators._tuple_search.tasks import PairTask, Task, typical_distance
from convexdml.regularizers import Regularizer
from convexdml.selection._search import CLEAR, Path, Score, Search
from convexdml.selection._tuple_folds import N_FOLDS, TupleFold, tuple_folds

_REPORTED = ("best_params_", "best_score_", "euclidean_score_", "gain_")
# The loss's slope in one direction falls with their number, so these are divided by that.
_WEIGHTS, _USUAL_PLACE = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001), 3
_ROUGH: dict[str, Any] = {"tol": 3e-2, "max_iter": 50}


class Candidate(NamedTuple):
    """A scaling and a weight. With no weight, it is the Euclidean metric of the scaled rows."""

    scale: str | None
    weight: float | None = None

    @property
    def is_plain(self) -> bool:
        return self.weight is None


@dataclass
class _Fold:
    """Learns from some tuples, and scores the held-out ones. `rows` are those of each scaling."""

    task: Task
    split: TupleFold
    rows: dict[str | None, Data]
    paths: dict[str | None, Path]
    n_components: int | None

    def score(self, candidate: Candidate) -> Score:
        task, rows, (training, held_out) = self.task, self.rows[candidate.scale], self.split
        metric = Metric(np.zeros((rows.shape[1], 0)), [], 1.0)
        if candidate.weight is not None:
            used, tuples = np.unique(task.tuples[training], return_inverse=True)
            tuples = tuples.reshape(len(training), -1)
            problem = task.problem(rows[used], tuples, task.signs[training], candidate.weight)
            metric = self.paths[candidate.scale].solve(problem, candidate.weight, **_ROUGH)
        if self.n_components is not None:
            mapping = Mapping.of(np.ones(metric.n_features), metric)
            metric = mapping.truncate(rows, self.n_components, center=True).metric
        return task.score(task.measure(rows, metric, task.tuples[held_out]), held_out)


class Chosen(NamedTuple):
    """The problem on all tuples, each feature's factor, and the held-out tuples' measures."""

    problem: Problem
    scales: Floats
    measures: Floats
    signs: Indices


def choose(
    estimator: ConvexEstimator, X: Data, task: Task, n_folds: int, rng: np.random.Generator
) -> Chosen | None:
    """Search, and report in the estimator. Unless the gain is clear, give it a plain metric."""
    check_number(estimator.tol, "tol", minimum=0)
    splits = tuple_folds(task.tuples, task.signs, n_folds, rng)
    scalings: tuple[str | None, ...] = (estimator.scale,)
    if estimator.scale in ("auto", "global"):
        is_guessed = not splits and standardizes(X, estimator.scale)
        scalings = ("features",) if is_guessed else scalings_to_try(X)
    scaled = {s: scaled_rows(X, s, task.far_pairs, task.regularizer.rest_value) for s in scalings}
    rows = {scale: each for scale, (each, _) in scaled.items()}
    folds = []
    for split in splits:
        paths = {scale: Path(estimator._backend, current_deadline()) for scale in scalings}
        folds.append(_Fold(task, split, rows, paths, estimator.n_components))
    with Search[Candidate](folds, verbose=estimator.verbose) as search:
        weights = [float(f"{weight / min(X.shape):.2g}") for weight in _WEIGHTS]
        plain = search.best([Candidate(scale) for scale in scalings], CLEAR)
        first = search.best([Candidate(scale, weights[_USUAL_PLACE]) for scale in scalings])
        best = search.best([plain, search.walk(first, "weight", weights)], CLEAR)
    params = {"scale": None if best == Candidate("global") else best.scale, "weight": best.weight}
    after, before = search.mean(best), search.mean(Candidate(scalings[0]))
    for name, value in zip(_REPORTED, (params, after, before, after - before), strict=True):
        setattr(estimator, name, value)
    if best.weight is None:
        keep_euclidean(estimator, X, feature_scales(X, best.scale))
        return None
    problem = task.problem(rows[best.scale], task.tuples, task.signs, best.weight)
    held_out = np.concatenate([split.held_out for split in splits])
    return Chosen(problem, scaled[best.scale][1], search.outcomes(best), task.signs[held_out])


def copy_report(search: object, model: object) -> None:
    """Give the model what `search` reports of its choice, and drop what an earlier fit did."""
    for name in _REPORTED:
        vars(model).pop(name, None)
    vars(model).update({name: getattr(search, name) for name in _REPORTED if hasattr(search, name)})


@parameters
class PairSearch(PairEstimator, ConvexEstimator):
    """What ``PairClassifier(estimator=MetricLearnerCV())`` fits.

    `calibration_` has the distances and the signs of the held-out pairs, to set a threshold by.
    It is None if nothing was learned, since all pairs are then as good as held out.
    """

    cv: int = N_FOLDS

    @classmethod
    def like(cls, search: Any) -> Self:
        """Take the options of a `MetricLearnerCV` that apply to pairs."""
        if search.kernel != "linear":
            raise ValueError(
                f"From pairs, MetricLearnerCV learns only a linear metric, but kernel is "
                f"{search.kernel!r}. Set kernel='linear'."
            )
        cv = check_count(search.cv, "cv", minimum=2) if isinstance(search.cv, Integral) else N_FOLDS
        names = ("n_components", "tol", "max_time", "device", "random_state", "verbose")
        return cls(cv=cv, **{name: getattr(search, name) for name in names})

    def _make_regularizer(self) -> Regularizer:
        return PairTask.regularizer

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        signs = np.repeat([1, -1], [len(similar), len(dissimilar)])
        self.calibration_: tuple[Floats, Indices] | None = None
        if best := choose(self, X, PairTask(np.vstack([similar, dissimilar]), signs), self.cv, rng):
            self._solve(best.problem, best.scales, rng)
            # The folds' metrics differ from the last one in size, which the measures leave out.
            unit = typical_distance(best.problem.X, self._mapping.metric)
            self.calibration_ = unit * best.measures, best.signs
