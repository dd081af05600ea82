"""Text that is read by lines, with none of the rules for the layout of a table."""

import re
from pathlib import Path

from convexdml.tables._readers.table import InputError
from convexdml.tables._readers.text import read_text

# Parquet, NumPy, MATLAB, and new and old workbooks.
_BINARY = re.compile(rb"PAR1\x15|\x93NUMPY|MATLAB \d\.\d MAT|PK\x03\x04|\xd0\xcf\x11\xe0")


def is_text(path: Path) -> bool:
    """Tell whether a file starts as none of the binary formats that are read."""
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the data to a file first.")
    with path.open("rb") as file:
        return not _BINARY.match(file.read(16))


def read_lines(path: Path, encoding: str | None) -> tuple[list[str], str]:
    """Return the lines up to the last that is not blank, and the name of the encoding."""
    try:
        text, name = read_text(path, encoding)
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:
        # Each kind of compression has exceptions of its own.
        raise InputError(
            f"{path} cannot be read, and may be damaged or cut short: {error}"
        ) from error
    return re.split(r"\r\n?|\n", text.rstrip("\r\n ")), name
