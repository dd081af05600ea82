"""Fitting, and scoring on rows, pairs or triplets that a fit has not seen."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from convexdml._base.stored import loaded
from convexdml.cli._scores import label_findings, take_rows, tuple_scores, with_classes
from convexdml.cli.readers import Tuples, sample_in_memory
from convexdml.estimators import MetricLearnerCV

_MAX_HELD_OUT = 2000


def fit_on(estimator: Any, rows: Any, y: Any, tuples: Tuples | None = None) -> Any:
    """Fit on labelled rows, or else on their pairs or triplets."""
    if tuples is None:
        return estimator.fit(rows, y)
    return estimator.set_params(preprocessor=rows).fit(tuples.indices, tuples.signs)


def held_out_scores(
    fitted: Any, rows: Any, y: Any, tuples: Tuples | None, seed: int
) -> tuple[dict[str, Any], str]:
    """Return findings and what they were measured on, or none and the reason."""
    if isinstance(fitted, MetricLearnerCV):
        if np.isnan(fitted.best_score_):
            return {}, "there are too few rows for a fold"
        return fitted.held_out_, "the held-out folds that chose the method"
    if tuples is not None:
        groups = np.zeros(len(tuples.indices)) if tuples.signs is None else tuples.signs
    else:
        rows, y = with_classes(fitted, rows, y)
        groups = y
    train, test = _split(groups, seed)
    note, kind = "", "rows" if tuples is None else tuples.kind
    if len(np.unique(groups[test])) < min(2, len(np.unique(groups))):
        return {}, f"there are too few {kind} to hold some out"
    # The first fit has already shown its warnings, and this one is not saved.
    with warnings.catch_warnings(action="ignore"):
        if tuples is None:
            seen, unseen = take_rows(rows, train), take_rows(rows, test)
            trial = fit_on(_unfitted_copy(fitted), seen, y[train])
            gallery, chosen = sample_in_memory(seen)
            scores = label_findings(trial, loaded(unseen), y[test], gallery, y[train][chosen])
            if len(chosen) < len(train):
                note = f", searching {len(chosen):,} of its rows"
        else:
            trial = fit_on(_unfitted_copy(fitted), rows, None, tuples.take(train))
            scores = tuple_scores(trial, rows, tuples.take(test))
    return scores, f"{len(test):,} {kind} held out of a second fit{note}"


def _unfitted_copy(fitted: Any) -> Any:
    """Return an unfitted copy that leaves the first fit's checkpoint alone."""
    checkpoints = [name for name in fitted.get_params() if name.endswith("checkpoint")]
    return clone(fitted).set_params(**dict.fromkeys(checkpoints))


def _split(groups: Any, seed: int) -> tuple[Any, Any]:
    """Hold out every fourth member of each group, so that even a small one keeps some."""
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    places = pd.Series(shuffled).groupby(groups[shuffled]).cumcount().to_numpy()
    test = np.sort(shuffled[places % 4 == 2][:_MAX_HELD_OUT])
    return np.setdiff1d(shuffled, test), test
