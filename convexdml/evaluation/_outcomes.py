"""Each query's own part in a score, from which a difference gets its standard error."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
import scipy.stats

from convexdml._base.backend import Floats, Indices
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import nearest, smallest
from convexdml._supervision.relation import Relation
from convexdml.evaluation._neighbors import knn_hits, recall_hits
from convexdml.evaluation._ranking import average_precisions
from convexdml.evaluation._retrieval import QueryBlock, Retrieval, float_rows, own_rows

NEIGHBORS_OF_A_CLASS, NEIGHBORS_OF_A_NUMBER = 3, 10
SCORE_OF = {"knn": "knn_accuracy", "map": "mean_average_precision", "r2": "r2"}
# Classes are uneven where one has this many times the rows of another.
UNEVEN = 2.0
_NARROWEST_VOTE, _WIDEST_VOTE, _SMALL_CLASS = 10, 100, 30


def class_outcomes(task: Retrieval, names: Sequence[str]) -> dict[str, Floats]:
    """Return the named scores for each query that has a relevant row."""
    k = min(NEIGHBORS_OF_A_CLASS, task.n_candidates)

    def outcomes(name: str) -> Floats:
        if name == "knn_accuracy":
            return task.score_nearest(k, lambda block: knn_hits(block, k))
        if name == "recall_at_1":
            return task.score_nearest(1, lambda block: recall_hits(block, 1))
        return np.concatenate([average_precisions(block) for block in task.blocks()])

    return {name: outcomes(name) for name in names}


def guessed_outcomes(task: Retrieval, name: str) -> Floats:
    """Return the outcomes of always naming the commonest class or, for a ranking, of a tie."""
    if name == "brier_skill":
        return 1 - (brier := _brier_of_shares(task)) / (brier.mean() or 1.0)
    if name == "roc_area":
        return np.full(len(task.rows), 0.5)
    if name == "mean_average_precision":
        counts = np.concatenate([block.relevant.sum(axis=1) for block in task.blocks()])
        return np.asarray(counts / task.n_candidates)
    commonest = task.gallery_indicator.sum(axis=0).argmax()
    return np.asarray(task.query_indicator[:, [commonest]].toarray()[task.rows, 0], np.float64)


def explained(predictions: Floats | float, wanted: Floats) -> Floats:
    """Return the terms whose mean is R2."""
    return 1 - (predictions - wanted) ** 2 / unit_of(wanted)


def unit_of(wanted: Floats) -> float:
    """Return the squared error at which R2 is zero."""
    return float(wanted.var()) or 1.0


class Vote(NamedTuple):
    """How many neighbours vote, given the size of a typical class and the commonest one's odds."""

    n_classmates: int
    odds: float

    @classmethod
    def among(cls, searched: Relation) -> Self:
        commonest = searched.n_related.max() + 1 if searched.label_sets is None else 0
        odds = commonest / max(len(searched) - commonest, 1)
        return cls(int(np.median(searched.n_related)), max(odds, 1.0))

    @property
    def is_uneven(self) -> bool:
        return self.odds >= UNEVEN

    @property
    def n_voting(self) -> int:
        """The vote widens with the odds of the commonest class, so that the others appear in it."""
        return int(min(_NARROWEST_VOTE * self.odds, _WIDEST_VOTE, self.n_classmates + 1))


