"""Metrics that are formulas, not optimisation problems. They have no duality gap."""

import math
import warnings
from typing import Any

from numpy.typing import ArrayLike

from convexdml._base.backend import Array, to_host
from convexdml._base.linalg import EPSILON, Spectrum, eigh, factor_spectrum, nearest_psd, svd
from convexdml._base.memory import require_memory
from convexdml._base.span import Basis
from convexdml._base.validation import check_number
from convexdml._metric import Metric
from convexdml._problem.problem import Problem, in_memory
from convexdml._problem.result import Result
from convexdml._program.dual import Dual
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.reduction import Reduction
from convexdml._terms.term import Term
from convexdml.losses import Linear
from convexdml.objectives._arguments import labeled_pairs
from convexdml.regularizers import Trace

__all__ = ["gmml", "kissme"]

_CANCELLED = 1e-9


def gmml(
    X: Any, similar: ArrayLike, dissimilar: ArrayLike, *, ridge: float = 0.1, t: float = 0.3
) -> Result:
    """Return the geometric mean metric (Zadeh, Hosseini and Sra, 2016).

    With S and D the sums of ``z z'`` over the similar and the dissimilar pairs' differences::

        M = (S + ridge I)^-1  #_t  (D + ridge I),    P #_t Q = P^1/2 (P^-1/2 Q P^-1/2)^t P^1/2

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
        The rows.
    similar, dissimilar : array-like of shape (m, 2)
        Row indices of the pairs.
    ridge : float, default=0.1
        It may be zero if S is invertible on the span of the data.
    t : float, default=0.3
        The place on the geodesic, from 0 to 1. At 1/2, with no ridge, ``M S M = D``.

    Returns
    -------
    Result
        With the status "closed_form". Its objective, bound and gap are NaN.
    """
    if check_number(t, "t", minimum=0) > 1:
        raise ValueError(f"t must be at most 1, but is {t:g}.")
    basis, near, far = _scatters(X, similar, dissimilar, ridge, mean=False)
    inverse_root, root = (_power(near, power, "similar") for power in (-0.5, 0.5))
    # The product root @ far @ root would square the condition number.
    vectors, extents, _ = svd(root @ nearest_psd(far).factor())
    spectrum = factor_spectrum(inverse_root @ (vectors * extents**t))
    return _result("gmml", basis, spectrum, ridge ** (2 * t - 1) if ridge else 0.0)


def kissme(X: Any, similar: ArrayLike, dissimilar: ArrayLike, *, ridge: float = 0.0) -> Result:
    """Return the KISS metric (Koestinger, Hirzer, Wohlhart, Roth and Bischof, 2012), or MLEC.

    With S and D the means of ``z z'`` over the similar and the dissimilar pairs' differences, M
    is ``(S + ridge I)^-1 - (D + ridge I)^-1`` with its negative eigenvalues set to zero.

    Parameters
    ----------
    X, similar, dissimilar
        As for `gmml`.
    ridge : float, default=0
        It must be positive unless S and D are invertible on the span of the data.

    Returns
    -------
    Result
        With the status "closed_form". Its objective, bound and gap are NaN.
    """
    basis, near, far = _scatters(X, similar, dissimilar, ridge, mean=True)
    inverse = _power(near, -1, "similar")
    values, vectors = eigh(inverse - _power(far, -1, "dissimilar"))
    # Where the two inverses agree, their difference is rounding, which must not add to the rank.
    kept = values > _CANCELLED * ((inverse @ vectors) * vectors).sum(axis=0)
    result = _result("kissme", basis, Spectrum(values[kept], vectors[:, kept]), 0.0)
    if result.metric.rank == 0:
        warnings.warn(
            "KISSME gives M = 0, which maps all rows to one point: in no direction do dissimilar "
            "pairs differ more than similar ones.",
            UserWarning,
            stacklevel=2,
        )
    return result


def _scatters(
    X: Any, similar: ArrayLike, dissimilar: ArrayLike, ridge: float, *, mean: bool
) -> tuple[Basis | None, Array, Array]:
    """Return the data's span, and the two scatter matrices in it with the ridge added."""
    X, *pairs = labeled_pairs(X, similar, dissimilar)
    ridge = check_number(ridge, "ridge", minimum=0)
    require_memory(12 * min(X.shape) ** 2, "The closed form", "Use fewer rows or features.")
    near, far = (Term(kind, Linear(), weight=1 / len(kind) if mean else 1.0) for kind in pairs)
    held = in_memory(Problem(X, [near, far]))
    near, far = held.terms
    reduction = Reduction.build(to_host(held.X), [near], Trace(0.0), None)
    program = reduction.whole
    shift = ridge * program.backend.eye(program.order)
    far_scatter = InMemoryProgram.build(program.X, [far], program.regularizer).linear
    return reduction.basis, program.linear + shift, far_scatter + shift


def _power(matrix: Array, exponent: float, kind: str) -> Array:
    values, vectors = eigh(matrix)
    if values[0] <= len(values) * EPSILON * values[-1]:
        raise ValueError(f"The {kind} pairs' scatter matrix is singular. Raise ridge.")
    return Spectrum(values**exponent, vectors).to_dense()


def _result(name: str, basis: Basis | None, spectrum: Spectrum, rest_value: float) -> Result:
    vectors = Basis(spectrum.vectors) if basis is None else basis.combine(spectrum.vectors)
    return Result(
        metric=Metric(vectors, spectrum.values, rest_value),
        objective=math.nan,
        lower_bound=math.nan,
        gap=math.nan,
        status="closed_form",
        message="The metric is a formula of the data, so there is nothing to converge.",
        dual=Dual(()),
        solver=name,
        n_iter=1,
        history=(),
    )
