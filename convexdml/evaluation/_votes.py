"""What each query's nearest rows say: how well they vote, or the mean of their numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml.evaluation._distances import GalleryDistances, float_rows
from convexdml.evaluation._retrieval import QueryBlock, Retrieval


def vote_quality(task: Retrieval, block: QueryBlock, sizes: Sequence[int], widest: int) -> Floats:
    """Return a score of each query's neighbours that is less noisy than a hit or a miss.

    It is the mean of its share of the winning labels in votes of several `sizes`, and of one minus
    the Brier score of the `widest` vote, which also tells how sure that vote is.
    """
    nearest = _nearest(block.distances, min(max(*sizes, widest), task.n_candidates))
    own, parts = task.query_indicator[block.rows].toarray(), []
    votes = np.zeros(own.shape, dtype=np.int8)
    for count, rows in enumerate(nearest.T, start=1):
        votes += task.gallery_indicator[rows].toarray()
        if count in sizes:
            wins = votes == votes.max(axis=1, keepdims=True)
            parts.append(np.sum(wins & own, axis=1) / np.sum(wins, axis=1))
    errors = np.sum((votes / np.float32(nearest.shape[1]) - own) ** 2, axis=1)
    return np.asarray(np.mean([*parts, 1 - errors / np.maximum(own.sum(axis=1), 1)], axis=0))


def neighbor_means(queries: Any, gallery: Any, numbers: Floats, n_neighbors: int) -> Floats:
    """Return the mean of the `numbers` of each query's nearest gallery rows, or other queries."""
    queries = float_rows(queries, "queries")
    searched = queries if gallery is None else float_rows(gallery, "gallery")
    count, means = min(n_neighbors, len(numbers) - (gallery is None)), []
    if count < 1:
        raise ValueError("One row has no neighbour from which to predict its number.")
    search = GalleryDistances(queries, searched, "euclidean")
    for rows, distances in search.blocks(np.arange(queries.shape[0])):
        if gallery is None:
            distances[np.arange(len(rows)), rows] = np.inf
        means.append(numbers[_nearest(distances, count)].mean(axis=1))
    return np.concatenate(means)


def _nearest(distances: Floats, count: int) -> Indices:
    """Return the columns of each row's smallest distances, the nearest first."""
    columns = np.argpartition(distances, count - 1, axis=1)[:, :count]
    order = np.argsort(np.take_along_axis(distances, columns, axis=1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, axis=1)
