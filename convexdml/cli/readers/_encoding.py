"""From bytes to text."""

import codecs
import re
from pathlib import Path

from convexdml.cli.readers._table import InputError

# UTF-32 comes first, because its mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949", "big5"]
_SAMPLE = 2**16


def decode(content: bytes, path: Path, encoding: str | None) -> tuple[str, str]:
    """Return the text, and the name of its encoding to show to the user."""
    name = shown = encoding or _unicode_encoding(content)
    try:
        text = content.decode(name)
    except LookupError:
        raise InputError(f"--encoding {name!r} is unknown. Try utf-8 or cp1252.") from None
    except UnicodeDecodeError as error:
        if encoding or name != "utf-8":
            row = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path}, row {row}: the text is not {name}. Give its encoding with --encoding."
            ) from None
        text, name = _decode_legacy(content)
        shown = f"{name} (a guess; --encoding sets it)"
    head = text[:_SAMPLE]
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", head)) > len(head) / 100:
        raise InputError(
            f"{path} is neither text nor a known format. Save it as CSV, xlsx, Parquet or .npz."
        )
    # Fixed-width exports pad with NUL, and DOS ends a file with Ctrl-Z.
    return text.replace("\0", "").lstrip("\ufeff").rstrip("\x1a"), shown


def _unicode_encoding(content: bytes) -> str:
    for mark, name in _MARKS.items():
        if content.startswith(mark):
            return name
    # Digits in UTF-16 have a zero in every other byte.
    head = content[:_SAMPLE]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _decode_legacy(content: bytes) -> tuple[str, str]:
    from charset_normalizer import from_bytes

    words = re.findall(rb"[A-Za-z]*[\x80-\xff][@-~\x80-\xff]*", content[: 16 * _SAMPLE])
    sample = b" ".join(dict.fromkeys(words))
    guesses = ["cp1252"]
    # A few accents say too little for statistics, and are most often Western European.
    if re.search(rb"[\x80-\xff]{3}", sample):
        guesses[:0] = [match.encoding for match in from_bytes(sample, cp_isolation=_CODE_PAGES)]
    for name in guesses:
        try:
            return content.decode(name), name
        except UnicodeDecodeError:
            continue
    return content.decode("latin-1"), "latin-1"
