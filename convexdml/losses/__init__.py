"""Losses: convex functions of one comparison."""

from convexdml.losses._base import Loss, SmoothLoss
from convexdml.losses._piecewise_linear import Absolute, Hinge, Linear
from convexdml.losses._smooth import LogDetExcess, LogDetShortfall, Logistic, Squared

__all__ = [
    "Absolute",
    "Hinge",
    "Linear",
    "LogDetExcess",
    "LogDetShortfall",
    "Logistic",
    "Loss",
    "SmoothLoss",
    "Squared",
]
