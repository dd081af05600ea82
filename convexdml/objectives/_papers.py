"""MDML and LRSML."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convexdml._labels import encode_labels
from convexdml._memory import require_memory
from convexdml._problem import Problem
from convexdml._term import Term
from convexdml._validation import check_data, check_indices, check_number
from convexdml.comparisons import AllSimilarities, Distances
from convexdml.losses import Hinge, Linear
from convexdml.regularizers import Regularizer, Trace


def mdml(
    X: Any,
    similar: ArrayLike,
    dissimilar: ArrayLike,
    *,
    regularizer: Regularizer | None = None,
    margin: float = 1.0,
) -> Problem:
    """Declare Mahalanobis distance metric learning (Xie, Wu, Zhu and Xing, 2018).

    With ``z = x_i - x_j``, minimise over positive semidefinite M::

        mean over similar of z'Mz  +  mean over dissimilar of max(margin - z'Mz, 0)  +  R(M)

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    similar, dissimilar : array-like of shape (m, 2)
        Row indices of the pairs to pull together and to push apart.
    regularizer : Regularizer, optional
        R. The paper's are `CSFN`, `CVND` and `CLDD`.
    margin : float, default=1
        The squared distance that dissimilar pairs should reach.

    Returns
    -------
    Problem
    """
    X = check_data(X)
    near = Distances(check_indices(similar, "similar", 2, X.shape[0]))
    far = Distances(check_indices(dissimilar, "dissimilar", 2, X.shape[0]))
    margin = check_number(margin, "margin", minimum=0, strict=True)
    pull = Term(near, Linear(), weight=1 / len(near))
    push = Term(far, Hinge(), weight=1 / len(far), scale=-1.0, offset=margin)
    return Problem(X, [pull, push], regularizer=regularizer)


def lrsml(X: Any, y: ArrayLike, *, alpha: float = 1.0, dissimilar_max: float = 0.1) -> Problem:
    """Declare low-rank similarity metric learning (Liu, Mu, Ji, Ma, Smith and Chang, 2015).

    With ``s = x_i' M x_j`` over all ordered pairs, i = j included, minimise over positive
    semidefinite M::

        sum within classes of max(1 - s, 0)  +  sum across classes of max(s - dissimilar_max, 0)
        +  alpha tr M

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    y : array-like of shape (n,)
        The class of each row.
    alpha : float, default=1
        The weight of the trace. If it is so large that M = 0 is optimal, `solve` warns.
    dissimilar_max : float, default=0.1
        The similarity that rows of different classes may have at no cost. It may be negative.
        The paper's supplement does not give its value, so the default is our choice.

    Returns
    -------
    Problem
    """
    X = check_data(X)
    n_rows = X.shape[0]
    regularizer = Trace(check_number(alpha, "alpha", minimum=0))
    dissimilar_max = check_number(dissimilar_max, "dissimilar_max")
    classes, codes = encode_labels(y)
    if len(codes) != n_rows:
        raise ValueError(f"y has {len(codes)} labels, but X has {n_rows} rows.")
    if len(classes) < 2:
        raise ValueError("y has only one class, so there is no dissimilar pair.")
    if len(classes) == n_rows:
        raise ValueError("No two rows share a class, so there is no similar pair.")
    require_memory(4 * n_rows**2, f"LRSML on all pairs of {n_rows:,} rows", "Use fewer rows.")
    same = (codes[:, None] == codes).ravel()
    term = Term(
        AllSimilarities(n_rows),
        Hinge(),
        scale=np.where(same, -1.0, 1.0),
        offset=np.where(same, 1.0, -dissimilar_max),
    )
    return Problem(X, [term], regularizer=regularizer)
