"""What a query's nearest records predict: their commonest class, or their mean with a range."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.backend import Indices
from convexdml._base.validation import check_count
from convexdml._neighbors.search import NeighborSearch, Records, own_records
from convexdml._supervision.labels import encode_labels
from convexdml.estimators import RetrievalAdapter
from convexdml.estimators._comparison import scoring_of
from convexdml.estimators._targets import labeled_rows, numbered_rows
from convexdml.evaluation._outcomes import NEIGHBORS_OF_A_CLASS, NEIGHBORS_OF_A_NUMBER
from convexdml.selection._ranges import prediction_ranges


def predict(model: Any, queries: Any, gallery: Any, y: Any, k: int | None = None) -> pd.DataFrame:
    """Predict from each query's nearest records: by their vote, or by the mean of their numbers.

    Parameters
    ----------
    model : fitted convexdml estimator
        It predicts a number if it was fitted to one.
    queries, gallery
        As for `neighbors`. If both are DataFrames, a query that is in the gallery is predicted
        from the other records. It is known by its features, with its index label or an id.
    y : array-like of shape (n_records,) or str
        The gallery's classes or numbers, or their column's name. Records with none are left out.
    k : int, optional
        How many neighbours. The default is 3 for a class, and 10 for a number.

    Returns
    -------
    DataFrame
        With the queries' index, "prediction" and, as for `neighbors`, "unfamiliar". A class comes
        with its "vote_share", and a tied vote goes to the nearest neighbour's. A number comes with
        "low" and "high", which hold it for about 90% of the queries if those and the gallery are
        like the training rows. A model with no `calibration_` gives no range.
    """
    if isinstance(model, RetrievalAdapter):
        raise ValueError("An adapter predicts nothing. It ranks documents, with neighbors.")
    asking = Records.of(model, queries, "queries")
    records = asking if gallery is queries else Records.of(model, gallery, "gallery")
    if isinstance(y, str) and records.cells.shape[1]:
        y = records.keys([y]).iloc[:, 0]
    unlabeled = getattr(model, "unlabeled", None)
    if scoring_of(model) == "r2":
        kept, labels = numbered_rows(records.rows, y, unlabeled)
    else:
        kept, labels = labeled_rows(records.rows, y, unlabeled, are_classes=True)
    if labels.ndim != 1:
        raise ValueError("y must have one label a row. For several, see the table of neighbors.")
    own = pd.Index(kept).get_indexer(pd.Index(own_records(asking, records, by_id=True)))
    count = usual_count(model) if k is None else check_count(k, "k")
    search = NeighborSearch(model, asking, records.take(kept), count, own)
    return pd.concat(list(predictions(search, labels)))


def usual_count(model: Any) -> int:
    """Return how many neighbours predict by default."""
    return NEIGHBORS_OF_A_NUMBER if scoring_of(model) == "r2" else NEIGHBORS_OF_A_CLASS


def predictions(search: NeighborSearch, labels: Any) -> Iterator[pd.DataFrame]:
    """Yield the result of `predict` in parts. `labels` are those of the search's records."""
    n_others = len(labels) - (search.own is not None and search.own.max() >= 0)
    if n_others < 1:
        raise ValueError("The gallery has no other record to predict from.")
    k, is_number = min(search.k, n_others), scoring_of(search.model) == "r2"
    calibration, queries = getattr(search.model, "calibration_", None), search.queries
    classes, codes = encode_labels(labels)
    # The width of a range follows the spread of the usual number of neighbours.
    depth = min(max(k, NEIGHBORS_OF_A_NUMBER), n_others) if is_number else k
    for block, _, _, (rows, _) in replace(search, k=depth):
        if is_number:
            columns = {"prediction": labels[rows[:, :k]].mean(axis=1)}
            if calibration:
                low, high = prediction_ranges(calibration, labels[rows], k)
                # Prices and the like are never negative.
                columns |= {"low": low.clip(min=0) if labels.min() >= 0 else low, "high": high}
        else:
            winners, votes = _vote(codes[rows])
            columns = {"prediction": classes[winners], "vote_share": votes / k}
        if queries.unfamiliar is not None:
            columns["unfamiliar"] = queries.unfamiliar[block]
        yield pd.DataFrame(columns, queries.cells.index[block])


def _vote(codes: Indices) -> tuple[Indices, Indices]:
    """Return each row's commonest code and its count. In a tie, the code that comes first wins."""
    queries = np.arange(len(codes))
    keys = queries[:, None] * (codes.max() + 1) + codes
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    votes = counts[places].reshape(codes.shape)
    return codes[queries, votes.argmax(axis=1)], votes.max(axis=1)
