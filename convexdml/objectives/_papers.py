"""MDML and LRSML."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from convexdml._base.validation import check_data, check_number
from convexdml._problem.problem import Problem
from convexdml._supervision.relation import Relation
from convexdml._terms.class_pairs import ClassPairTerm
from convexdml._terms.term import Term
from convexdml.constraints import Constraint
from convexdml.losses import Hinge, Linear, Loss
from convexdml.objectives._arguments import check_sample_weight, labeled_pairs
from convexdml.regularizers import Regularizer, Trace


def mdml(
    X: Any,
    similar: ArrayLike,
    dissimilar: ArrayLike,
    *,
    regularizer: Regularizer | None = None,
    margin: float = 1.0,
    prior: ArrayLike | None = None,
    constraints: Sequence[Constraint] = (),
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
    prior : array-like of shape (d, d), optional
        A metric for the regulariser to pull towards, in place of the identity. See `Problem`.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X, near, far = labeled_pairs(X, similar, dissimilar)
    margin = check_number(margin, "margin", minimum=0, strict=True)
    pull = Term(near, Linear(), weight=1 / len(near))
    push = Term(far, Hinge(), weight=1 / len(far), scale=-1.0, offset=margin)
    return Problem(X, [pull, push], regularizer=regularizer, prior=prior, constraints=constraints)


def lrsml(
    X: Any,
    y: ArrayLike,
    *,
    alpha: float = 1.0,
    dissimilar_max: float = 0.1,
    sample_weight: ArrayLike | None = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare low-rank similarity metric learning (Liu, Mu, Ji, Ma, Smith and Chang, 2015).

    With ``s = x_i' M x_j`` over all ordered pairs, i = j included, minimise over positive
    semidefinite M::

        sum within classes of max(1 - s, 0)  +  sum across classes of max(s - dissimilar_max, 0)
        +  alpha tr M

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    y : array-like of shape (n,), or 0/1 matrix of shape (n, n_labels)
        The class of each row. With several labels a row, rows that share one are of a class.
    alpha : float, default=1
        The weight of the trace. If it is so large that M = 0 is optimal, `solve` warns.
    dissimilar_max : float, default=0.1
        The similarity that rows of different classes may have at no cost. It may be negative.
        The paper's supplement does not give its value, so the default is our choice.
    sample_weight : array-like of shape (n,), optional
        Weights a pair's loss by the product of its rows' weights.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    return bilinear(
        X,
        y,
        loss=Hinge(),
        regularizer=Trace(check_number(alpha, "alpha", minimum=0)),
        dissimilar_max=dissimilar_max,
        sample_weight=sample_weight,
        constraints=constraints,
    )


def bilinear(
    X: Any,
    y: ArrayLike,
    *,
    loss: Loss,
    regularizer: Regularizer | None = None,
    dissimilar_max: float = 0.1,
    sample_weight: ArrayLike | None = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare LRSML with any loss and regulariser: equation (B.1) of Liu et al. (2015).

    With ``s = x_i' M x_j`` over all ordered pairs, minimise over positive semidefinite M::

        sum within classes of loss(1 - s)  +  sum across classes of loss(s - dissimilar_max)
        +  R(M)

    Parameters
    ----------
    X, y, dissimilar_max, sample_weight
        As for `lrsml`.
    loss : Loss
        `Hinge`, `Squared`, `Absolute` or `Logistic`.
    regularizer : Regularizer, optional
        R. The paper's is ``Trace(alpha_1) + Frobenius(alpha_2)``.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X = check_data(X)
    n_rows = X.shape[0]
    dissimilar_max = check_number(dissimilar_max, "dissimilar_max")
    relation = Relation.from_labels(y, n_rows)
    weights = check_sample_weight(sample_weight, n_rows)
    term = ClassPairTerm(relation, loss, dissimilar_max, weights)
    return Problem(X, [term], regularizer=regularizer, constraints=constraints)
