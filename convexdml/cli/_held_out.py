"""Fitting, and scoring on rows, pairs or triplets that a fit has not seen."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from convexdml._base.stored import loaded
from convexdml.cli._scores import (
    Scores,
    label_scores,
    take_rows,
    tuple_scores,
    with_classes,
    within_memory,
)
from convexdml.cli.readers import Tuples
from convexdml.estimators import MetricLearnerCV

_MAX_HELD_OUT = 2000


def fit_on(estimator: Any, rows: Any, y: Any, indices: Any = None) -> Any:
    """Fit on labelled rows, or on the pairs or triplets at `indices`."""
    if indices is None:
        return estimator.fit(rows, y)
    return estimator.set_params(preprocessor=rows).fit(indices, y)


def held_out_scores(
    fitted: Any, rows: Any, y: Any, tuples: Tuples | None, seed: int
) -> tuple[Scores, str]:
    """Return scores and what they were measured on, or no scores and the reason."""
    if isinstance(fitted, MetricLearnerCV):
        if np.isnan(fitted.best_score_):
            return {}, "there are too few rows for a fold"
        name = "mean_average_precision" if fitted.scoring == "map" else "knn_accuracy"
        values = {"euclidean": fitted.euclidean_score_, "learned": fitted.best_score_}
        return {name: values}, "the held-out folds that chose the method"
    if tuples is not None:
        y = tuples.signs
        groups = np.zeros(len(tuples.indices)) if y is None else y
    else:
        rows, y = with_classes(fitted, rows, y)
        groups = y
    train, test = _split(groups, seed)
    note, kind = "", "rows" if tuples is None else tuples.kind
    if len(np.unique(groups[test])) < min(2, len(np.unique(groups))):
        return {}, f"there are too few {kind} to hold some out"
    # Only the saved model's convergence is of interest.
    with warnings.catch_warnings(action="ignore"):
        if tuples is None:
            seen, unseen = take_rows(rows, train), take_rows(rows, test)
            trial = fit_on(_fresh(fitted), seen, y[train])
            gallery, classes = within_memory(seen, y[train])
            scores = label_scores(trial, loaded(unseen), y[test], gallery, classes)
            if len(classes) < len(train):
                note = f", searching {len(classes):,} of its rows"
        else:
            signs = (None, None) if y is None else (y[train], y[test])
            trial = fit_on(_fresh(fitted), rows, signs[0], tuples.indices[train])
            scores = tuple_scores(trial, rows, tuples.indices[test], signs[1])
    return scores, f"{len(test):,} {kind} held out of a second fit{note}"


def _fresh(fitted: Any) -> Any:
    """Return an unfitted copy that leaves the first fit's checkpoint alone."""
    checkpoints = [name for name in fitted.get_params() if name.endswith("checkpoint")]
    return clone(fitted).set_params(**dict.fromkeys(checkpoints))


def _split(groups: Any, seed: int) -> tuple[Any, Any]:
    """Hold out every fourth member of each group, so that even a small one keeps some."""
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    _, codes, sizes = np.unique(groups[shuffled], return_inverse=True, return_counts=True)
    places = np.empty(len(groups), dtype=int)
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    places[np.argsort(codes, kind="stable")] = np.arange(len(groups)) - starts
    test = np.sort(shuffled[places % 4 == 2][:_MAX_HELD_OUT])
    return np.setdiff1d(shuffled, test), test
