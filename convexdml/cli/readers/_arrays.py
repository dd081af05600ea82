"""Binary formats, whose columns have types: Parquet, .npy and .npz."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from convexdml._base.stored import is_worth_storing
from convexdml.cli.readers._table import InputError, Table, check_size, listing, unique_names

_SPARSE_PARTS = {"data", "indices", "indptr", "shape"}


def read_parquet(path: Path) -> Table:
    """Read Parquet. A column of equally long lists, such as an embedding, is spread out."""
    import pyarrow.parquet  # type: ignore[import-untyped]

    layout = pyarrow.parquet.read_metadata(path)
    groups = map(layout.row_group, range(layout.num_row_groups))
    n_values = sum(group.column(j).num_values for group in groups for j in range(group.num_columns))
    check_size(path, max(8 * n_values, path.stat().st_size), is_text=False)
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    if frame.index.dtype.kind not in "iu" or any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.reset_index(drop=True)
    parts = [_spread(path, column) for _, column in frame.items()]
    return Table(path, ["Parquet"], numbered(pd.concat(parts, axis=1)))


def read_npy(path: Path) -> Table:
    """Read one array: a matrix, a vector or records with named fields."""
    if (mapped := _map(path)) is not None:
        names = [str(place) for place in range(1, mapped.shape[1] + 1)]
        cells = pd.DataFrame(mapped, pd.RangeIndex(1, len(mapped) + 1), names, copy=False)
        return Table(path, ["NumPy array", "read in blocks"], cells, False, mapped=mapped)
    check_size(path, path.stat().st_size, is_text=False)
    array = _load(path, lambda: np.load(path, allow_pickle=False))
    if array.ndim not in (1, 2):
        raise InputError(f"{path} has shape {array.shape}. Reshape it to (rows, features).")
    has_header = array.dtype.names is not None
    frame = pd.DataFrame(array if has_header else _native(path, array))
    if not has_header:
        frame.columns = pd.RangeIndex(1, frame.shape[1] + 1)
    return Table(path, ["NumPy array"], numbered(frame), has_header=has_header)


def read_npz(path: Path) -> Table:
    """Read one dense or sparse matrix, with the vectors of its height as further columns."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = _load(path, lambda: dict(archive))
    if "format" in arrays and "shape" in arrays:
        name, matrix = "data", scipy.sparse.csr_array(scipy.sparse.load_npz(path))
        arrays = {}
    elif arrays.keys() >= _SPARSE_PARTS:
        parts = arrays.pop("data"), arrays.pop("indices"), arrays.pop("indptr")
        name, matrix = "data", scipy.sparse.csr_array(parts, shape=tuple(arrays.pop("shape")))
    else:
        name = _matrix_name(path, arrays)
        matrix = _native(path, arrays.pop(name))
    if scipy.sparse.issparse(matrix):
        matrix.check_format(full_check=True)
    n_rows = matrix.shape[0]
    vectors = {
        key: _native(path, array).ravel()
        for key, array in arrays.items()
        if array.shape in ((n_rows,), (n_rows, 1))
    }
    cells = numbered(pd.DataFrame(vectors, index=range(n_rows)))
    table = Table(path, [f"NumPy archive, features in {name!r}"], cells, matrix=matrix)
    if others := [key for key in arrays if key not in vectors]:
        table.notes.append(f"Arrays of another shape were left out: {listing(others)}.")
    return table


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with distinct names as text, and rows numbered from 1."""
    frame = frame.set_axis(unique_names(frame.columns), axis=1)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1), axis=0)


def _map(path: Path) -> Any:
    """Return a large matrix of numbers as a memory map, and None for any other file."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, OSError, EOFError):
        # Reading it whole will say what is wrong with it, if anything is.
        return None
    return np.asarray(array) if is_worth_storing(array) and array.dtype.isnative else None


def _load(path: Path, load: Any) -> Any:
    try:
        return load()
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise InputError(
            f"{path} holds Python objects, and loading those could run code. Save the arrays "
            "again after .astype(float), or .astype(str) for labels."
        ) from None


def _native(path: Path, array: Any) -> Any:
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
    for name in matrices:
        if len(matrices) == 1 or name in ("X", "x"):
            return name
    raise InputError(
        f"{path} holds {listing(list(arrays))}, and no one of them is plainly the features. "
        "Save those under the name X, with shape (rows, features)."
    )


def _spread(path: Path, column: "pd.Series[Any]") -> "pd.DataFrame | pd.Series[Any]":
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
