"""Cells that hold no finite number: naming the first, or dropping or filling them all."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from convexdml._base.stored import StoredRows, sample_of
from convexdml.cli.readers._numbers import MISSING_MARKS
from convexdml.cli.readers._table import InputError, Table, as_text


def find_gaps(X: Any) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows and the columns of the entries that are not finite, in reading order."""
    if scipy.sparse.issparse(X):
        places = np.flatnonzero(~np.isfinite(X.data))
        return np.searchsorted(X.indptr, places, side="right") - 1, X.indices[places]
    if isinstance(X, StoredRows):
        parts = (
            np.argwhere(~np.isfinite(X[block])) + np.array([block.start, 0]) for block in X.blocks()
        )
        rows, columns = np.concatenate(list(parts)).T
        return rows, columns
    rows, columns = np.nonzero(~np.isfinite(X))
    return rows, columns


def gap_error(table: Table, row: int, column: str, n_rows: int) -> InputError:
    """Return the error for the gap at a position, which is the first of `n_rows` such rows."""
    cell = as_text(table.cells[column].iloc[[row]]).iloc[0] if table.matrix is None else ""
    fault = f"{cell[:40]!r} is not a finite number"
    if cell.lower() in MISSING_MARKS:
        fault = f"the value is missing ({cell!r})" if cell else "the value is missing"
    number = table.cells.index[row]
    advice = f" If row {number} holds the names, add --header {number}."
    return InputError(
        f"{table.path}, row {number}, column {column!r}: {fault}. "
        f"{n_rows:,} of {len(table.cells):,} rows have such a gap. Add --missing drop to leave "
        "those rows out, or --missing impute to fill in each column's median."
        + (advice if row == 0 and cell and not table.has_header and table.separator else "")
    )


def column_medians(X: Any) -> list[float] | None:
    """Return the median of each column's finite values. Sparse data is filled with zeros."""
    if scipy.sparse.issparse(X):
        return None
    if isinstance(X, StoredRows):
        X = X[sample_of(X)]
    finite = (column[np.isfinite(column)] for column in X.T)
    return [float(np.median(values)) if len(values) else 0.0 for values in finite]


def fill_gaps(X: Any, medians: list[float] | None) -> Any:
    """Return X with each column's median, or else zero, in its gaps. It may be changed in place."""
    if isinstance(X, StoredRows):
        return replace(X, source=replace(X.source, fill=medians or [0.0] * X.shape[1]))
    rows, columns = find_gaps(X)
    X[rows, columns] = 0.0 if medians is None else np.asarray(medians)[columns]
    return X
