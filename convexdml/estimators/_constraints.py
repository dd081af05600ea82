"""An estimator's constraints, which are in the input's units, in those of its problem."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from convexdml._base.backend import Data, Floats, Indices, is_sparse, to_host
from convexdml._base.stored import loaded
from convexdml._problem.problem import Problem
from convexdml._program.placement import regularizer_of
from convexdml._program.reduction import row_bounds
from convexdml._terms.term import renumbered
from convexdml.comparisons._base import Listed
from convexdml.constraints import (
    BlockDiagonal,
    ComparisonBounds,
    Constraint,
    EigenvalueBounds,
    LinearBound,
    TraceBound,
    check_constraints,
)
from convexdml.estimators._mapping import scale_features


class Constrained(NamedTuple):
    """A problem, the constraints to add to it, and the factor of each feature in its rows."""

    problem: Problem
    constraints: list[Constraint]
    scales: Floats


def in_problem_units(
    given: list[Any],
    problem: Problem,
    scales: Floats,
    input_rows: Data | None,
    owners: Indices | None,
) -> Constrained:
    """Restate constraints on ``diag(scales) M diag(scales)`` as constraints on M.

    `input_rows` are those that `fit` was given, and `owners` a table's column for each feature.
    """
    given = [_on_features(each, owners) for each in given]
    n_rows = problem.X.shape[0] if input_rows is None else input_rows.shape[0]
    declared = check_constraints(given, (n_rows, len(scales)))
    is_uniform = np.ptp(scales) == 0
    if not is_uniform and any(isinstance(each, EigenvalueBounds) for each in declared):
        problem, scales, is_uniform = _unscaled(problem, scales), np.ones(len(scales)), True
    if row_bounds(declared):
        problem, declared = _with_rows(problem, declared, scales, input_rows)
    square, scaling = float(scales[0]) ** 2, scipy.sparse.diags_array(scales, format="csr")
    restated: list[Constraint] = []
    for each in declared:
        if isinstance(each, TraceBound):
            weighted = LinearBound(scaling @ scaling, upper=each.upper)
            each = TraceBound(each.upper / square) if is_uniform else weighted
        elif isinstance(each, EigenvalueBounds):
            each = EigenvalueBounds(each.lower / square, each.upper / square)
        elif isinstance(each, LinearBound):
            each = replace(each, A=scaling @ each.A @ scaling)
        restated.append(each)
    return Constrained(problem, restated, scales)


def in_input_units(message: str, problem: Problem, given: list[Any]) -> str:
    """Return a message with the user's constraints in place of the problem's, which end in them."""
    n_own = len(problem.constraints) - len(given)
    for place, restated in enumerate(problem.constraints):
        shown = (
            f"constraints[{place - n_own}], {given[place - n_own]}" if place >= n_own else restated
        )
        message = message.replace(f"constraints[{place}], {restated}", str(shown))
    return message


def _on_features(constraint: Any, owners: Indices | None) -> Any:
    """Give each feature of a table, such as a category's indicator, the group of its column."""
    if owners is None or not isinstance(constraint, BlockDiagonal):
        return constraint
    is_by_column = owners.max() < len(constraint.groups) != len(owners)
    return BlockDiagonal([constraint.groups[i] for i in owners]) if is_by_column else constraint


def _unscaled(problem: Problem, scales: Floats) -> Problem:
    """Return the same problem in the input's units, with the scales in a prior."""
    if not regularizer_of(problem).is_spectral:
        raise ValueError(
            f"EigenvalueBounds are in the input's units, and {problem.regularizer} is in "
            "standardised ones. Standardise X yourself, or set scale='global'."
        )
    prior = np.eye(len(scales)) if problem.prior is None else problem.prior
    rows = scale_features(to_host(problem.X), 1 / scales)
    return replace(problem, X=rows, prior=prior * np.outer(scales, scales))


def _with_rows(
    problem: Problem, constraints: Sequence[Constraint], scales: Floats, input_rows: Data | None
) -> tuple[Problem, tuple[Constraint, ...]]:
    """Add the rows that the constraints name, if the fit has left any rows out."""
    if input_rows is not None and input_rows.shape[0] == problem.X.shape[0]:
        return problem, tuple(constraints)
    compared = [each.comparisons for each in row_bounds(constraints)]
    listed = [each.row_indices for each in compared if isinstance(each, Listed)]
    takes_rows = all(t.loss.is_smooth or isinstance(t.comparisons, Listed) for t in problem.terms)
    if input_rows is None or len(listed) < len(compared) or not takes_rows:
        raise ValueError(
            "ComparisonBounds name rows of X, but this fit does not keep those as they are: it "
            "takes tuples, or leaves out copies, unlabelled rows or all but max_rows. Declare "
            "the problem with convexdml.objectives, and solve that."
        )
    named = np.unique(np.concatenate([indices.ravel() for indices in listed]))
    parts = [loaded(to_host(problem.X)), scale_features(to_host(input_rows[named]), scales)]
    rows = scipy.sparse.vstack(parts) if is_sparse(parts[0]) else np.vstack(parts)
    numbers = problem.X.shape[0] + np.searchsorted(named, np.arange(named[-1] + 1))
    moved = (renumbered(c, numbers) if isinstance(c, ComparisonBounds) else c for c in constraints)
    return replace(problem, X=rows), tuple(moved)
