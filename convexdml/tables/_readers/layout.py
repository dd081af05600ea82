"""From records to a table: leaving out titles, comments and totals, and saying so."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]

from convexdml.tables._numbers import looks_numeric
from convexdml.tables._readers.header import Start, find_start
from convexdml.tables._readers.records import Record, evened, is_word, take_head, used_width
from convexdml.tables._readers.table import InputError, Table, listing, unique_names

_CELLS_AT_A_TIME, _FEW_ROWS = 2**14, 500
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
    start = find_start(head, header_row, separator)
    names = _names(path, head, start, separator)
    left_out: list[Record] = []
    data = _data_rows(path, chain(head, filled), start, separator, left_out)
    cells = _to_frame(data, unique_names(names)[: start.body.width])
    blank = (n for n, given in zip(cells.columns, names, strict=False) if not given.strip())
    cells = cells.drop(columns=[n for n in blank if not "".join(cells[n].unique()[:3]).strip()])
    if separator is None:
        _refuse_overhang(path, cells, names)
    if len(cells) > 2 and _ends_with_total(cells):
        left_out.append(Record(cells.index[-1], list(cells.iloc[-1])))
        cells = cells.iloc[:-1]
    form = [*form, f"names in row {start.header.row}" if start.header else "no header"]
    table = Table(path, form, cells, has_header=start.header is not None, separator=separator)
    if left_out:
        shown = [f"{row}: {' '.join(' '.join(cells).split())[:30]}" for row, cells in left_out]
        table.notes.append(f"Rows that are not data were left out: {listing(shown, 5)}.")
    return table


def _names(path: Path, head: list[Record], start: Start, separator: str | None) -> list[str]:
    """Return a name, which may be empty, for each column."""
    width = start.body.width
    if start.header is None:
        return [""] * width
    header_row, names = start.header
    if separator == "\t" and used_width(names) > width:
        names = [name for name in names if name.strip()]
    below = [
        cells
        for row, cells in head
        if row > header_row and row not in start.skipped and len(cells) == width
    ]
    n_used = max(map(used_width, below), default=0)
    # R gives no name to its column of row names.
    if len(names) == n_used - 1 and _name_rows(below):
        names = ["", *names]
    if len(names) < n_used or used_width(names) > width:
        raise InputError(
            f"{path}, row {header_row}: there are {len(names)} names, but the rows below "
            f"have {width} cells. Quote any name or number that holds the separator, or "
            "give --separator, or --header ROW (0 for none)."
        )
    return names + [""] * (width - len(names))


def _name_rows(rows: list[list[str]]) -> bool:
    """Tell whether the first cells are names of rows, and not classes or measurements."""
    firsts = [cells[0].strip() for cells in rows]
    if 2 * sum(map(is_word, firsts)) > len(firsts):
        # The rows of a matrix may share a name, as probes of one gene do.
        return 3 * len(set(firsts)) > len(firsts)
    # A row that R has drawn twice is named 7 and 7.1.
    return len(set(firsts)) == len(firsts) < 2 * sum(map(str.isdecimal, firsts))


def _data_rows(
    path: Path,
    records: Iterator[Record],
    start: Start,
    separator: str | None,
    left_out: list[Record],
) -> Iterator[Record]:
    """Yield the rows of data at one width, and put the others in `left_out`."""
    header, skipped, body = start
    footnotes: list[Record] = []
    for record in records:
        row, cells = record = evened(record, body.width, separator)
        if header and row == header.row:
            continue
        if row in skipped or body.is_comment(cells) or (header and cells == header.cells):
            left_out.append(record)
        elif body.is_prose(cells):
            footnotes.append(record)
        else:
            for pending in (*footnotes, record):
                yield _check_width(path, pending, body.width, separator)
            footnotes.clear()
    left_out += footnotes


def _check_width(path: Path, record: Record, width: int, separator: str | None) -> Record:
    if len(record.cells) != width:
        raise InputError(
            f"{path}, row {record.row}: there are {len(record.cells)} cells, but most rows have "
            f"{width}. Complete or remove the row, and quote any text that holds the separator. "
            f"If that is not {separator!r}, give --separator."
        )
    return record


def _to_frame(records: Iterator[Record], names: list[str]) -> pd.DataFrame:
    """Pack the cells into Arrow in batches, since Python strings take several times the memory."""
    rows, batch, batches = list[int](), list[str](), []
    for row, cells in records:
        rows.append(row)
        batch += cells
        if len(batch) >= _CELLS_AT_A_TIME:
            batches.append(pa.array(batch, pa.large_string()))
            batch.clear()
    batches.append(pa.array(batch, pa.large_string()))
    flat = pa.chunked_array(batches, pa.large_string()).combine_chunks()
    batches.clear()
    if len(rows) < _FEW_ROWS and len(names) > 20 * len(rows) + 100:
        # pandas pays for each of Arrow's columns, but holds objects as one block.
        block = flat.to_numpy(zero_copy_only=False).reshape(len(rows), len(names))
        return pd.DataFrame(block, rows, names, dtype=object, copy=False)
    columns = (flat.take(np.arange(j, len(flat), len(names))) for j in range(len(names)))
    return pd.DataFrame(
        dict(zip(names, map(pd.arrays.ArrowStringArray, columns), strict=True)), rows
    )


def _refuse_overhang(path: Path, cells: pd.DataFrame, names: list[str]) -> None:
    """Raise if a few rows of a sheet end in a number past the others. Their cells have shifted."""
    given = dict(zip(unique_names(names), names, strict=True))
    for name in takewhile(lambda name: not given[name].strip(), cells.columns[::-1]):
        filled = cells[name][cells[name].str.strip() != ""]
        if len(filled) > min(len(cells) / 5, 5):
            return
        if any(map(looks_numeric, filled)):
            raise InputError(
                f"{path}, row {filled.index[0]}: there are more cells than most rows have. "
                "Remove the extra one, or give its column a name."
            )


def _ends_with_total(cells: pd.DataFrame) -> bool:
    name, cell = next(((n, c) for n, c in cells.iloc[-1].items() if c.strip()), (None, ""))
    # If "Total" is also in an earlier row, it is an ordinary value of its column.
    return bool(_TOTAL.fullmatch(cell.strip())) and (cells[name] == cell).sum() == 1
