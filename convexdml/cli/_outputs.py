"""Writing a table, in which a user's text stays text."""

import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from convexdml._atomic import replacing
from convexdml.cli.readers import InputError

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_FORMULA = r"\s*[=+\-@]"
_SIGNED_NUMBER = r"\s*[-+][0-9.,]*(?:[eE][-+]?[0-9]+)?\s*"
_DATA_SUFFIXES = {".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".arff", ".npy", ".data"}


def check_destination(path: Path, taken: Iterable[Path], *, is_table: bool = False) -> None:
    """Raise now what writing to `path` would raise later, or if it is one of the `taken` files."""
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


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write the frame in the format that the name calls for, all at once or not at all."""
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](frame, file)


def _defused(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Put an apostrophe before each text that a spreadsheet would run as a formula."""
    if column.dtype.kind in "biuf":
        return column
    text = column.astype("string").fillna("")
    is_formula = text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER)
    return text.mask(is_formula, "'" + text)


def _write_text(frame: pd.DataFrame, file: BinaryIO, separator: str) -> None:
    names = _defused(pd.Series(frame.columns)).to_list()
    safe = pd.DataFrame({name: _defused(column) for name, column in frame.items()})
    # The writer quotes a lone CR in a cell only if lines end with one.
    safe.to_csv(file, sep=separator, index=False, header=names, lineterminator="\r\n")


def _write_workbook(frame: pd.DataFrame, file: BinaryIO) -> None:
    import xlsxwriter  # type: ignore[import-untyped]

    if len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise InputError(f"A sheet cannot hold a table of {frame.shape}. Write .parquet or .csv.")
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        for place, (name, column) in enumerate(frame.items()):
            sheet.write_string(0, place, name)
            for row, cell in enumerate(column.astype(object).where(column.notna(), ""), 1):
                # A sheet keeps 15 digits, so a longer id has to be text.
                if type(cell) in (int, float) and abs(cell) < (
                    1e15 if type(cell) is int else 1e308
                ):
                    sheet.write_number(row, place, cell)
                elif len(text := str(cell)) > _CELL_CHARACTERS:
                    raise InputError(
                        f"Column {name!r} has a text too long for a sheet. Write .csv."
                    )
                elif text:
                    sheet.write_string(row, place, text)


_WRITERS: dict[str, Callable[[pd.DataFrame, BinaryIO], None]] = {
    ".csv": lambda frame, file: _write_text(frame, file, ","),
    ".tsv": lambda frame, file: _write_text(frame, file, "\t"),
    ".xlsx": _write_workbook,
    ".parquet": lambda frame, file: frame.to_parquet(file, index=False),
}
