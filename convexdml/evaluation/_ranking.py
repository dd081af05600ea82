"""Mean average precision: a score of each query's whole ranking."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexdml._kernels.gallery import Metric
from convexdml.evaluation._retrieval import QueryBlock, Retrieval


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
    queries, query_labels, gallery, gallery_labels, metric
        As for `knn_accuracy`.

    Returns
    -------
    float
        Between 0 and 1.
    """
    task = Retrieval(queries, query_labels, gallery, gallery_labels, metric)
    return float(np.concatenate([average_precisions(block) for block in task.blocks()]).mean())


def average_precisions(block: QueryBlock) -> NDArray[np.float64]:
    """Return the average precision of each query of a block."""
    # Sorting values and searching them is faster than an argsort, and counts ties as it goes.
    ranked = np.sort(block.distances, axis=1)
    precisions = np.empty(len(ranked))
    for row, relevant in enumerate(block.relevant):
        hits = block.distances[row][relevant]
        hits.sort()
        precision = hits.searchsorted(hits, "right") / ranked[row].searchsorted(hits, "right")
        precisions[row] = precision.sum() / len(hits)
    return precisions
