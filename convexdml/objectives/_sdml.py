"""SDML: the graphical lasso on a matrix that the pairs give.

Its linear part ``<C, M>`` rewards distant dissimilar pairs without limit, and no loss may be
negative. So C is split at its least eigenvalue c: ``c tr M`` joins the log-determinant, and
``C - c I`` is the scatter of d more rows, whose distances from the origin are pulled in.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import ArrayLike

from convexdml._base.backend import Array, Backend, Data, Floats, is_sparse, namespace, to_host
from convexdml._base.linalg import eigh, symmetrize
from convexdml._base.memory import require_memory
from convexdml._base.stored import loaded
from convexdml._base.validation import check_number
from convexdml._problem.problem import Problem
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.prior import check_prior
from convexdml._program.reduction import center
from convexdml._terms.term import Term
from convexdml.comparisons import Distances
from convexdml.constraints import Constraint
from convexdml.losses import Linear
from convexdml.objectives._arguments import labeled_pairs
from convexdml.regularizers import LogDet, OffDiagonalL1, SpectralRegularizer, Trace


def sdml(
    X: Any,
    similar: ArrayLike,
    dissimilar: ArrayLike,
    *,
    balance: float,
    sparsity: float = 0.01,
    prior: ArrayLike | None = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare sparse high-dimensional metric learning (Qi, Tang, Zha, Chua and Zhang, 2009).

    With S and D the sums of ``z z'`` over the similar and the dissimilar pairs' differences,
    minimise over positive definite M::

        <C, M> - log det M + sparsity * sum over i != j of |M_ij|,    C = P^-1 + balance (S - D)

    The problem's rows are those of X, then d rows that stand for C, and the origin.

    Parameters
    ----------
    X, similar, dissimilar
        As for `mdml`.
    balance : float
        The weight of the pairs beside the prior: the paper's eta.
    sparsity : float, default=0.01
        The paper's lambda.
    prior : array-like of shape (d, d), optional
        P. The default is the identity.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem

    Raises
    ------
    ValueError
        If `balance` is so large that C is not positive definite. The message gives the limit.
    """
    X, near, far = labeled_pairs(X, similar, dissimilar)
    balance = check_number(balance, "balance", minimum=0)
    sparsity = check_number(sparsity, "sparsity", minimum=0)
    backend, X = Backend.of(X), loaded(to_host(X))
    parts = LinearPart.of(X, near, far, prior)
    values, vectors = eigh(parts.inverse_prior - balance * parts.contrast)
    if values[0] <= 1e-12 * abs(values[-1]):
        raise ValueError(
            f"balance={balance:g} is too large: the dissimilar pairs then outweigh the prior, and "
            f"the objective may fall without bound. It must be below {parts.balance_limit:.4g}."
        )
    n_rows, order = X.shape
    added = np.vstack([(vectors * np.sqrt(values - values[0])).T, np.zeros(order)])
    if is_sparse(X):
        rows = scipy.sparse.vstack([X, added], "csr")
    else:
        rows = backend.upload(np.vstack([X, added]))
    from_origin = n_rows + np.column_stack([np.arange(order), np.full(order, order)])
    return Problem(
        rows,
        [Term(Distances(from_origin), Linear())],
        regularizer=ScaledLogDet(1.0, float(values[0])) + OffDiagonalL1(sparsity),
        constraints=constraints,
    )


class LinearPart(NamedTuple):
    """``P^-1`` and ``D - S``."""

    inverse_prior: Floats
    contrast: Floats

    @classmethod
    def of(cls, X: Data, near: Distances, far: Distances, prior: ArrayLike | None) -> Self:
        order = X.shape[1]
        require_memory(16 * order**2, f"SDML on {order:,} features", "Use fewer features.")
        terms = [Term(pairs, Linear()) for pairs in (near, far)]
        rows = center(X, terms)
        pull, push = (InMemoryProgram.build(rows, [term], Trace(0.0)).linear for term in terms)
        inverse = np.eye(order) if prior is None else np.linalg.inv(check_prior(prior, order))
        return cls(symmetrize(inverse), symmetrize(push - pull))

    @property
    def balance_limit(self) -> float:
        """The balance at which C turns singular. It is infinite if no balance does that."""
        ratios = scipy.linalg.eigvalsh(self.contrast, self.inverse_prior)
        return 1 / float(ratios[-1]) if ratios[-1] > 1e-12 * abs(ratios[0]) else math.inf


@dataclass(frozen=True)
class ScaledLogDet(SpectralRegularizer):
    """``weight * (price * tr M - log det M)``."""

    price: float = 1.0

    max_cvxpy_order = LogDet.max_cvxpy_order
    is_steep_at_zero = True

    @property
    def max_slope(self) -> float:  # type: ignore[override]
        return self.price

    def penalty(self, p: Array) -> Array:
        return self.price * p - namespace(p).log(p)

    def slope(self, p: Array) -> Array:
        return self.price - 1 / p

    def inverse_slope(self, g: Array) -> Array:
        return 1 / (self.price - g)

    def shrink(self, v: Array, t: float) -> Array:
        return LogDet(1.0).shrink(self.price * v, self.price**2 * t) / self.price

    def expression(self, matrix: Any) -> Any:
        import cvxpy as cp

        return self.price * cp.trace(matrix) - cp.log_det(matrix)
