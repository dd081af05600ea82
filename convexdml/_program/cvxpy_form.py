"""The declared objective as a CVXPY problem."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Data
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.prior import Prior
from convexdml._terms.term import Term, has_slopes, smooth_to_cvxpy
from convexdml.regularizers import Regularizer


class CvxpyForm(NamedTuple):
    """A CVXPY problem, its matrix variable, and the constraints whose duals are multipliers."""

    problem: Any
    matrix: Any
    term_links: list[Any]
    norm_link: Any | None


def cvxpy_form(
    X: Data, terms: Sequence[Term], regularizer: Regularizer, prior: Prior | None = None
) -> CvxpyForm:
    """State the objective on float64 rows on the host.

    Each loss, and a norm of entries, is applied to a variable of its own. The equation that
    ties this variable to M is what gives CVXPY a multiplier to report.
    """
    import cvxpy as cp

    order = X.shape[1]
    matrix = cp.Variable((order, order), symmetric=True, name="M")
    # Summed first, the linear terms have d^2 coefficients instead of d^2 for each pair.
    linear = InMemoryProgram.build(
        X, [term for term in terms if term.loss.is_linear], regularizer
    ).linear
    objective = cp.sum(cp.multiply(linear, matrix))
    term_links = []
    for term in (term for term in terms if has_slopes(term)):
        size = len(term.comparisons)
        arguments = cp.Variable(size)
        comparisons = term.comparisons.to_cvxpy(X, matrix)
        term_links.append(term.offset + cp.multiply(term.scale, comparisons) - arguments == 0)
        objective += np.full(size, term.weight) @ term.loss.to_cvxpy(arguments)
    constraints = [matrix >> 0, *term_links]
    for term in (term for term in terms if term.loss.is_smooth):
        loss, definitions = smooth_to_cvxpy(term, X, matrix)
        objective += loss
        constraints += definitions
    norm_link, penalized = None, matrix
    if regularizer.is_entrywise:
        penalized = cp.Variable((order, order))
        norm_link = matrix - penalized == 0
        constraints.append(norm_link)
    if prior is not None:
        penalized = cp.Variable((order, order), symmetric=True)
        constraints.append(matrix == prior.root @ penalized @ prior.root)
    objective += regularizer.to_cvxpy(penalized)
    return CvxpyForm(cp.Problem(cp.Minimize(objective), constraints), matrix, term_links, norm_link)
