"""Telling numbers, dates and categories from the columns that only name or describe a row."""

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from convexdml._base.backend import Floats, Indices
from convexdml.tables._dates import are_dates, is_typed
from convexdml.tables._levels import Levels
from convexdml.tables._numbers import FEW_GRADES, MISSING_MARKS, Numbers
from convexdml.tables._readers.table import Column, InputError, listing

NUMBER, DATE, CATEGORY = FEATURE_ROLES = "number", "date", "category"
ID, ROW_NUMBER, TEXT, EMPTY, IGNORED = "id", "row number", "text", "empty", "ignored"
CONSTANT = "constant"

_KEY = "(id|uid|uuid|guid|no|nr|num|number|code|key|ref|name)"
_PEOPLE = (
    "(customer|cust|client|patient|subject|participant|speaker|user|person|member|student"
    "|employee|visitor|respondent|account|subj|donor|mrn|pid|email|driver|rider|player|athlete"
    "|pupil|learner|borrower|applicant|shopper|caller|cardholder|policyholder|volunteer|signer"
    "|writer|individual)"
)
_THINGS = (
    "(row|order|invoice|ticket|serial|case|session|household|family|record|sample|visit|policy"
    "|claim)"
)
_PERSON = re.compile(rf"{_PEOPLE}( ?{_KEY})?")
# Any word may stand before a separate "id", but "acid" and "paid" are no ids.
_JOINED = "(item|product|movie|store|shop|device|loan|policy|transaction)id"
_ID_OF = "id (?!(.* )?(ratio|rate|score|count|length|size|mm)$).*"
_ID = re.compile(
    rf"(.* )?(id|uid|uuid|guid)|{_ID_OF}|{_JOINED}|{_THINGS} ?{_KEY}|{_PERSON.pattern}"
)
_CODE = re.compile(r"(.* )?(zip|zipcode|postcode|postal|fips|(?<!\bof )code)|(zip|postal) .*")
# These also name measurements, as in "atomic number", so the values must also look like ids.
_COUNTER = re.compile(r"(.* )?(index|idx|no|nr|num|number|key|row|rownames|unnamed)|#")
_MEASURE = re.compile(r"(?!(row|line|level|orig|original|old) ).+ (index|number)")
_YEAR = re.compile(r"(.* )?(year|yr)( .*)?")
_TELLING = re.compile("|".join(pattern.pattern for pattern in (_ID, _CODE, _COUNTER)))
# With no more values than this, a column such as `store_id` is a category.
_FEW_IDS, _FEW_PEOPLE = 20, 5
# In a shorter column, whole numbers are often all distinct by chance.
_ENOUGH_ROWS = 8
_MOST_UNITS = 5


def roles_of(frame: pd.DataFrame, numbers: Numbers, forced: set[int]) -> list[str]:
    """Return each column's role. A `forced` one is a feature even if it looks like an id."""
    values, names = numbers.values, [_words(name) for name in frame.columns]
    n_numbers, n_words = (~np.isnan(values)).sum(axis=0), numbers.is_word.sum(axis=0)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    is_integer = (values == np.round(values)).sum(axis=0) == n_numbers
    is_whole = is_integer & ~(low < 0)
    is_id = np.zeros(len(names), bool)
    is_id[is_whole] = _count_rows(values[:, is_whole])
    # A year with one row each counts the rows too, but is a date.
    is_id &= ~((low >= 1000) & (high <= 2200) & [bool(_YEAR.fullmatch(name)) for name in names])
    is_long = low >= 10_000
    # Without names, a lone column of long numbers at the start is the id.
    is_unnamed = all(str(name).isdecimal() and int(str(name)) <= len(names) + 2 for name in frame)
    if is_unnamed and is_long[0] and is_whole[0] and np.sum(is_long & is_whole) == 1:
        is_id[0] |= len(np.unique(values[:, 0])) >= max(0.9 * len(values), _ENOUGH_ROWS)
    may_be_dates = is_whole & (((low > 19e6) & (high < 21e6)) | ((low > 19e12) & (high < 21e12)))
    roles = []
    for place, (name, dtype) in enumerate(zip(names, frame.dtypes, strict=True)):
        is_coded = is_whole[place] and (numbers.is_padded[place] or _TELLING.fullmatch(name))
        # An id may be a signed hash, or -1 where it is unknown.
        is_coded = is_coded or (is_integer[place] and _ID.fullmatch(name))
        n_units = len(numbers.units.get(place, ()))
        # The dtype is often chosen to save memory, and must not let people give labels away.
        if isinstance(dtype, pd.CategoricalDtype) and not _names_people(name):
            role = CATEGORY
        elif n_words[place] and is_typed(frame.iloc[:, place]):
            role = DATE
        elif n_numbers[place] + n_words[place] == 0:
            role = EMPTY
        elif n_words[place] or n_units > 1 or is_coded or may_be_dates[place]:
            column = frame.iloc[:, place]
            is_text = n_words[place] > n_numbers[place] or n_units > _MOST_UNITS
            is_mixed = n_words[place] > 0 or n_units > 1
            known = None if is_text else values[~np.isnan(values[:, place]), place]
            is_padded = bool(numbers.is_padded[place])
            role = _role_by_name(column, name, known, is_mixed, is_padded, place in forced)
        else:
            role = NUMBER
        if isinstance(dtype, pd.CategoricalDtype) and role != ID:
            role = CATEGORY
        roles.append(ID if role == NUMBER and is_id[place] and place not in forced else role)
    return roles


