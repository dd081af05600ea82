"""Fitting, and scoring on rows, pairs or triplets that a fit has not seen."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GroupShuffleSplit

from convexdml._base.stored import loaded
from convexdml.cli._scores import take_rows, tuple_scores, with_classes
from convexdml.cli.readers import Dataset, Tuples, sample_in_memory
from convexdml.estimators import MetricLearnerCV
from convexdml.estimators._comparison import compare
from convexdml.tables._encoded import Encoded

_MAX_HELD_OUT = 2000


def fit_on(
    estimator: Any, table: Encoded, y: Any, tuples: Tuples | None = None, groups: Any = None
) -> Any:
    """Fit on labelled rows, or else on their pairs or triplets."""
    if tuples is not None:
        return estimator.set_params(preprocessor=table.rows).fit(tuples.indices, tuples.signs)
    # What the labels are has been settled, so the estimator must not ask again.
    y = y if getattr(estimator, "scoring", None) == "r2" else pd.Categorical(y)
    if isinstance(estimator, MetricLearnerCV):
        return estimator.fit(table, y, groups)
    return estimator.fit(table, y)


def held_out_scores(
    fitted: Any, dataset: Dataset, tuples: Tuples | None, seed: int
) -> tuple[dict[str, Any], str]:
    """Return findings and what they were measured on, or none and the reason."""
    if isinstance(fitted, MetricLearnerCV):
        if np.isnan(fitted.best_score_):
            return {}, "there are too few rows for a fold"
        return fitted.held_out_, "the held-out folds that chose the method"
    rows, encoder, together = dataset.encoded.rows, dataset.encoded.encoder, None
    if tuples is not None:
        groups = np.zeros(len(tuples.indices)) if tuples.signs is None else tuples.signs
    else:
        kept, y = with_classes(fitted, np.arange(rows.shape[0]), dataset.y)
        rows, groups = dataset.encoded[kept].rows, y
        together = None if dataset.groups is None else dataset.groups[kept]
    train, test = _split(groups, seed) if together is None else _split_whole(together, seed)
    note, kind = "", "rows" if tuples is None else tuples.kind
    if len(np.unique(groups[test])) < min(2, len(np.unique(groups))):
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


def _split(groups: Any, seed: int) -> tuple[Any, Any]:
    """Hold out every fourth member of each group, so that even a small one keeps some."""
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    places = pd.Series(shuffled).groupby(groups[shuffled]).cumcount().to_numpy()
    test = np.sort(shuffled[places % 4 == 2][:_MAX_HELD_OUT])
    return np.setdiff1d(shuffled, test), test


def _split_whole(groups: Any, seed: int) -> tuple[Any, Any]:
    """Hold out a quarter of the groups."""
    splitter = GroupShuffleSplit(1, test_size=0.25, random_state=seed % 2**32)
    train, test = next(splitter.split(groups, groups=groups))
    return train, test[:: 1 + (len(test) - 1) // _MAX_HELD_OUT]
