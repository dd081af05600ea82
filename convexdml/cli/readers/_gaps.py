"""Cells that hold no finite number: naming the first, or dropping or filling them all."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from convexdml._base.stored import parts_of
from convexdml.cli.readers._mapped import sample_in_memory
from convexdml.tables._numbers import MISSING_MARKS
from convexdml.tables._readers.table import InputError, Table, as_text


def find_gaps(X: Any) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows and the columns of the entries that are not finite, in reading order."""
    if scipy.sparse.issparse(X):
        places = np.flatnonzero(~np.isfinite(X.data))
        return np.searchsorted(X.indptr, places, side="right") - 1, X.indices[places]
    gaps = [scipy.sparse.coo_array(~np.isfinite(part)) for part in parts_of(X)]
    rows, columns = scipy.sparse.vstack(gaps).nonzero()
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
    finite = (column[np.isfinite(column)] for column in sample_in_memory(X)[0].T)
    return [float(np.median(values)) if len(values) else 0.0 for values in finite]


def fill_gaps(table: Table, X: Any, medians: list[float] | None) -> Any:
    """Return X with each column's median, or else zero, in its gaps. It may be changed in place."""
    fill = np.asarray(medians or np.zeros(X.shape[1]))
    if table.mapped is not None:
        return replace(X, source=replace(X.source, fill=fill))
    rows, columns = find_gaps(X)
    X[rows, columns] = fill[columns]
    return X
