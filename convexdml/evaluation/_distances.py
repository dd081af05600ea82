"""Distances from queries to a gallery, one block of queries at a time."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from convexdml._base.backend import cast, fetch
from convexdml._base.validation import check_choice, check_data
from convexdml._base.warning_filters import filters_lock

Metric = Literal["euclidean", "cosine", "inner"]

_BLOCK_ENTRIES = 2**20


def float_rows(rows: Any, name: str) -> Any:
    """Return finite float64 rows, dense or CSR, which may share memory with the input."""
    return cast(check_data(fetch(rows), name), "float64")


class GalleryDistances:
    """Numbers that order the gallery as ``metric`` does, nearest first.

    They are squared distances, negated cosines or negated inner products.
    """

    def __init__(self, queries: Any, gallery: Any, metric: Metric) -> None:
        check_choice(metric, "metric", get_args(Metric))
        self._euclidean = metric == "euclidean"
        self._block_rows = max(1, _BLOCK_ENTRIES // gallery.shape[0])
        self._copy_of = None
        if metric == "cosine":
            with filters_lock:
                queries, gallery = normalize(queries), normalize(gallery)
        if not sparse.issparse(queries) and not sparse.issparse(gallery):
            gallery, self._copy_of = _distinct_rows(gallery)
            if self._euclidean:
                # Far from the origin |q|^2 + |g|^2 - 2 q.g cancels. Unlike the mean, the median
                # keeps integer data exact, and so keeps its ties.
                center = np.median(gallery, axis=0)
                queries, gallery = queries - center, gallery - center
        self._queries = queries
        self._gallery_columns = gallery.T.tocsr() if sparse.issparse(gallery) else gallery.T
        self._query_norms = row_norms(queries, squared=True)
        self._gallery_norms = row_norms(gallery, squared=True)

    def blocks(
        self, rows: NDArray[np.intp]
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """Yield some of the query indices ``rows`` at a time, each with its distances."""
        for start in range(0, len(rows), self._block_rows):
            block = rows[start : start + self._block_rows]
            values = safe_sparse_dot(self._queries[block], self._gallery_columns, dense_output=True)
            values *= -2.0 if self._euclidean else -1.0
            if self._euclidean:
                values += self._query_norms[block, None] + self._gallery_norms
            yield block, values if self._copy_of is None else values.take(self._copy_of, axis=1)


def _distinct_rows(rows: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    # BLAS rounds by position, which would break the tie between two copies of a row.
    packed = np.add(rows, 0.0, order="C")  # Adding zero turns -0.0 into 0.0.
    keys = packed.view(np.dtype((np.void, packed.itemsize * packed.shape[1]))).ravel()
    distinct, copy_of = np.unique(keys, return_inverse=True)
    return distinct.view(np.float64).reshape(len(distinct), -1), copy_of
