"""Printing. A user's text is never taken as markup or as a command to the terminal."""

import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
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
        from rich.console import Console
        from rich.table import Table

        if self._as_json:
            return
        table = Table(*header)
        for row in rows:
            table.add_row(*map(printable, row))
        console = Console(file=sys.stdout, markup=False, emoji=False, highlight=False)
        with console.capture() as capture:
            console.print(table)
        _write(sys.stdout, capture.get())

    def finish(self) -> None:
        """Print the JSON object, if that was asked for."""
        if self._as_json:
            _write(sys.stdout, json.dumps(_finite(self._facts), indent=2) + "\n")


def printable(text: str) -> str:
    """Return the text with its control characters spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def complain(message: str) -> None:
    """Print an error or a warning."""
    _write(sys.stderr, printable(message) + "\n")


def shows_progress() -> bool:
    """Tell whether someone is watching, rather than a log."""
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def working(activity: str) -> Iterator[None]:
    """Show a spinner and the time so far, on a terminal only."""
    if not shows_progress():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True, markup=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        progress.add_task(printable(activity))
        yield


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


def _finite(value: Any) -> Any:
    """Return the value with None for each number that strict JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if hasattr(value, "tolist"):
        return _finite(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
