"""Mean average precision: a score of each query's whole ranking."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexdml.evaluation._distances import Metric
from convexdml.evaluation._search import Block, Search


def mean_average_precision(
    queries: Any,
    query_labels: Any,
    gallery: Any = None,
    gallery_labels: Any = None,
    *,
    metric: Metric = "euclidean",
) -> float:
    """Return the mean over queries of the average precision of their rankings.

    A query's average precision is the mean, over its relevant rows r, of::

        (relevant rows no farther than r) / (rows no farther than r)

    It equals :func:`sklearn.metrics.average_precision_score`, ties included.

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
    metric : {"euclidean", "cosine", "inner"}, default="euclidean"
        How rows are compared.

    Returns
    -------
    float
        Between 0 and 1.
    """
    search = Search(queries, query_labels, gallery, gallery_labels, metric)
    return float(np.concatenate([_average_precisions(block) for block in search.blocks()]).mean())


def _average_precisions(block: Block) -> NDArray[np.float64]:
    # Sorting values and searching them is faster than an argsort, and counts ties as it goes.
    ranked = np.sort(block.distances, axis=1)
    precisions = np.empty(len(ranked))
    for row, relevant in enumerate(block.relevant):
        hits = block.distances[row][relevant]
        hits.sort()
        precision = hits.searchsorted(hits, "right") / ranked[row].searchsorted(hits, "right")
        precisions[row] = precision.sum() / len(hits)
    return precisions