def linked_rows(ids: pd.DataFrame) -> tuple[Indices | None, list[Any]]:
    """Return groups that keep the rows of each repeating id together, if any, and those ids."""
    columns = {name: _without_gaps(Levels.of(column)) for name, column in ids.items()}
    repeating = {name: codes for name, codes in columns.items() if np.bincount(codes).max() > 1}
    people = {name: codes for name, codes in repeating.items() if _PERSON.fullmatch(_words(name))}
    for chosen in filter(None, (repeating, people)):
        n_rows, codes = len(ids), np.array(list(chosen.values()))
        ends = (
            np.tile(np.arange(n_rows), len(codes)),
            (codes + n_rows * np.c_[1 : 1 + len(codes)]).ravel(),
        )
        links = coo_array((np.ones(codes.size), ends), [n_rows * (1 + len(codes))] * 2)
        groups: Indices = connected_components(links, directed=False)[1][:n_rows]
        if len(chosen) == 1 or 2 * np.bincount(groups).max() <= n_rows:
            return groups, list(chosen)
    if repeating:
        raise InputError(
            f"The ids {listing(list(repeating))} repeat, and link most rows together. Name the "
            "one whose rows are held out together, with --group COLUMN or with fit's groups."
        )
    return None, []


def _without_gaps(levels: Levels) -> Indices:
    """Return codes below the number of rows, in which each gap has its own."""
    own = -1 - np.arange(len(levels.codes))
    return pd.factorize(np.where(levels.is_gap(), own, levels.codes))[0]


def _role_by_name(
    column: Column,
    name: str,
    known: Floats | None,
    is_mixed: bool,
    is_padded: bool,
    is_forced: bool,
) -> str:
    """Return the role of a column with words or a telling name. Text has no `known` numbers."""
    _refuse_vectors(column)
    counts = Levels.of(column).counts()
    spellings = [spelling for spelling in counts if spelling.lower() not in MISSING_MARKS]
    n_distinct, n_filled = len(spellings), sum(counts[spelling] for spelling in spellings)
    repeats = 2 * n_distinct <= n_filled
    is_whole = known is None or (known == np.round(known)).all()
    if not _ID.fullmatch(name) and are_dates(spellings):
        return DATE
    is_serial = all(re.fullmatch(r"\S*[0-9]\S*", spelling) for spelling in spellings[:200])
    few = _FEW_PEOPLE if is_serial and _names_people(name) else _FEW_IDS
    if is_whole and (_ID.fullmatch(name) or _CODE.fullmatch(name) or is_padded):
        if is_forced:
            return CATEGORY if repeats or known is None else NUMBER
        return CATEGORY if repeats and (n_distinct <= few or not _ID.fullmatch(name)) else ID
    if known is None and len(counts) == 1 and not is_forced:
        return CONSTANT
    if known is None:
        # pandas and R write the rows' names under no name, and some rows may share one.
        repeats &= name != "unnamed" or n_distinct <= _FEW_IDS
        return CATEGORY if repeats or is_forced else ID if is_serial else TEXT
    if is_mixed and repeats and n_distinct <= FEW_GRADES:
        return CATEGORY
    if is_whole and not is_forced and n_distinct >= _ENOUGH_ROWS and _COUNTER.fullmatch(name):
        # Tables that were joined end to end count their rows several times over.
        is_rising = np.mean(np.diff(known) == 1) > 0.8
        # A price index or a Reynolds number is measured, unless it is sorted or as long as a code.
        is_sorted, has_one_length = (np.diff(known) >= 0).all(), len({*map(len, spellings)}) == 1
        is_code = is_sorted or (has_one_length and known.min() >= 10_000)
        may_be_id = is_code or not _MEASURE.fullmatch(name)
        if may_be_id and n_distinct >= 0.9 * n_filled:
            return ID
        return ROW_NUMBER if is_rising else NUMBER
    return NUMBER


def _count_rows(values: Floats) -> NDArray[np.bool_]:
    """Tell which columns of whole numbers repeat too seldom, for their range, to be measured."""
    ordered = np.sort(values, axis=0)
    steps, count = np.diff(ordered, axis=0), (~np.isnan(values)).sum(axis=0)
    n_repeats = (steps == 0).sum(axis=0)
    # The birthday problem gives the repeats of a measurement. Many columns need a higher bar.
    expected = count**2 / (2 * (np.fmax.reduce(values) - ordered[0] + 1))
    is_unlikely = expected > 7 + np.log(max(values.shape[1], 1))
    is_dense = (steps == 1).sum(axis=0) >= 0.8 * count
    is_distinct = n_repeats <= 0.1 * np.fmin(expected, count / 2)
    return np.asarray((count >= _ENOUGH_ROWS) & is_distinct & (is_unlikely | is_dense))


def _refuse_vectors(column: Column) -> None:
    cell = column.iloc[int(column.notna().argmax())] if column.dtype == object else None
    if isinstance(cell, list | np.ndarray) and all(
        isinstance(x, int | float | np.number) for x in cell
    ):
        raise InputError(
            f"Column {column.name!r} must hold one value a cell. Give each entry its own column."
        )


def _names_people(name: str) -> bool:
    return name == "id" or bool(_PERSON.fullmatch(name))


def _words(name: object) -> str:
    """Return the lower-case words of a name, whether in snake case or camel case."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|^#$", str(name))).lower()
