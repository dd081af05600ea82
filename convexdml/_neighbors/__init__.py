"""Using a fitted model on records: their nearest neighbours, and what those predict."""

from convexdml._neighbors.prediction import predict
from convexdml._neighbors.table import neighbors

__all__ = ["neighbors", "predict"]
