"""Checks of an answer that trust nothing its solver says."""

from convexdml.verification import bounds
from convexdml.verification._report import Check, Report
from convexdml.verification._verify import verify

__all__ = ["Check", "Report", "bounds", "verify"]
