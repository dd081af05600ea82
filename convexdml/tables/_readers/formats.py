"""Telling a file's format from its content, since extensions are often missing or wrong."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from convexdml.tables._readers.arff import read_arff
from convexdml.tables._readers.arrays import read_mat, read_npy, read_npz, read_parquet
from convexdml.tables._readers.delimited import read_delimited
from convexdml.tables._readers.svmlight import read_svmlight
from convexdml.tables._readers.table import LESS_MEMORY, InputError, ReadOptions, Table, check_size
from convexdml.tables._readers.text import read_text
from convexdml.tables._readers.workbook import read_workbook

_ARFF = re.compile(r"^\s*@relation\s", re.IGNORECASE | re.MULTILINE)
_SVMLIGHT = re.compile(r"[-+.,\deE]+(\s+qid:\d+)?(\s+\d+:[-+.\w]+)*\s*(#.*)?")
_FORMATS = "Save the table as CSV, xlsx, Parquet, ARFF, svmlight, .mat, .npy or .npz."


def read_table(path: Path, options: ReadOptions) -> Table:
    """Read a file of any supported format."""
    with _reading(path):
        table = _read_by_content(path, options)
    if len(table.cells) == 0:
        raise InputError(f"{path} has no rows of data.")
    # Where semicolons part the cells, even a plain 1.234 may mean 1234.
    table.decimal = options.decimal or ("either" if table.separator == ";" else None)
    table.day_first = options.day_first
    return table


def is_text(path: Path) -> bool:
    """Tell whether a file starts as none of the binary formats that are read."""
    with _reading(path), path.open("rb") as file:
        return _binary_reader(file.read(16)) is None


def read_lines(path: Path, encoding: str | None) -> tuple[list[str], str]:
    """Return the lines up to the last that is not blank, and the name of the encoding."""
    with _reading(path):
        text, name = read_text(path, encoding)
    return re.split(r"\r\n?|\n", text.rstrip("\r\n ")), name


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the data to a file first.")
    try:
        yield
    except (InputError, PermissionError):
        raise
    except MemoryError as error:
        raise (
            error
            if str(path) in str(error)
            else MemoryError(f"Reading {path} needs more memory than there is. {LESS_MEMORY}")
        ) from None
    except Exception as error:
        if re.search("allow_pickle|Python objects", str(error)):
            raise InputError(
                f"{path} holds Python objects, and loading those could run code. Save the arrays "
                "again after .astype(float), or .astype(str) for labels."
            ) from None
        # Each library has exceptions of its own for a file that it cannot parse.
        raise InputError(
            f"{path} cannot be read, and may be damaged or cut short: {error}"
        ) from error


def _binary_reader(start: bytes) -> Callable[[Path, ReadOptions], Table] | None:
    readers: dict[bytes, Callable[[Path, ReadOptions], Table]] = {
        rb"PAR1\x15": lambda path, _: read_parquet(path),
        rb"\x93NUMPY": lambda path, _: read_npy(path),
        rb"MATLAB \d\.\d MAT": lambda path, _: read_mat(path),
        rb"PK\x03\x04": _read_archive,
        rb"\xd0\xcf\x11\xe0": read_workbook,
    }
    return next((read for signature, read in readers.items() if re.match(signature, start)), None)


def _read_by_content(path: Path, options: ReadOptions) -> Table:
    with path.open("rb") as file:
        if read := _binary_reader(file.read(16)):
            return read(path, options)
    text, encoding = read_text(path, options.encoding)
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    head = text[:1_000_000]
    if re.match(r'\s*(\{\s*"|\[\s*[\[{]|<[?!a-zA-Z]|%PDF)', head):
        raise InputError(f"{path} is JSON, XML, HTML or PDF, which are not read. {_FORMATS}")
    if _ARFF.search(head):
        return read_arff(path, text)
    if options.separator is None and _is_svmlight(head):
        return read_svmlight(path, text)
    return read_delimited(path, text, encoding, options)


def _read_archive(path: Path, options: ReadOptions) -> Table:
    with zipfile.ZipFile(path) as archive:
        names, size = archive.namelist(), sum(member.file_size for member in archive.infolist())
    if all(name.endswith(".npy") for name in names):
        check_size(path, size, is_text=False)
        return read_npz(path)
    if any(name.startswith("xl/") or name == "content.xml" for name in names):
        check_size(path, size, is_text=True)
        return read_workbook(path, options)
    raise InputError(
        f"{path} is a zip archive or a model, not a table. Unpack an archive first; "
        "a model goes before the data on the command line."
    )


def _is_svmlight(head: str) -> bool:
    lines = [line.strip() for line in head.splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")][:3]
    return any(":" in line for line in lines) and all(map(_SVMLIGHT.fullmatch, lines))
