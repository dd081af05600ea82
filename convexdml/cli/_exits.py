"""Exit codes, and turning every failure into a sentence."""

import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NoReturn

import click

from convexdml.cli._terminal import complain


class Exit(IntEnum):
    """How a command ended. The numbers are a promise to scripts."""

    OK = 0
    NOT_VERIFIED = 1
    BAD_INPUT = 2
    NOT_CONVERGED = 3
    DEFECT = 4
    INTERRUPTED = 130


class _Interrupt(BaseException):
    """Ctrl-C. It is no KeyboardInterrupt, which a solver would catch to return its best point."""


class GuardedGroup(click.Group):
    """Runs a command so that it ends in a message and an exit code, never a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _interruptible(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (_Interrupt, KeyboardInterrupt):
            complain("Interrupted. No file was left half written.")
            ctx.exit(Exit.INTERRUPTED)
        except Exception as error:
            if os.environ.get("CONVEXDML_DEBUG"):
                raise
            message, code = _explain(error)
            complain(f"Error: {message}")
            ctx.exit(code)


def _explain(error: Exception) -> tuple[str, Exit]:
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}.", Exit.BAD_INPUT
    if isinstance(error, ValueError | OSError | MemoryError | ImportError):
        return str(error) or "There is not enough memory.", Exit.BAD_INPUT
    advice = "If this is a defect of convexdml, CONVEXDML_DEBUG=1 shows where."
    return f"{type(error).__name__}: {error}\n{advice}", Exit.DEFECT


@contextmanager
def _interruptible() -> Iterator[None]:
    def interrupt(*_: object) -> NoReturn:
        raise _Interrupt

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
