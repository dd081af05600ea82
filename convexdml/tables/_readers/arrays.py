"""Binary formats, whose columns have types: Parquet, .npy, .npz and MATLAB's .mat."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from convexdml._base.backend import to_dense
from convexdml._base.stored import is_worth_storing
from convexdml.tables._readers.table import Column, InputError, Table, check_size, listing, numbered

_SPARSE_PARTS = {"data", "indices", "indptr", "shape"}
_MATRIX_NAMES = ("X", "x", "fea")


def read_parquet(path: Path) -> Table:
    """Read Parquet. A column of equally long lists, such as an embedding, becomes many columns."""
    import pyarrow.parquet  # type: ignore[import-untyped]

    metadata = pyarrow.parquet.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    n_values = sum(group.column(j).num_values for group in groups for j in range(group.num_columns))
    check_size(path, max(8 * n_values, path.stat().st_size), is_text=False)
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    if frame.index.dtype.kind not in "iu" or any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.reset_index(drop=True)
    parts = [_expand_lists(path, column) for _, column in frame.items()]
    return Table(path, ["Parquet"], numbered(pd.concat(parts, axis=1)))


def read_npy(path: Path) -> Table:
    """Read one array: a matrix, a vector or records with named fields."""
    array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    if is_worth_storing(array) and array.dtype.isnative:
        form = ["NumPy array", "read in blocks"]
        return Table(path, form, numbered(array), has_header=False, mapped=array)
    check_size(path, path.stat().st_size, is_text=False)
    if array.ndim not in (1, 2):
        raise InputError(f"{path} has shape {array.shape}. Reshape it to (rows, features).")
    cells = numbered(_as_plain_array(path, array.copy()))
    return Table(path, ["NumPy array"], cells, has_header=array.dtype.names is not None)


def read_npz(path: Path) -> Table:
    """Read one dense or sparse matrix, with the vectors of its height as further columns."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    if "format" in arrays and "shape" in arrays:
        name, matrix = "data", scipy.sparse.csr_array(scipy.sparse.load_npz(path))
        arrays = {}
    elif arrays.keys() >= _SPARSE_PARTS:
        parts = arrays.pop("data"), arrays.pop("indices"), arrays.pop("indptr")
        name, matrix = "data", scipy.sparse.csr_array(parts, shape=tuple(arrays.pop("shape")))
    else:
        name = _matrix_name(path, arrays)
        matrix = _as_plain_array(path, arrays.pop(name))
    return _around_matrix(path, f"NumPy archive, features in {name!r}", matrix, arrays)


def read_mat(path: Path) -> Table:
    """Read a MATLAB file as `read_npz` does. Its samples may also be the matrix's columns."""
    import scipy.io

    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise InputError(f"{path} has MATLAB's format 7.3. Save it again with save(..., '-v7').")
    shapes = [shape for _, shape, kind in scipy.io.whosmat(path) if kind != "sparse"]
    check_size(path, max(8 * sum(map(math.prod, shapes)), path.stat().st_size), is_text=False)
    stored = scipy.io.loadmat(path, spmatrix=False)
    arrays = {name: _from_matlab(name, item) for name, item in stored.items() if name[:2] != "__"}
    name = _matrix_name(path, arrays)
    matrix, form = arrays.pop(name), f"MATLAB file, features in {name!r}"
    lengths = {array.shape[0] for array in arrays.values() if array.ndim == 1}
    if matrix.shape[0] not in lengths and matrix.shape[1] in lengths - {1}:
        matrix, form = matrix.T, f"{form}, one sample a column"
    if scipy.sparse.issparse(matrix):
        _as_plain_array(path, matrix.data)
        matrix = matrix.tocsc() if matrix.format == "coo" else matrix
        matrix.check_format(full_check=True)
        return _around_matrix(path, form, scipy.sparse.csr_array(matrix), arrays)
    return _around_matrix(path, form, np.ascontiguousarray(_as_plain_array(path, matrix)), arrays)


def _from_matlab(name: str, array: Any) -> Any:
    """Return a row or a column as a vector, and a cell array of single values as those values."""
    if name in _MATRIX_NAMES or array.ndim != 2 or 1 not in array.shape:
        return array
    vector = to_dense(array).ravel()
    if vector.dtype == object and all(np.size(cell) <= 1 for cell in vector):
        return np.array([cell.item() if np.size(cell) else "" for cell in vector])
    return vector


def _around_matrix(path: Path, form: str, matrix: Any, arrays: dict[str, Any]) -> Table:
    if scipy.sparse.issparse(matrix):
        matrix.check_format(full_check=True)
    n_rows = matrix.shape[0]
    vectors = {
        key: _as_plain_array(path, array).ravel()
        for key, array in arrays.items()
        if array.shape in ((n_rows,), (n_rows, 1)) and not array.dtype.hasobject
    }
    cells = numbered(pd.DataFrame(vectors, range(n_rows)))
    table = Table(path, [form], cells, matrix=matrix)
    if others := [key for key in arrays if key not in vectors]:
        table.notes.append(f"Arrays of another shape were left out: {listing(others)}.")
    return table


def _as_plain_array(path: Path, array: Any) -> Any:
    """Return the array with decoded text and this machine's byte order, as pandas needs it."""
    if array.dtype.kind == "c":
        raise InputError(f"{path} holds complex numbers. Save their two parts as two columns.")
    if array.dtype.kind == "S":
        return np.strings.decode(array, "utf-8")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _matrix_name(path: Path, arrays: dict[str, Any]) -> str:
    matrices = [
        name
        for name, array in arrays.items()
        if array.ndim == 2 and array.dtype.kind in "biufc" and (array.shape[1] > 1 or name == "X")
    ]
    for name in matrices if len(matrices) == 1 else _MATRIX_NAMES:
        if name in matrices:
            return name
    raise InputError(
        f"{path} holds {listing(list(arrays))}, and it is not clear which holds the features. "
        "Save those under the name X, with shape (rows, features)."
    )


def _expand_lists(path: Path, column: Column) -> "pd.DataFrame | Column":
    first = column.iloc[0] if len(column) else None
    if not isinstance(first, np.ndarray) or first.dtype.kind not in "iuf":
        return column
    for row, cell in enumerate(column, 1):
        if np.shape(cell) != first.shape:
            raise InputError(
                f"{path}, row {row}, column {column.name!r}: the list is missing or has another "
                f"length than the {len(first)} of row 1. Give all rows the same length."
            )
    names = [f"{column.name}[{place}]" for place in range(len(first))]
    return pd.DataFrame(np.stack(list(column)), columns=names)
