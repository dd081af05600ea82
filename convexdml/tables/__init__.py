"""Tables: `read` turns a file into a DataFrame, and `TableEncoder` turns that into numbers."""

from convexdml.tables._encoder import TableEncoder
from convexdml.tables._readers import read

__all__ = ["TableEncoder", "read"]
