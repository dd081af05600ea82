"""Relevance judgements as TREC, BEIR or a CSV has them, matched to the rows of embeddings."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml._supervision.judgements import UNKNOWN
from convexdml.cli.readers._embeddings import Embeddings, id_text
from convexdml.tables._numbers import FEW_GRADES, as_numbers, looks_numeric
from convexdml.tables._readers.formats import is_text, read_lines, read_table
from convexdml.tables._readers.table import (
    Column,
    InputError,
    ReadOptions,
    Table,
    listing,
    name_key,
    numbered,
    unique_names,
)

# The usual names of the query, the document and the grade.
_NAMES = (
    re.compile(r"(q|query|question|topic)(id|no)?"),
    re.compile(r"(d|doc|document|corpus|p|passage|chunk|answer)(id|no)?"),
    re.compile(r"score|grade|rel|relevance|relevant|label|judge?ment|rating|weight|gain"),
)
_LAYOUT = "a query, a document and optionally a grade, or TREC's four: query, 0, document, grade"
_SEPARATORS = {" ": "white space", "\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_WORD = re.compile(r"\S+", re.ASCII)
_JSON = re.compile(r'\s*(\[\s*)?(\{\s*"|[\[{]\s*$)')
_SAMPLE = 1000
# The csv module takes no longer cell.
_LONGEST_LINE = 2**17


@dataclass(frozen=True)
class Qrels:
    """Rows of (query, document, grade), in which the first two are row numbers.

    A document that the corpus lacks is `UNKNOWN`. `own_copies` pairs each query with the document
    of the same id. `unanswered` has the ids of queries whose grades are all 0 or less.
    """

    rows: NDArray[np.float64]
    own_copies: NDArray[np.intp]
    has_grades: bool
    unanswered: list[str]
    unknown_queries: list[str]
    unknown_documents: list[str]
    form: list[str]
    notes: list[str]

    @property
    def answered(self) -> NDArray[np.intp]:
        """The queries that have a relevant document."""
        return np.unique(self.rows[self.rows[:, 2] > 0, 0]).astype(np.intp)


def read_qrels(
    path: Path, options: ReadOptions, queries: Embeddings, documents: Embeddings
) -> Qrels:
    """Read judgements, and find their queries and documents."""
    ids = queries.ids(), documents.ids()
    if is_text(path):
        table = _read_text(path, options, ids)
    else:
        table = read_table(path, replace(options, header=options.header or 0))
    if table.matrix is not None or table.cells.shape[1] < 2:
        raise InputError(f"{path} needs columns for {_LAYOUT}. --separator says what parts them.")
    if options.header is None and not table.has_header and _starts_with_names(table, ids):
        _take_names(table)
    columns = [table.cells[name] for name in _roles(table)]
    ends = [
        _row_numbers(path, columns[0], queries, ids[0], "query"),
        _row_numbers(path, columns[1], documents, ids[1], "document"),
    ]
    has_grades = len(columns) == 3
    grades = _grades(path, columns[2]) if has_grades else np.ones(len(ends[0]))
    if has_grades and table.has_header and not _NAMES[2].fullmatch(name_key(str(columns[2].name))):
        if len(np.unique(grades)) > FEW_GRADES:
            raise InputError(
                f"{path}: the column {columns[2].name!r} may not hold grades. Name it 'score' if "
                "it does, or else remove it. A negative document is a row with the grade 0."
            )
        table.notes.append(f"The column {columns[2].name!r} is taken as the grade.")
    if not (grades > 0).any():
        raise InputError(f"No query of {path} has a relevant document: no grade is above 0.")
    rows = np.column_stack([*ends, grades])[ends[0] != UNKNOWN]
    relevant = rows[rows[:, 2] > 0, :2].astype(np.intp)
    is_unanswered = ~np.isin(ends[0], [UNKNOWN, *relevant[:, 0]])
    unanswered, unknown_queries, unknown_documents = (
        list(id_text(columns[place][is_listed]).unique())
        for place, is_listed in (
            (0, is_unanswered),
            (0, ends[0] == UNKNOWN),
            (1, ends[1] == UNKNOWN),
        )
    )
    own_copies = _own_copies(relevant, queries, documents, ids)
    lists = unanswered, unknown_queries, unknown_documents
    return Qrels(rows, own_copies, has_grades, *lists, table.form, table.notes)


def _read_text(path: Path, options: ReadOptions, ids: Any) -> Table:
    """Split every line alike, since an id may look like a title, a comment or a total."""
    lines, encoding = read_lines(path, options.encoding)
    # A spreadsheet writes an empty row as its separators.
    numbers = [n for n in range(options.header or 1, len(lines) + 1) if lines[n - 1].strip(" \t,;")]
    lines = [lines[number - 1] for number in numbers]
    if not lines:
        raise InputError(f"{path} has no rows of data.")
    if _JSON.match(lines[0]):
        raise InputError(f"{path} is JSON, which is not read. Save it as lines of {_LAYOUT}.")
    if max(map(len, lines)) > _LONGEST_LINE:
        raise InputError(f"{path} has a line too long for a judgement. Each needs {_LAYOUT}.")
    known = {name for index in ids if index is not None for name in index.to_numpy(object)}
    takes_numbers = any(index is None for index in ids)

    def is_id(cell: str) -> bool:
        return cell in known or (takes_numbers and cell.isdecimal())

    def merit(rows: list[list[str]]) -> tuple[int, bool]:
        counts = (sum(map(is_id, row)) for row in rows if len(row) > 1)
        n_ids = sum(min(count, 2) for count in counts)
        return n_ids, len(rows[0]) > 1 and len({len(row) for row in rows}) == 1

    # Ids can hold any of these signs, so only the ids themselves tell which one parts them.
    separator = options.separator or max(
        _SEPARATORS,
        key=lambda sign: max(
            merit(_split(lines[:_SAMPLE], sign, quotes)) for quotes in (False, True)
        ),
    )
    rows = _split(lines, separator, quotes=False)
    if any('"' in line for line in lines):
        unquoted = _split(lines, separator, quotes=True)
        rows = max([rows, unquoted] if separator in " \t" else [unquoted, rows], key=merit)
    for number, row in zip(numbers, rows, strict=True):
        if len(row) != len(rows[0]):
            raise InputError(
                f"{path}, row {number} has {len(row)} cell(s), but row {numbers[0]} has "
                f"{len(rows[0])}. Each needs {_LAYOUT}. Below a title, give --header ROW."
            )
    form = [f"text separated by {_SEPARATORS.get(separator, repr(separator))}", encoding]
    cells = numbered(np.array(rows, dtype=object)).set_axis(numbers)
    table = Table(path, [*form, "no header"], cells, has_header=False)
    if options.header:
        _take_names(table)
    return table


def _split(lines: Iterable[str], separator: str, quotes: bool) -> list[list[str]]:
    if quotes:
        # A reader for each line, so that a stray quote cannot swallow the next one.
        rows = (
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines
        )
    elif separator == " ":
        rows = (_WORD.findall(line) for line in lines)
    else:
        rows = (line.split(separator) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]


def _own_copies(
    relevant: NDArray[np.intp], queries: Embeddings, documents: Embeddings, ids: Any
) -> NDArray[np.intp]:
    """Return each query with the document of its id, unless that is judged to answer it."""
    numbers = np.unique(relevant[:, 0])
    if ids[0] is not None and ids[1] is not None:
        places = ids[1].get_indexer(ids[0][numbers])
    else:
        # A row number is the same id only where it holds the same vector.
        numbers = numbers[numbers < len(documents.X)]
        places = np.where(
            (queries.X[numbers] == documents.X[numbers]).all(axis=1), numbers, UNKNOWN
        )
    pairs, key = np.c_[numbers, places][places != UNKNOWN], np.array([len(documents.X) + 1, 1])
    return np.asarray(pairs[~np.isin(pairs @ key, relevant @ key)])


def _starts_with_names(table: Table, ids: Any) -> bool:
    """Ids can be words, so the first row is a header only if it has no number and no id."""
    first = table.cells.iloc[0].astype(str).str.strip()
    is_known = any(first.isin(known).any() for known in ids if known is not None)
    return not is_known and not any(map(looks_numeric, first))


def _take_names(table: Table) -> None:
    names, row = table.cells.iloc[0], table.cells.index[0]
    table.cells = table.cells.iloc[1:].set_axis(unique_names(names), axis=1)
    table.has_header, table.form[-1] = True, f"names in row {row}"
    if len(table.cells) == 0:
        raise InputError(f"{table.path} has no rows of data.")


def _roles(table: Table) -> list[str]:
    """Return the columns of the query, the document and any grade: by name, or else by place."""
    # pandas and R write their row numbers under no name.
    names = [name for name in table.names if name != "unnamed 1"]
    query, document, grade = (
        [n for n in names if usual.fullmatch(name_key(n))] for usual in _NAMES
    )
    if len(query) == len(document) == 1:
        others = [name for name in names if name not in (*query, *document)]
        if len(grade) == 1 or len(others) < 2:
            return [*query, *document, *(grade or others)]
    elif len(names) in (2, 3):
        return names
    elif len(names) == 4 and not table.has_header:
        return [names[0], *names[2:]]
    raise InputError(
        f"{table.path} has the columns {listing(names)}, but needs {_LAYOUT}. "
        "Among more columns, name the three query-id, corpus-id and score."
    )


def _row_numbers(
    path: Path, column: Column, side: Embeddings, ids: "pd.Index[Any] | None", kind: str
) -> NDArray[np.intp]:
    cells = id_text(column)
    if ids is None:
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        places = pd.Index(np.arange(len(side.X), dtype=float)).get_indexer(pd.Index(numbers))
        known = f"its rows are numbered from 0 to {len(side.X) - 1}"
    else:
        places = ids.get_indexer(pd.Index(cells))
        known = f"its ids, from {side.origin}, are {listing(list(ids), 3)}"
    unknown = cells[places == UNKNOWN]
    # Published sets lack a few ids. A row number out of range means that all may be off by one.
    if len(unknown) >= (1 if ids is None else len(cells) / 2):
        raise InputError(
            f"{path}, row {unknown.index[0]}: the {kind} {unknown.iloc[0]!r} is not in "
            f"{side.path}: {known}. {len(unknown):,} of {len(cells):,} judgements have an unknown "
            f"{kind}. --{kind}-ids takes a column or a file of other ids."
        )
    return np.asarray(places)


def _grades(path: Path, column: Column) -> NDArray[np.float64]:
    grades = as_numbers(column)
    if (wrong := id_text(column)[~np.isfinite(grades)]).size:
        raise InputError(
            f"{path}, row {wrong.index[0]}, column {column.name!r}: the grade {wrong.iloc[0]!r} "
            "is not a number. Give 0 for a document that is not relevant, and 1 or more if it is."
        )
    return grades
