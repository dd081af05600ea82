"""Numbers as people write them: decimal commas, thousands marks, units and marks for gaps."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from convexdml.tables._readers.table import Column, InputError, Table, as_text, is_sparse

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
    """A column's values, which are NaN where a cell is a gap or a word. They may be sparse."""

    values: Any
    is_word: NDArray[np.bool_]

    @property
    def is_text(self) -> bool:
        """Whether words outnumber numbers."""
        return bool(self.is_word.sum() > (~np.isnan(np.asarray(self.values))).sum())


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
    """Read columns as numbers, and note in the table what had to be interpreted.

    A memory map is never loaded, so for one the result is empty.
    """
    if table.mapped is not None:
        return {}
    plain = {name: numbers for name in names if (numbers := _read_plain(table.cells[name]))}
    others = [name for name in names if name not in plain]
    commas = {name: numbers for name in others if (numbers := _read_plain_commas(table, name))}
    texts = {n: _respell(as_text(table.cells[n]), table.notes) for n in others if n not in commas}
    marks = dict.fromkeys(names, table.decimal or ".")
    # Where commas may be decimal marks, even a plain 1.234 may mean 1234.
    may_have_commas = commas or table.separator == ";" or table.decimal == ","
    if may_have_commas or any(map(_has_commas, texts.values())):
        written = [n for n in names if n not in commas and table.cells[n].dtype.kind not in "biuf"]
        texts = {name: texts.get(name, as_text(table.cells[name])) for name in written}
        marks = marks if table.decimal else _decimal_marks(table, texts, {","} if commas else set())
    if commas or any(marks[name] == "," for name in texts):
        table.form.append("decimal comma")
    return plain | commas | {name: _parse(column, marks[name]) for name, column in texts.items()}


def as_numbers(column: Column) -> NDArray[np.float64]:
    """Return a lone column's values, under the decimal mark that reads most of its cells."""
    text = _respell(as_text(column), [])
    readings = [_parse(text, mark).values for mark in _PATTERNS]
    return np.asarray(min(readings, key=lambda values: np.isnan(values).sum()))


def holds_numbers(column: Column) -> bool:
    """Tell whether a lone column has more numbers than words."""
    is_number = np.isfinite(as_numbers(column))
    return bool(is_number.sum() > (~is_number & ~_is_gap(as_text(column))).sum())


def _read_plain(column: Column) -> Numbers | None:
    """Read a column of typed numbers or of plain spellings. Return None for any other."""
    no_words = np.broadcast_to(False, len(column))
    if is_sparse(column):
        return Numbers(column.array, no_words)
    if column.dtype.kind in "biuf":
        return Numbers(column.to_numpy(dtype=np.float64, na_value=np.nan), no_words)
    try:
        return Numbers(_to_floats(column.astype("string[pyarrow]")), no_words)
    except pa.ArrowInvalid:
        return None


def _read_plain_commas(table: Table, name: str) -> Numbers | None:
    """Read a column of plain decimal commas, which is common, without the slower patterns."""
    column = table.cells[name].astype("string[pyarrow]")
    first = map(str, column.array[:20].to_numpy())
    has_comma = any(_NUMBER.fullmatch(c) and not re.fullmatch(_PATTERNS["."], c) for c in first)
    if table.decimal == "." or not has_comma or column.str.contains(".", regex=False).any():
        return None
    return _read_plain(column.str.replace(",", ".", regex=False))


def _has_commas(column: Column) -> bool:
    return bool(_matches(column[column.str.contains(",", regex=False)], _NUMBER.pattern).any())


def _to_floats(column: Column) -> NDArray[np.float64]:
    # Arrow rounds correctly, so a number has the same bits however it was spelled.
    return np.asarray(pa.array(column.array).cast(pa.float64()), dtype=np.float64)


def _matches(column: Column, pattern: str) -> NDArray[np.bool_]:
    return column.str.fullmatch(f"(?:{pattern})").to_numpy(dtype=bool)


def _is_gap(column: Column) -> NDArray[np.bool_]:
    return column.str.lower().isin(MISSING_MARKS).to_numpy(dtype=bool)


def _respell(column: Column, notes: list[str]) -> Column:
    """Return the cells with ASCII digits and signs, and without a unit that all of them share."""
    others = column[~_matches(column, _NUMBER.pattern)]
    others = others[~_is_gap(others)]
    if others.empty:
        return column
    if others.str.contains("[\uff0b-\uff19]").any():
        column, others = column.str.translate(_FULL_WIDTH), others.str.translate(_FULL_WIDTH)
    unit = re.search(rf"(?<=[0-9])(?:{_UNIT})$", others.iloc[0])
    if unit and others.str.endswith(unit[0]).all() and len(others) > 1:
        column = column.str.removesuffix(unit[0])
        if looks_numeric(others.iloc[0].removesuffix(unit[0])):
            notes.append(f"The unit {unit[0].strip()!r} was taken off column {column.name!r}.")
    # The last rule runs again, because its matches overlap in 1 234 567.
    for pattern, replacement in (*_RESPELLINGS, _RESPELLINGS[-1]):
        column = column.str.replace(pattern, replacement, regex=True)
    return column


def _decimal_marks(table: Table, columns: dict[str, Column], seen: set[str]) -> dict[str, str]:
    """Return each column's decimal mark: its own, or else the one `seen` in other columns."""
    marks, ambiguous = {}, {}
    for name, column in columns.items():
        point, comma = (_matches(column, _PATTERNS[mark]) for mark in ".,")
        if (point | comma).sum() < (~_is_gap(column[~(point | comma)])).sum():
            continue
        n_points, n_commas = (point & ~comma).sum(), (comma & ~point).sum()
        if n_points or n_commas:
            marks[name] = "." if n_points >= n_commas else ","
        elif (either := column[point & column.str.contains("[.,]")]).size:
            ambiguous[name] = either
    seen = seen | set(marks.values())
    if ambiguous and len(seen) != 1:
        name, cells = next(iter(ambiguous.items()))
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
    if not is_number.all():
        # A plain 1.5 is still a number in a column of decimal commas.
        is_plain = ~is_number & _matches(column, _PLAIN)
        values[is_plain] = _to_floats(column[is_plain])
    is_word = np.isnan(values)
    rest = column[is_word].str.lower()
    values[is_word] = rest.map(_WORDS).to_numpy(float, na_value=np.nan)
    is_word[is_word] = ~rest.isin([*MISSING_MARKS, *_WORDS]).to_numpy(dtype=bool)
    return Numbers(values, is_word)
