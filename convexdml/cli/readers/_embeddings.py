"""Embeddings, and the ids by which judgements name them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from convexdml._base.stored import parts_of
from convexdml.tables._readers.formats import is_text, read_lines, read_table
from convexdml.tables._readers.table import (
    Column,
    InputError,
    ReadOptions,
    Table,
    as_text,
    listing,
    name_key,
)

_ID_NAME = re.compile(r"(q|query|question|d|doc|document|corpus|p|passage|chunk|uu)?(id|no)s?")
# `read_parquet` names the entries of a list so.
_LIST_ENTRY = r"^(.+)\[[0-9]+\]$"


@dataclass(frozen=True)
class Embeddings:
    """A file's vectors, and the other columns of their rows.

    `key` is the column of `carried` that holds the ids, and `origin` says where those came from.
    `list_name` is the column of lists that held the vectors.
    """

    path: Path
    X: Any
    carried: pd.DataFrame
    key: str | None
    origin: str
    list_name: str | None

    def ids(self) -> "pd.Index[Any] | None":
        """Return the ids as text, or None if rows are known by their numbers."""
        if self.key is None:
            return None
        ids = id_text(self.carried[self.key])
        place = f"{self.path} (ids: {self.origin})"
        if (ids == "").any():
            raise InputError(f"{place}: row {(ids == '').idxmax()} has no id.")
        if (repeats := ids[ids.duplicated()]).size:
            first = (ids == repeats.iloc[0]).idxmax()
            raise InputError(
                f"{place}: rows {first} and {repeats.index[0]} have the same id, "
                f"{repeats.iloc[0]!r}, and {len(repeats):,} row(s) in all repeat an id. "
                "Give each row its own."
            )
        return pd.Index(ids)


def read_embeddings(path: Path, ids: str | None, option: str) -> Embeddings:
    """Read vectors. `ids` is the value of `option`: a column, or a file with one id a line."""
    table = read_table(path, ReadOptions())
    if table.matrix is None and not table.form[0].startswith(("Parquet", "NumPy")):
        raise InputError(
            f"{path} is {table.form[0]}, but embeddings come as .npy or Parquet. "
            "The order of the files is queries, documents, judgements."
        )
    is_file = ids is not None and table.named(ids) is None and Path(ids).is_file()
    key = None if ids is None or is_file else _named_key(table, ids, option)
    names, list_name = _vector_columns(table, key)
    X, carried = _vectors(table, names), table.cells.drop(columns=names)
    if is_file:
        key = "id"
        while key in carried.columns:
            key = f"new_{key}"
        carried.insert(0, key, _read_ids(Path(str(ids)), table).set_axis(carried.index))
        return Embeddings(path, X, carried, key, f"the file {ids}", list_name)
    key = key or _usual_key(list(carried.columns))
    origin = "row numbers from 0" if key is None else f"column {key!r}"
    return Embeddings(path, X, carried, key, origin, list_name)


def id_text(column: Column) -> Column:
    """Return ids as they are written. A typed 7.0 is 7, but 007 and 7 differ."""
    text = as_text(column)
    return text.str.removesuffix(".0") if column.dtype.kind == "f" else text


def is_id_name(name: str) -> bool:
    """Tell whether a column is named as ids usually are, such as _id, qid or doc_id."""
    return bool(_ID_NAME.fullmatch(name_key(name)))


def _named_key(table: Table, name: str, option: str) -> str:
    if (key := table.named(name)) is None:
        columns = [name for name in table.names if not re.match(_LIST_ENTRY, name)]
        choices = f" Its columns are {listing(columns)}." if table.has_header and columns else ""
        raise InputError(f"{option} {name!r} is no file, and no column of {table.path}.{choices}")
    return key


def _usual_key(names: list[str]) -> str | None:
    """Return the column named id, or else the only one with a like name, or pandas' index."""
    for is_key in (lambda name: name_key(name) == "id", is_id_name, "index".__eq__):
        if len(found := list(filter(is_key, names))) == 1:
            return found[0]
    return None


def _vector_columns(table: Table, key: str | None) -> tuple[list[str], str | None]:
    if table.matrix is not None:
        return [], None
    lists = table.cells.columns.str.extract(_LIST_ENTRY, expand=False)
    if lists.nunique() > 1:
        raise InputError(
            f"{table.path} has several columns of lists: {listing(list(lists.dropna().unique()))}. "
            "Keep only that of the embeddings."
        )
    if lists.nunique() == 1:
        return list(table.cells.columns[lists.notna()]), lists.dropna()[0]
    kinds = {
        str(name): dtype.kind
        for name, dtype in table.cells.dtypes.items()
        if name != key and not is_id_name(str(name))
    }
    # Beside fractions, whole numbers are counts or years. Alone, they are quantised vectors.
    for wanted in ("f", "iu"):
        if len(names := [name for name, kind in kinds.items() if kind in wanted]) > 1:
            return names, None
    raise InputError(
        f"{table.path} holds no embeddings: one column of lists, or two or more of numbers. "
        "Save a single vector with shape (1, d)."
    )


def _vectors(table: Table, names: list[str]) -> Any:
    """Return finite rows, in single precision unless the file has more."""
    X = table.mapped if table.matrix is None else table.matrix
    if scipy.sparse.issparse(X):
        raise InputError(f"{table.path} holds a sparse matrix, but embeddings must be dense.")
    if X is None:
        cells = table.cells[names]
        dtype = np.result_type(np.float32, *{getattr(t, "numpy_dtype", t) for t in cells.dtypes})
        X = np.ascontiguousarray(cells.to_numpy(dtype, na_value=np.nan))
    is_finite = np.concatenate([np.isfinite(part).all(axis=1) for part in parts_of(X)])
    if not is_finite.all():
        raise InputError(
            f"{table.path}, row {is_finite.argmin() + 1}: the embedding has a value that is "
            f"missing or not finite. Embed the {(~is_finite).sum():,} such row(s) again."
        )
    return X


def _read_ids(path: Path, table: Table) -> Column:
    if is_text(path):
        cells = pd.DataFrame({"id": read_lines(path, None)[0]})
    else:
        cells = read_table(path, ReadOptions(header=0)).cells
    return table.column_from(path, cells.apply(id_text), "id", is_id_name)
