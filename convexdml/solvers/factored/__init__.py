"""The factored solver: an augmented Lagrangian method on ``M = F F'``."""

from convexdml.solvers.factored._solver import Factored

__all__ = ["Factored"]
