"""Printing. A user's text is never taken as markup or as a command to the terminal."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TextIO

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Printer:
    """Shows a command's findings as they come, or gathers them into one JSON object."""

    def __init__(self, as_json: bool = False) -> None:
        self._as_json = as_json
        self._facts: dict[str, Any] = {}

    def record(self, **facts: Any) -> None:
        """Add fields to the JSON object."""
        self._facts |= facts

    def say(self, *lines: str) -> None:
        """Print lines for a person."""
        if not self._as_json:
            _write(sys.stdout, "".join(f"{printable(line)}\n" for line in lines))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Print a table for a person."""
        lines = [header, *rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        self.say(*("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))

    def finish(self) -> None:
        """Print the JSON object, if that was asked for."""
        if self._as_json:
            # Strict JSON has no NaN or infinity, so they become null.
            loose = json.dumps(self._facts, default=lambda value: value.tolist())
            facts = json.loads(loose, parse_constant=lambda _: None)
            _write(sys.stdout, json.dumps(facts, indent=2) + "\n")


def printable(text: str) -> str:
    """Return the text with its control characters spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def complain(message: str) -> None:
    """Print an error or a warning."""
    _write(sys.stderr, printable(message) + "\n")


def shows_progress() -> bool:
    """Tell whether standard error is a terminal, and not a log."""
    return sys.stderr is not None and sys.stderr.isatty()


def show_activity(activity: str) -> AbstractContextManager[Any]:
    """Show what the command is doing while the block runs, on a terminal only."""
    from tqdm import tqdm

    line: AbstractContextManager[Any] = tqdm(
        desc=printable(activity), bar_format="{desc}...", leave=False, disable=not shows_progress()
    )
    return line


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:
        # After `| head` has seen enough, the model must still be fitted and saved.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
