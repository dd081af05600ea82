"""The factored method for LRSML on many rows, with no SVD and no dense array of pairs.

It works on the declared features. A step costs two products with X and one pass over the pairs,
a block at a time, and the multipliers are kept sparse. It runs on the CPU; a GPU is quick enough
at the dense form.
"""

from convexdml.solvers._matrix_free.incumbent import MatrixFreeIncumbent, suits

__all__ = ["MatrixFreeIncumbent", "suits"]
