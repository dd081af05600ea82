"""One HTML page about a fitted model."""

from convexdml._pickles import publish
from convexdml.report._page import write_report

__all__ = ["write_report"]

publish(globals())