def vote_outcomes(task: Retrieval, vote: Vote, *, has_kernel: bool = False) -> dict[str, Floats]:
    """Return each query's "knn_accuracy" and "quality", and two more scores for uneven classes.

    "quality" is minus the Brier score of the vote: a proper score, which guessing the common class
    does not earn. Small classes, and any under a kernel, are learned so tightly that it would
    punish their unanimous votes. There the query's share of the winners among 1, 3 and 5
    neighbours is added, unless the classes are uneven.

    "roc_area" is that of the commonest class against the others. "brier_skill" is the share of the
    Brier score that the vote saves, against giving every query the classes' shares.
    """
    # A class of one or two rows could hardly win a vote of three.
    sizes = np.minimum(
        (1, NEIGHBORS_OF_A_CLASS, 5) if vote.n_classmates >= 2 else (1, 1, 1), task.n_candidates
    )
    count = min(max(vote.n_voting, *sizes), task.n_candidates)
    commonest, n_searched = (
        task.gallery_indicator.sum(axis=0).argmax(),
        task.gallery_indicator.shape[0],
    )
    is_tight = (has_kernel or vote.n_classmates < _SMALL_CLASS) and not vote.is_uneven

    def score(block: QueryBlock) -> list[Floats]:
        queries, own = np.arange(len(block.rows)), task.query_indicator[block.rows].toarray()
        voters = block.gallery_rows(queries[:, None], smallest(block.distances, count).rows)

        def chances(k: int) -> Floats:
            entries = np.ones(k * len(voters)), (queries.repeat(k), voters[:, :k].ravel())
            ballots = scipy.sparse.csr_array(entries, (len(voters), n_searched))
            return np.asarray((ballots @ task.gallery_indicator).toarray() / k)

        # Where the Brier score stands alone, the nearest third of the voters has half of the say.
        wide = chances(count) if is_tight else (chances(count) + chances(-(-count // 3))) / 2
        brier = np.sum((wide - own) ** 2, axis=1) / np.maximum(own.sum(axis=1), 1)
        quality = -brier
        for narrow in map(chances, sizes if is_tight else []):
            wins = narrow == narrow.max(axis=1, keepdims=True)
            quality += np.sum(wins & own, axis=1) / wins.sum(axis=1)
        hits = knn_hits(block, int(sizes[1]))
        return [hits, quality, brier, wide[:, commonest].round(9), own[:, commonest]]

    hits, quality, brier, chance, is_common = task.score_nearest(int(count), score)
    outcomes = {"knn_accuracy": hits, "quality": quality}
    if vote.is_uneven:
        outcomes["roc_area"] = roc_influences(chance, is_common > 0)
        outcomes["brier_skill"] = 1 - brier / (_brier_of_shares(task).mean() or 1.0)
    return outcomes


def _brier_of_shares(task: Retrieval) -> Floats:
    """Return each query's Brier score if the chance of each class is its share of the gallery."""
    shares = task.gallery_indicator.mean(axis=0)
    return np.asarray(1 + shares @ shares - 2 * (task.query_indicator @ shares)[task.rows])


def roc_influences(scores: Floats, is_positive: Any) -> Floats:
    """Return terms whose mean is the ROC area, with its standard error (DeLong et al., 1988)."""
    n_positive, n_all = int(is_positive.sum()), len(scores)
    if n_positive in (0, n_all):
        return np.full(n_all, 0.5)
    # An item's rank among all, less that in its own class, counts the others below it.
    below = scipy.stats.rankdata(scores)
    for side in (is_positive, ~is_positive):
        below[side] -= scipy.stats.rankdata(scores[side])
    placements = np.where(is_positive, below / (n_all - n_positive), 1 - below / n_positive)
    area, sizes = (
        placements[is_positive].mean(),
        np.where(is_positive, n_positive, n_all - n_positive),
    )
    return np.asarray(area + (placements - area) * n_all / sizes)


def neighbor_numbers(
    queries: Any, gallery: Any, numbers: Floats, n_neighbors: int, own: Indices | None = None
) -> Floats:
    """Return the `numbers` of each query's nearest gallery rows, or other queries."""
    queries = float_rows(queries, "queries")
    searched = queries if gallery is None else float_rows(gallery, "gallery")
    own = own_rows(queries.shape[0], own, has_gallery=gallery is not None)
    count = min(n_neighbors, len(numbers) - bool(own.max() >= 0))
    if count < 1:
        raise ValueError("One row has no neighbour from which to predict its number.")
    return np.asarray(numbers[nearest(Gallery(searched), queries, count, own=own).rows])
