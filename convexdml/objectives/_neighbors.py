"""Objectives on triplets: LMNN and MLR."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convexdml._base.backend import Backend
from convexdml._base.memory import require_memory
from convexdml._base.validation import check_count, check_number, check_random_state, check_rows
from convexdml._problem.problem import Problem
from convexdml._program.unlisted import UnlistedPlacement
from convexdml._supervision.neighbors import NeighborSearch
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml._terms.impostors import Impostors
from convexdml._terms.term import Term
from convexdml.comparisons import Distances, Triplets
from convexdml.constraints import Constraint
from convexdml.losses import Hinge, Linear
from convexdml.objectives._arguments import check_sample_weight
from convexdml.regularizers import Regularizer, Trace


def lmnn(
    X: Any,
    y: ArrayLike,
    *,
    n_neighbors: int = 3,
    push_weight: float = 0.5,
    regularizer: Regularizer | None = None,
    n_impostors: int | None = None,
    sample_weight: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare large-margin nearest neighbours (Weinberger, Blitzer and Saul, 2005).

    Fix as the targets j of each row i its nearest rows of the same class. With squared distances
    d under M, and mu = `push_weight`, minimise over positive semidefinite M::

        (1 - mu) sum over i, j of d(i, j)
        +  mu sum over i, j and all l of another class of max(1 + d(i, j) - d(i, l), 0)  +  R(M)

    The triplets are never listed. Solvers work on those near their margin, and the certificate
    covers all of them, at a cost in time that grows with n^2.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    y : array-like of shape (n,), or 0/1 matrix of shape (n, n_labels)
        The class of each row. With several labels a row, rows that share one are of a class.
    n_neighbors : int, default=3
        The number of targets, by Euclidean distance. A row of a small class has fewer.
    push_weight : float, default=0.5
        mu, above 0 and at most 1.
    regularizer : Regularizer, optional
        R. The paper has none.
    n_impostors : int, optional
        Take as l only this many nearest rows of other classes, by Euclidean distance. That is a
        smaller problem, on a fixed list of triplets.
    sample_weight : array-like of shape (n,), optional
        Weights the terms of each row i.
    prior : array-like of shape (d, d), optional
        A metric for the regulariser to pull towards. See `Problem`.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X = check_rows(X)
    relation = Relation.from_labels(y, X.shape[0])
    n_neighbors = min(check_count(n_neighbors, "n_neighbors"), X.shape[0])
    push_weight = check_number(push_weight, "push_weight", minimum=0, maximum=1, strict=True)
    if n_impostors is not None:
        n_impostors = min(check_count(n_impostors, "n_impostors"), X.shape[0])
    weights = check_sample_weight(sample_weight, X.shape[0])
    # Labels that give no triplet are refused before the search.
    relation.anchor_shares(weights)

    neighbors, distances = NeighborSearch(X, relation).nearest(n_neighbors, similar=True)
    anchors, places = np.nonzero(np.isfinite(distances))
    targets = np.column_stack([anchors, neighbors[anchors, places]])
    shares = np.ones(len(targets)) if weights is None else weights[anchors]
    impostors = Impostors(targets, shares, relation)
    pull = Term(Distances(targets), Linear(), weight=(1 - push_weight) * shares)
    push = Term(impostors, Hinge(), weight=push_weight, offset=1.0)
    problem = Problem(
        X, [pull, push], regularizer=regularizer, prior=prior, constraints=constraints
    )
    if n_impostors is None:
        return problem
    terms = UnlistedPlacement(problem, Backend()).listed_terms(
        impostors.nearest_positions(X, n_impostors)
    )
    return replace(problem, terms=terms)


def mlr(
    X: Any,
    y: ArrayLike,
    *,
    C: float = 1.0,
    n_triplets: int | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Any = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare metric learning to rank, for the ROC area (McFee and Lanckriet, 2010).

    Each row q is a query, to which the rows r of its class are relevant and the others, s, are
    not. With squared distances d, minimise over positive semidefinite M::

        tr M  +  C mean over q of the mean over (r, s) of max(1 - 2 (d(q, s) - d(q, r)), 0)

    Parameters
    ----------
    X, y, sample_weight
        As for `lmnn`. A row with no relevant or no irrelevant row is not a query.
    C : float, default=1
        The weight of the loss.
    n_triplets : int, optional
        If there are more triplets (q, r, s) than this, take the mean over a sample of this size.
        By default all are listed, and their number grows with n^3.
    random_state : int or numpy.random.Generator, optional
        Seeds that sample.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X = check_rows(X)
    relation = Relation.from_labels(y, X.shape[0])
    C = check_number(C, "C", minimum=0, strict=True)
    weights = check_sample_weight(sample_weight, X.shape[0])
    counts = relation.n_related * relation.n_unrelated
    shares = relation.anchor_shares(weights)
    total = float(counts.sum(dtype=float))
    if n_triplets is not None and check_count(n_triplets, "n_triplets") < total:
        triplets = draw_triplets(relation, shares, n_triplets, check_random_state(random_state))
        weight = C / n_triplets
    else:
        require_memory(16 * total, f"Listing {total:,.0f} triplets", "Set n_triplets.")
        triplets = _all_triplets(relation)
        weight = C * shares[triplets[:, 0]] / counts[triplets[:, 0]]
    term = Term(Triplets(triplets), Hinge(), weight=weight, scale=2.0, offset=1.0)
    return Problem(X, [term], regularizer=Trace(1.0), constraints=constraints)


def _all_triplets(relation: Relation) -> Any:
    rows = np.arange(len(relation))
    parts = []
    for query in rows:
        related = relation.related(rows[[query]], rows)[0]
        grid = np.meshgrid(query, rows[related & (rows != query)], rows[~related], indexing="ij")
        parts.append(np.stack(grid, axis=-1).reshape(-1, 3))
    return np.concatenate(parts)
