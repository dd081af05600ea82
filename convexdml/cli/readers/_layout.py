"""From records to a table: leaving out titles, comments and totals, and saying so."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]

from convexdml.cli.readers._header import Record, Start, find_start, is_word, take_head
from convexdml.cli.readers._numbers import looks_numeric
from convexdml.cli.readers._table import InputError, Table, listing, unique_names

_CELLS_AT_A_TIME = 2**14
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|sum|summe|gesamt|mean|average|итого|合計|合计)\s*:?", re.I
)


def build_table(
    path: Path,
    records: Iterable[Record],
    form: list[str],
    header_row: int | None,
    separator: str | None = None,
) -> Table:
    """Return the table that the records hold, with every cell as text."""
    filled = (record for record in records if any(map(str.strip, record.cells)))
    head = take_head(filled, header_row or 0)
    if not head:
        raise InputError(f"{path} is empty.")
    if header_row and all(row != header_row for row, _ in head):
        raise InputError(f"--header {header_row}: that row of {path} is empty or past the end.")
    start = find_start(head, header_row)
    names = _names(path, head, start, separator)
    left_out: list[Record] = []
    data = _data_rows(path, chain(head, filled), start, separator, left_out)
    rows, columns = _to_columns(data, start.width)
    kept = {
        name: pd.arrays.ArrowStringArray(column)
        for name, given, column in zip(unique_names(names), names, columns, strict=False)
        if given.strip() or any(cell.as_py().strip() for cell in column.unique()[:3])
    }
    cells = pd.DataFrame(kept, index=rows)
    if len(cells) > 2 and _ends_with_total(cells):
        left_out.append(Record(rows[-1], list(cells.iloc[-1])))
        cells = cells.iloc[:-1]
    form = [*form, f"names in row {start.header.row}" if start.header else "no header"]
    table = Table(path, form, cells, has_header=start.header is not None, separator=separator)
    if left_out:
        shown = [f"{row}: {' '.join(' '.join(cells).split())[:30]}" for row, cells in left_out]
        table.notes.append(f"Rows that are not data were left out: {listing(shown, 5)}.")
    return table


def _names(path: Path, head: list[Record], start: Start, separator: str | None) -> list[str]:
    """Return a name, which may be empty, for each column."""
    if start.header is None:
        return [""] * start.width
    names = start.header.cells
    if separator == "\t" and _used_width(names) > start.width:
        names = [name for name in names if name.strip()]
    below = [cells for row, cells in head if row >= start.first_row and len(cells) == start.width]
    n_used = max(map(_used_width, below), default=0)
    # R gives no name to its column of row names.
    if len(names) == n_used - 1 and len({cells[0] for cells in below}) == len(below):
        names = ["", *names]
    if len(names) < n_used or _used_width(names) > start.width:
        raise InputError(
            f"{path}, row {start.header.row}: there are {len(names)} names, but the rows below "
            f"have {start.width} cells. Quote any name or number that holds the separator, or "
            "give --separator, or --header ROW (0 for none)."
        )
    return names + [""] * (start.width - len(names))


def _used_width(cells: list[str]) -> int:
    return max((j for j, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _data_rows(
    path: Path,
    records: Iterator[Record],
    start: Start,
    separator: str | None,
    left_out: list[Record],
) -> Iterator[Record]:
    """Yield the rows of data at one width, and put the others in `left_out`."""
    width, header = start.width, start.header
    footnotes: list[Record] = []
    for record in records:
        row, cells = record
        if header and row == header.row:
            continue
        is_comment = len(cells) != width and cells[0].lstrip().startswith(("#", "```"))
        if row < start.first_row or is_comment or (header and cells == header.cells):
            left_out.append(record)
        elif width > 2 and _is_prose(cells, width):
            # A line of prose is a footnote only if no data follows it.
            footnotes.append(record)
        else:
            for pending in (*footnotes, record):
                yield _fit_width(path, pending, width, separator)
            footnotes.clear()
    left_out += footnotes


def _is_prose(cells: list[str], width: int) -> bool:
    if len(cells) == width:
        return not any(cells[1:]) and " " in cells[0].strip() and is_word(cells[0])
    return is_word(cells[0]) and (cells[0].endswith(":") or not any(map(looks_numeric, cells)))


def _fit_width(path: Path, record: Record, width: int, separator: str | None) -> Record:
    row, cells = record
    if len(cells) == width:
        return record
    filled = [cell for cell in cells if cell.strip()]
    # People double a tab to line columns up.
    if separator == "\t" and len(filled) == width:
        return Record(row, filled)
    if len(cells) > width >= _used_width(cells):
        return Record(row, cells[:width])
    raise InputError(
        f"{path}, row {row}: there are {len(cells)} cells, but most rows have {width}. Complete or "
        "remove the row, and quote any text that holds the separator. "
        f"If that is not {separator!r}, give --separator."
    )


def _to_columns(records: Iterator[Record], width: int) -> tuple[list[int], list[pa.Array]]:
    """Pack the cells into Arrow in batches, since Python strings take several times the memory."""
    rows, batches = list[int](), []
    while batch := list(islice(records, _CELLS_AT_A_TIME // width + 1)):
        rows += [row for row, _ in batch]
        batches.append(pa.array([cell for _, cells in batch for cell in cells], pa.large_string()))
    flat = pa.chunked_array(batches, pa.large_string()).combine_chunks()
    return rows, [flat.take(np.arange(j, len(flat), width)) for j in range(width)]


def _ends_with_total(cells: pd.DataFrame) -> bool:
    name, cell = next(((n, c) for n, c in cells.iloc[-1].items() if c.strip()), (None, ""))
    # If "Total" is also in an earlier row, it is an ordinary value of its column.
    return bool(_TOTAL.fullmatch(cell.strip())) and (cells[name] == cell).sum() == 1
