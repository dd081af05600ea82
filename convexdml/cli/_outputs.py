"""Writing a table, in which a user's text stays text."""

import io
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from convexdml._base.atomic import replacing
from convexdml.cli.readers import InputError

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
# A sheet keeps 15 digits, so a longer id has to be text.
_LARGEST_NUMBERS = {int: 1e15, float: 1e308}
_FORMULA = re.compile(r"\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"\s*[-+][0-9.,]*(?:[eE][-+]?[0-9]+)?\s*")
_DATA_SUFFIXES = {".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".arff", ".npy", ".data"}


def check_destination(path: Path, taken: Iterable[Path], *, is_table: bool = False) -> None:
    """Raise before any work if `path` cannot be written, or is one of the `taken` files."""
    target = Path(os.path.realpath(path))
    for other in taken:
        is_same = target.samefile(other) if target.exists() and other.exists() else False
        if is_same or target == Path(os.path.realpath(other)):
            raise InputError(f"Writing {path} would overwrite {other}. Choose another name.")
    suffix = path.suffix.lower()
    if is_table and suffix not in (*_WRITERS, ".npy"):
        raise InputError(f"The name of {path} must end in {', '.join(_WRITERS)} or .npy.")
    if not is_table and suffix in _DATA_SUFFIXES:
        raise InputError(f"{path} is named like a data file, but would hold none. Rename it.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: it is read-only, or not a regular file.")
    try:
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror} ({target.parent}).") from None


def write_table(path: Path, parts: Iterable[pd.DataFrame]) -> None:
    """Write a table's parts in the format that the name calls for, all at once or not at all."""
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](parts, file)


def write_array(path: Path, parts: Iterable[Any], n_rows: int) -> None:
    """Write the parts of a matrix as one .npy file, all at once or not at all."""
    with replacing(path) as file:
        for place, part in enumerate(parts):
            if place == 0:
                layout = np.lib.format.header_data_from_array_1_0(part)
                layout |= {"shape": (n_rows, *part.shape[1:]), "fortran_order": False}
                np.lib.format.write_array_header_1_0(file, layout)
            file.write(np.ascontiguousarray(part).data)


def _escape_formulas(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    if column.dtype.kind in "biuf":
        return column
    text = column.astype("string").fillna("")
    formulas = [
        cell
        for cell in text.unique().tolist()
        if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    ]
    return text.mask(text.isin(formulas), "'" + text) if formulas else text


def _write_text(parts: Iterable[pd.DataFrame], file: BinaryIO, separator: str) -> None:
    for place, frame in enumerate(parts):
        names = _escape_formulas(pd.Series(frame.columns)).to_list() if place == 0 else False
        safe = pd.DataFrame({name: _escape_formulas(column) for name, column in frame.items()})
        # The writer quotes a lone CR in a cell only if lines end with one.
        safe.to_csv(file, sep=separator, index=False, header=names, lineterminator="\r\n")


def _write_parquet(parts: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    import pyarrow.parquet  # type: ignore[import-untyped]

    tables = (pyarrow.Table.from_pandas(frame, preserve_index=False) for frame in parts)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_workbook(parts: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    import xlsxwriter  # type: ignore[import-untyped]

    frames, n_rows = [], 0
    for frame in parts:
        frames.append(frame)
        n_rows += len(frame)
        if n_rows > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
            raise InputError(
                f"A sheet cannot hold {n_rows:,} rows of {frame.shape[1]:,} columns. "
                "Write .parquet or .csv."
            )
    frame = pd.concat(frames)
    # xlsxwriter would leave its own temporary files behind on a full disk.
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for place, (name, column) in enumerate(frame.items()):
            sheet.write_string(0, place, name)
            for row, cell in enumerate(column.astype(object).where(column.notna(), ""), 1):
                if type(cell) in _LARGEST_NUMBERS and abs(cell) < _LARGEST_NUMBERS[type(cell)]:
                    sheet.write_number(row, place, cell)
                elif len(text := str(cell)) > _CELL_CHARACTERS:
                    raise InputError(
                        f"Column {name!r} has a text too long for a sheet. Write .csv."
                    )
                elif text:
                    sheet.write_string(row, place, text)
    file.write(content.getbuffer())


_WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], BinaryIO], None]] = {
    ".csv": partial(_write_text, separator=","),
    ".tsv": partial(_write_text, separator="\t"),
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
}
