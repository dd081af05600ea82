"""Weka's ARFF, and KEEL's dialect of it. liac-arff parses each line once it is in a plain form."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import arff  # type: ignore[import-untyped]
import numpy as np
import pandas as pd

from convexdml.tables._readers.table import InputError, Table, numbered

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*["]"""
# Inside a word, as in fat%, the sign opens no comment.
_COMMENT = re.compile(rf"""({_QUOTED})|(?<![^\s}}'"])%.*""")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_GAP_BETWEEN_VALUES = re.compile(rf"({_QUOTED})|\s*,\s*|\s+")
# liac-arff would cut 1.7 to 1 in an integer attribute, and it has no dates.
_TYPES = {"integer": "numeric", "real": "numeric", "numeric": "numeric", "date": "string"}


def read_arff(path: Path, text: str) -> Table:
    """Read dense or sparse ARFF."""
    lines = list(_plain_lines(text))
    is_sparse = all(line[0] in "@{" for line in lines if line)
    try:
        content = arff.load(lines, return_type=arff.LOD if is_sparse else arff.DENSE)
    except arff.ArffException as error:
        # The library's own wording fails on a value that holds a percent sign.
        cause = re.sub(r"%d", str(error.line), error.message, count=1)
        raise InputError(f"{path} is not valid ARFF: {cause}") from None
    rows, kinds = content["data"], dict(content["attributes"])
    if not is_sparse:
        frame = pd.DataFrame(rows, columns=list(kinds)).convert_dtypes()
        return Table(path, ["ARFF"], numbered(frame))
    entries: list[dict[int, Any]] = [{} for _ in kinds]
    for row, values in enumerate(rows):
        for column, value in values.items():
            entries[column][row] = value
    columns = {
        name: _sparse_column(given, kind, len(rows))
        for (name, kind), given in zip(kinds.items(), entries, strict=True)
    }
    return Table(path, ["sparse ARFF"], numbered(pd.DataFrame(columns)))


def _plain_lines(text: str) -> Iterator[str]:
    """Yield one line for each of the file's, so that an error names the right one."""
    is_data = False
    for written in re.split(r"\r\n?|\n", text):
        line = (_COMMENT.sub(r"\1", written) if "%" in written else written).strip()
        if is_data:
            yield _plain_row(line)
        elif match := _ATTRIBUTE.match(line):
            # KEEL gives a range after the type, as in real [0, 1].
            word = re.split(r"[\s\[(]", match[2])[0].lower()
            yield f"@attribute {match[1]} {_TYPES.get(word, match[2].expandtabs(1))}"
        else:
            is_data = line.lower().startswith("@data")
            yield "@relation data" if line.lower().startswith("@relation") else line


def _plain_row(line: str) -> str:
    """Return a row with commas between its values, for which Weka also takes tabs and spaces."""
    line = line.replace("<null>", "?")
    if line.startswith("{") or not re.search(r"\s", line):
        return line
    return _GAP_BETWEEN_VALUES.sub(lambda match: match[1] or ",", line)


def _sparse_column(given: dict[int, Any], kind: str | list[str], n_rows: int) -> Any:
    """Return a column in which an entry that is not given is 0, or a nominal's first value."""
    is_nominal = isinstance(kind, list)
    is_text = kind == "STRING" or (
        is_nominal and not all(re.fullmatch("0|-?[1-9][0-9]{0,14}", str(value)) for value in kind)
    )
    dtype = object if is_text else float
    column = np.full(n_rows, kind[0] if is_nominal else "0", dtype=dtype)
    column[list(given)] = np.array(list(given.values()), dtype=object).astype(dtype)
    return column if is_text else pd.arrays.SparseArray(column, fill_value=0.0)
