"""What each query's nearest rows say: how well they vote, or the mean of their numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexdml._base.backend import Floats, Indices
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import nearest, smallest
from convexdml.evaluation._retrieval import QueryBlock, float_rows, own_rows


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
