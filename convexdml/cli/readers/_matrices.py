"""Features that come as one matrix: dense, sparse, or a large .npy file that stays on the disk."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from convexdml._base.stored import StoredRows, loaded, parts_of, sample_of
from convexdml.tables._encoded import Encoded
from convexdml.tables._encoder import TableEncoder, column_medians, number_encoder
from convexdml.tables._readers.svmlight import SVMLIGHT
from convexdml.tables._readers.table import InputError, Table, is_sparse


@dataclass(frozen=True, eq=False)
class MappedColumns:
    """Some columns of a memory map, with `fill` in the place of what is not finite."""

    array: Any
    columns: NDArray[np.intp]
    fill: NDArray[np.float64] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.array), len(self.columns)

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    def __getitem__(self, key: Any) -> Any:
        block = self.array[key]
        if not np.array_equal(self.columns, np.arange(block.shape[1])):
            block = block.take(self.columns, axis=1)
        if self.fill is None:
            return block
        fill = np.asarray(self.fill, dtype=np.result_type(block, np.float32))
        return np.where(np.isfinite(block), block, fill)


def stored_columns(table: Table, names: list[str]) -> Any:
    """Return the named columns of a memory map or of a sparse table, without filling them in."""
    if table.mapped is not None:
        places = table.cells.columns.get_indexer(pd.Index(names))
        return StoredRows(MappedColumns(table.mapped, places))
    columns = [scipy.sparse.csc_array(np.asarray(table.cells[n], float)[:, None]) for n in names]
    return scipy.sparse.hstack(columns, format="csr")


def non_features(table: Table, names: list[str]) -> dict[str, str]:
    """Return the columns to set aside, by a sample of the rows or by those that are not sparse."""
    if table.mapped is not None:
        sample = pd.DataFrame(sample_in_memory(stored_columns(table, names))[0], columns=names)
    else:
        cells: Any = ((name, table.cells[name]) for name in names)
        full = {n: np.asarray(c) for n, c in cells if not is_sparse(c) or c.sparse.density > 0.5}
        # The constant stands for the columns that are left out.
        sample = pd.DataFrame(full, table.cells.index).assign(**{"": 0.5})
    lax = TableEncoder(categories=False, words="gap", infinity="gap", decimal=".", day_first=True)
    return lax.fit(sample).set_aside_


def first_index(table: Table) -> int:
    """Return the index of an svmlight file's first feature, which is 0 or 1."""
    return int(SVMLIGHT in table.form and not (table.matrix.indices == 0).any())


def whole_matrix(table: Table, first: int | None, n_features: int | None) -> Any:
    """Return the table's matrix. A model gives its `first` index and its number of features."""
    X = table.matrix
    if SVMLIGHT in table.form:
        # The file does not state its width, and may lack the first or the last feature.
        first = first_index(table) if first is None else first
        n_values, width = X.nnz, n_features or X.shape[1] - first
        X = X[:, first : first + width]
        X.resize(X.shape[0], width)
        if X.nnz < n_values:
            table.notes.append(
                f"{n_values - X.nnz:,} value(s) were left out, because the model knows only the "
                f"features {first} to {first + width - 1}."
            )
    if n_features not in (None, X.shape[1]):
        raise InputError(
            f"The table has {X.shape[1]:,} features, but the model has {n_features:,}."
        )
    return X


def filled(table: Table, X: Any, encoder: TableEncoder | None, *, takes_infinity: bool) -> Encoded:
    """Return X with medians in its gaps, or zeros if it is sparse."""
    X = X.astype(np.float64, copy=False) if table.mapped is None else X
    if scipy.sparse.issparse(X):
        places = np.flatnonzero(~np.isfinite(X.data))
        rows, columns = np.searchsorted(X.indptr, places, side="right") - 1, X.indices[places]
        values, X.data[places] = X.data[places], 0.0
    else:
        found = [scipy.sparse.coo_array(np.where(np.isfinite(p), 0.0, p)) for p in parts_of(X)]
        gaps = scipy.sparse.vstack(found, format="coo")
        (rows, columns), values = gaps.coords, gaps.data
        encoder = encoder or number_encoder(column_medians(sample_in_memory(X)[0]))
        if table.mapped is None:
            X[rows, columns] = encoder.medians_[columns]
        elif len(rows):
            X = replace(X, source=replace(X.source, fill=encoder.medians_))
    if not takes_infinity and len(wrong := np.flatnonzero(np.isinf(values))):
        raise InputError(
            f"Row {rows[wrong[0]] + 1}, feature {columns[wrong[0]] + 1}: infinity is not a finite "
            "number. --missing impute takes it as a gap."
        )
    return Encoded(X, encoder, filled=rows)


def sample_in_memory(X: Any) -> tuple[Any, NDArray[np.intp]]:
    """Return all rows, or a sample of those of a large memory map, and their positions."""
    chosen = sample_of(X)
    return X[chosen] if len(chosen) < X.shape[0] else loaded(X), chosen
