"""One HTML page about a fitted model."""

from convexdml.report._page import write_report

__all__ = ["write_report"]
