"""The declaration of a problem, where it is computed, and its result."""

from convexdml._problem.problem import Problem

__all__ = ["Problem"]
