"""What every reader returns, and the options and limits that they share."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from convexdml._base.memory import require_memory

Column: TypeAlias = "pd.Series[Any]"

MAX_TEXT_BYTES = 500 * 10**6
MAX_ARRAY_BYTES = 4000 * 10**6
LESS_MEMORY = "Take a sample of the rows, or save the numbers as .npy, which is read in blocks."


class InputError(ValueError):
    """A file cannot be used as it stands. The message says why, and what to do."""


@dataclass(frozen=True)
class ReadOptions:
    """The reading options of the command line. An option that is None is detected."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | None = None
    day_first: bool | None = None


@dataclass
class Table:
    """A file's columns, before any is given a role.

    The index of `cells` is the row number that an editor or a spreadsheet shows. Where a format
    stores the features as one matrix, they are in `matrix`, and the other columns are in `cells`.
    If `cells` is a view of a memory map, `mapped` is that map. `form` describes the format.
    """

    path: Path
    form: list[str]
    cells: pd.DataFrame
    has_header: bool = True
    matrix: Any = None
    mapped: Any = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        """The names of the columns. Without a header they are numbers, from 1."""
        return self.cells.columns.tolist()

    @property
    def is_numeric_store(self) -> bool:
        """Whether the features are a matrix, a memory map or sparse, and so no cells to copy."""
        is_stored = self.matrix is not None or self.mapped is not None
        return is_stored or any(isinstance(dtype, pd.SparseDtype) for dtype in self.cells.dtypes)

    def named(self, name: str) -> str | None:
        """Return the column of this name, or the only one that differs in case and spacing."""
        if name in self.cells.columns:
            return name
        return self._name_by_key.get(name_key(name))

    def find(self, wanted: str, option: str) -> str:
        """Return the column that a name, a number from 1, "first" or "last" stands for."""
        names = self.names
        if (name := self.named(wanted)) is not None:
            return name
        place = {"first": "1", "last": str(len(names))}.get(wanted.lower(), wanted)
        if place.isdecimal() and 1 <= int(place) <= len(names):
            return names[int(place) - 1]
        raise InputError(f"{option} {wanted!r} is not a column of {self.path}. {self.choices()}")

    def choices(self) -> str:
        """Return a sentence on the ways to name a column."""
        if not self.names:
            return "It holds only a matrix."
        if self.has_header:
            return f"The columns are {listing(self.names, 20)}."
        return (
            f"It has no header, so give a number from 1 to {len(self.names)}, 'first' or 'last'. "
            f"If row {self.cells.index[0]} holds the names, add --header {self.cells.index[0]}."
        )

    def column_from(
        self, path: Path, cells: pd.DataFrame, kind: str, is_name: Callable[[Any], bool]
    ) -> Column:
        """Return a second file's one column, which may begin with its name, for these rows."""
        n_rows = len(self.cells)
        has_name = len(cells) == n_rows + 1 and is_name(cells.iloc[0, 0])
        if cells.shape != (n_rows + has_name, 1):
            raise InputError(
                f"{path} must hold one {kind} for each of the {n_rows:,} rows of {self.path}, but "
                f"has {len(cells):,} rows of {cells.shape[1]} column(s)."
            )
        return cells.iloc[-n_rows:, 0]

    @cached_property
    def _name_by_key(self) -> "pd.Series[str]":
        names = pd.Series(self.names, [name_key(name) for name in self.names])
        return names[~names.index.duplicated(keep=False)]


def name_key(name: str) -> str:
    """Return a key that ignores letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def unique_names(names: Iterable[object]) -> list[str]:
    """Return tidy names, with a number for each that is empty or repeats an earlier one."""
    unique: dict[str, None] = {}
    tidy = [unicodedata.normalize("NFC", " ".join(str(name).split())) for name in names]
    # A bare number could clash with a real name, such as the 1 among pandas' 0, 1, 2.
    prefix = "unnamed " if any(tidy) else ""
    for place, given in enumerate(tidy, 1):
        name = given or f"{prefix}{place}"
        while name in unique:
            name = f"{name} ({place})"
        unique[name] = None
    return list(unique)


def numbered(cells: Any) -> pd.DataFrame:
    """Return a frame or an array as a frame with distinct names, and rows numbered from 1."""
    frame = pd.DataFrame(cells, copy=False)
    has_names = isinstance(cells, pd.DataFrame) or cells.dtype.names
    frame.columns = pd.Index(unique_names(name if has_names else "" for name in frame.columns))
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return frame


def as_text(column: Column) -> Column:
    """Return the cells as stripped text, in which a missing one is empty."""
    return column.astype("string[pyarrow]").fillna("").str.strip()


def is_sparse(column: Column) -> bool:
    """Tell whether a column of numbers stores only those that are not zero."""
    return isinstance(column.dtype, pd.SparseDtype)


def listing(items: Sequence[object], limit: int = 8) -> str:
    """Return the first few items, and how many follow."""
    shown = ", ".join(map(repr, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def check_size(path: Path, n_bytes: int, *, is_text: bool) -> None:
    """Refuse a file that unpacks to more than the limit for its kind."""
    limit = MAX_TEXT_BYTES if is_text else MAX_ARRAY_BYTES
    if n_bytes > limit:
        kind = "text and spreadsheets" if is_text else "Parquet, NumPy and MATLAB files"
        other = "save it as Parquet or .npz" if is_text else "fit from Python"
        raise InputError(
            f"{path} holds more than {limit / 1e6:,.0f} MB, the limit for {kind}. "
            f"Take a sample of the rows, or {other}."
        )


def check_memory(path: Path, n_bytes: float) -> None:
    """Refuse a file that there is too little memory to read."""
    require_memory(n_bytes / 8, f"Reading {path}", LESS_MEMORY)
