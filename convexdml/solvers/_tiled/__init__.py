"""A term on all pairs of rows, such as LRSML's, in the form that suits the CPU."""

from convexdml.solvers._tiled._problem import tiled_if_worthwhile

__all__ = ["tiled_if_worthwhile"]
