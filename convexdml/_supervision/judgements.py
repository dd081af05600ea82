"""Relevance judgements: which documents answer which queries, and how well."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from convexdml._base.backend import Floats, Indices, is_sparse, to_host
from convexdml._base.validation import check_data

UNKNOWN = -1
"""Stands for a judged document that the corpus lacks, as in `pandas.Index.get_indexer`."""


def check_embeddings(rows: Any, name: str) -> Any:
    """Return finite dense rows. Half precision becomes single, and not double."""
    if is_sparse(rows):
        raise ValueError(f"{name} must be dense embeddings, not a sparse matrix.")
    rows = to_host(rows)
    is_half = getattr(rows, "dtype", None) == np.float16
    return check_data(rows.astype(np.float32) if is_half else rows, name)


def check_both_sides(queries: Any, documents: Any) -> tuple[Any, Any]:
    """Return checked queries and documents of one width."""
    queries, documents = (
        check_embeddings(queries, "queries"),
        check_embeddings(documents, "documents"),
    )
    if queries.shape[1] != documents.shape[1]:
        raise ValueError(
            f"The queries have {queries.shape[1]} columns, but the documents have "
            f"{documents.shape[1]}. Embed both with the same model."
        )
    return queries, documents


@dataclass(frozen=True, eq=False)
class Judgements:
    """Distinct (query, document) pairs, sorted by query. A grade of 0 means not relevant.

    Each query has a relevant document, which may be `UNKNOWN`. `excluded` has the pairs of a query
    and a document that its search leaves out.
    """

    queries: Indices
    documents: Indices
    grades: Floats
    excluded: Indices

    @classmethod
    def read(
        cls, qrels: Any, n_queries: int, n_documents: int, exclude: Any = None, name: str = "qrels"
    ) -> Self:
        """Check rows of (query, document) or (query, document, grade).

        A pair that is judged twice keeps its higher grade. Queries with no relevant document
        are left out.
        """
        table = _read_rows(qrels, name, n_queries, n_documents, is_judged=True)
        grades = np.maximum(table[:, 2], 0) if table.shape[1] == 3 else np.ones(len(table))
        if not grades.any():
            raise ValueError(
                f"No query has a relevant document: every grade of {name} is 0 or less."
            )
        pairs = table[:, :2].astype(np.int64)
        is_unknown = pairs[:, 1] == UNKNOWN
        if is_unknown[grades > 0].mean() >= 0.5:
            raise ValueError(
                f"Half or more of the relevant documents in {name} are {UNKNOWN}, which is not a "
                f"row of the {n_documents:,} documents. Check how the ids were looked up."
            )
        # Unknown documents share one number, but each counts as a document of its own.
        keys = np.c_[pairs, np.cumsum(is_unknown) * is_unknown]
        best_first = np.argsort(-grades, kind="stable")
        kept = best_first[np.unique(keys[best_first], axis=0, return_index=True)[1]]
        excluded = _read_excluded(exclude, pairs[grades > 0], n_queries, n_documents)
        judged = cls(pairs[kept, 0], pairs[kept, 1], grades[kept], excluded)
        return judged.of_queries(judged.relevant.queries)

    @property
    def relevant(self) -> Self:
        return self._select(self.grades > 0)

    @property
    def known(self) -> Self:
        """The judgements of documents in the corpus, for queries that have a relevant one there."""
        known = self._select(self.documents != UNKNOWN)
        return known.of_queries(known.relevant.queries)

    def of_queries(self, queries: Indices) -> Self:
        excluded = self.excluded[np.isin(self.excluded[:, 0], queries)]
        return replace(self._select(np.isin(self.queries, queries)), excluded=excluded)

    def renumbered(self) -> tuple[Indices, Self]:
        """Return the queries, and the judgements with each query's place among them."""
        numbers, places = np.unique(self.queries, return_inverse=True)
        excluded = np.c_[np.searchsorted(numbers, self.excluded[:, 0]), self.excluded[:, 1]]
        return numbers, replace(self, queries=places, excluded=excluded)

    def groups(self) -> tuple[Indices, Indices]:
        """Return the queries, and a number that those linked by relevant documents share."""
        queries, relevant = np.unique(self.queries), self.known.relevant
        rows = np.searchsorted(queries, relevant.queries)
        columns = len(queries) + np.unique(relevant.documents, return_inverse=True)[1]
        links = scipy.sparse.coo_array((relevant.grades, (rows, columns)), (columns.max() + 1,) * 2)
        return queries, connected_components(links, directed=False)[1][: len(queries)]

    def _select(self, is_kept: Any) -> Self:
        parts = self.queries[is_kept], self.documents[is_kept], self.grades[is_kept]
        return type(self)(*parts, self.excluded)


def _read_rows(
    rows: Any, name: str, n_queries: int, n_documents: int, *, is_judged: bool
) -> Floats:
    table = np.asarray(to_host(rows))
    if table.ndim != 2 or table.shape[1] not in (2, 2 + is_judged) or len(table) == 0:
        graded = " or (query, document, grade)" if is_judged else ""
        raise ValueError(
            f"{name} must have rows of (query, document){graded}, but has shape {table.shape}."
        )
    if table.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold row numbers, not ids of dtype {table.dtype}.")
    checked: Floats = check_data(table.astype(np.float64), name)
    ranges = ("queries", 0, n_queries), ("documents", UNKNOWN if is_judged else 0, n_documents)
    for column, (side, least, count) in enumerate(ranges):
        numbers = checked[:, column]
        wrong = np.flatnonzero((numbers < least) | (numbers >= count) | (numbers % 1 != 0))
        if len(wrong):
            raise ValueError(
                f"{name}[{wrong[0]}, {column}] = {numbers[wrong[0]]:g} is not a row of the "
                f"{count:,} {side}."
            )
    return checked


def _read_excluded(exclude: Any, relevant: Indices, n_queries: int, n_documents: int) -> Indices:
    if exclude is None or np.size(to_host(exclude)) == 0:
        return np.empty((0, 2), dtype=np.int64)
    rows = _read_rows(exclude, "exclude", n_queries, n_documents, is_judged=False)
    excluded: Indices = np.unique(rows.astype(np.int64), axis=0)
    key = np.array([n_documents + 1, 1])
    if len(both := excluded[np.isin(excluded @ key, relevant @ key)]):
        raise ValueError(
            f"exclude leaves document {both[0, 1]} out for query {both[0, 0]}, but it is judged "
            "relevant to that query."
        )
    return excluded
