"""From a text file's bytes, which may be compressed, to its text."""

import io
import json
import re
from pathlib import Path

from xopen import xopen

from convexdml.tables._readers import table
from convexdml.tables._readers.table import InputError, check_memory, check_size

_NOT_TEXT = (
    "If it is text, give its encoding with --encoding: cp1252 is that of Windows in Western Europe "
    "and America, and others are cp1250, cp1251 and cp932. If it is neither text nor a known "
    "format, save it as CSV, xlsx, Parquet or .npz."
)


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """Return the text, and the name of its encoding."""
    check_size(path, path.stat().st_size, is_text=True)
    check_memory(path, 3 * path.stat().st_size)
    # Given no file name, xopen tells the compression from the content.
    with xopen(io.BytesIO(path.read_bytes()), "rb", threads=0) as file:
        content = bytearray()
        while len(content) <= table.MAX_TEXT_BYTES and (part := file.read(2**24)):
            content += part
    check_size(path, len(content), is_text=True)
    # This tells the forms of Unicode apart. A table has too few letters to tell a code page.
    name = encoding or json.detect_encoding(content).removesuffix("-sig")
    try:
        text = content.decode(name)
    except LookupError:
        raise InputError(f"--encoding {name!r} is unknown. Try utf-8 or cp1252.") from None
    except UnicodeDecodeError as error:
        row = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, row {row}: this is not {name}. {_NOT_TEXT}") from None
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", head := text[: 2**16])) > len(head) / 100:
        raise InputError(f"{path} is full of control characters. {_NOT_TEXT}")
    # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
    return text.replace("\0", "").lstrip("\ufeff").rstrip("\x1a"), name
