"""Pairs and triplets from a second file, whose cells refer to the rows of the first."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml.cli.readers._dataset import Dataset
from convexdml.tables._levels import plain_text
from convexdml.tables._readers.formats import read_table
from convexdml.tables._readers.table import InputError, ReadOptions, Table, listing

_SIGNS = {
    **dict.fromkeys(("1", "true", "yes", "similar", "same"), 1),
    **dict.fromkeys(("-1", "0", "false", "no", "dissimilar", "different"), -1),
}
_ROW_KEYS = {"row0": 0, "row1": 1}


@dataclass(frozen=True)
class Tuples:
    """Indices into a dataset's rows. Pairs have `signs`: +1 for similar and -1 for dissimilar."""

    path: Path
    indices: NDArray[np.intp]
    signs: NDArray[np.int64] | None
    key: str

    @property
    def kind(self) -> str:
        """Either "pairs" or "triplets"."""
        return "triplets" if self.signs is None else "pairs"

    def take(self, chosen: NDArray[np.intp]) -> "Tuples":
        """Return the tuples at these positions."""
        signs = None if self.signs is None else self.signs[chosen]
        return replace(self, indices=self.indices[chosen], signs=signs)


def read_tuples(path: Path, size: int, dataset: Dataset, key: str | None) -> Tuples:
    """Read pairs (a, b, similar) if `size` is 2, or triplets (anchor, near, far) if it is 3."""
    cells = _read_cells(path, size, dataset)
    references = cells.iloc[:, :size]
    key = _choose_key(path, references, dataset) if key is None else key
    if key not in _ROW_KEYS:
        key = dataset.table.find(key, "--key")
    keys = _keys(dataset.table, key)
    if not keys.is_unique:
        raise InputError(
            f"--key {key!r} does not tell the rows of {dataset.table.path} apart: "
            f"{keys[keys.duplicated()][0]!r} is in several."
        )
    places = keys.get_indexer(pd.Index(references.to_numpy().ravel())).reshape(-1, size)
    _refuse(path, references, places < 0, f"is no row of {dataset.table.path} under --key {key}")
    signs = None
    if size == 2:
        signs = np.array([_SIGNS.get(cell.lower(), 0) for cell in cells.iloc[:, 2]])
        fault = "must be 1 for a similar pair, and -1 or 0 for a dissimilar one"
        _refuse(path, cells.iloc[:, 2:], signs[:, None] == 0, fault)
    indices = pd.Index(dataset.positions).get_indexer(pd.Index(places.ravel())).reshape(-1, size)
    kept = (indices >= 0).all(axis=1)
    if not kept.any():
        raise InputError(f"Every row of {path} refers to a row that has a gap.")
    if not kept.all():
        dataset.table.notes.append(f"{(~kept).sum():,} row(s) of {path} were left out with them.")
    return Tuples(path, indices, signs, key).take(np.flatnonzero(kept))


def _read_cells(path: Path, size: int, dataset: Dataset) -> pd.DataFrame:
    table = read_table(path, ReadOptions(header=0))
    cells = table.cells.apply(plain_text)
    if cells.shape[1] != 3:
        layout = "two rows and 1 or -1" if size == 2 else "an anchor, a near row and a far row"
        raise InputError(f"{path} has {cells.shape[1]} column(s), but needs three: {layout}.")
    # Ids and signs can be words, and a header may use some of them, as in a,b,same.
    first, (sign, *signs) = cells.iloc[0], cells.iloc[:, 2].str.lower()
    is_named = all(first.isin(_keys(dataset.table, key)).sum() < 2 for key in dataset.set_aside)
    if size == 2 and sign in ("same", "similar"):
        is_named |= not {sign, "different", "dissimilar"} & {*signs}
    elif size == 2:
        is_named = sign not in _SIGNS
    is_header = not table.has_header and is_named and not first.str.fullmatch("-?[0-9]+").any()
    if is_header and len(cells) == 1:
        raise InputError(f"{path} has no rows of data.")
    return cells.iloc[1:] if is_header else cells


def _keys(table: Table, key: str) -> "pd.Index[Any]":
    is_count = key in _ROW_KEYS
    cells = pd.Series(range(len(table.cells))) + _ROW_KEYS[key] if is_count else table.cells[key]
    keys: pd.Index[Any] = pd.Index(plain_text(cells))
    return keys


def _choose_key(path: Path, references: pd.DataFrame, dataset: Dataset) -> str:
    """Return the column, or else the way of counting, under which every reference is a row."""
    wanted = pd.Index(references.to_numpy().ravel()).unique()
    columns = [key for key in dataset.set_aside if _keys(dataset.table, key).is_unique]
    found = {key: _keys(dataset.table, key).get_indexer(wanted) for key in (*columns, *_ROW_KEYS)}
    complete = [key for key, places in found.items() if (places >= 0).all()]
    if not complete:
        # With the key that matches most cells, the error will name the cell that is wrong.
        return max(found, key=lambda key: (found[key] >= 0).sum())
    complete = [key for key in complete if key in columns] or complete
    if any((found[key] != found[complete[0]]).any() for key in complete):
        raise InputError(
            f"The cells of {path} can refer to rows in several ways: {listing(complete)}. Give "
            "--key COLUMN for ids, --key row0 if the first row of data is 0, or --key row1."
        )
    return complete[0]


def _refuse(path: Path, cells: pd.DataFrame, is_wrong: NDArray[np.bool_], fault: str) -> None:
    if is_wrong.any():
        row, column = np.argwhere(is_wrong)[0]
        raise InputError(
            f"{path}, row {cells.index[row]}, column {cells.columns[column]!r}: "
            f"{cells.iloc[row, column]!r} {fault}."
        )
