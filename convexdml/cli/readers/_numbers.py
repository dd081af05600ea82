"""Numbers as people write them: decimal commas, thousands marks, units and marks for gaps."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from convexdml.cli.readers._table import InputError, Table, as_text

Column: TypeAlias = "pd.Series[Any]"

MISSING_MARKS = frozenset(
    {"", "?", "-", "--", ".", "\u2013", "\u2014", "na", "n/a", "n.a.", "nan", "<na>", "null"}
    | {"none", "missing", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
)
_WORDS = {"true": 1.0, "false": 0.0, "inf": np.inf, "-inf": -np.inf, "infinity": np.inf}
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_PLAIN = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
_PATTERNS = {
    ".": rf"(?:{_PLAIN}|[-+]?[1-9][0-9]{{0,2}}(?:,[0-9]{{2,3}})*,[0-9]{{3}}(?:\.[0-9]*)?)",
    ",": rf"[-+]?(?:[0-9]*,?[0-9]+{_EXPONENT}|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+(?:,[0-9]*)?)",
}
_NUMBER = re.compile("|".join(_PATTERNS.values()))
_SPACES = " \u00a0\u202f\u2009"
_THOUSANDS_GAPS = _SPACES + "'\u2019"
_CURRENCY = "[$€£¥₹]"
_UNIT = rf"[{_SPACES}]?(?:%|{_CURRENCY}|°[CF]?)|[{_SPACES}][A-Za-zµμ][A-Za-z/²³]{{0,5}}"
_RESPELLINGS = (
    ("[\u2212\u2013\uff0d]", "-"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([^-].*[0-9])-$", r"-\1"),
    (rf"^([-+]?){_CURRENCY}[{_SPACES}]?", r"\1"),
    (rf"([0-9])[{_THOUSANDS_GAPS}]([0-9]{{3}})\b", r"\1\2"),
)
_FULL_WIDTH = {0xFEE0 + ord(character): character for character in "0123456789.,+"}


@dataclass(frozen=True)
class Numbers:
    """A column's values, which are NaN where a cell is a gap or a word."""

    values: NDArray[np.float64]
    is_word: NDArray[np.bool_]

    @property
    def is_text(self) -> bool:
        """Whether words outnumber numbers."""
        return bool(self.is_word.sum() > (~np.isnan(self.values)).sum())


