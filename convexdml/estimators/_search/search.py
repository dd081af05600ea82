"""Scoring the candidates of `MetricLearnerCV` on folds, and choosing one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

# scikit-learn's wrappers of these reset the process's warning filters around each job.
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from convexdml._base.backend import Data, Floats, is_sparse
from convexdml._base.span import find_span
from convexdml._supervision.relation import Relation
from convexdml.estimators._mapping import Mapping, scale_features
from convexdml.estimators._scaling import feature_scales
from convexdml.estimators._search.candidates import Declarer, euclidean_mapping, useful_scalings
from convexdml.estimators._search.folds import Fold, subset
from convexdml.evaluation import knn_accuracy, mean_average_precision


class Plan(NamedTuple):
    """What to try for a scoring. Ties go to the first objective, and towards the usual weight."""

    objectives: tuple[str, ...]
    weights: tuple[float, ...]
    usual_weight: float


PLANS = {
    "knn": Plan(("nearest", "neighborhood"), (3e-2, 1e-2, 3e-3, 1e-3, 3e-4), usual_weight=7e-3),
    "map": Plan(("ranking", "neighborhood"), (1e-2, 3e-3, 1e-3, 3e-4, 1e-4), usual_weight=1e-3),
}


class Candidate(NamedTuple):
    """A metric to try. The objective "euclidean" learns nothing, and has no weight."""

    objective: str
    scale: str | None
    weight: float | None


EUCLIDEAN = Candidate("euclidean", None, None)
_STANDARDIZED = Candidate("euclidean", "features", None)


@dataclass(frozen=True)
class Search:
    """Finds the held-out scores of the candidates."""

    scoring: str
    declarer: Declarer
    n_components: int | None

    def run(
        self, X: Data, relation: Relation, folds: Sequence[Fold], n_jobs: int | None, verbose: bool
    ) -> dict[Candidate, Floats]:
        """Return each candidate's score on each fold, the Euclidean first.

        The first objective is tried under each scaling, and the others under the better one.
        """
        plan, scalings = PLANS[self.scoring], useful_scalings(X)
        parts = [_Part.of(X, relation, fold) for fold in folds]
        baselines = [EUCLIDEAN, _STANDARDIZED][: len(scalings)]
        scores = {
            baseline: np.array([self._score_euclidean(part, baseline.scale) for part in parts])
            for baseline in baselines
        }
        if scores[EUCLIDEAN].min() == 1:
            return scores
        n_paths = len(scalings) + len(plan.objectives) - 1
        with (
            Parallel(n_jobs, return_as="generator") as parallel,
            tqdm(total=n_paths * len(parts), unit="path", disable=not verbose) as progress,
        ):

            def score_paths(paths: list[tuple[str, str]]) -> dict[Candidate, Floats]:
                jobs = (delayed(self._score_path)(part, *path) for path in paths for part in parts)
                rows = []
                for row in parallel(jobs):
                    rows.append(row)
                    progress.update()
                table = np.reshape(rows, (len(paths), len(parts), len(plan.weights)))
                return {
                    Candidate(*path, weight): table[i, :, j]
                    for i, path in enumerate(paths)
                    for j, weight in enumerate(plan.weights)
                }

            first = score_paths([(plan.objectives[0], scale) for scale in scalings])
            scale = str(self.choose(first).scale)
            return scores | first | score_paths([(name, scale) for name in plan.objectives[1:]])

    def choose(self, scores: dict[Candidate, Floats]) -> Candidate:
        """Return the candidate of the best mean score. A learned one has to beat the Euclidean."""
        plan = PLANS[self.scoring]

        def sort_key(candidate: Candidate) -> tuple[float, ...]:
            # Equal counts of hits must tie, in whatever order they were added.
            score = round(float(scores[candidate].mean()), 12)
            if candidate.weight is None:
                return -score, -1
            distance = abs(math.log(candidate.weight / plan.usual_weight))
            return -score, plan.objectives.index(candidate.objective), distance

        return min(scores, key=sort_key)

    def _score_euclidean(self, part: "_Part", scale: str | None) -> float:
        train, queries = part.scaled(scale)
        if self.n_components is not None:
            mapping = euclidean_mapping(train, np.ones(train.shape[1]), self.n_components)
            train, queries = mapping.transform(train), mapping.transform(queries)
        return self._score(part, train, queries)

    def _score_path(self, part: "_Part", objective: str, scale: str) -> list[float]:
        train, queries = part.scaled(scale)
        if train.shape[0] < train.shape[1]:
            train, queries = part.narrowed(train, queries)
        problem, factor = self.declarer.declare(train, part.train_relation, objective)
        scores = []
        for result in self.declarer.path(problem, PLANS[self.scoring].weights):
            mapping = Mapping.of(np.full(train.shape[1], factor), result.metric)
            if self.n_components is not None:
                n_components = min(self.n_components, train.shape[1])
                mapping = mapping.truncate(problem.X, n_components, center=True)
            scores.append(self._score(part, mapping.transform(train), mapping.transform(queries)))
        return scores

    def _score(self, part: "_Part", train: Data, queries: Data) -> float:
        if part.has_unseen_classes:
            # The held-out rows search each other, so they cannot be scored in portions.
            return self._measure(part.query_relation, queries, part.query_labels)
        weights = np.ones(queries.shape[0])
        if self.declarer.balanced:
            weights = part.query_relation.balancing_weights()
        total = 0.0
        for weight in np.unique(weights):
            some = np.flatnonzero(weights == weight)
            task = queries[some], part.query_labels[some], train, part.train_labels
            total += weight * len(some) * self._measure(part.train_relation, *task)
        return float(total / weights.sum())

    def _measure(self, gallery: Relation, *task: Any) -> float:
        if self.scoring == "map":
            return mean_average_precision(*task)
        # A class of one or two rows could hardly win a vote of three.
        return knn_accuracy(*task, n_neighbors=3 if np.median(gallery.n_related) >= 2 else 1)


class _Part(NamedTuple):
    """The rows and labels of one fold, which are all that a worker is sent."""

    train: Data
    queries: Data
    train_labels: Any
    query_labels: Any
    train_relation: Relation
    query_relation: Relation
    has_unseen_classes: bool

    @classmethod
    def of(cls, X: Data, relation: Relation, fold: Fold) -> "_Part":
        sets = relation.label_sets
        train_labels, query_labels = (
            relation.groups[rows] if sets is None else sets[relation.groups[rows]]
            for rows in (fold.train, fold.queries)
        )
        return cls(
            X[fold.train],
            X[fold.queries],
            train_labels,
            query_labels,
            subset(relation, fold.train),
            subset(relation, fold.queries),
            fold.has_unseen_classes,
        )

    def scaled(self, scale: str | None) -> tuple[Data, Data]:
        scales = feature_scales(self.train, scale)
        return scale_features(self.train, scales), scale_features(self.queries, scales)

    def narrowed(self, train: Data, queries: Data) -> tuple[Data, Data]:
        """Return wide rows in the coordinates of the searched rows' span, once for a whole path.

        What a query has outside that span adds the same to all its squared distances.
        """
        stack = partial(scipy.sparse.vstack, format="csr") if is_sparse(train) else np.vstack
        span = find_span(stack([train, queries]) if self.has_unseen_classes else train)
        if span is None:
            return train, queries
        return span.coordinates[: train.shape[0]], span.basis.project(queries)
