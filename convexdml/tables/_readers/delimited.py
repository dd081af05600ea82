"""CSV and its relatives: choosing the separator, and splitting the text into records."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from convexdml.tables._numbers import looks_numeric
from convexdml.tables._readers.layout import build_table
from convexdml.tables._readers.records import Record, below_titles, take_head, usual_width
from convexdml.tables._readers.table import (
    MAX_TEXT_BYTES,
    InputError,
    ReadOptions,
    Table,
    check_memory,
)

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_SAMPLE = 10**7
_CHARACTERS_AT_A_TIME = 2**16
_LINE_END = re.compile(r"\r\n?|\n")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)


def read_delimited(path: Path, text: str, encoding: str, options: ReadOptions) -> Table:
    """Read separated text."""
    csv.field_size_limit(MAX_TEXT_BYTES)
    separator = options.separator
    if hint := _EXCEL_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    separator = separator or _choose_separator(path, text)
    # A cell takes its text, an offset, and a few copies of its number on the way to the fit.
    n_cells = text.count(separator if separator != " " else "\n") + text.count("\n")
    check_memory(path, 3 * len(text) + 40 * n_cells)
    form = [f"text separated by {_SEPARATORS.get(separator, repr(separator))}", encoding]
    return build_table(path, _records(path, text, separator), form, options.header, separator)


def _records(path: Path, text: str, separator: str) -> Iterator[Record]:
    # pandas is not used, because it pads a short row silently and gives no line numbers.
    split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    record_lines: list[str] = []

    def lines() -> Iterator[str]:
        # An empty line at the end shows up a quote that the last row leaves open.
        for written in chain(_lines(text), "\n"):
            line = written.replace("\t", " ").strip() if separator == " " else written
            record_lines.append(line)
            yield line

    row = 1
    for cells in split(lines()):
        if len(record_lines) > 1:
            try:
                list(split(record_lines, strict=True))
            except csv.Error:
                raise InputError(
                    f'{path}, row {row}: a quote (") opens and is not closed. Close or remove it.'
                ) from None
        yield Record(row, cells)
        row += len(record_lines)
        record_lines.clear()


def _lines(text: str) -> Iterator[str]:
    """Yield the lines with their ends. StringIO gets parts, as it takes 4 bytes a character."""
    start = 0
    while start < len(text):
        end = _LINE_END.search(text, start + _CHARACTERS_AT_A_TIME)
        stop = end.end() if end else len(text)
        yield from io.StringIO(text[start:stop], newline="")
        start = stop


def _choose_separator(path: Path, text: str) -> str:
    """Return the separator that gives rows of one length, with the largest share of numbers."""
    measures = {separator: _measure(path, text, separator) for separator in _SEPARATORS}
    scores = {key: evenness * (numeric + 0.1) for key, (evenness, numeric) in measures.items()}
    # Spaces also stand inside names, so they must do clearly better than a true separator.
    if any(evenness > 0.8 for key, (evenness, _) in measures.items() if key != " "):
        scores[" "] -= 0.25
    return max(scores, key=scores.__getitem__)


def _first_rows(path: Path, text: str, separator: str) -> list[list[str]]:
    filled = (row for row in _records(path, text, separator) if "".join(row.cells).strip())
    try:
        return [cells for _, cells in take_head(filled)]
    except InputError:
        # A stray quote is reported later. It must not make another separator look better.
        return _first_rows(path, text[:_SAMPLE].replace('"', ""), separator)


def _measure(path: Path, text: str, separator: str) -> tuple[float, float]:
    """Return the share of rows that have the usual length, and the share of numbers in them."""
    rows = _first_rows(path, text, separator)
    width = usual_width(rows)
    if width < 2:
        return 0.0, 0.0
    rows = below_titles(rows)
    usual = [row for row in rows if width in (len(row), sum(map(bool, row)))]
    cells = [cell for row in usual for cell in row[:50] if cell.strip()]
    return len(usual) / len(rows), sum(map(looks_numeric, cells)) / max(len(cells), 1)
