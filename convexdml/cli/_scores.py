"""Scores of the learned metric beside the Euclidean one."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from sklearn.metrics import roc_auc_score

from convexdml._base.pair_distances import squared_distances
from convexdml._base.stored import loaded, select_rows
from convexdml.cli._terminal import Printer
from convexdml.cli.readers import InputError, Tuples
from convexdml.evaluation import knn_accuracy, mean_average_precision, recall_at_k

# Each score's name maps to its values under "euclidean" and "learned", in that order.
Scores: TypeAlias = dict[str, dict[str, float]]

_TITLES = {
    "knn_accuracy": "k-NN accuracy",
    "recall_at_1": "Recall@1",
    "mean_average_precision": "mean average precision",
    "pair_auc": "pair AUC",
    "triplet_accuracy": "triplets in the right order",
}


def label_scores(
    estimator: Any, queries: Any, labels: Any, gallery: Any = None, gallery_labels: Any = None
) -> Scores:
    """Score each query's search of the gallery, or else of the other queries."""
    n_candidates = len(labels) - 1 if gallery is None else len(gallery_labels)
    if gallery is not None and labels.dtype.kind != gallery_labels.dtype.kind:
        labels, gallery_labels = labels.astype(str), gallery_labels.astype(str)
    mapped = [None if rows is None else estimator.transform(rows) for rows in (queries, gallery)]
    spaces: dict[str, tuple[Any, Any, Any]] = {
        "euclidean": (queries, gallery, "euclidean"),
        "learned": (mapped[0], mapped[1], getattr(estimator, "similarity", "euclidean")),
    }
    scores: Scores = {"knn_accuracy": {}, "recall_at_1": {}, "mean_average_precision": {}}
    for space, (rows, searched, metric) in spaces.items():
        task = rows, labels, searched, gallery_labels
        k = min(3, n_candidates)
        scores["knn_accuracy"][space] = knn_accuracy(*task, n_neighbors=k, metric=metric)
        scores["recall_at_1"][space] = recall_at_k(*task, metric=metric)
        scores["mean_average_precision"][space] = mean_average_precision(*task, metric=metric)
    return scores


def tuple_scores(estimator: Any, rows: Any, tuples: Tuples) -> Scores:
    """Score pairs by the area under the ROC curve, or triplets by the share in the right order."""
    if tuples.signs is not None and np.ptp(tuples.signs) == 0:
        raise InputError("A score needs both similar and dissimilar pairs.")
    X = rows.to_numpy() if hasattr(rows, "columns") else rows

    def score(nearness: Callable[[Any], Any]) -> float:
        first = nearness(tuples.indices[:, :2])
        if tuples.signs is None:
            return float(np.mean(first > nearness(tuples.indices[:, [0, 2]])))
        return float(roc_auc_score(tuples.signs, first))

    def learned(pairs: Any) -> Any:
        return estimator.pair_score(*(loaded(take_rows(rows, ends)) for ends in pairs.T))

    values = {"euclidean": score(lambda p: -squared_distances(X, p)), "learned": score(learned)}
    return {"triplet_accuracy" if tuples.signs is None else "pair_auc": values}


def take_rows(rows: Any, positions: Any) -> Any:
    """Return some rows of a matrix or a DataFrame."""
    return rows.iloc[positions] if hasattr(rows, "iloc") else select_rows(rows, positions)


def show_scores(printer: Printer, scores: Scores, scored_on: str) -> None:
    """Print the scores, and what they were measured on."""
    printer.record(scores=scores, scored_on=scored_on)
    if not scores:
        printer.say(f"No held-out scores: {scored_on}.")
        return
    printer.say(f"Scores on {scored_on}:")
    rows = [(_TITLES[name], *map("{:.3f}".format, pair.values())) for name, pair in scores.items()]
    printer.table(("score", "Euclidean", "learned"), rows)


def with_classes(estimator: Any, rows: Any, y: Any) -> tuple[Any, Any]:
    """Return the rows and labels, without those that the estimator takes as unlabeled."""
    marker = getattr(estimator, "unlabeled", None)
    if marker is None:
        return rows, y
    kept = np.flatnonzero([label != marker and str(label) != str(marker) for label in y.tolist()])
    if len(kept) == 0:
        raise ValueError(f"Every row has the label {marker!r}, which marks it as unlabeled.")
    return take_rows(rows, kept), y[kept]
