"""The `convexdml` command. Numerical libraries load inside a command, so that help is quick."""

from convexdml.cli._commands import main

__all__ = ["main"]
