"""Model files: a fitted estimator with its certificate, without pickle or the training rows."""

from convexdml.storage._models import load, read_metadata, restore_problem, save

__all__ = ["load", "read_metadata", "restore_problem", "save"]
