"""The declared objective as a CVXPY problem."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Data, Floats
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.prior import Prior
from convexdml._terms.term import Term, has_slopes, smooth_to_cvxpy
from convexdml.constraints import Bounds, Constraint, Structure
from convexdml.regularizers import Regularizer
from convexdml.regularizers._sums import norms_of


class CvxpyForm(NamedTuple):
    """A CVXPY problem, its matrix variable, and the constraints whose duals are multipliers."""

    problem: Any
    matrix: Any
    term_links: list[Any]
    matrix_link: Any | None
    bound_links: list[Any]


def cvxpy_form(
    X: Data,
    terms: Sequence[Term],
    regularizer: Regularizer,
    declared: Sequence[Constraint] = (),
    *,
    prior: Prior | None = None,
    image_root: Floats | None = None,
) -> CvxpyForm:
    """State the objective on float64 rows on the host.

    Each loss, and a norm of entries, is applied to a variable of its own. The equation that
    ties this variable to M is what gives CVXPY a multiplier to report. With an `image_root`,
    the constraints other than linear bounds are on ``image_root @ M @ image_root``.
    """
    import cvxpy as cp

    order = X.shape[1]
    structures = [each for each in declared if isinstance(each, Structure)]
    if image_root is None and any(len(set(each.codes(order))) == order for each in structures):
        # A diagonal M needs no semidefinite cone, and each comparison has only d coefficients.
        matrix, cone = cp.diag(cp.Variable(order, nonneg=True, name="m")), []
        declared = [each for each in declared if not isinstance(each, Structure)]
    else:
        matrix = cp.Variable((order, order), symmetric=True, name="M")
        cone = [matrix >> 0]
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
    constraints = [*cone, *term_links]
    for term in (term for term in terms if term.loss.is_smooth):
        loss, definitions = smooth_to_cvxpy(term, X, matrix)
        objective += loss
        constraints += definitions
    matrix_link, constrained, penalized = None, matrix, matrix
    if norms := norms_of(regularizer):
        entries = cp.Variable((order, order))
        matrix_link = matrix - entries == 0
        objective += sum(norm.to_cvxpy(entries) for norm in norms)
    elif image_root is not None:
        constrained = cp.Variable((order, order), symmetric=True)
        matrix_link = image_root @ matrix @ image_root - constrained == 0
    if prior is not None:
        penalized = cp.Variable((order, order), symmetric=True)
        constraints.append(matrix == prior.root @ penalized @ prior.root)
    objective += sum(part.to_cvxpy(penalized) for part in regularizer.summands if part not in norms)
    bounds = [each.to_cvxpy(X, matrix) for each in declared if isinstance(each, Bounds)]
    others = [each.to_cvxpy(X, constrained) for each in declared if not isinstance(each, Bounds)]
    constraints += chain(*bounds, *others, [] if matrix_link is None else [matrix_link])
    problem = cp.Problem(cp.Minimize(objective), constraints)
    return CvxpyForm(problem, matrix, term_links, matrix_link, [links[0] for links in bounds])
