"""Dates as numbers: the days since 1970. A time of day alone is a fraction of a day."""

import re

import numpy as np
import pandas as pd

from convexdml._base.backend import Floats
from convexdml.tables._levels import Levels
from convexdml.tables._numbers import MISSING_MARKS, cell_error
from convexdml.tables._readers.table import Column

DAY_FIRST, MONTH_FIRST = "day first", "month first"

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th|\.)?"
# A short form with points, such as 1.2.10, is a version.
_IN_FIGURES = r"(?!\d\.\d+\.\d\d$)(?P<one>\d\d?)[-/.] ?(?P<two>\d\d?)[-/.] ?"
_IN_WORDS = rf"(?:[a-z]+,? )??(?P<words>(?:{_DAY}[- /]?)?{_MONTH}[- /]?(?:{_DAY},?[- /])?)"
_YEAR_FIRST = rf"(?P<iso>[12]\d\d\d(?:[-/.]\d\d?[-/.]\d\d?|-[01]\d|[01]\d[0-3]\d|-{_MONTH}-\d\d))"
_OF_MONTH = r"(?P<month>0?[1-9]|1[0-2])[-/](?=(?:19|20)\d\d$)"
_CLOCK = r"(?P<clock>\d\d?:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[ap]m)?)"
_DATE = re.compile(
    rf"{_CLOCK}|(?:{_YEAR_FIRST}|(?:{_IN_FIGURES}|{_IN_WORDS}|{_OF_MONTH})(?P<year>\d{{4}}|\d\d))"
    r"(?P<time>(?<=\d{8})\d{6}|,?[ T]\d\d?:?\d\d[\d:.]*(?: ?[ap]m)?(?: ?[-+]\d\d(?::?\d\d)?|Z)?)?"
    r"(?: (?-i:[A-Z]{3,4}))?",
    re.IGNORECASE,
)
_TWO_DATES = (
    "can be two dates. Give --day-first or --month-first, or in Python convert the column with "
    "pandas.to_datetime."
)
_YEAR = "may begin with its year. Write the years with four digits."
_DAY_LENGTH, _EPOCH = pd.Timedelta(days=1), pd.Timestamp(0, unit="s", tz="UTC")


def is_typed(column: Column) -> bool:
    """Tell whether a column's dtype says that it holds dates."""
    return column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype)


def are_dates(spellings: list[str]) -> bool:
    """Tell whether nearly all of these distinct cells are dates, to judge by the first."""
    matches = list(map(_DATE.fullmatch, spellings[:200]))
    if sum(map(bool, matches)) < 0.9 * len(matches):
        return False
    return any(np.isfinite(_days(matches, o)).mean() >= 0.9 for o in (DAY_FIRST, MONTH_FIRST))


def read_dates(
    frame: pd.DataFrame, place: int, given: bool | None, known: str
) -> tuple[Floats, np.ndarray, str]:
    """Return a column's days, which of its cells are words, and its order of day and month."""
    column = frame.iloc[:, place]
    if is_typed(column):
        times = column if column.dtype.kind == "M" else column.dt.to_timestamp()
        return _since_epoch(pd.to_datetime(times, utc=True)), np.zeros(len(column), bool), known
    codes, spellings = Levels.of(column)
    matches = list(map(_DATE.fullmatch, spellings))
    figures = [match for match in matches if match and match["one"]]
    order = known if given is None else DAY_FIRST if given else MONTH_FIRST
    if figures and given is None:
        ones, twos = np.array([(match["one"], match["two"]) for match in figures], int).T
        last = np.array([match["year"] for match in figures], int)
        # A last field that runs through a month is the day, so the first would be the year.
        if 28 <= last.max() <= 31 and last.min() <= 5 and len({*ones}) < len({*last}):
            raise cell_error(
                frame, (codes == spellings.index(figures[0][0])).argmax(), place, _YEAR
            )
        lead = (ones > 12).sum() - (twos > 12).sum()
        has_points = figures[0][0][len(figures[0]["one"])] == "."
        order = DAY_FIRST if lead > 0 else MONTH_FIRST if lead else known or DAY_FIRST * has_points
        if not order and (ones != twos).any():
            cell = figures[int((ones != twos).argmax())][0]
            raise cell_error(frame, (codes == spellings.index(cell)).argmax(), place, _TWO_DATES)
    days = _days(matches, order)
    is_word = np.isnan(days) & [cell.lower() not in MISSING_MARKS for cell in spellings]
    return days[codes], is_word[codes], order


def as_dates(days: Floats) -> np.ndarray:
    """Return the times that give these days again."""
    return np.round(days * 86_400_000).astype("datetime64[ms]")


def _days(matches: list[re.Match[str] | None], order: str) -> Floats:
    text = pd.Series([match and _year_first(match, order) for match in matches], dtype=object)
    days = _since_epoch(pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True))
    # Names of months and hours of the afternoon need the slower parser.
    slow = np.isnan(days) & text.str.contains("[a-zA-Z,]", na=False).to_numpy(bool)
    days[slow] = _since_epoch(pd.to_datetime(text[slow], format="mixed", errors="coerce", utc=True))
    return days


def _year_first(match: re.Match[str], order: str) -> str:
    time, year = match["time"] or "", match["year"]
    if match["clock"]:
        return f"1970-01-01 {match['clock']}"
    if match["month"]:
        return f"{year}-{match['month']:0>2}-01"
    if match["iso"]:
        return match["iso"] + "T" * time.isdecimal() + time
    year = year if len(year) == 4 else f"{19 + (year < '69')}{year}"
    if match["words"]:
        return f"{match['words'].replace('-', ' ').replace('/', ' ')} {year}{time}"
    day, month = match.group("one", "two") if order == DAY_FIRST else match.group("two", "one")
    return f"{year}-{month:0>2}-{day:0>2}{time}" if int(month) <= 12 else ""


def _since_epoch(times: Column) -> Floats:
    return np.array((times.dt.as_unit("ms") - _EPOCH) / _DAY_LENGTH, dtype=np.float64)
