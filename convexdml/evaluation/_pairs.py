"""Areas under the ROC and precision-recall curves of all pairs, in bounded memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexdml._kernels.gallery import Metric
from convexdml.evaluation._retrieval import Retrieval

_BATCH_PAIRS = 2**22


class PairAUC(NamedTuple):
    """The areas under the ROC curve and the precision-recall curve."""

    roc: float
    precision_recall: float


def pair_auc(
    queries: Any,
    query_labels: Any,
    gallery: Any = None,
    gallery_labels: Any = None,
    *,
    classes: Any = None,
    metric: Metric = "euclidean",
) -> PairAUC:
    """Score how well one distance threshold tells relevant (query, gallery) pairs from the rest.

    The areas equal ``roc_auc_score`` and ``average_precision_score`` of scikit-learn on the list
    of all pairs, which is never built. Working memory stays under 400 MB beyond copies of the
    inputs; the price is one more sweep over the distances for every 4 million relevant pairs.

    Parameters
    ----------
    queries, query_labels, gallery, gallery_labels, metric
        As for `knn_accuracy`.
    classes : collection of labels, optional
        Keep only the queries in these classes (for an indicator, column numbers).
        The gallery stays whole.

    Returns
    -------
    PairAUC
        ``roc`` is the chance that a relevant pair is closer than an irrelevant one, a tie
        counting half. ``precision_recall`` is the mean over relevant pairs p of
        (relevant pairs no farther than p) / (pairs no farther than p).
    """
    task = Retrieval(queries, query_labels, gallery, gallery_labels, metric, classes)
    n_relevant, sums = 0, np.zeros(2)
    for thresholds in _relevant_distances(task):
        n_relevant += len(thresholds)
        sums += _sum_areas(task, thresholds)
    return PairAUC(*(sums / n_relevant).tolist())


def _relevant_distances(task: Retrieval) -> Iterator[NDArray[np.float64]]:
    """Yield the distances of all relevant pairs, in sorted batches."""
    pending = np.empty(0)
    for block in task.blocks():
        pending = np.concatenate([pending, block.distances[block.relevant]])
        while len(pending) > _BATCH_PAIRS:
            batch, pending = pending[:_BATCH_PAIRS], pending[_BATCH_PAIRS:]
            batch.sort()
            yield batch
    pending.sort()
    yield pending


def _sum_areas(task: Retrieval, thresholds: NDArray[np.float64]) -> tuple[float, float]:
    """Sum the two areas' terms over the relevant pairs whose distances are ``thresholds``."""
    # Entry t counts the pairs that threshold t is the first to reach.
    relevant_counts, irrelevant_counts = np.zeros((2, len(thresholds) + 1), dtype=np.int64)
    n_irrelevant, wins = 0, 0.0
    for block in task.blocks():
        relevant = np.sort(block.distances[block.relevant])
        irrelevant = np.sort(block.distances[~block.relevant & (block.distances < np.inf)])
        np.add.at(relevant_counts, thresholds.searchsorted(relevant), 1)
        n_closer = thresholds.searchsorted(irrelevant)
        np.add.at(irrelevant_counts, n_closer, 1)
        wins += (n_closer.sum() + thresholds.searchsorted(irrelevant, "right").sum()) / 2
        n_irrelevant += len(irrelevant)
    if n_irrelevant == 0:
        raise ValueError("Every pair is relevant, as with one class: the areas are undefined.")
    true_positives = relevant_counts[:-1].cumsum()
    precisions = true_positives / (true_positives + irrelevant_counts[:-1].cumsum())
    return wins / n_irrelevant, float(precisions.sum())
