"""Dealing items into folds, and the folds of a search task's queries."""

from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold

from convexdml._base.backend import Indices
from convexdml._supervision.judgements import Judgements

_FOLDS_OF_QUERIES = 5
# Folds are used until this many queries have been held out, and no fold is larger than the most.
_ENOUGH_HELD_OUT, _MOST_HELD_OUT = 300, 1000
# Documents with this many queries will be asked for again. With a few, which may be rewordings of
# one question, that holds only if nearly the whole corpus is judged.
_MANY_ASKERS, _WHOLE_CORPUS = 5, 0.9


def shuffled_by_class(classes: Any, rng: np.random.Generator) -> Indices:
    """Return the positions in a random order, but one class after another."""
    order = rng.permutation(len(classes))
    # Ordering classes by their first item makes the result independent of their names.
    _, firsts, codes = np.unique(classes[order], return_index=True, return_inverse=True)
    return order[np.argsort(firsts[codes], kind="stable")]


def stratified_folds(classes: Any, n_folds: int, rng: np.random.Generator) -> Indices:
    """Return each item's fold. Unlike `StratifiedKFold`, this takes classes of any size."""
    return np.argsort(shuffled_by_class(classes, rng)) % n_folds


def grouped_folds(groups: Any, n_folds: int, rng: np.random.Generator) -> Indices:
    """Return each item's fold, with whole groups in folds of like size."""
    names, codes = np.unique(groups, return_inverse=True)
    folds = np.zeros(len(codes), dtype=np.int64)
    if len(names) > 1:
        # With `shuffle`, GroupKFold would even out the number of groups and not of items.
        shuffled = rng.permutation(len(names))[codes]
        splits = GroupKFold(min(n_folds, len(names))).split(codes, groups=shuffled)
        for fold, (_, held_out) in enumerate(splits):
            folds[held_out] = fold
    return folds


class QuerySplit(NamedTuple):
    """The queries to learn from in a random order, and the judgements that are held out in turn."""

    order: Indices
    folds: list[Judgements]
    kind: Literal["new documents", "known documents", "validation"]


def split_queries(
    judgements: Judgements,
    n_documents: int,
    rng: np.random.Generator,
    validation: Judgements | None = None,
) -> QuerySplit:
    """Hold queries out as new ones will come: asking for known documents, or for new ones."""
    queries, groups = judgements.groups()
    is_linked = np.bincount(groups).max() > len(queries) / 2
    are_known = is_linked or _are_asked_again(judgements, n_documents)
    if are_known:
        groups = np.arange(len(queries))
    order = queries[shuffled_by_class(groups, rng)]
    if validation is not None:
        return QuerySplit(order, [validation], "validation")
    places = grouped_folds(groups, max(_FOLDS_OF_QUERIES, -(-len(queries) // _MOST_HELD_OUT)), rng)
    n_used = np.searchsorted(np.cumsum(np.bincount(places)), min(_ENOUGH_HELD_OUT, len(queries)))
    folds = [judgements.of_queries(queries[places == fold]) for fold in range(n_used + 1)]
    return QuerySplit(order, folds, "known documents" if are_known else "new documents")


def _are_asked_again(judgements: Judgements, n_documents: int) -> bool:
    documents = judgements.known.relevant.documents
    counts = np.bincount(documents)
    is_whole = np.count_nonzero(counts) >= _WHOLE_CORPUS * n_documents
    return bool(np.median(counts[documents]) >= (2 if is_whole else _MANY_ASKERS))
