"""The rows of a text file or a sheet, and how to tell one of data from one of words about it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise
from typing import NamedTuple, Self

from convexdml.tables._numbers import MISSING_MARKS, looks_numeric

# The first columns are enough to tell names from data, however wide the table is.
_COLUMNS_LOOKED_AT = 200
_HEAD_RECORDS = 100
_LONGEST_COMMENT = 1000
# A reading below a detection limit, such as <0.1, belongs to a row of data.
_BOUND = re.compile("^[<>\u2264\u2265]=?")
_ORANGE_ROLES = re.compile(r"((class|meta|ignore|weight|[cmiw]|\S+=\S+)( +|$))*")


class Record(NamedTuple):
    """The cells of one row, and its number in the file."""

    row: int
    cells: list[str]


class Tally(NamedTuple):
    """A row's numbers, the count of its words that rows of data have too, and that of the rest."""

    numbers: list[str]
    n_known: int
    n_new: int


@dataclass(frozen=True)
class Body:
    """What the rows of data look like: their width, their columns of numbers and their words."""

    width: int
    numeric: list[int]
    words: frozenset[str]
    comment_mark: str

    @classmethod
    def of(cls, rows: list[list[str]], width: int) -> Self:
        """Learn it from the first rows that have this width, which may include names."""
        lower = rows[len(rows) // 2 :][-_HEAD_RECORDS:]
        numeric = [
            j
            for j in range(min(width, _COLUMNS_LOOKED_AT))
            if sum(looks_numeric(row[j]) for row in lower) > sum(is_word(row[j]) for row in lower)
        ]
        data = [row for row in rows if _has_values(row, numeric)] or lower
        cells = {cell.strip() for row in data for cell in _ends(row)}
        # Ids such as #17 do not open a comment.
        mark = "# " if sum(is_comment(row) for row in data) > len(data) / 2 else "#"
        # Na and None are gaps among numbers, but they may also be classes.
        words = frozenset(
            cell for cell in cells if is_word(cell) or (cell.isalpha() and cell.istitle())
        )
        return cls(width, numeric, words, mark)

    def is_data(self, cells: list[str]) -> bool:
        """Tell whether a row has the full width, and values in most columns of numbers."""
        return len(cells) == self.width and _has_values(cells, self.numeric)

    def is_comment(self, cells: list[str]) -> bool:
        """Tell whether a row is a comment, or the fence of a Markdown block."""
        is_marked = cells[0].lstrip().startswith((self.comment_mark, "```"))
        # Split at its spaces, a comment may happen to have the full width.
        is_bare = cells[0] == "#" and not self.is_data(cells)
        return is_bare or (is_marked and (len(cells) != self.width or not any(cells[1:])))

    def is_title(self, cells: list[str], *, above_names: bool) -> bool:
        """Tell whether a row at the top can be left out. In doubt it is data, and an error."""
        numbers, n_known, n_new = self._tally(cells)
        if self.is_comment(cells) or (cells[0].startswith("# ") and not self.is_data(cells)):
            return True
        if above_names:
            return n_new > 0 or not numbers or len(numbers) + n_known < 2
        if n_known or (len(cells) == self.width and 2 * count_filled(cells) > self.width):
            return False
        if not numbers:
            return n_new == count_filled(cells)
        # "Rows,48" is a title, unless rows of data also begin with a word.
        is_caption = is_word(cells[0]) and (0 in self.numeric or cells[0].endswith(":"))
        return is_caption and len(numbers) <= n_new

    def may_be_names(self, cells: list[str]) -> bool:
        """Tell a header from a row of data that has gaps or typos, or the wrong width."""
        numbers, n_known, n_new = self._tally(cells)
        if not self.numeric:
            return True
        if len(cells) == self.width:
            n_named = sum(is_word(cells[j]) for j in self.numeric)
            if not (numbers and n_named):
                return 2 * n_named >= len(self.numeric) if n_known else n_named > 0
        if n_known and (numbers or n_new < len(self.numeric)):
            return False
        return 2 * len(numbers) < n_new or _are_in_series(numbers)

    def describes_columns(self, cells: list[str], *, follows_types: bool) -> bool:
        """Tell whether a row under the names holds units, types or Orange's roles."""
        if follows_types and all(_ORANGE_ROLES.fullmatch(cell.strip()) for cell in cells):
            return True
        if len(cells) != self.width or not self.numeric:
            return False
        values = [cells[j] for j in self.numeric]
        n_words = sum(map(is_word, values))
        if n_words == 0:
            return not "".join(cells).strip(" -\u2013\u2014")
        is_typo = n_words == 1 and self._tally(cells).n_known > 0
        return not is_typo and not any(map(looks_numeric, values))

    def is_prose(self, cells: list[str]) -> bool:
        """Tell whether a row would be a footnote if no data followed it."""
        if self.width <= 2:
            return False
        if len(cells) == self.width:
            return not any(cells[1:]) and " " in cells[0].strip() and is_word(cells[0])
        numbers, n_known, _ = self._tally(cells)
        return is_word(cells[0]) and (cells[0].endswith(":") or not (numbers or n_known))

    def _tally(self, cells: list[str]) -> Tally:
        filled = [cell for cell in map(str.strip, _ends(cells)) if cell]
        new = [cell for cell in filled if cell not in self.words]
        numbers = [cell for cell in filled if looks_numeric(_BOUND.sub("", cell))]
        return Tally(numbers, len(filled) - len(new), sum(map(is_word, new)))


def take_head(records: Iterator[Record], n_extra: int = 0) -> list[Record]:
    """Take the first records, which decide the layout. An opening comment does not count."""
    head = []
    for record in islice(records, _LONGEST_COMMENT):
        head.append(record)
        if not is_comment(record.cells):
            break
    return [*head, *islice(records, _HEAD_RECORDS + n_extra)]


def below_titles(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows without an opening comment and the first quarter, which may be titles."""
    rows = list(dropwhile(is_comment, rows)) or rows
    return rows[len(rows) // 4 :]


def usual_width(rows: list[list[str]]) -> int:
    """Return the commonest length of the rows below the titles."""
    counts = Counter(map(len, below_titles(rows)))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def evened(record: Record, width: int, separator: str | None) -> Record:
    """Return the record without the empty cells that make it wider than `width`."""
    row, cells = record
    if len(cells) <= width:
        return record
    # People double a tab to line columns up.
    if separator == "\t" and count_filled(cells) == width:
        return Record(row, [cell for cell in cells if cell.strip()])
    return Record(row, cells[:width]) if used_width(cells) <= width else record


def is_word(cell: str) -> bool:
    """Tell whether a cell holds something that is not a number, a bound on one, or a gap."""
    cell = cell.strip()
    return cell.lower() not in MISSING_MARKS and not looks_numeric(_BOUND.sub("", cell))


def is_comment(cells: list[str]) -> bool:
    """Tell whether a row begins as a comment does."""
    return cells[0].startswith("#")


def count_filled(cells: list[str]) -> int:
    """Return how many cells are not blank."""
    return len(cells) - list(map(str.strip, cells)).count("")


def used_width(cells: list[str]) -> int:
    """Return the place, from 1, of the last cell that is not blank."""
    return next((j for j in range(len(cells), 0, -1) if cells[j - 1].strip()), 0)


def _ends(cells: list[str]) -> list[str]:
    """Return the first cells and the last, which is where a label is."""
    return cells if len(cells) <= _COLUMNS_LOOKED_AT else [*cells[:_COLUMNS_LOOKED_AT], cells[-1]]


def _has_values(cells: list[str], numeric: list[int]) -> bool:
    n_values = sum(bool(cells[j].strip()) and not is_word(cells[j]) for j in numeric)
    return 2 * n_values > len(numeric)


def _are_in_series(numbers: list[str]) -> bool:
    """Tell whether numbers rise as names do, such as years or wavelengths."""
    try:
        values = list(map(float, numbers))
    except ValueError:
        return False
    is_rising = all(a < b for a, b in pairwise(values))
    return is_rising and (len(values) > 5 or all(map(str.isdecimal, numbers)))
