"""Losses: convex functions of one comparison."""

from convexdml.losses._base import Loss
from convexdml.losses._piecewise_linear import Hinge, Linear

__all__ = ["Hinge", "Linear", "Loss"]
