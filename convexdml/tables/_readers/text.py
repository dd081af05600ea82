"""From a text file's bytes, which may be compressed, to its text."""

import io
import re
from pathlib import Path

import chardet
from xopen import xopen

from convexdml.tables._readers import table
from convexdml.tables._readers.table import InputError, check_size

# A table has too few letters to choose among all encodings, so only common ones are candidates.
# UTF-16 without a byte-order mark is not one, since chardet takes its digits for Chinese.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp932", "gb18030", "cp949", "big5"),
]
_NOT_TEXT = (
    "If it is text, give its encoding with --encoding, such as cp1252 or utf-16-le. "
    "If it is neither text nor a known format, save it as CSV, xlsx, Parquet or .npz."
)


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """Return the text, and the name of its encoding to show to the user."""
    # Given no file name, xopen tells the compression from the content.
    with xopen(io.BytesIO(path.read_bytes()), "rb", threads=0) as file:
        content = file.read(table.MAX_TEXT_BYTES + 1)
    check_size(path, len(content), is_text=True)
    name = encoding or _guess_encoding(content)
    try:
        text = content.decode(name)
    except LookupError:
        raise InputError(f"--encoding {name!r} is unknown. Try utf-8 or cp1252.") from None
    except UnicodeDecodeError as error:
        row = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, row {row}: this is not {name}. {_NOT_TEXT}") from None
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", head := text[: 2**16])) > len(head) / 100:
        raise InputError(f"{path} is full of control characters. {_NOT_TEXT}")
    shown = name if encoding or name.startswith("utf") else f"{name} (a guess; --encoding sets it)"
    # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
    return text.replace("\0", "").lstrip("\ufeff").rstrip("\x1a"), shown


def _guess_encoding(content: bytes) -> str:
    name = chardet.detect(
        content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1, compat_names=False
    )["encoding"]
    return "utf-8" if name in (None, "ascii", "utf-8-sig") else str(name)
