"""Telling features from the columns that only name or describe a row."""

import re

import numpy as np
from numpy.typing import NDArray

from convexdml._base.stored import parts_of
from convexdml.cli.readers._mapped import mapped_features
from convexdml.cli.readers._numbers import Numbers, read_numbers
from convexdml.cli.readers._table import Table, as_text

_ID_WORDS = {"id", "uid", "uuid", "guid", "rowid", "userid", "zip", "zipcode", "postcode"}
# These also name measurements, as in "atomic number", so the values must bear them out.
_WEAK_ID_WORDS = {"index", "idx", "no", "nr", "num", "number", "code", "key", "row", "unnamed"}
# Among fewer rows, distinct whole numbers are no sign of anything.
_ENOUGH_ROWS = 8
# An id has at least this many values for each row.
_DISTINCT = 0.9


def column_roles(
    table: Table, names: list[str], numbers: dict[str, Numbers]
) -> dict[str, str | None]:
    """Return why each column is no feature, or None. A memory map needs no `numbers`."""
    roles: dict[str, str | None] = dict.fromkeys(names)
    for name in names if table.mapped is None else _doubtful_columns(table, names):
        column = numbers.get(name) or read_numbers(table, [name])[name]
        roles[name] = _reason_to_set_aside(table, name, column, leads=name == names[0])
    return roles


def _doubtful_columns(table: Table, names: list[str]) -> list[str]:
    """Return the columns of a memory map that may be empty or ids, in one pass over it."""
    if not names:
        return []
    n_finite, largest = np.zeros(len(names)), np.zeros(len(names))
    is_count = np.ones(len(names), dtype=bool)
    for part in parts_of(mapped_features(table, names)):
        is_finite = np.isfinite(part)
        values = np.where(is_finite, part, 0)
        n_finite += is_finite.sum(axis=0)
        largest = np.maximum(largest, values.max(axis=0))
        is_count &= ((values >= 0) & (values == np.round(values))).all(axis=0)
    return [names[j] for j in np.flatnonzero(is_count & (largest + 1 >= _DISTINCT * n_finite))]


def _reason_to_set_aside(table: Table, name: str, numbers: Numbers, *, leads: bool) -> str | None:
    """Return why a column is no feature, or None. `leads` marks the first beside the label."""
    if numbers.is_text:
        return "text"
    values = numbers.values[np.isfinite(numbers.values)]
    if len(values) == 0:
        return "empty"
    if (values != np.round(values)).any() or values.min() < 0:
        return None
    return "id" if _is_id(table, name, values, leads=leads) else None


def _is_id(table: Table, name: str, values: NDArray[np.float64], *, leads: bool) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    ends = {*words[:1], *words[-1:]}
    if ends & _ID_WORDS:
        return True
    n_distinct = len(np.unique(values))
    if n_distinct < _ENOUGH_ROWS:
        return False
    column = table.cells[name]
    if column.dtype.kind not in "biuf":
        cells = as_text(column.iloc[:1000])
        if cells.str.fullmatch("0[0-9]{2,}").any():
            return True
    if n_distinct < _DISTINCT * len(values):
        return False
    is_counter = n_distinct == len(values) == np.ptp(values) + 1
    is_weakly_named = name == "#" or words[:1] == ["unnamed"] or {*words[-1:]} & _WEAK_ID_WORDS
    if is_counter or is_weakly_named:
        return True
    if table.has_header:
        return False
    is_rising = bool((np.diff(values) > 0).all())
    return bool((leads and (is_rising or values.min() >= 1000)) or values.min() >= 10**6)
