"""Scores that look at each query's k nearest rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexdml._kernels.gallery import Metric
from convexdml.evaluation._retrieval import QueryBlock, Retrieval


def knn_accuracy(
    queries: Any,
    query_labels: Any,
    gallery: Any = None,
    gallery_labels: Any = None,
    *,
    n_neighbors: int = 3,
    metric: Metric = "euclidean",
) -> float:
    """Return the share of queries that carry the commonest label among their nearest rows.

    Rows tied for the last places share those places' votes equally, and a tied vote goes to
    the smallest label, so the order of the rows does not matter.

    Parameters
    ----------
    queries : array-like or sparse matrix of shape (n_queries, d)
        Transformed rows. A query with no relevant gallery row is left out.
    query_labels : array-like of shape (n_queries,) or (n_queries, n_labels)
        Classes, or a 0/1 indicator. Rows are relevant to each other if they share a label.
    gallery : array-like or sparse matrix of shape (n_gallery, d), optional
        The rows searched. By default each query searches the other queries.
    gallery_labels : array-like of shape (n_gallery,) or (n_gallery, n_labels), optional
        The gallery's labels.
    n_neighbors : int, default=3
        How many rows vote.
    metric : {"euclidean", "cosine", "inner"}, default="euclidean"
        How rows are compared.

    Returns
    -------
    float
        Between 0 and 1.
    """
    task = Retrieval(queries, query_labels, gallery, gallery_labels, metric)
    task.check_count(n_neighbors, "n_neighbors")
    return float(task.score_nearest(n_neighbors, lambda b: knn_hits(b, n_neighbors)).mean())


def knn_hits(block: QueryBlock, n_neighbors: int) -> NDArray[np.float64]:
    """Return 1 for each query of a block whose neighbours vote for its label, and else 0."""
    task, (closer, tied) = block.task, _split_at_kth(block.distances, n_neighbors)
    n_places = n_neighbors - closer.sum(axis=1, keepdims=True)
    # Scaled by the size of the tie, votes are integers and compare exactly.
    weights = closer * tied.sum(axis=1, keepdims=True) + tied * n_places
    voters = np.nonzero(weights)
    entries = weights[voters], (voters[0], block.gallery_rows(*voters))
    shape = len(weights), task.gallery_indicator.shape[0]
    votes = sparse.csr_array(entries, shape=shape) @ task.gallery_indicator
    winners = votes.argmax(axis=1).ravel()
    has_votes = np.diff(votes.indptr) > 0
    return np.asarray(task.query_indicator[block.rows, winners] & has_votes, dtype=np.float64)


def recall_at_k(
    queries: Any,
    query_labels: Any,
    gallery: Any = None,
    gallery_labels: Any = None,
    *,
    k: int = 1,
    metric: Metric = "euclidean",
) -> float:
    """Return the share of queries with at least one relevant row among their k nearest.

    This is a hit rate, which metric learning calls Recall@K. `retrieval_scores` gives the recall
    of information retrieval. Where rows tie for the last places, a query scores its chance of a
    hit under a random order of the tie.

    Parameters
    ----------
    queries, query_labels, gallery, gallery_labels, metric
        As for `knn_accuracy`.
    k : int, default=1
        How many rows are retrieved.

    Returns
    -------
    float
        Between 0 and 1.
    """
    task = Retrieval(queries, query_labels, gallery, gallery_labels, metric)
    task.check_count(k, "k")
    return float(task.score_nearest(k, lambda block: recall_hits(block, k)).mean())


def recall_hits(block: QueryBlock, k: int) -> NDArray[np.float64]:
    """Return each query's chance of a relevant row among its k nearest."""
    closer, tied = _split_at_kth(block.distances, k)
    n_places = k - closer.sum(axis=1)
    n_tied, n_irrelevant = tied.sum(axis=1), (tied & ~block.relevant).sum(axis=1)
    miss = np.where((closer & block.relevant).any(axis=1), 0.0, 1.0)
    for place in range(n_places.max()):
        drawing = place < n_places
        miss[drawing] *= (n_irrelevant[drawing] - place) / (n_tied[drawing] - place)
    return 1 - miss


def _split_at_kth(
    distances: NDArray[np.float64], k: int
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Mark the entries below, and those equal to, the k-th smallest of their row."""
    kth = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
    return distances < kth, distances == kth
