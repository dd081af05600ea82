"""Choosing an adapter's weight on held-out queries, or keeping the frozen embeddings."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml._program.metric import Metric
from convexdml._supervision.judgements import Judgements
from convexdml.estimators._adapter.task import Task, apply
from convexdml.evaluation._judged import scores_of_queries

DEPTH = 10
_SUSPECT_NDCG = 0.2

# The path starts at the second weight, or at the third with many queries, since those need less
# of a prior. It goes on in the direction that gains.
_WEIGHTS = (2e-2, 6e-3, 2e-3, 6e-4)
_MANY_QUERIES = 2000
_N_FOLDS = 5
# Folds are used until this many queries have been held out, and no fold is larger than the most.
_ENOUGH_HELD_OUT, _MOST_HELD_OUT = 300, 1000

RoughSolve = Callable[[Problem, Metric | None], Result | None]
"""Solves from a start to a loose tolerance, or returns None if the time is up."""


class Split(NamedTuple):
    """The judged queries in a random order, and the ranges of it that are held out in turn."""

    order: Indices
    folds: list[slice]
    keeps_groups: bool


def split_queries(judgements: Judgements, rng: np.random.Generator) -> Split:
    """Keep the queries that share a relevant document together, unless most of them are linked."""
    queries, groups = judgements.groups()
    keeps_groups = bool(np.bincount(groups).max() <= len(queries) / 2)
    if not keeps_groups:
        groups = np.arange(len(queries))
    keys = rng.permutation(groups.max() + 1)[groups]
    places = np.argsort(keys, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(keys[places])) + 1, len(queries))
    size = min(len(queries) / _N_FOLDS, _MOST_HELD_OUT)
    folds, start = [], 0
    while start < min(_ENOUGH_HELD_OUT, len(queries)):
        stop = int(ends[min(int(np.searchsorted(ends, start + size)), len(ends) - 1)])
        folds.append(slice(start, stop))
        start = stop
    return Split(queries[places], folds, keeps_groups)


class Choice(NamedTuple):
    """Held-out nDCG of each query, frozen and at the best weight, and a start for the refit.

    `frozen` is cut to `n_components` as the adapter is, and `all_columns` is its mean with no cut.
    """

    all_columns: float
    frozen: Floats
    adapted: Floats
    weight: float | None
    start: Metric | None
    means: dict[float, float]

    @property
    def gain(self) -> float:
        return float(np.mean(self.adapted - self.frozen))

    @property
    def standard_error(self) -> float:
        """The standard error of the gain, which is a mean of paired differences."""
        return float(np.std(self.adapted - self.frozen, ddof=1) / math.sqrt(len(self.frozen)))

    @property
    def helps(self) -> bool:
        # The best of several weights is flattered, so one standard error would be too lenient.
        return self.gain > (4.0 if self.is_suspect else 1.5) * self.standard_error

    @property
    def is_suspect(self) -> bool:
        """Whether the judgements may be wrong. A chance gain on those would ruin a good search."""
        return self.all_columns < _SUSPECT_NDCG


@dataclass
class _Fold:
    training: Task
    held_out: Judgements
    n_components: int | None
    last: Metric | None = None

    def score(self, metric: Metric | None) -> Floats:
        task, is_both = self.training, self.training.side == "both"
        numbers, places = np.unique(self.held_out.queries, return_inverse=True)
        queries, documents = task.queries[numbers], task.documents
        judged = replace(self.held_out, queries=places)
        if metric is None and self.n_components is None:
            frozen = scores_of_queries(
                queries, documents, judged, DEPTH, "cosine" if is_both else "inner"
            )
            return np.asarray(frozen[0])
        matrix = task.matrix(task.mapping(metric, self.n_components))
        queries = apply(matrix, queries, task.side)
        documents = apply(matrix, documents, task.side) if is_both else documents
        scores = scores_of_queries(
            queries, documents, judged, DEPTH, "euclidean" if is_both else "inner"
        )
        return np.asarray(scores[0])


def choose_weight(task: Task, split: Split, n_components: int | None, solve: RoughSolve) -> Choice:
    """Walk along the weights for as long as the held-out nDCG rises."""
    folds = []
    for part in split.folds:
        kept = np.delete(split.order, part)
        training = replace(task, judgements=task.judgements.of_queries(kept), order=kept)
        folds.append(_Fold(training, task.judgements.of_queries(split.order[part]), n_components))
    frozen = np.concatenate([fold.score(None) for fold in folds])
    uncut = frozen
    if n_components is not None:
        uncut = np.concatenate([replace(fold, n_components=None).score(None) for fold in folds])
    best = Choice(float(uncut.mean()), frozen, frozen, None, None, {})
    place: int | None = 1 if len(split.order) < _MANY_QUERIES else 2
    while place is not None:
        weight, scores = _WEIGHTS[place], []
        for fold in folds:
            result = solve(fold.training.problem(weight), fold.last)
            if result is None:
                return best
            fold.last = result.metric
            scores.append(fold.score(result.metric))
        adapted = np.concatenate(scores)
        best.means[weight] = float(adapted.mean())
        if best.weight is None or adapted.mean() > best.adapted.mean():
            best = best._replace(adapted=adapted, weight=weight, start=folds[0].last)
        place = _next_place(best)
    return best


def _next_place(best: Choice) -> int | None:
    """Return an untried neighbour of the best weight, the smaller one first."""
    assert best.weight is not None
    place = _WEIGHTS.index(best.weight)
    neighbours = (p for p in (place + 1, place - 1) if 0 <= p < len(_WEIGHTS))
    return next((p for p in neighbours if _WEIGHTS[p] not in best.means), None)
