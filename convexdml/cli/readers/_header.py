"""Finding the column names among the first records of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice, pairwise
from typing import NamedTuple

from convexdml.cli.readers._numbers import MISSING_MARKS, looks_numeric

# The first columns are enough to tell names from data, however wide the table is.
_COLUMNS_LOOKED_AT = 200
_HEAD_RECORDS = 100
_LONGEST_COMMENT = 1000
# A reading below a detection limit, such as <0.1, belongs to a row of data.
_BOUND = re.compile("^[<>\u2264\u2265]=?")


class Record(NamedTuple):
    """The cells of one row, and its number in the file."""

    row: int
    cells: list[str]


class Start(NamedTuple):
    """Where a table begins: its header, if it has one, and the row of its first data."""

    header: Record | None
    first_row: int
    width: int


def take_head(records: Iterator[Record], n_extra: int = 0) -> list[Record]:
    """Take the first records, which decide the layout. An opening comment does not count."""
    head = []
    for record in islice(records, _LONGEST_COMMENT):
        head.append(record)
        if not _is_comment(record.cells):
            break
    return [*head, *islice(records, _HEAD_RECORDS + n_extra)]


def below_titles(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows without an opening comment and the first quarter, which may be titles."""
    rows = list(dropwhile(_is_comment, rows)) or rows
    return rows[len(rows) // 4 :]


def usual_width(rows: list[list[str]]) -> int:
    """Return the commonest length of the rows below the titles."""
    counts = Counter(map(len, below_titles(rows)))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def is_word(cell: str) -> bool:
    """Tell whether a cell holds something that is not a number, a bound on one, or a gap."""
    cell = cell.strip()
    return cell.lower() not in MISSING_MARKS and not looks_numeric(_BOUND.sub("", cell))


def find_start(head: list[Record], header_row: int | None) -> Start:
    """Find the header and the first data. A `header_row` of 0 says that there is no header."""
    width = usual_width([cells for row, cells in head if row > (header_row or 0)])
    if header_row:
        given = next(record for record in head if record.row == header_row)
        width = width or len(given.cells)
        return Start(_as_header(given, width), header_row + 1, width)
    full = [record for record in head if len(record.cells) == width]
    numeric = _numeric_columns([cells for _, cells in full], width)
    data = [record for record in full if _is_data(record.cells, numeric)]
    if header_row == 0:
        filled = (row for row, cells in full if 2 * _count_filled(cells) > _most_filled(full))
        return Start(None, next(filled, head[0].row), width)
    above = [record for record in head if not data or record.row < data[0].row]
    # A row of data with many gaps has words too, but none above a column of numbers.
    named = [
        record
        for record in above
        if not numeric
        or len(record.cells) != width
        or any(is_word(record.cells[j]) for j in numeric)
    ]
    header = _best_header(named if data else named[:20], width, _most_filled(data or full))
    if header is None and data and _has_numbers_as_names([cells for _, cells in data], numeric):
        header = data[0]
    if header is None:
        # A first row with many gaps is data all the same.
        rows = (row for row, cells in full if not any(is_word(cells[j]) for j in numeric[:1]))
        first_row = next(rows, head[0].row)
        is_title = any(row == first_row and _count_filled(cells) < 3 for row, cells in full)
        return Start(None, data[0].row if data and is_title else first_row, width)
    below = next((record for record in full if record.row > header.row), None)
    if below and _is_units(below.cells, numeric):
        return Start(header, below.row + 1, width)
    return Start(header, header.row + 1, width)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#")


def _count_filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _most_filled(records: list[Record]) -> int:
    return max((_count_filled(cells) for _, cells in records[:20]), default=0)


def _numeric_columns(rows: list[list[str]], width: int) -> list[int]:
    rows = rows[len(rows) // 2 :][-_HEAD_RECORDS:]
    return [
        j
        for j in range(min(width, _COLUMNS_LOOKED_AT))
        if sum(looks_numeric(row[j]) for row in rows) > sum(is_word(row[j]) for row in rows)
    ]


def _is_data(cells: list[str], numeric: list[int]) -> bool:
    n_values = sum(bool(cells[j].strip()) and not is_word(cells[j]) for j in numeric)
    return 2 * n_values > len(numeric)


def _is_units(cells: list[str], numeric: list[int]) -> bool:
    values = [cells[j] for j in numeric]
    has_units = any(map(is_word, values)) or not any(map(is_word, cells))
    return bool(values) and has_units and not any(map(looks_numeric, values))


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
        if 2 * _count_filled(record.cells) > n_used
        and any(map(is_word, record.cells))
        and not record.cells[0].startswith("```")
        and (not _is_comment(record.cells) or len(record.cells) >= width)
    ]

    def fitness(record: Record) -> tuple[bool, int, bool]:
        names = {cell.strip() for cell in record.cells} - {""}
        fits = len(record.cells) >= width - 1 and _count_filled(record.cells) <= width + 1
        return fits, min(len(names), width), not _is_comment(record.cells)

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
    counts_from_zero = steps == {1} and numbers[0] == 0
    return has_name or len(numbers) > 5 or (counts_from_zero and len(numbers) > 2)
