"""Checked queries and gallery, with which gallery rows are relevant to which query."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexdml._base.backend import Floats, Indices, blocks, cast, fetch
from convexdml._base.validation import check_choice, check_data
from convexdml._kernels.gallery import Gallery, Metric
from convexdml._kernels.nearest import nearest
from convexdml._supervision.labels import check_indicator, encode_labels, is_multilabel

# How far past the k-th row to look for the end of a tie, before all rows are ranked.
_PLACES_FOR_A_TIE = (1, 64)


@dataclass(frozen=True, eq=False)
class QueryBlock:
    """Some queries against the gallery rows `columns`, or all. None is near to itself."""

    task: "Retrieval"
    rows: Indices
    distances: Floats
    columns: Indices | None = None

    @cached_property
    def relevant(self) -> NDArray[np.bool_]:
        task = self.task
        if self.columns is None:
            shared = (task.query_indicator[self.rows] @ task.rows_by_label).toarray()
        else:
            asking = task.query_indicator[np.repeat(self.rows, self.columns.shape[1])]
            shared = np.diff((asking * task.gallery_indicator[self.columns.ravel()]).indptr) > 0
        return np.asarray(shared.reshape(self.distances.shape) & (self.distances < np.inf))

    def gallery_rows(self, queries: Any, places: Indices) -> Indices:
        """Return the gallery rows at these entries of the block."""
        return places if self.columns is None else self.columns[queries, places]


class Retrieval:
    """A retrieval task, restricted to the queries that have a relevant gallery row.

    `own` is the gallery row that each query is itself, and never finds, or -1.
    """

    def __init__(
        self,
        queries: Any,
        query_labels: Any,
        gallery: Any,
        gallery_labels: Any,
        metric: Metric,
        classes: Any = None,
        own: Indices | None = None,
    ) -> None:
        if (gallery is None) != (gallery_labels is None):
            raise ValueError("Give both gallery and gallery_labels, or neither.")
        has_gallery, queries = gallery is not None, float_rows(queries, "queries")
        self._own = own_rows(queries.shape[0], own, has_gallery=has_gallery)
        gallery = queries if gallery is None else float_rows(gallery, "gallery")
        if queries.shape[1] != gallery.shape[1]:
            raise ValueError(
                f"queries have {queries.shape[1]} columns but gallery has {gallery.shape[1]}."
            )
        names, self.query_indicator = label_indicator(query_labels, queries.shape[0], "queries")
        self.gallery_indicator = self.query_indicator
        if has_gallery:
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
        self.rows_by_label = self.gallery_indicator.T.tocsr()
        self.rows = self._select_queries(names.tolist(), classes)
        check_choice(metric, "metric", get_args(Metric))
        self._queries, self._gallery = queries, Gallery(gallery, metric)
        self.n_candidates: int = gallery.shape[0] - bool(self._own.max() >= 0)

    def blocks(self, rows: Indices | None = None) -> Iterator[QueryBlock]:
        """Yield the queries, or those of `rows`, with their distances to the whole gallery."""
        rows, (distinct, copy_of) = self.rows if rows is None else rows, self._distinct
        for chunk in blocks(len(rows), self._gallery.block_entries // len(self._gallery)):
            distances = distinct.distances(self._queries[rows[chunk]])
            distances = distances if copy_of is None else distances.take(copy_of, axis=1)
            own = self._own[rows[chunk]]
            distances[own >= 0, own[own >= 0]] = np.inf
            yield QueryBlock(self, rows[chunk], distances)

    def score_nearest(self, k: int, score: Callable[[QueryBlock], Any]) -> Floats:
        """Return each query's `score` of its k nearest rows and all that tie with the k-th.

        The last axis is that of the queries.
        """
        rows, parts = zip(*((b.rows, score(b)) for b in self._nearest_blocks(k)), strict=True)
        return np.concatenate(parts, axis=-1).take(np.argsort(np.concatenate(rows)), axis=-1)

    def _nearest_blocks(self, k: int) -> Iterator[QueryBlock]:
        rows, gallery = self.rows, self._gallery
        for count in (k + more for more in _PLACES_FOR_A_TIE):
            # A full ranking is quicker for many neighbours, and where most queries end in a tie.
            if count > max(len(gallery) / 8, 128) or (
                count > k + 1 and len(rows) > len(self.rows) / 2
            ):
                break
            is_open = np.zeros(len(rows), dtype=bool)
            width = max(count, self.query_indicator.shape[1])
            for chunk in blocks(len(rows), gallery.block_entries // width):
                some = rows[chunk]
                own = self._own[some]
                columns, distances = nearest(gallery, self._queries[some], count, own=own)
                is_open[chunk] = distances[:, -1] == distances[:, k - 1]
                if (done := ~is_open[chunk]).any():
                    yield QueryBlock(self, some[done], distances[done], columns[done])
            rows = rows[is_open]
        if len(rows):
            yield from self.blocks(rows)

    @cached_property
    def _distinct(self) -> tuple[Gallery, Indices | None]:
        """The gallery without copies, since BLAS rounds by position and would break their ties."""
        if sparse.issparse(self._gallery.rows):
            return self._gallery, None
        packed = np.add(self._gallery.rows, 0.0, order="C")  # Adding zero turns -0.0 into 0.0.
        keys = packed.view(np.dtype((np.void, packed.itemsize * packed.shape[1]))).ravel()
        distinct, copy_of = np.unique(keys, return_inverse=True)
        rows = distinct.view(np.float64).reshape(len(distinct), -1)
        return Gallery(rows, self._gallery.metric), copy_of

    def check_count(self, count: Any, name: str) -> None:
        """Raise unless each query has ``count`` neighbours."""
        whole = isinstance(count, Integral) and not isinstance(count, bool)
        if not whole or not 1 <= count <= self.n_candidates:
            raise ValueError(
                f"{name} must be an integer from 1 to the {self.n_candidates} rows that a query "
                f"searches; got {count!r}."
            )

    def _select_queries(self, names: list[Any], classes: Any) -> NDArray[np.intp]:
        sizes = np.diff(self.rows_by_label.indptr)
        has_one, has_two = (self.query_indicator @ (sizes > least) for least in (0, 1))
        selected = np.where(self._own >= 0, has_two, has_one)
        if classes is not None:
            wanted = {classes} if np.isscalar(classes) else set(classes)
            selected &= self.query_indicator @ np.array([name in wanted for name in names])
        if not selected.any():
            among = "" if classes is None else " in the chosen classes"
            raise ValueError(f"No query{among} shares a label with a row that it searches.")
        return np.flatnonzero(selected)


def own_rows(n_queries: int, own: Indices | None, *, has_gallery: bool) -> Indices:
    """Return the row that each query must not find. With no gallery, they search each other."""
    if not has_gallery:
        return np.arange(n_queries)
    return np.full(n_queries, -1) if own is None else own


def float_rows(rows: Any, name: str) -> Any:
    """Return finite float64 rows, dense or CSR, which may share memory with the input."""
    return cast(check_data(fetch(rows), name), "float64")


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
