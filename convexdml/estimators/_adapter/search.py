"""Choosing an adapter's weight on held-out queries, or keeping the frozen embeddings."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Backend
from convexdml._base.deadline import current_deadline
from convexdml._kernels.gallery import Metric as Similarity
from convexdml._metric import Metric
from convexdml._supervision.judgements import Judgements
from convexdml.estimators._adapter.task import Side, Task, apply
from convexdml.evaluation._judged import distinct_metrics, scores_of_queries
from convexdml.selection._search import CLEAR, Gain, Path, Score, Search
from convexdml.selection._splits import QuerySplit

DEPTH = 10
_SUSPECT_NDCG = 0.2
# The walk starts at the second weight, or at the third with many queries, which need less prior.
_WEIGHTS, _MANY_QUERIES = (2e-2, 6e-3, 2e-3, 6e-4), 2000
# A few steps from the last weight's answer come close enough to compare weights.
_ROUGH: dict[str, Any] = {"solver": "factored", "certify": False, "max_iter": 5}


class Candidate(NamedTuple):
    """The frozen search `base`, on its leading components, or with a weight a map from there."""

    base: Similarity
    n_components: int | None = None
    weight: float | None = None

    @property
    def is_plain(self) -> bool:
        return self.weight is None


class Choice(NamedTuple):
    """The best frozen search and the best map, with their mean nDCG on the held-out queries.

    If the time ran out before any map was scored, `adapted` is `frozen`. `all_columns` has the
    nDCG of each frozen search with no cut to `n_components`.
    """

    frozen: Candidate
    adapted: Candidate
    frozen_ndcg: float
    gain: Gain
    all_columns: dict[Similarity, float]
    start: Metric | None

    @property
    def helps(self) -> bool:
        return self.gain.exceeds(2 * CLEAR if self.is_suspect else CLEAR)

    @property
    def is_suspect(self) -> bool:
        """Whether the judgements may be wrong. A chance gain on those would ruin a good search."""
        return max(self.all_columns.values()) < _SUSPECT_NDCG


@dataclass
class _Fold:
    training: Task
    held_out: Judgements
    device: Backend
    paths: dict[Similarity, Path] = field(default_factory=dict)

    def score(self, candidate: Candidate) -> Score:
        search, n_components, weight = candidate
        if self.training.base != search:
            self.training = replace(self.training, base=search)
        task, metric, (numbers, judged) = self.training, None, self.held_out.renumbered()
        queries, documents = task.queries[numbers], task.documents
        if weight is not None:
            path = self.paths.setdefault(search, Path(self.device, current_deadline()))
            metric = path.solve(task.problem(weight), weight, **_ROUGH)
        if metric is not None or n_components is not None:
            matrix, search = task.matrix(task.mapping(metric, n_components)), task.search
            queries = apply(matrix, queries, task.is_unit)
            documents = apply(matrix, documents, task.is_unit) if task.side == "both" else documents
        ndcg = scores_of_queries(queries, documents, judged, DEPTH, search)[0]
        return Score(float(ndcg.mean()), ndcg, ndcg)


def frozen_searches(documents: Any, side: Side, normalize: bool) -> list[Similarity]:
    """Return the searches that the frozen embeddings may be used with, the usual one first."""
    if side == "both" and normalize:
        return ["cosine"]
    searches = distinct_metrics(documents, "cosine" if side == "both" else "inner")
    return [search for search in searches if not (normalize and search == "euclidean")]


def choose(
    task: Task, split: QuerySplit, n_components: int | None, device: Backend, verbose: bool
) -> Choice:
    """Find the best frozen search, and the map that does best against it."""
    folds = []
    for held_out in split.folds:
        kept = task.order[~np.isin(task.order, held_out.queries)]
        folds.append(_Fold(task.on(task.judgements, kept), held_out, device))
    with Search[Candidate](folds, n_jobs=1, verbose=verbose) as search:
        uncut = [Candidate(s) for s in frozen_searches(task.documents, task.side, task.normalize)]
        frozen = search.best(uncut, margin=0)
        all_columns = {each.base: float(search.outcomes(each).mean()) for each in uncut}
        bases = [Candidate(base, n_components) for base in _bases(all_columns, task.side)]
        if n_components is not None:
            frozen = search.best(bases, margin=0)
        usual = _WEIGHTS[1 if len(task.order) < _MANY_QUERIES else 2]
        adapted = search.best([base._replace(weight=usual) for base in bases])
        adapted = search.walk(adapted, "weight", _WEIGHTS)
    start = None
    if adapted in search.scores:
        start = search.folds[0].paths[adapted.base].answers[adapted.weight].metric
    else:
        adapted = frozen
    ndcg = float(search.outcomes(frozen).mean())
    return Choice(frozen, adapted, ndcg, search.gain(adapted, frozen), all_columns, start)


def _bases(ndcg: dict[Similarity, float], side: Side) -> list[Similarity]:
    """Return the frozen searches to start from."""
    ranked = sorted(ndcg, key=ndcg.__getitem__, reverse=True)
    if side == "query":
        # A map of queries alone gives no learned distance, and the index has only one search.
        return [next(search for search in ranked if search != "euclidean")]
    # The cosine often ends ahead even if it starts behind, so it is always tried.
    return list(dict.fromkeys([ranked[0], "cosine"]))
