"""Finding the column names among the first records of a text file or a sheet."""

import re
from itertools import pairwise, takewhile
from typing import NamedTuple

import pandas as pd

from convexdml.tables._numbers import as_numbers, looks_numeric
from convexdml.tables._readers.records import (
    Body,
    Record,
    count_filled,
    evened,
    is_comment,
    is_word,
    usual_width,
)


class Start(NamedTuple):
    """How a table begins: its header, if it has one, and the rows about it that are not data."""

    header: Record | None
    skipped: set[int]
    body: Body


def find_start(head: list[Record], header_row: int | None, separator: str | None) -> Start:
    """Find the header, the titles and the units. A `header_row` of 0 says that there is none."""
    below = [record for record in head if record.row > (header_row or 0)]
    width = usual_width([cells for _, cells in below]) or len(head[-1].cells)
    below = [evened(record, width, separator) for record in below]
    full = [record for record in below if len(record.cells) == width]
    body = Body.of([cells for _, cells in full], width)
    if header_row:
        given = next(record for record in head if record.row == header_row)
        header: Record | None = _as_header(given, width)
    else:
        header = None if header_row == 0 else _find_header(below, full, body)
    if header is None:
        titles = takewhile(lambda record: body.is_title(record.cells, above_names=False), below)
        return Start(None, {row for row, _ in titles}, body)
    skipped = {
        row
        for row, cells in head
        if row < header.row and (header_row or body.is_title(cells, above_names=True))
    }
    under = (record for record in below if record.row > header.row)
    for place, (row, cells) in enumerate(r for r in under if not body.is_comment(r.cells)):
        if not body.describes_columns(cells, follows_types=place > 0):
            break
        skipped.add(row)
    return Start(header, skipped, body)


def _find_header(head: list[Record], full: list[Record], body: Body) -> Record | None:
    data = [record for record in full if body.is_data(record.cells)]
    above = [record for record in head if record.row < data[0].row] if data else head[:20]
    n_used = max((count_filled(cells) for _, cells in (data or full)[:20]), default=0)
    header = _best_header([r for r in above if body.may_be_names(r.cells)], body.width, n_used)
    if header is None and data and _has_numbers_as_names([r.cells for r in data], body.numeric):
        return data[0]
    return header


def _as_header(record: Record, width: int) -> Record:
    cells = list(record.cells)
    if cells[0].strip() == "#" and len(cells) > width:
        del cells[0]
    cells[0] = re.sub(r"^# (?!of )", "", cells[0])  # As numpy.savetxt writes names.
    return Record(record.row, cells)


def _best_header(above: list[Record], width: int, n_used: int) -> Record | None:
    """Return the row with the most distinct words. Titles, groups and units have fewer."""
    candidates = [
        record
        for record in above
        if 2 * count_filled(record.cells) > n_used
        and any(map(is_word, record.cells))
        and not record.cells[0].startswith("```")
        and (not is_comment(record.cells) or len(record.cells) >= width)
    ]

    def fitness(record: Record) -> tuple[bool, int, bool]:
        names = {cell.strip() for cell in record.cells} - {""}
        fits = len(record.cells) >= width - 1 and count_filled(record.cells) <= width + 1
        return fits, min(len(names), width), not is_comment(record.cells)

    return _as_header(max(candidates, key=fitness), width) if candidates else None


def _has_numbers_as_names(rows: list[list[str]], numeric: list[int]) -> bool:
    """Tell whether the first row is names such as years, wavelengths or pandas' 0, 1, 2."""
    first, rest = rows[0], rows[1:]
    try:
        numbers = [float(first[j]) for j in numeric if looks_numeric(first[j])]
    except ValueError:
        return False
    steps = {round(b - a, 9) for a, b in pairwise(numbers)}
    if not steps or not rest or min(steps) <= 0 <= max(steps):
        return False
    words = {j: {row[j] for row in rest} for j, cell in enumerate(first) if is_word(cell)}
    if any(first[j] in below for j, below in words.items()):
        return False
    has_name = any(j in numeric or 2 * len(below) < len(rest) for j, below in words.items())
    if len(steps) > 1:
        return has_name and len(numbers) > 5
    if len(numbers) == 2:
        # Any two measurements are evenly spaced, so they must also be unlike those below them.
        places = [j for j in numeric if looks_numeric(first[j])]
        is_count = steps == {1} and all(first[j].strip().isdecimal() for j in places)
        return has_name and (is_count or all(_is_apart(rows, j) for j in places))
    counts_from_zero = steps == {1} and numbers[0] == 0
    return has_name or len(numbers) > 5 or counts_from_zero


def _is_apart(rows: list[list[str]], j: int) -> bool:
    """Tell whether a column's first value lies outside the range of the others."""
    values = as_numbers(pd.Series([row[j] for row in rows]))
    return not (values[1:] <= values[0]).any() or not (values[1:] >= values[0]).any()
