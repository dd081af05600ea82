"""Folds of labelled rows that can be learned from and scored, whatever the labels."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.stored import select_rows
from convexdml._base.validation import check_count
from convexdml._supervision.copies import distinct_rows
from convexdml._supervision.relation import Relation
from convexdml.selection._splits import grouped_folds, shuffled_by_class, stratified_folds

Split = tuple[Indices, Indices]

_MOST_TRAINING_ROWS = 3000
_MOST_QUERIES = 2000
# A solver's step costs n d^2, where d is at most n.
_MOST_WORK = 5e8
_CLASSMATES_KEPT_TOGETHER = 4
# This share of the thinned rows is reserved in equal parts for the classes.
_RESERVED = 0.2


class RowFold(NamedTuple):
    """Rows to learn from, and held-out ones.

    The queries search the training rows, or each other if their classes are all unseen.
    `query_weights` undo the favour that thinning shows to small classes.
    """

    train: Indices
    queries: Indices
    has_unseen_classes: bool
    query_weights: Floats


def without_copies(X: Data, relation: Relation) -> Indices:
    """Return the distinct (row, label)s, or all rows if copies are the only similar ones."""
    distinct = distinct_rows(X, relation.groups)
    return distinct if subset(relation, distinct).is_anchor.any() else np.arange(len(relation))


def subset(relation: Relation, rows: Indices) -> Relation:
    """Return the relation among some of the rows."""
    present, groups = np.unique(relation.groups[rows], return_inverse=True)
    return Relation(groups, None if relation.label_sets is None else relation.label_sets[present])


def given_splits(cv: Any, X: Data, y: Any, groups: Any, labeled: Indices) -> list[Split] | None:
    """Return the user's splits as positions in `labeled`, or None if `cv` is a count."""
    if isinstance(cv, Integral):
        check_count(cv, "cv", minimum=2)
        return None
    if cv is None or isinstance(cv, str | float):
        raise ValueError(f"cv must be a number of folds, a splitter or (train, test)s, not {cv!r}.")
    places = np.full(X.shape[0], -1)
    places[labeled] = np.arange(len(labeled))
    try:
        given = list(check_cv(cv).split(X, y, groups))
        splits = [(places[train], places[test]) for train, test in given]
    except IndexError as error:
        raise ValueError(f"cv must give indices of the {X.shape[0]} rows: {error}.") from error
    return [(train[train >= 0], test[test >= 0]) for train, test in splits]


def dealt_folds(
    X: Data,
    relation: Relation,
    rows: Indices,
    groups: Indices | None,
    n_folds: int,
    balanced: bool,
    rng: np.random.Generator,
) -> list[RowFold]:
    """Return the usable folds of a deal of `rows`."""
    splits = deal(rows, relation, groups, n_folds, rng)
    folds = list(usable_folds(X, relation, splits, balanced, rng))
    if folds or groups is not None:
        return folds
    # Parting classes of two rows can leave no pair to learn from, so they are held out whole.
    splits = deal(rows, relation, relation.groups, n_folds, rng)
    return list(usable_folds(X, relation, splits, balanced, rng))


def deal(
    rows: Indices, relation: Relation, groups: Any, n_folds: int, rng: np.random.Generator
) -> list[Split]:
    """Deal the rows out class by class, or whole groups if there are any. No class is too small."""
    if groups is None:
        folds = stratified_folds(relation.groups[rows], n_folds, rng)
    else:
        folds = grouped_folds(groups[rows], n_folds, rng)
    return [(rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds)]


def usable_folds(
    X: Data, relation: Relation, splits: list[Split], balanced: bool, rng: np.random.Generator
) -> Iterator[RowFold]:
    """Yield the splits without copied rows and thinned to a budget, unless nothing is left."""
    most = max(_MOST_WORK / X.shape[1] ** 2, _MOST_WORK ** (1 / 3))
    most = int(min(most, _MOST_TRAINING_ROWS))
    for train, test in splits:
        if len(train) == 0 or len(test) == 0:
            continue
        # A held-out copy of a training row would find itself under any metric.
        both = np.concatenate([train, test])
        distinct = distinct_rows(select_rows(X, both), relation.groups[both])
        train, test = np.split(both[distinct], [np.searchsorted(distinct, len(train))])
        train = thin(train, relation, most, balanced, rng)
        if len(test) == 0 or not subset(relation, train).is_anchor.any():
            continue
        findable = test[_has_relative(relation, test, train)]
        if len(findable):
            queries = thin(findable, relation, _MOST_QUERIES, balanced, rng)
            before, after = (np.bincount(relation.groups[rows]) for rows in (findable, queries))
            classes = relation.groups[queries]
            yield RowFold(train, queries, False, before[classes] / after[classes])
            continue
        test = thin(test, relation, most, balanced, rng)
        if subset(relation, test).is_anchor.any():
            yield RowFold(train, test, True, np.ones(len(test)))


def _has_relative(relation: Relation, rows: Indices, among: Indices) -> Any:
    present = np.unique(relation.groups[among])
    if relation.label_sets is None:
        return np.isin(relation.groups[rows], present)
    return (relation.label_sets @ relation.label_sets[present].any(axis=0))[relation.groups[rows]]


def thin(
    rows: Indices, relation: Relation, most: int, balanced: bool, rng: np.random.Generator
) -> Indices:
    """Keep up to `most` rows, such that small classes keep their pairs and a rare one its rows."""
    if len(rows) <= most:
        return np.sort(rows)
    rows = in_bundles(rows, relation, balanced, rng)
    classes = pd.Series(relation.groups[rows])
    is_later = classes.groupby(classes).cumcount() >= int(_RESERVED * most / classes.nunique())
    return np.sort(rows[np.argsort(is_later.to_numpy(), kind="stable")[:most]])


def in_bundles(
    rows: Indices, relation: Relation, balanced: bool, rng: np.random.Generator
) -> Indices:
    """Shuffle the rows, a few classmates together. With `balanced`, small classes come sooner."""
    rows = rows[shuffled_by_class(relation.groups[rows], rng)]
    bundles = np.arange(len(rows)) // _CLASSMATES_KEPT_TOGETHER
    keys = rng.exponential(size=bundles[-1] + 1)[bundles]
    if balanced:
        keys /= subset(relation, rows).balancing_weights()
    return np.asarray(rows[np.argsort(keys, kind="stable")])
