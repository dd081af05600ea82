"""A norm of entries as one more term, so that a solver for spectral regularisers can take it.

The entries of M are the similarities of the rows of the identity. With those rows below the
data's, `L1` or `L21` is a loss on comparisons like any other, and its slopes are the norm's
multiplier.
"""

from convexdml.solvers._factored.norm_as_term.steps import steps_with_norm_as_term

__all__ = ["steps_with_norm_as_term"]
