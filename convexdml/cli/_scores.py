"""Scores of the learned metric beside the plain ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from convexdml._base.pair_distances import squared_distances
from convexdml._base.stored import loaded, select_rows
from convexdml.cli._terminal import Printer
from convexdml.cli.readers import InputError, Tuples
from convexdml.estimators._comparison import compare
from convexdml.estimators._inputs import read_rows
from convexdml.evaluation._verdict import score_table

_TITLES = {"pair_auc": "pair AUC", "triplet_accuracy": "triplets in the right order"}


def label_findings(
    estimator: Any, queries: Any, labels: Any, gallery: Any = None, gallery_labels: Any = None
) -> dict[str, Any]:
    """Judge each query's search of the gallery, or else of the other queries."""
    if gallery is not None and labels.dtype.kind != gallery_labels.dtype.kind:
        labels, gallery_labels = labels.astype(str), gallery_labels.astype(str)
    searched = None if gallery is None else read_rows(estimator, gallery)
    return compare(estimator, read_rows(estimator, queries), labels, searched, gallery_labels)


def tuple_scores(estimator: Any, rows: Any, tuples: Tuples) -> dict[str, Any]:
    """Score pairs by the area under the ROC curve, or triplets by the share in the right order."""
    if tuples.signs is not None and np.ptp(tuples.signs) == 0:
        raise InputError("A score needs both similar and dissimilar pairs.")
    X = read_rows(estimator, rows) if hasattr(rows, "columns") else rows

    def score(nearness: Callable[[Any], Any]) -> float:
        first = nearness(tuples.indices[:, :2])
        if tuples.signs is None:
            return float(np.mean(first > nearness(tuples.indices[:, [0, 2]])))
        return float(roc_auc_score(tuples.signs, first))

    def learned(pairs: Any) -> Any:
        return estimator.pair_score(*(loaded(take_rows(rows, ends)) for ends in pairs.T))

    values = {"euclidean": score(lambda p: -squared_distances(X, p)), "learned": score(learned)}
    return {"scores": {"triplet_accuracy" if tuples.signs is None else "pair_auc": values}}


def take_rows(rows: Any, positions: Any) -> Any:
    """Return some rows of a matrix or a DataFrame."""
    return rows.iloc[positions] if hasattr(rows, "iloc") else select_rows(rows, positions)


def show_scores(printer: Printer, findings: dict[str, Any], scored_on: str) -> None:
    """Print the scores, what they were measured on and, for labels, the verdict."""
    scores = findings.get("scores", {})
    pairs = {
        name: {rival: score[rival] for rival in ("euclidean", "learned")}
        for name, score in scores.items()
        if name != "balanced_accuracy"
    }
    printer.record(scores=pairs, scored_on=scored_on)
    if not scores:
        printer.say(f"No held-out scores: {scored_on}.")
        return
    printer.say(f"Scores on {scored_on}:")
    if "verdict" in findings:
        printer.record(findings=findings)
        printer.table(*score_table(findings))
        printer.say(findings["verdict"])
        return
    rows = [(_TITLES[name], *map("{:.3f}".format, pair.values())) for name, pair in pairs.items()]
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
