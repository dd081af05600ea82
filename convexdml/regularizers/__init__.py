"""Regularisers: convex functions of the matrix M. Each takes its weight first."""

from convexdml.regularizers._base import Regularizer
from convexdml.regularizers._classic import ElasticNet, Frobenius, LogDet, Trace
from convexdml.regularizers._norms import L1, L21, OffDiagonalL1
from convexdml.regularizers._orthogonality import CLDD, CSFN, CVND
from convexdml.regularizers._spectral import SpectralRegularizer

__all__ = [
    "CLDD",
    "CSFN",
    "CVND",
    "L1",
    "L21",
    "ElasticNet",
    "Frobenius",
    "LogDet",
    "OffDiagonalL1",
    "Regularizer",
    "SpectralRegularizer",
    "Trace",
]