def looks_numeric(cell: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    cell = cell.strip()
    if _NUMBER.fullmatch(cell):
        return True
    cell = re.sub(rf"(?:{_UNIT})$", "", cell.translate(_FULL_WIDTH))
    for pattern, replacement in _RESPELLINGS:
        cell = re.sub(pattern, replacement, cell)
    return bool(_NUMBER.fullmatch(cell))


def read_numbers(table: Table, names: list[str]) -> dict[str, Numbers]:
    """Read columns as numbers, and note in the table what had to be interpreted."""
    columns = {name: table.cells[name] for name in names}
    plain = {name: _read_plain(column) for name, column in columns.items()}
    odd = [name for name in names if plain[name] is None]
    tried = {name: _read_decimal_commas(columns[name]) for name in odd if table.decimal != "."}
    settled = {name: numbers for name, numbers in tried.items() if numbers}
    plain |= settled
    spelled = {name: _respell(table, name) for name in odd if name not in settled}
    has_commas = bool(settled) or any(
        (column.str.contains(",", regex=False) & _matches(column, _NUMBER.pattern)).any()
        for column in spelled.values()
    )
    # Where commas are about, even 1.234 may be a thousand and more.
    in_doubt = has_commas or table.separator == ";" or table.decimal == ","
    if in_doubt:
        written = [n for n in names if n not in settled and columns[n].dtype.kind not in "biuf"]
        spelled = {name: spelled.get(name, as_text(columns[name])) for name in written}
    marks = dict.fromkeys(spelled, table.decimal or ".")
    if in_doubt and table.decimal is None:
        marks = _decimal_marks(table, spelled, {","} if settled else set())
    if settled or "," in marks.values():
        table.form.append("decimal comma")
    return {
        name: _parse(spelled[name], marks[name])
        if name in spelled or (numbers := plain[name]) is None
        else numbers
        for name in names
    }


def _read_plain(column: Column) -> Numbers | None:
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    elif isinstance(column.dtype, pd.StringDtype):
        try:
            values = _to_floats(column)
        except pa.ArrowInvalid:
            return None
    else:
        return None
    return Numbers(values, np.zeros(len(values), dtype=bool))


def _read_decimal_commas(column: Column) -> Numbers | None:
    """Read a column that plainly has decimal commas and nothing else, as is common, quickly."""
    if not isinstance(column.dtype, pd.StringDtype):
        return None
    first = map(str, column.array[:20].to_numpy())
    if not any(_NUMBER.fullmatch(c) and not re.fullmatch(_PATTERNS["."], c) for c in first):
        return None
    has_points = column.str.contains(".", regex=False).any()
    return None if has_points else _read_plain(column.str.replace(",", ".", regex=False))


def _to_floats(column: Column) -> NDArray[np.float64]:
    # Arrow rounds correctly, so a number has the same bits however it was spelled.
    return np.asarray(pa.array(column.array).cast(pa.float64()), dtype=np.float64)


def _matches(column: Column, pattern: str) -> NDArray[np.bool_]:
    return column.str.fullmatch(f"(?:{pattern})").to_numpy(dtype=bool)


def _is_gap(column: Column) -> NDArray[np.bool_]:
    return column.str.lower().isin(MISSING_MARKS).to_numpy(dtype=bool)


def _respell(table: Table, name: str) -> Column:
    """Return the cells with ASCII digits and signs, and without a unit that all of them share."""
    column = as_text(table.cells[name])
    odd = ~_matches(column, _NUMBER.pattern)
    if odd.any():
        odd &= ~_is_gap(column)
    if not odd.any():
        return column
    if column.str.contains("[\uff0b-\uff19]").any():
        column = column.str.translate(_FULL_WIDTH)
    unit = re.search(rf"(?<=[0-9])(?:{_UNIT})$", column[odd].iloc[0])
    if unit and column[odd].str.endswith(unit[0]).all() and odd.sum() > 1:
        column = column.str.removesuffix(unit[0])
        if looks_numeric(column[odd].iloc[0]):
            table.notes.append(f"The unit {unit[0].strip()!r} was taken off column {name!r}.")
    # The last rule runs again, because its matches overlap in 1 234 567.
    for pattern, replacement in (*_RESPELLINGS, _RESPELLINGS[-1]):
        column = column.str.replace(pattern, replacement, regex=True)
    return column


def _decimal_marks(table: Table, columns: dict[str, Column], seen: set[str]) -> dict[str, str]:
    """Return each column's decimal mark: its own, or else the one `seen` in other columns."""
    marks, doubts = {}, {}
    for name, column in columns.items():
        point, comma = (_matches(column, _PATTERNS[mark]) for mark in ".,")
        if 2 * (point | comma).sum() < (~_is_gap(column)).sum():
            continue
        n_points, n_commas = (point & ~comma).sum(), (comma & ~point).sum()
        if n_points or n_commas:
            marks[name] = "." if n_points >= n_commas else ","
        elif (either := column[point & column.str.contains("[.,]")]).size:
            doubts[name] = either
    seen = seen | set(marks.values())
    if doubts and len(seen) != 1:
        name, cells = next(iter(doubts.items()))
        raise InputError(
            f"{table.path}, row {cells.index[0]}, column {name!r}: the mark in {cells.iloc[0]!r} "
            "may set off decimals or thousands. Give --decimal point or --decimal comma."
        )
    usual = seen.pop() if len(seen) == 1 else "."
    return {name: marks.get(name, usual) for name in columns}


def _parse(column: Column, mark: str) -> Numbers:
    values = np.full(len(column), np.nan)
    is_number = _matches(column, _PATTERNS[mark])
    digits = column[is_number].str.replace("," if mark == "." else ".", "", regex=False)
    values[is_number] = _to_floats(digits.str.replace(",", ".", regex=False))
    if mark == ",":
        is_plain = ~is_number & _matches(column, _PLAIN)
        values[is_plain] = _to_floats(column[is_plain])
    rest = np.isnan(values)
    if rest.any():
        values[rest] = column[rest].str.lower().map(_WORDS).to_numpy(float, na_value=np.nan)
        rest = np.isnan(values) & ~_is_gap(column)
    return Numbers(values, rest)
