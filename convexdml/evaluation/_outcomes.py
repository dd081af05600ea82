"""Each query's own part in a score, from which a difference gets its standard error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import nearest, smallest
from convexdml.evaluation._neighbors import knn_hits, recall_hits
from convexdml.evaluation._ranking import average_precisions
from convexdml.evaluation._retrieval import QueryBlock, Retrieval, float_rows, own_rows

NEIGHBORS_OF_A_CLASS, NEIGHBORS_OF_A_NUMBER = 3, 10
SCORE_OF = {"knn": "knn_accuracy", "map": "mean_average_precision", "r2": "r2"}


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


def vote_quality(block: QueryBlock, sizes: Sequence[int], widest: int) -> Floats:
    """Return a score of each query's neighbours that is less noisy than a hit or a miss.

    It is the mean of its share of the winning labels in votes of several `sizes`, and of one minus
    the Brier score of the `widest` vote, which also tells how sure that vote is.
    """
    task = block.task
    places = smallest(block.distances, min(max(*sizes, widest), task.n_candidates)).rows
    voters = block.gallery_rows(np.arange(len(places))[:, None], places)
    own, parts = task.query_indicator[block.rows].toarray(), []
    votes = np.zeros(own.shape, dtype=np.int8)
    for count, rows in enumerate(voters.T, start=1):
        votes += task.gallery_indicator[rows].toarray()
        if count in sizes:
            wins = votes == votes.max(axis=1, keepdims=True)
            parts.append(np.sum(wins & own, axis=1) / np.sum(wins, axis=1))
    errors = np.sum((votes / np.float32(voters.shape[1]) - own) ** 2, axis=1)
    return np.asarray(np.mean([*parts, 1 - errors / np.maximum(own.sum(axis=1), 1)], axis=0))


def neighbor_means(
    queries: Any, gallery: Any, numbers: Floats, n_neighbors: int, own: Indices | None = None
) -> Floats:
    """Return the mean of the `numbers` of each query's nearest gallery rows, or other queries."""
    queries = float_rows(queries, "queries")
    searched = queries if gallery is None else float_rows(gallery, "gallery")
    own = own_rows(queries.shape[0], own, has_gallery=gallery is not None)
    count = min(n_neighbors, len(numbers) - bool(own.max() >= 0))
    if count < 1:
        raise ValueError("One row has no neighbour from which to predict its number.")
    return np.asarray(numbers[nearest(Gallery(searched), queries, count, own=own).rows].mean(1))
