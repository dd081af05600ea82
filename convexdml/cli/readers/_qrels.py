"""Relevance judgements as TREC, BEIR or a CSV has them, matched to the rows of embeddings."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml._base.columns import FEW_GRADES
from convexdml.cli.readers._embeddings import Embeddings, id_text
from convexdml.tables._numbers import as_numbers, looks_numeric
from convexdml.tables._readers.formats import read_table
from convexdml.tables._readers.table import (
    Column,
    InputError,
    ReadOptions,
    Table,
    listing,
    name_key,
    unique_names,
)

# The usual names of the query, the document and the grade.
_NAMES = (
    re.compile(r"(q|query|question|topic)(id|no)?"),
    re.compile(r"(d|doc|document|corpus|p|passage|chunk|answer)(id|no)?"),
    re.compile(r"score|grade|rel|relevance|relevant|label|judge?ment|rating|weight|gain"),
)
_LAYOUT = "a query, a document and optionally a grade, or TREC's four: query, 0, document, grade"


@dataclass(frozen=True)
class Qrels:
    """Rows of (query, document, grade), in which the first two are row numbers."""

    table: Table
    rows: NDArray[np.float64]
    has_grades: bool
    unanswered: list[str]

    @property
    def answered(self) -> NDArray[np.intp]:
        """The queries that have a relevant document."""
        return np.unique(self.rows[self.rows[:, 2] > 0, 0]).astype(np.intp)


def read_qrels(
    path: Path, options: ReadOptions, queries: Embeddings, documents: Embeddings
) -> Qrels:
    """Read judgements. `unanswered` has the ids of queries whose grades are all 0 or less."""
    table = read_table(path, replace(options, header=options.header or 0))
    if table.matrix is not None or table.cells.shape[1] < 2:
        raise InputError(f"{path} needs columns for {_LAYOUT}. --separator says what parts them.")
    ids = queries.ids(), documents.ids()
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
    unanswered = id_text(columns[0][~np.isin(ends[0], ends[0][grades > 0])]).unique()
    return Qrels(table, np.column_stack([*ends, grades]), has_grades, list(unanswered))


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
    if (unknown := cells[places < 0]).size:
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
