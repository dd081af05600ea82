"""Relevance judgements: which documents answer which queries, and how well."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from convexdml._base.backend import Floats, Indices, is_sparse, to_host
from convexdml._base.validation import check_data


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

    Each query has a relevant document.
    """

    queries: Indices
    documents: Indices
    grades: Floats

    @classmethod
    def read(cls, qrels: Any, n_queries: int, n_documents: int) -> Self:
        """Check rows of (query, document) or (query, document, grade).

        A pair that is judged twice keeps its higher grade. Queries with no relevant document
        are left out.
        """
        table = np.asarray(to_host(qrels))
        if table.ndim != 2 or table.shape[1] not in (2, 3) or len(table) == 0:
            raise ValueError(
                "qrels must have rows of (query, document) or (query, document, grade), "
                f"but has shape {table.shape}."
            )
        if table.dtype.kind not in "biuf":
            raise ValueError(f"qrels must hold row numbers, not ids of dtype {table.dtype}.")
        table = check_data(table.astype(np.float64), "qrels")
        for column, name, count in ((0, "queries", n_queries), (1, "documents", n_documents)):
            numbers = table[:, column]
            wrong = np.flatnonzero((numbers < 0) | (numbers >= count) | (numbers % 1 != 0))
            if len(wrong):
                raise ValueError(
                    f"qrels[{wrong[0]}, {column}] = {numbers[wrong[0]]:g} is not a row of the "
                    f"{count:,} {name}."
                )
        grades = np.maximum(table[:, 2], 0) if table.shape[1] == 3 else np.ones(len(table))
        if not grades.any():
            raise ValueError("No query has a relevant document: every grade is 0 or less.")
        best_first = np.argsort(-grades, kind="stable")
        pairs, kept = np.unique(table[best_first, :2].astype(np.int64), axis=0, return_index=True)
        judged = cls(pairs[:, 0], pairs[:, 1], grades[best_first[kept]])
        return judged.of_queries(judged.relevant.queries)

    @property
    def relevant(self) -> Self:
        return self._select(self.grades > 0)

    def of_queries(self, queries: Indices) -> Self:
        return self._select(np.isin(self.queries, queries))

    def groups(self) -> tuple[Indices, Indices]:
        """Return the queries, and a number that those linked by relevant documents share."""
        relevant = self.relevant
        queries, rows = np.unique(relevant.queries, return_inverse=True)
        columns = len(queries) + np.unique(relevant.documents, return_inverse=True)[1]
        links = scipy.sparse.coo_array((relevant.grades, (rows, columns)), (columns.max() + 1,) * 2)
        return queries, connected_components(links, directed=False)[1][: len(queries)]

    def _select(self, is_kept: Any) -> Self:
        return type(self)(self.queries[is_kept], self.documents[is_kept], self.grades[is_kept])
