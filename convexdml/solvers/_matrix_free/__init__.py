"""The factored method for LRSML on many rows, with no SVD and no dense array of pairs."""

from convexdml.solvers._matrix_free.solver import MatrixFree

__all__ = ["MatrixFree"]
