"""Scores of the learned metric beside the plain ones, on given rows or held-out ones."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from convexdml._base.backend import Indices
from convexdml._base.stored import loaded, select_rows
from convexdml._kernels.gallery import squared_distances
from convexdml.cli._methods import fit_on
from convexdml.cli._terminal import Printer
from convexdml.cli.readers import Dataset, InputError, Tuples, sample_in_memory
from convexdml.estimators import MetricLearnerCV
from convexdml.estimators._comparison import compare
from convexdml.estimators._inputs import read_rows
from convexdml.selection._splits import grouped_folds, stratified_folds
from convexdml.selection._verdict import score_table
from convexdml.tables._encoded import Encoded

_N_PARTS, _MOST_HELD_OUT = 4, 2000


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
    scores, others = findings.get("scores", {}), dict(findings)
    printer.record(scores=others.pop("scores", {}), scored_on=scored_on)
    if not scores:
        printer.say(f"No held-out scores: {scored_on}.")
        return
    printer.say(f"Scores on {scored_on}:")
    printer.table(*score_table(findings))
    if "verdict" in findings:
        printer.record(findings=others)
        printer.say(findings["verdict"])


def with_classes(estimator: Any, rows: Any, y: Any) -> tuple[Any, Any]:
    """Return the rows and labels, without those that the estimator takes as unlabeled."""
    marker = getattr(estimator, "unlabeled", None)
    if marker is None:
        return rows, y
    kept = np.flatnonzero([label != marker and str(label) != str(marker) for label in y.tolist()])
    if len(kept) == 0:
        raise ValueError(f"Every row has the label {marker!r}, which marks it as unlabeled.")
    return take_rows(rows, kept), y[kept]


def held_out_scores(
    fitted: Any, dataset: Dataset, tuples: Tuples | None, seed: int
) -> tuple[dict[str, Any], str]:
    """Return findings and what they were measured on, or none and the reason."""
    if isinstance(fitted, MetricLearnerCV):
        if np.isnan(fitted.best_score_):
            return {}, "there are too few rows for a fold"
        return fitted.held_out_, "held-out folds"
    rows, encoder, together = dataset.encoded.rows, dataset.encoded.encoder, None
    if tuples is not None:
        classes = np.zeros(len(tuples.indices)) if tuples.signs is None else tuples.signs
    else:
        kept, y = with_classes(fitted, np.arange(rows.shape[0]), dataset.y)
        rows, classes = dataset.encoded[kept].rows, y
        together = None if dataset.groups is None else dataset.groups[kept]
    train, test = _split(classes, together, seed)
    note, kind = "", "rows" if tuples is None else tuples.kind
    if len(np.unique(classes[test])) < min(2, len(np.unique(classes))):
        return {}, f"there are too few {kind} to hold some out"
    # The first fit has already shown its warnings, and this one is not saved.
    with warnings.catch_warnings(action="ignore"):
        if tuples is None:
            seen, unseen = take_rows(rows, train), take_rows(rows, test)
            trial = fit_on(_unfitted_copy(fitted), Encoded(seen, encoder), y[train])
            gallery, chosen = sample_in_memory(seen)
            scores = compare(trial, loaded(unseen), y[test], gallery, y[train][chosen])
            if len(chosen) < len(train):
                note = f", searching {len(chosen):,} of its rows"
        else:
            trial = fit_on(_unfitted_copy(fitted), Encoded(rows), None, tuples.take(train))
            scores = tuple_scores(trial, rows, tuples.take(test))
    return scores, f"{len(test):,} {kind} held out of a second fit{note}"


def _unfitted_copy(fitted: Any) -> Any:
    """Return an unfitted copy that leaves the first fit's checkpoint alone."""
    checkpoints = [name for name in fitted.get_params() if name.endswith("checkpoint")]
    return clone(fitted).set_params(**dict.fromkeys(checkpoints))


def _split(classes: Any, groups: Any, seed: int) -> tuple[Indices, Indices]:
    """Hold out a quarter of each class, or of the groups. A class of two keeps its pair."""
    rng = np.random.default_rng(seed)
    if groups is None:
        _, codes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        is_held = (stratified_folds(classes, _N_PARTS, rng) == 0) & (sizes[codes] > 2)
    else:
        is_held = grouped_folds(groups, _N_PARTS, rng) == 1
    test = np.sort(rng.permutation(np.flatnonzero(is_held))[:_MOST_HELD_OUT])
    return np.flatnonzero(~is_held), test
