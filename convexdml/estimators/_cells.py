"""The columns of a DataFrame, read as numbers or as categories."""

import math
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml._base.backend import Floats
from convexdml._base.columns import FEW_GRADES, is_category, is_named_id
from convexdml._base.warning_filters import holding_filters

NUMBER, CATEGORY = "number", "category"
_DATES = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}


@dataclass(frozen=True, eq=False)
class Cells:
    """The numbers, in which a gap is NaN, and the categories, in which it is empty text."""

    numbers: Floats
    words: NDArray[np.object_]

    @classmethod
    @holding_filters()
    def read(cls, frame: pd.DataFrame, roles: Sequence[str]) -> Self:
        columns = [(role, frame.iloc[:, place]) for place, role in enumerate(roles)]
        numbers = [_checked_numbers(column) for role, column in columns if role == NUMBER]
        words = [_words(column) for role, column in columns if role == CATEGORY]
        return cls(
            np.array(numbers, dtype=np.float64).reshape(len(numbers), len(frame)).T,
            np.array(words, dtype=object).reshape(len(words), len(frame)).T,
        )

    def __getitem__(self, rows: Any) -> "Cells":
        return Cells(self.numbers[rows], self.words[rows])


@holding_filters()
def holds_only_numbers(frame: pd.DataFrame) -> bool:
    """Tell whether every cell converts to a finite number, whatever its column's dtype."""
    with suppress(TypeError, ValueError):
        return "c" in {dtype.kind for dtype in frame.dtypes} or bool(
            np.isfinite(frame.to_numpy(np.float64)).all()
        )
    return False


@holding_filters()
def role_of(column: "pd.Series[Any]") -> str:
    """Return `NUMBER`, `CATEGORY`, or the reason to set the column aside."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CATEGORY
    if pd.api.types.infer_dtype(column) in _DATES:
        return "dates"
    values, is_word = _numbers(column)
    known = values[~np.isnan(values)]
    if not is_word.any():
        is_id = (known == known.round()).all() and is_named_id(column.name, len(np.unique(known)))
        return "empty" if len(known) == 0 else "id" if is_id else NUMBER
    words = _words(column)
    n_distinct = len(set(words) - {""})
    if len(known) > is_word.sum() and n_distinct > FEW_GRADES:
        # `Cells.read` then names the word.
        return "id" if is_named_id(column.name, n_distinct) else NUMBER
    is_kind = is_category(column.name, n_distinct, int(np.sum(words != "")))
    return CATEGORY if is_kind else "id or free text"


def _checked_numbers(column: "pd.Series[Any]") -> Floats:
    values, is_word = _numbers(column)
    if (is_wrong := is_word | np.isinf(values)).any():
        row = int(is_wrong.argmax())
        raise ValueError(
            f"Column {column.name!r} of X holds numbers, but row {row} has "
            f"{str(column.iloc[row])[:40]!r}. Write a gap as NaN, or fit with the column's dtype "
            "set to 'category'."
        )
    return values


def _numbers(column: "pd.Series[Any]") -> tuple[Floats, NDArray[np.bool_]]:
    """Return the values, and which cells are neither a number nor a gap."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan), np.zeros(len(column), dtype=bool)
    codes, cells = _distinct(column)
    values = np.array([_number(cell) for cell in cells], dtype=object)
    is_word = np.array([value is None for value in values])
    return np.where(is_word, np.nan, values).astype(np.float64)[codes], is_word[codes]


def _number(cell: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(cell)
    return None if str(cell).strip() else math.nan


def _words(column: "pd.Series[Any]") -> NDArray[np.object_]:
    codes, cells = _distinct(column)
    return np.asarray(np.array([_key(cell) for cell in cells], dtype=object)[codes])


def _key(cell: Any) -> str:
    """Return a spelling that ignores letter case and spacing, and in which 7.0 is 7."""
    cell = int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    return " ".join(unicodedata.normalize("NFKC", str(cell)).casefold().split())


def _distinct(column: "pd.Series[Any]") -> tuple[Any, list[Any]]:
    """Return each cell's place among the distinct ones. A gap's is the last, an empty text."""
    try:
        codes, cells = pd.factorize(column)
    except TypeError as error:
        raise ValueError(
            f"Column {column.name!r} of X must hold one value a cell: {error}."
        ) from None
    return codes, [*cells.tolist(), ""]
