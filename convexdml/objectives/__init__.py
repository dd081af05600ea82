"""Published objectives, declared to the letter and with no hidden scaling."""

from convexdml.objectives._papers import lrsml, mdml

__all__ = ["lrsml", "mdml"]
