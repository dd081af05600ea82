"""Numbers as people write them: decimal commas, thousands marks, units and marks for gaps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from convexdml._base.backend import Floats, blocks
from convexdml.tables._readers.table import Column, InputError, as_text

MISSING_MARKS = frozenset(
    {"", "?", "-", "--", ".", "\u2013", "\u2014", "na", "n/a", "n.a.", "nan", "<na>", "null"}
    | {"none", "missing", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
)
# Numbers and words with no more values than this are grades, such as 1, 2 and "3+".
FEW_GRADES = 12

_WORDS = {"true": "1", "false": "0", "inf": "1e999", "-inf": "-1e999", "infinity": "1e999"}
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_PLAIN = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
_PATTERNS = {
    ".": rf"(?:{_PLAIN}|[-+]?[1-9][0-9]{{0,2}}(?:,[0-9]{{2,3}})*,[0-9]{{3}}(?:\.[0-9]*)?)",
    ",": rf"[-+]?(?:[0-9]*,?[0-9]+{_EXPONENT}|[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+(?:,[0-9]*)?)",
}
_NUMBER = re.compile("|".join(_PATTERNS.values()))
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽]|Rs\.?|zł|Kč|USD|EUR|GBP|JPY|CHF|INR|CNY|CAD|AUD)"
_LETTERS = r"(?:sq\.? )?(?:kilo|centi|milli)?[A-Za-zµμ][A-Za-z/²³]{0,7}(?:(?<=m)[23])?"
# With no space, a lone capital is part of a name, as in seat 12A, and "th" is no unit.
_UNIT = rf" ?(?:%|{_CURRENCY}|°[CF]?)| {_LETTERS}|(?!st|nd|rd|th|[A-Ze]$){_LETTERS}"
_AMOUNT = re.compile(rf"([-+]?)(?:({_CURRENCY}) ?)?([-+]?[0-9.,][-+0-9.,eE '\u2019]*?)({_UNIT})?")
# After a currency, a capital is a multiple, as in $407K. 1,200K has two readings, and is left out.
_MULTIPLE = re.compile(rf"([-+]?{_CURRENCY} ?[0-9]+(?:\.[0-9]+|,[0-9]{{1,2}})?)([KMB])")
_POWERS = {"K": "e3", "M": "e6", "B": "e9"}
_TO_ASCII = {0xFEE0 + ord(character): character for character in "0123456789.,+-"}
_TO_ASCII |= dict.fromkeys((0x2212, 0x2013), "-") | dict.fromkeys((0xA0, 0x202F, 0x2009), " ")
_TWO_READINGS = (
    "may have a mark for decimals or for thousands. Give --decimal point or --decimal comma, or "
    "in Python convert the column to numbers."
)
_PADDED = "0[0-9]{2,}"
_CELLS_AT_A_TIME, _ROWS_FOR_MARKS = 2**18, 1000


@dataclass(eq=False)
class Numbers:
    """A frame's cells as numbers, which are NaN for a gap or a word.

    `marks` has the decimal mark that each column shows, if any. `if_comma` has a second reading
    of each column with a cell such as 1,234. `is_padded` tells of leading zeros.
    """

    values: Floats
    is_word: NDArray[np.bool_]
    marks: NDArray[np.str_]
    is_padded: NDArray[np.bool_]
    units: dict[int, list[str]] = field(default_factory=dict)
    if_comma: dict[int, Floats] = field(default_factory=dict)

    @classmethod
    def scan(cls, frame: pd.DataFrame, wanted: Any = True) -> Self:
        """Read the `wanted` columns many at a time, so that a wide table is quick too."""
        kinds = np.array([dtype.kind for dtype in frame.dtypes], dtype=str)
        typed, width = np.isin(kinds, list("biuf")), frame.shape[1]
        values = np.full(frame.shape, np.nan)
        values[:, typed] = frame.iloc[:, typed].to_numpy(np.float64, na_value=np.nan)
        found = cls(values, np.zeros(frame.shape, bool), np.full(width, ""), np.zeros(width, bool))
        for place in np.flatnonzero(kinds == "m").tolist():
            values[:, place] = frame.iloc[:, place].dt.total_seconds().astype(float)
        found.is_word[:, kinds == "M"] = frame.iloc[:, kinds == "M"].notna()
        is_text = wanted & ~np.isin(kinds, list("biufmM"))
        for places, text in _batches(frame, np.flatnonzero(is_text)):
            if not found._add_plain(places, text):
                found._add(places, text)
        return found

    def settle(
        self, frame: pd.DataFrame, places: Sequence[int], given: str | None, known: Sequence[str]
    ) -> list[str]:
        """Give some columns their decimal marks, and return those.

        A cell such as 1,234 follows the `given` mark, its own column, the other columns, or the
        mark that is `known` from the fit, in that order.
        """
        seen, marks = set(self.marks[places].tolist()) - {""}, []
        usual = next(iter(seen)) if len(seen) == 1 else ""
        # Typed fractions show a point too, but a reader may have turned commas into those.
        sure = self.values[:1000, [place for place in places if place not in self.if_comma]]
        is_fraction = not seen and bool((sure != np.round(sure)).any(where=np.isfinite(sure)))
        for place, remembered in zip(places, known, strict=True):
            mark = given if given in _PATTERNS else self.marks[place] or usual or remembered
            if place in self.if_comma and not mark:
                row = int(np.argmax(np.abs(self.if_comma[place] - self.values[:, place]) > 0))
                cell = str(frame.iat[row, place])
                has_point = is_fraction or "," not in cell or "$" in cell
                if seen or given or not has_point:
                    raise cell_error(frame, row, place, _TWO_READINGS)
                mark = "."
            if place in self.if_comma and mark == ",":
                self.values[:, place] = self.if_comma[place]
            marks.append(str(mark or "." * is_fraction))
        return marks

    def unit(self, frame: pd.DataFrame, place: int, known: str = "") -> str:
        """Return a column's one unit. The fit saw the unit `known`."""
        units = {_unit_key(unit): unit for unit in (known, *self.units.get(place, ())) if unit}
        if len(units) > 1:
            first, second, *_ = units.values()
            fault = f"was in {first!r} in the fit, but is" if known else f"is in {first!r} and"
            raise InputError(
                f"Column {frame.columns[place]!r} {fault} in {second!r}. "
                "Convert it to one unit, or leave it out."
            )
        return next(iter(units.values()), "")

    def _add_plain(self, places: NDArray[np.intp], text: Column) -> bool:
        """Read without patterns, if the cells are plain and each column shows its point early."""
        shape = len(places), -1
        try:
            values = pa.array(text.mask(text == "").array).cast("float64")
        except pa.ArrowInvalid:
            return False
        early = text.iloc[np.arange(len(text)).reshape(shape)[:, :_ROWS_FOR_MARKS].ravel()]
        has_point = ~_matches(early, f"{_PATTERNS[',']}|").reshape(shape).all(axis=1)
        values = values.to_numpy(zero_copy_only=False).reshape(shape)
        is_whole = ~text.str.contains(".", regex=False).to_numpy(bool).reshape(shape).any(axis=1)
        if not (has_point | is_whole).all():
            return False
        self.values[:, places], self.marks[places] = values.T, np.where(has_point, ".", "")
        self.is_padded[places] = _matches(early, _PADDED).reshape(shape).any(axis=1)
        return True

    def _add(self, places: NDArray[np.intp], written: Column) -> None:
        shape, text = (len(places), -1), written.copy()
        is_gap, units = np.zeros(len(text), bool), np.full(len(text), "", dtype=object)
        if (is_other := ~_matches(text, _NUMBER.pattern)).any():
            codes, others = pd.factorize(text[is_other])
            digits, found = np.array([_respell(c) for c in others.tolist()], object)[codes].T
            text[is_other], is_gap[is_other], units[is_other] = digits, digits == "", found
        point, comma = (_parse(text, mark).reshape(shape) for mark in ".,")
        no_point, no_comma = np.isnan(point), np.isnan(comma)
        lead = (no_comma & ~no_point).sum(axis=1) - (no_point & ~no_comma).sum(axis=1)
        self.marks[places] = np.select([lead > 0, lead < 0], [".", ","], "")
        # A cell with one reading has it under either mark.
        point, comma = np.where(no_point, comma, point), np.where(no_comma, point, comma)
        self.values[:, places] = point.T
        self.is_word[:, places] = (no_point & no_comma & ~is_gap.reshape(shape)).T
        self.is_padded[places] = _matches(text, _PADDED).reshape(shape).any(axis=1)
        for j in np.flatnonzero((point != comma).any(axis=1, where=~np.isnan(point))):
            self.if_comma[int(places[j])] = comma[j].copy()
        for j in np.unique(np.flatnonzero(is_other)[units[is_other] != ""] // point.shape[1]):
            self.units[int(places[j])] = found = [*filter(None, pd.unique(units.reshape(shape)[j]))]
            # A unit with no number, as in " bhp" or "null bhp", is a gap.
            words = np.flatnonzero(self.is_word[:, places[j]])
            bare = written.iloc[words + j * point.shape[1]].str.replace(found[0], "", regex=False)
            self.is_word[words, places[j]] = ~bare.str.strip().str.lower().isin(MISSING_MARKS)
            # Beside 1.2k, a bare 950 has not just left its unit out.
            if "k" in found and (np.abs(point[j, units.reshape(shape)[j] == ""]) > 0).any():
                found.append("ones")


def looks_numeric(cell: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    return bool(_NUMBER.fullmatch(cell) or _amount(cell.strip()))


def as_numbers(column: Column) -> Floats:
    """Return a lone column's values. One such as 1,234 follows the others, or else has a point."""
    found = Numbers.scan(column.to_frame())
    values = found.values[:, 0]
    return found.if_comma.get(0, values) if found.marks[0] == "," else values


def cell_error(frame: pd.DataFrame, row: Any, place: int, fault: str) -> InputError:
    """Return the error for one cell, which goes by its index and its column's name."""
    cell, name = str(frame.iat[row, place]).strip()[:40], frame.columns.tolist()[place]
    return InputError(f"Row {frame.index[row]}, column {name!r}: {cell!r} {fault}")


def _batches(frame: pd.DataFrame, places: Any) -> Iterator[tuple[Any, Column]]:
    """Yield some columns at a time, with their cells end to end as text."""
    for block in blocks(len(places), max(_CELLS_AT_A_TIME // len(frame), 1)):
        some = frame.iloc[:, places[block]]
        if len(some.columns) > len(some):
            parts = [pd.Series(some.to_numpy(object).ravel("F"), dtype=object)]
        else:
            parts = [column for _, column in some.items()]
        yield places[block], pd.concat(map(as_text, parts), ignore_index=True)


def _amount(cell: str) -> tuple[str, str] | None:
    """Return the digits and the unit of a cell such as ($1 200) or 12 kg."""
    cell = cell.translate(_TO_ASCII)
    if cell.endswith((")", "-")):
        cell = re.sub(r"^\((.*)\)$|^([^-].*[0-9])-$", r"-\1\2", cell)
    if multiple := _MULTIPLE.fullmatch(cell):
        cell = multiple[1] + _POWERS[multiple[2]]
    if not (match := _AMOUNT.fullmatch(cell)):
        return None
    sign, currency, digits, unit = match.groups("")
    digits = sign + re.sub(r"(?<=[0-9])[ '\u2019](?=[0-9]{3}\b)", "", digits)
    return (digits, f"{currency} {unit.strip()}".strip()) if _NUMBER.fullmatch(digits) else None


def _respell(cell: str) -> tuple[str, str]:
    """Return the digits, which are empty for a gap and "x" for a word, and the unit."""
    lower = cell.lower()
    return _amount(cell) or ("" if lower in MISSING_MARKS else _WORDS.get(lower, "x"), "")


def _unit_key(unit: str) -> str:
    # A plural or a capital makes no other unit, except in m for milli and M for mega.
    stem = unit.removesuffix("s") if len(unit) > 2 else unit
    return stem[0] + stem[1:].casefold() if stem[0] == "M" and len(stem) < 3 else stem.casefold()


def _matches(column: Column, pattern: str) -> NDArray[np.bool_]:
    return column.str.fullmatch(f"(?:{pattern})").to_numpy(dtype=bool)


def _parse(text: Column, mark: str) -> Floats:
    values, is_number = np.full(len(text), np.nan), _matches(text, _PATTERNS[mark])
    digits = text[is_number].str.replace("," if mark == "." else ".", "", regex=False)
    # Arrow rounds correctly, so a number has the same bits however it was spelled.
    values[is_number] = pa.array(digits.str.replace(",", ".", regex=False).array).cast("float64")
    return values
