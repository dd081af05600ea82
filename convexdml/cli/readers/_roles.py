"""Telling features from the columns that only name or describe a row."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml._base.columns import FEW_GRADES, ID_WORDS, is_category, words_of
from convexdml.cli.readers._labels import read_categories
from convexdml.cli.readers._mapped import mapped_features, sample_in_memory
from convexdml.tables._numbers import Numbers
from convexdml.tables._readers.table import Table, as_text

_ID_WORDS = ID_WORDS | {"zip", "zipcode", "postcode"}
# These also name measurements, as in "atomic number", so the values must also look like ids.
_WEAK_ID_WORDS = {"index", "idx", "no", "nr", "num", "number", "code", "key", "row", "unnamed"}
# Measurements are not written with leading zeros.
_CODE = "0[0-9]{2,}"
_DATE = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}"
# In a shorter column, whole numbers are often all distinct by chance.
_ENOUGH_ROWS = 8
# At least this share of an id's values are distinct.
_DISTINCT = 0.9


def non_features(table: Table, names: list[str], numbers: dict[str, Numbers]) -> dict[str, str]:
    """Return the columns that are not features, each with the reason: text, empty or id.

    `numbers` is empty for a memory map, whose columns are read one at a time, and only if needed.
    """
    reasons = {}
    for name in _doubtful_columns(table, names) if names and not numbers else names:
        values = np.asarray(numbers[name].values if numbers else table.cells[name], np.float64)
        values = values[np.isfinite(values)]
        if numbers and numbers[name].is_text:
            reasons[name] = "text"
        elif len(values) == 0:
            reasons[name] = "empty"
        elif _is_id(table, name, values, is_first=name == names[0]):
            reasons[name] = "id"
    return reasons


def category_columns(table: Table, reasons: dict[str, str]) -> list[str]:
    """Return the columns of text that are categories, and not ids, dates or free text."""
    texts = {n: read_categories(table.cells[n]) for n, why in reasons.items() if why == "text"}
    return [
        name
        for name, text in texts.items()
        if is_category(name, text.nunique(), text.count())
        and not text.dropna().head(100).str.match(_DATE).all()
    ]


def coded_categories(table: Table, numbers: dict[str, Numbers], used_ids: list[str]) -> list[str]:
    """Return the columns of numbers that name kinds: grades, repeating ids, or so declared."""

    def is_coded(name: str) -> bool:
        column = table.cells[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return True
        if name in used_ids:
            return bool(2 * column.nunique() <= column.count())
        is_mixed = numbers[name].is_word.any() and not numbers[name].is_text
        return bool(is_mixed and read_categories(column).nunique() <= FEW_GRADES)

    return list(filter(is_coded, numbers))


def _doubtful_columns(table: Table, names: list[str]) -> list[str]:
    """Return the columns of a memory map that may be empty or ids, to judge by a sample."""
    sample = sample_in_memory(mapped_features(table, names))[0]
    finite = (column[np.isfinite(column)] for column in sample.T)
    return [
        name
        for name, values in zip(names, finite, strict=True)
        if (values % 1 == 0).all() and 2 * len(np.unique(values)) >= len(values)
    ]


def _is_id(table: Table, name: str, values: NDArray[np.float64], *, is_first: bool) -> bool:
    if (values != np.round(values)).any() or values.min() < 0:
        return False
    words = words_of(name)
    ends = {*words[:1], *words[-1:]}
    if ends & _ID_WORDS:
        return True
    n_distinct = len(np.unique(values))
    if n_distinct < _ENOUGH_ROWS:
        return False
    column = table.cells[name]
    if column.dtype.kind not in "biuf" and as_text(column.head(1000)).str.fullmatch(_CODE).any():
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
    return bool((is_first and (is_rising or values.min() >= 1000)) or values.min() >= 10**6)
