"""The factored solver: an augmented Lagrangian method on ``M = F F'``."""

from convexdml.solvers._factored.solver import Factored

__all__ = ["Factored"]
