"""Choosing an adapter's weight on held-out queries, or keeping the frozen embeddings."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._kernels.gallery import Metric as Search
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml._supervision.judgements import Judgements
from convexdml.estimators._adapter.task import Side, Task, apply
from convexdml.evaluation._judged import distinct_metrics, scores_of_queries

DEPTH = 10
_SUSPECT_NDCG = 0.2

# The path starts at the second weight, or at the third with many queries, since those need less
# of a prior. It goes on in the direction that gains.
_WEIGHTS = (2e-2, 6e-3, 2e-3, 6e-4)
_MANY_QUERIES = 2000
_N_FOLDS = 5
# Folds are used until this many queries have been held out, and no fold is larger than the most.
_ENOUGH_HELD_OUT, _MOST_HELD_OUT = 300, 1000
# Documents with this many queries will be asked for again. With a few, which may be rewordings of
# one question, that holds only if nearly the whole corpus is judged.
_MANY_ASKERS, _WHOLE_CORPUS = 5, 0.9

RoughSolve = Callable[[Problem, Metric | None], Result | None]
"""Solves from a start to a loose tolerance, or returns None if the time is up."""


class Split(NamedTuple):
    """The queries to learn from in a random order, and the judgements that are held out in turn."""

    order: Indices
    folds: list[Judgements]
    kind: Literal["new documents", "known documents", "validation"]


def split_queries(
    judgements: Judgements,
    n_documents: int,
    rng: np.random.Generator,
    validation: Judgements | None = None,
) -> Split:
    """Hold queries out as new ones will come: asking for known documents, or for new ones."""
    queries, groups = judgements.groups()
    is_linked = np.bincount(groups).max() > len(queries) / 2
    are_known = is_linked or _are_asked_again(judgements, n_documents)
    if are_known:
        groups = np.arange(len(queries))
    keys = rng.permutation(groups.max() + 1)[groups]
    places = np.argsort(keys, kind="stable")
    order = queries[places]
    if validation is not None:
        return Split(order, [validation], "validation")
    ends = np.append(np.flatnonzero(np.diff(keys[places])) + 1, len(queries))
    size = min(len(queries) / _N_FOLDS, _MOST_HELD_OUT)
    folds, start = [], 0
    while start < min(_ENOUGH_HELD_OUT, len(queries)):
        stop = int(ends[min(int(np.searchsorted(ends, start + size)), len(ends) - 1)])
        folds.append(judgements.of_queries(order[start:stop]))
        start = stop
    return Split(order, folds, "known documents" if are_known else "new documents")


def _are_asked_again(judgements: Judgements, n_documents: int) -> bool:
    documents = judgements.known.relevant.documents
    counts = np.bincount(documents)
    is_whole = np.count_nonzero(counts) >= _WHOLE_CORPUS * n_documents
    return bool(np.median(counts[documents]) >= (2 if is_whole else _MANY_ASKERS))


def frozen_searches(documents: Any, side: Side, normalize: bool) -> list[Search]:
    """Return the searches that the frozen embeddings may be used with, the usual one first."""
    if side == "both" and normalize:
        return ["cosine"]
    searches = distinct_metrics(documents, "cosine" if side == "both" else "inner")
    return [search for search in searches if not (normalize and search == "euclidean")]


class Frozen(NamedTuple):
    """The mean held-out nDCG of each frozen search, and each query's under the best.

    `scores` are cut to `n_components` as the adapter is, and are those of the search `base`.
    """

    means: dict[Search, float]
    base: Search
    scores: Floats

    @property
    def all_columns(self) -> float:
        return max(self.means.values())


class Choice(NamedTuple):
    """Held-out nDCG of each query, frozen and at the best weight, and a start for the refit."""

    frozen: Frozen
    adapted: Floats
    base: Search
    weight: float | None
    start: Metric | None

    @property
    def gain(self) -> float:
        return float(np.mean(self.adapted - self.frozen.scores))

    @property
    def standard_error(self) -> float:
        """The standard error of the gain, which is a mean of paired differences."""
        return float(
            np.std(self.adapted - self.frozen.scores, ddof=1) / math.sqrt(len(self.adapted))
        )

    @property
    def helps(self) -> bool:
        # The best of several weights is flattered, so one standard error would be too lenient.
        return self.gain > (4.0 if self.is_suspect else 1.5) * self.standard_error

    @property
    def is_suspect(self) -> bool:
        """Whether the judgements may be wrong. A chance gain on those would ruin a good search."""
        return self.frozen.all_columns < _SUSPECT_NDCG


@dataclass
class _Fold:
    training: Task
    held_out: Judgements
    n_components: int | None
    last: Metric | None = None

    def score(self, metric: Metric | None) -> Floats:
        task, (numbers, judged) = self.training, self.held_out.renumbered()
        queries, documents, search = task.queries[numbers], task.documents, task.base
        if metric is not None or self.n_components is not None:
            matrix, search = task.matrix(task.mapping(metric, self.n_components)), task.search
            queries = apply(matrix, queries, task.is_unit)
            documents = apply(matrix, documents, task.is_unit) if task.side == "both" else documents
        return np.asarray(scores_of_queries(queries, documents, judged, DEPTH, search)[0])


def choose(task: Task, split: Split, n_components: int | None, solve: RoughSolve) -> Choice:
    """Find the best frozen search, and the map that does best against it."""

    def folds_of(base: Search, width: int | None) -> list[_Fold]:
        whole, folds = replace(task, base=base), []
        for held_out in split.folds:
            kept = task.order[~np.isin(task.order, held_out.queries)]
            folds.append(_Fold(whole.on(task.judgements, kept), held_out, width))
        return folds

    def frozen_scores(base: Search, width: int | None) -> Floats:
        return np.concatenate([fold.score(None) for fold in folds_of(base, width)])

    searches = frozen_searches(task.documents, task.side, task.normalize)
    scores = {search: frozen_scores(search, None) for search in searches}
    means = {search: float(each.mean()) for search, each in scores.items()}
    bases = _bases(means, task.side)
    if n_components is not None:
        scores = {base: frozen_scores(base, n_components) for base in bases}
    best = max(scores, key=lambda base: scores[base].mean())
    frozen = Frozen(means, best, scores[best])
    first = 1 if len(task.order) < _MANY_QUERIES else 2
    choices = (_walk(folds_of(base, n_components), frozen, first, solve) for base in bases)
    return max(choices, key=lambda choice: (choice.weight is not None, choice.gain))


def _bases(means: dict[Search, float], side: Side) -> list[Search]:
    """Return the frozen searches to start from."""
    ranked = sorted(means, key=means.__getitem__, reverse=True)
    if side == "query":
        # A map of queries alone gives no learned distance, and the index has only one search.
        return [next(search for search in ranked if search != "euclidean")]
    # The cosine often ends ahead even if it starts behind, so it is always tried.
    return list(dict.fromkeys([ranked[0], "cosine"]))


def _walk(folds: list[_Fold], frozen: Frozen, first: int, solve: RoughSolve) -> Choice:
    """Walk along the weights for as long as the held-out nDCG rises."""
    best = Choice(frozen, frozen.scores, folds[0].training.base, None, None)
    untried, ahead = set(range(len(_WEIGHTS))), [first]
    while (place := next((p for p in ahead if p in untried), None)) is not None:
        untried.remove(place)
        scores = []
        for fold in folds:
            result = solve(fold.training.problem(_WEIGHTS[place]), fold.last)
            if result is None:
                return best
            fold.last = result.metric
            scores.append(fold.score(result.metric))
        adapted = np.concatenate(scores)
        if best.weight is None or adapted.mean() > best.adapted.mean():
            best = best._replace(adapted=adapted, weight=_WEIGHTS[place], start=folds[0].last)
            ahead = [place + 1, place - 1]
    return best
