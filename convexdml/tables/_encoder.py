"""The one transformer from a table to numbers."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import check_is_fitted

from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.memory import require_memory
from convexdml._base.validation import check_choice
from convexdml.tables._dates import read_dates
from convexdml.tables._levels import Levels
from convexdml.tables._names import as_frame, columns_named, places_of
from convexdml.tables._numbers import Numbers, cell_error
from convexdml.tables._readers.table import InputError, listing
from convexdml.tables._roles import (
    CATEGORY,
    DATE,
    FEATURE_ROLES,
    ID,
    IGNORED,
    NUMBER,
    TEXT,
    linked_rows,
    roles_of,
)

_ROWS_FOR_MEDIANS = 20_000
_MOST_DENSE_INDICATORS = 1000


@dataclass(frozen=True, eq=False)
class Cells:
    """The features before gaps are filled: numbers and days, and the levels of each category."""

    numbers: Floats
    words: list[Levels]

    def __getitem__(self, rows: Any) -> "Cells":
        return Cells(self.numbers[rows], [Levels(c[rows], spelled) for c, spelled in self.words])


class TableEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Give a table's columns their roles, and turn the features into numbers.

    The command and every estimator that learns from labels read a DataFrame with it. A gap in a
    number becomes the median, a date the days since 1970, and a category one indicator for each
    level. Ids, row numbers and free text are set aside. Later tables are matched by name, and
    must have the fit's units.

    Parameters
    ----------
    categories : bool, default=True
        Whether categories are features.
    use, ignore : sequence of column names, default=()
        Columns to take as features although they look like ids or text, and to set aside.
    decimal : {".", ",", "either"}, optional
        The mark in cells such as 1,234 and 1.234. By default the other cells show it, or the
        fit's did, and failing those 1.234 has a point. With "either", that is an error too.
    day_first : bool, optional
        How to read 01/02/2020. By default the column's other dates show it, or the fit's did.
    words, infinity : {"error", "gap"}, default="error"
        What a word or infinity is among numbers or dates. A mark such as ``?`` is always a gap.

    Attributes
    ----------
    names_ : list
        The names of all columns, or else their places.
    features_ : list
        The columns that are features.
    set_aside_ : dict
        The reason for each other column: "id", "row number", "text", "empty", "constant" or
        "ignored".
    roles_ : list of str
        For each column, "number", "date", "category" or that reason.
    units_ : dict
        The unit or the currency of each column that is written with one.
    medians_ : ndarray
        What fills a gap in each number or date.
    levels_ : list of list of str
        The levels of each category that have an indicator. That of a gap is empty.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"id": [7, 8, 9, 10], "mass": ["2 kg", "?", "4 kg", "9 kg"]})
    >>> encoder = TableEncoder().fit(table.assign(town=["Alt", "Alt", "Berg", "Berg"]))
    >>> encoder.set_aside_, encoder.get_feature_names_out().tolist()
    ({'id': 'id'}, ['mass', 'town=Alt', 'town=Berg'])
    """

    def __init__(
        self,
        *,
        categories: bool = True,
        use: Sequence[Any] = (),
        ignore: Sequence[Any] = (),
        decimal: str | None = None,
        day_first: bool | None = None,
        words: str = "error",
        infinity: str = "error",
    ) -> None:
        self.categories, self.use, self.ignore = categories, use, ignore
        self.decimal, self.day_first = decimal, day_first
        self.words, self.infinity = words, infinity

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the roles, units, medians and levels of a pandas or Polars DataFrame."""
        self._fit_cells(X)
        return self

    def transform(self, X: Any) -> Data:
        """Return the numbers and dates, flags for common gaps, and then the indicators.

        With more than 1,000 indicators, that is a sparse matrix.
        """
        return self._encode(self._cells(X))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the names of the columns that `transform` gives."""
        endings = [""] * len(self.medians_) + [" is missing"] * int(self._with_gaps.sum())
        endings += [f"={level}" for levels in self.levels_ for level in levels]
        pairs = zip(self.owners, endings, strict=True)
        return np.array([f"{self.names_[place]}{ending}" for place, ending in pairs], dtype=object)

    def groups(self, X: Any) -> Indices | None:
        """Return a group for each row, such that no id is in two, or None if no id repeats."""
        return linked_rows(self._select(X, [ID]))[0]

    def unfamiliar(self, X: Any) -> "pd.Series[str]":
        """Say which columns of each row hold a new level, or a value far out of range.

        Far is more than half of the fit's range beyond it. The text of other rows is empty.
        """
        cells, (low, high) = self._cells(X), self._ranges
        is_far = np.abs(cells.numbers - (low + high) / 2) > high - low
        found = dict(zip(self._places(NUMBER, DATE), is_far.T, strict=True))
        for place, words, levels, rare in zip(
            self._places(CATEGORY), cells.words, self.levels_, self._rare, strict=True
        ):
            found[place] = (words.places_in(levels + rare) < 0) & ~words.is_gap()
        notes = np.full(len(cells.numbers), "", dtype=object)
        for place in sorted(found):
            fault = "new" if self.roles_[place] == CATEGORY else "far out of range"
            notes[found[place]] += f"; {self.names_[place]} is {fault}"
        return pd.Series([note[2:] for note in notes], getattr(X, "index", None), dtype="string")

    @property
    def features_(self) -> list[Any]:
        return [self.names_[place] for place in self._places(*FEATURE_ROLES)]

    @property
    def set_aside_(self) -> dict[Any, str]:
        pairs = zip(self.names_, self.roles_, strict=True)
        return {name: role for name, role in pairs if role not in FEATURE_ROLES}

    @property
    def units_(self) -> dict[Any, str]:
        pairs = zip(self._places(NUMBER, DATE), self._units, strict=True)
        return {self.names_[place]: unit for place, unit in pairs if unit}

    @property
    def owners(self) -> Indices:
        """The place in the table of the column that each encoded one comes from."""
        numbers, counts = self._places(NUMBER, DATE), np.array(list(map(len, self.levels_)), int)
        indicators = np.repeat(self._places(CATEGORY), counts)
        return np.concatenate([numbers, numbers[self._with_gaps], indicators])

    @property
    def is_linear(self) -> bool:
        """Whether the output is the table's own columns of numbers, with their gaps filled."""
        return not ({DATE, CATEGORY} & set(self.roles_) or self._with_gaps.any())

    @property
    def keeps_columns(self) -> bool:
        """Whether it is linear and sets nothing aside, so that it only fills gaps."""
        return self.is_linear and len(self.medians_) == self.n_features_in_

    @property
    def usual_mark(self) -> str:
        """The decimal mark of most numbers, which is empty if none showed one."""
        return max(("", ".", ","), key=lambda mark: self._marks.count(mark) * len(mark))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _name(self, names: Sequence[Any]) -> None:
        is_named = all(isinstance(name, str) for name in names)
        is_plain = all(isinstance(name, str | int | float) for name in names)
        self.names_ = list(names if is_plain else range(len(names)))
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if is_named:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _places(self, *roles: str) -> Indices:
        return np.flatnonzero(np.isin(self.roles_, roles))

    def _select(self, X: Any, roles: Sequence[str]) -> pd.DataFrame:
        check_is_fitted(self, "roles_")
        return columns_named(as_frame(X), self.names_, self._places(*roles))

    def _fit_cells(self, X: Any) -> Cells:
        check_choice(self.decimal, "decimal", (None, ".", ",", "either"))
        for name in ("words", "infinity"):
            check_choice(getattr(self, name), name, ("error", "gap"))
        frame = as_frame(X)
        forced, ignored = (places_of(frame, names) for names in (self.use, self.ignore))
        kept = np.setdiff1d(np.arange(frame.shape[1]), ignored)
        rest, roles = frame.iloc[:, kept], np.full(frame.shape[1], IGNORED, dtype=object)
        numbers = Numbers.scan(rest)
        if len(kept):
            roles[kept] = roles_of(rest, numbers, {*np.flatnonzero(np.isin(kept, forced))})
        roles[(roles == CATEGORY) & (not self.categories)] = TEXT
        self._name(frame.columns.tolist())
        self.roles_ = roles.tolist()
        self._units = self._marks = [""] * len(self._places(NUMBER, DATE))
        cells, self._units, self._marks = self._read(rest, roles[kept], numbers)
        if len(self._learn(cells).owners) == 0:
            raise InputError(
                "The table has no column of numbers, dates or categories that repeat. It has "
                f"{listing([f'{name} ({why})' for name, why in self.set_aside_.items()])}. "
                "--use COLUMN, or TableEncoder's 'use', makes one a feature."
            )
        return cells

    def _cells(self, X: Any) -> Cells:
        frame = self._select(X, FEATURE_ROLES)
        roles = np.array(self.roles_)[self._places(*FEATURE_ROLES)]
        return self._read(frame, roles, Numbers.scan(frame, roles == NUMBER))[0]

    def _read(self, frame: pd.DataFrame, roles: Any, numbers: Numbers) -> tuple[Cells, Any, Any]:
        """Return the cells, and the unit and the mark of each number and date."""
        places = np.flatnonzero((roles == NUMBER) | (roles == DATE))
        marks, is_date = np.array(self._marks, dtype=object), roles[places] == DATE
        marks[~is_date] = numbers.settle(frame, places[~is_date], self.decimal, marks[~is_date])
        for j in np.flatnonzero(is_date):
            days, is_word, marks[j] = read_dates(frame, places[j], self.day_first, marks[j])
            numbers.values[:, places[j]], numbers.is_word[:, places[j]] = days, is_word
            numbers.units.pop(places[j], None)
        units = [
            numbers.unit(frame, *pair) for pair in zip(places.tolist(), self._units, strict=True)
        ]
        values = numbers.values if len(places) == len(roles) else numbers.values.take(places, 1)
        is_word, is_infinite = numbers.is_word[:, places], np.isinf(values)
        is_wrong = (is_word & (self.words == "error")) | (is_infinite & (self.infinity == "error"))
        if is_wrong.any():
            row, j = np.argwhere(is_wrong)[0]
            kind = "date" if is_date[j] else "finite number"
            fault = f"is not a {kind}. Correct it or empty it, as --missing impute does."
            raise cell_error(frame, row, places[j], fault)
        values[is_infinite] = np.nan
        if len(places) and (frame.dtypes.iloc[places] == np.float32).all():
            values = values.astype(np.float32)
        words = [Levels.of(column) for _, column in frame.iloc[:, roles == CATEGORY].items()]
        return Cells(values, words), units, marks.tolist()

    def _learn(self, cells: Cells) -> Self:
        """Take the medians, the ranges and the levels from these cells."""
        n_rows = len(cells.numbers)
        least = int(np.clip(n_rows // 200, 2, 10))
        self.medians_ = column_medians(cells.numbers)
        self._with_gaps = np.isnan(cells.numbers).sum(axis=0) >= least
        ends = np.fmin.reduce(cells.numbers), np.fmax.reduce(cells.numbers)
        self._ranges = np.array(ends, dtype=np.float64)
        found = [words.common_and_rare(least) for words in cells.words]
        self.levels_, self._rare = [common for common, _ in found], [rare for _, rare in found]
        return self

    def _refitted(self, cells: Cells) -> Self:
        """Return a copy that has the same roles, and has learned the rest from these cells."""
        return copy.copy(self)._learn(cells)

    def _encode(self, cells: Cells) -> Data:
        is_gap = np.isnan(cells.numbers)
        if self.is_linear and not is_gap.any():
            return cells.numbers
        parts = [np.where(is_gap, self.medians_, cells.numbers), is_gap[:, self._with_gaps]]
        columns = zip(cells.words, self.levels_, self._rare, strict=True)
        if used := [
            (w.places_in(levels + rare), len(levels)) for w, levels, rare in columns if levels
        ]:
            codes, sizes = np.column_stack([c for c, _ in used]), [size for _, size in used]
            encoder = OneHotEncoder(categories=list(map(np.arange, sizes)), handle_unknown="ignore")
            indicators = encoder.set_output(transform="default").fit_transform(codes)
            if sum(sizes) > _MOST_DENSE_INDICATORS:
                return scipy.sparse.csr_array(scipy.sparse.hstack([np.hstack(parts), indicators]))
            size = 2 * len(codes) * len(self.owners)
            require_memory(size, "The encoded table", "Use fewer rows or columns.")
            parts.append(indicators.toarray())
        return np.ascontiguousarray(np.hstack(parts), dtype=np.float64)


def column_medians(numbers: Floats) -> Floats:
    """Return the median of each column's finite values, or zero."""
    sample = numbers[:: 1 + len(numbers) // _ROWS_FOR_MEDIANS].astype(np.float64)
    if sample.size == 0:
        return np.zeros(0)
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    return np.asarray(imputer.fit(np.where(np.isinf(sample), np.nan, sample)).statistics_)


def encoder_parts(encoder: TableEncoder) -> dict[str, Any]:
    """Return what `encoder_from_parts` takes."""
    parts = {name: getattr(encoder, f"{name}_") for name in ("names", "roles", "medians", "levels")}
    names = "with_gaps", "rare", "units", "marks", "ranges"
    return parts | {n: getattr(encoder, f"_{n}") for n in names} | {"options": encoder.get_params()}


def encoder_from_parts(
    names: Sequence[Any],
    roles: list[str],
    medians: Floats,
    with_gaps: Any,
    levels: list[list[str]],
    rare: list[list[str]] | None = None,
    units: list[str] | None = None,
    marks: list[str] | None = None,
    ranges: Floats | None = None,
    options: dict[str, Any] | None = None,
) -> TableEncoder:
    """Return a fitted encoder. Without `units` or `ranges`, it takes any."""
    encoder, count = TableEncoder(**options or {}), len(medians)
    encoder._name(names)
    encoder.roles_, encoder.medians_, encoder._with_gaps = roles, medians, with_gaps
    encoder.levels_, encoder._rare = levels, rare or [[] for _ in levels]
    encoder._units, encoder._marks = units or [""] * count, marks or [""] * count
    encoder._ranges = np.full((2, count), np.nan) if ranges is None else ranges
    each = medians, with_gaps, encoder._units, encoder._marks, *encoder._ranges
    is_sound = {np.shape(part) for part in each} == {encoder._places(NUMBER, DATE).shape}
    is_sound &= len(encoder._rare) == len(levels) == roles.count(CATEGORY)
    if not (is_sound and with_gaps.dtype == bool and len(names) == len(roles)):
        raise ValueError("the parts of an encoder do not fit together")
    return encoder


def number_encoder(medians: Floats) -> TableEncoder:
    """Return the encoder that only fills the gaps of some columns of numbers."""
    count = len(medians)
    return encoder_from_parts(range(count), [NUMBER] * count, medians, np.zeros(count, bool), [])


def for_features(encoder: TableEncoder, names: Sequence[Any], **options: Any) -> TableEncoder:
    """Return a copy with other `options`, for a table of only the features, under these names."""
    roles = [role for role in encoder.roles_ if role in FEATURE_ROLES]
    changes: dict[str, Any] = {"names": names, "roles": roles, "options": options}
    return encoder_from_parts(**encoder_parts(encoder) | changes)
