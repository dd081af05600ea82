"""The objective on given triplets, which `MetricLearnerCV` and `TripletClassifier` solve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convexdml._base.backend import Floats, Indices
from convexdml._base.validation import check_indices, check_number, check_rows
from convexdml._problem.problem import Problem
from convexdml._terms.term import Term
from convexdml.comparisons import Distances, Triplets
from convexdml.constraints import Constraint
from convexdml.losses import Hinge, Linear
from convexdml.objectives._arguments import check_sample_weight
from convexdml.regularizers import Regularizer


def triplet_hinge(
    X: Any,
    triplets: ArrayLike,
    *,
    pull_weight: float = 0.0,
    weights: ArrayLike | None = None,
    regularizer: Regularizer | None = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare a hinge on triplets (a, b, c), each of which says that a is nearer to b than to c.

    With squared distances d, minimise over positive semidefinite M::

        mean of max(1 + d(a, b) - d(a, c), 0)  +  pull_weight * mean of d(a, b)  +  R(M)

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    triplets : array-like of shape (m, 3)
        Row indices of an anchor, a similar row and a dissimilar row.
    pull_weight : float, default=0
        A positive one suits triplets in which b is not only nearer to a, but near.
    weights : array-like of shape (m,), optional
        Each triplet's weight in both means, in place of 1 / m. Repeats are then merged.
    regularizer : Regularizer, optional
        R.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X = check_rows(X)
    pull_weight = check_number(pull_weight, "pull_weight", minimum=0)
    indices = check_indices(triplets, "triplets", 3, X.shape[0])
    pairs = indices[:, :2]
    pull: float | Floats = pull_weight / len(indices)
    push: float | Floats = 1 / len(indices)
    if (shares := check_sample_weight(weights, len(indices), "weights")) is not None:
        pairs, pair_shares = _merge_repeats(pairs, shares)
        indices, push = _merge_repeats(indices, shares)
        pull = pull_weight * pair_shares
    terms = [Term(Triplets(indices), Hinge(), weight=push, offset=1.0)]
    if pull_weight:
        terms.insert(0, Term(Distances(pairs), Linear(), weight=pull))
    return Problem(X, terms, regularizer=regularizer, constraints=constraints)


def _merge_repeats(tuples: Indices, weights: Floats) -> tuple[Indices, Floats]:
    order = np.lexsort(tuples.T[::-1])
    tuples = tuples[order]
    firsts = np.flatnonzero(np.diff(tuples, axis=0, prepend=-1).any(axis=1))
    return tuples[firsts], np.add.reduceat(weights[order], firsts)
