"""Checked queries and gallery, with which gallery rows are relevant to which query."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexdml._supervision.labels import check_indicator, encode_labels, is_multilabel
from convexdml.evaluation._distances import GalleryDistances, Metric, float_rows


class QueryBlock(NamedTuple):
    """Some queries against the whole gallery. A query is infinitely far from itself."""

    rows: NDArray[np.intp]
    distances: NDArray[np.float64]
    relevant: NDArray[np.bool_]


class Retrieval:
    """A retrieval task, restricted to the queries that have a relevant gallery row."""

    def __init__(
        self,
        queries: Any,
        query_labels: Any,
        gallery: Any,
        gallery_labels: Any,
        metric: Metric,
        classes: Any = None,
    ) -> None:
        if (gallery is None) != (gallery_labels is None):
            raise ValueError("Give both gallery and gallery_labels, or neither.")
        self._leave_one_out = gallery is None
        queries = float_rows(queries, "queries")
        gallery = queries if gallery is None else float_rows(gallery, "gallery")
        if queries.shape[1] != gallery.shape[1]:
            raise ValueError(
                f"queries have {queries.shape[1]} columns but gallery has {gallery.shape[1]}."
            )
        names, self.query_indicator = label_indicator(query_labels, queries.shape[0], "queries")
        self.gallery_indicator = self.query_indicator
        if not self._leave_one_out:
            query_names = names
            names, self.gallery_indicator = label_indicator(
                gallery_labels, gallery.shape[0], "gallery"
            )
            multilabel, widths_differ = is_multilabel(query_labels), len(names) != len(query_names)
            if multilabel != is_multilabel(gallery_labels) or (multilabel and widths_differ):
                raise ValueError(
                    "query_labels and gallery_labels must both be class labels, or both be "
                    "indicators with the same number of columns."
                )
            self.query_indicator = self.query_indicator @ _matching(query_names, names)
        self._rows_by_label = self.gallery_indicator.T.tocsr()
        self.rows = self._select_queries(names.tolist(), classes)
        self._distances = GalleryDistances(queries, gallery, metric)
        self.n_candidates: int = gallery.shape[0] - self._leave_one_out

    def blocks(self) -> Iterator[QueryBlock]:
        """Yield the queries a block at a time."""
        for rows, distances in self._distances.blocks(self.rows):
            relevant = (self.query_indicator[rows] @ self._rows_by_label).toarray()
            if self._leave_one_out:
                own = np.arange(len(rows)), rows
                distances[own], relevant[own] = np.inf, False
            yield QueryBlock(rows, distances, relevant)

    def check_count(self, count: Any, name: str) -> None:
        """Raise unless each query has ``count`` neighbours."""
        whole = isinstance(count, Integral) and not isinstance(count, bool)
        if not whole or not 1 <= count <= self.n_candidates:
            raise ValueError(
                f"{name} must be an integer from 1 to the {self.n_candidates} rows that a query "
                f"searches; got {count!r}."
            )

    def _select_queries(self, names: list[Any], classes: Any) -> NDArray[np.intp]:
        findable = np.diff(self._rows_by_label.indptr) > self._leave_one_out
        selected = self.query_indicator @ findable
        if classes is not None:
            wanted = {classes} if np.isscalar(classes) else set(classes)
            selected &= self.query_indicator @ np.array([name in wanted for name in names])
        if not selected.any():
            among = "" if classes is None else " in the chosen classes"
            raise ValueError(f"No query{among} shares a label with a row that it searches.")
        return np.flatnonzero(selected)


def label_indicator(
    labels: Any, n_rows: int | None = None, name: str = "rows"
) -> tuple[NDArray[Any], sparse.csr_array]:
    """Return the names of the labels and a boolean matrix of shape (n_rows, n_labels)."""
    if is_multilabel(labels):
        indicator = check_indicator(labels)
        names = np.arange(indicator.shape[1])
    else:
        names, codes = encode_labels(labels)
        indicator = sparse.eye_array(len(names), dtype=bool, format="csr")[codes]
    if n_rows not in (None, indicator.shape[0]):
        raise ValueError(f"Got {indicator.shape[0]} labels for the {n_rows} rows of {name}.")
    return names, indicator


def _matching(names: NDArray[Any], targets: NDArray[Any]) -> sparse.csr_array:
    """Return the boolean matrix that is true where ``names[i] == targets[j]``."""
    column_of = {name: column for column, name in enumerate(targets.tolist())}
    columns = [column_of.get(name, -1) for name in names.tolist()]
    # The last row of this matrix is empty, and serves the names that have no match.
    return sparse.eye_array(len(targets) + 1, len(targets), dtype=bool, format="csr")[columns]
