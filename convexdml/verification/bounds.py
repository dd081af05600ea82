"""The bounds of Xie, Wu, Zhu and Xing (2018), with the slips of their supplement corrected."""

import math
from typing import Literal

from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.spatial.distance import pdist

from convexdml._base.validation import check_choice, check_count, check_data, check_number
from convexdml.regularizers import CLDD

__all__ = ["condition_bound", "generalization_bound", "imbalance_bound", "trace_bound"]

_LARGEST_EXPONENT = 700.0


def trace_bound(regularizer: Literal["csfn", "cvnd", "cldd"], penalty: float) -> float:
    """Return the largest trace of a positive semidefinite M with a given penalty.

    It is ``penalty`` for CSFN and CVND (Lemma 10), and ``penalty / (log(1 / eps) - 1)`` for
    CLDD. That is Lemma 14 without its term ``-d eps``, with which it is false.

    Parameters
    ----------
    regularizer : {"csfn", "cvnd", "cldd"}
        Which penalty is meant.
    penalty : float
        The regulariser at M with a weight of 1, such as ``CVND(1).value(M)``.

    Returns
    -------
    float
        An upper bound on ``tr M``.
    """
    check_choice(regularizer, "regularizer", ("csfn", "cvnd", "cldd"))
    penalty = check_number(penalty, "penalty", minimum=0)
    return penalty / (CLDD.max_slope - 1) if regularizer == "cldd" else penalty


def generalization_bound(
    regularizer: Literal["csfn", "cvnd", "cldd"],
    penalty: float,
    *,
    n_pairs: int,
    radius: float,
    margin: float = 1.0,
    delta: float = 0.05,
) -> float:
    """Bound MDML's expected loss of a pair minus its mean training loss (Theorem 2).

    With T from `trace_bound`, B the radius and m pairs, the bound is::

        2 B^2 K / sqrt(m)  +  max(margin, B^2 T) sqrt(2 log(1 / delta) / m)

    K is ``2 T``, or for CSFN ``min(2 T, sqrt(T))``. Lemmas 12 and 15 lack the second ``B^2``.

    Parameters
    ----------
    regularizer : {"csfn", "cvnd", "cldd"}
        Which penalty is meant.
    penalty : float
        The bound holds at once for every M whose regulariser, with a weight of 1, is no larger.
    n_pairs : int
        The number of training pairs, similar and dissimilar, drawn independently.
    radius : float
        An upper limit on the Euclidean distance of any pair.
    margin : float, default=1
        MDML's margin.
    delta : float, default=0.05
        The probability, over the draw of the pairs, that the bound may fail.

    Returns
    -------
    float
    """
    trace = trace_bound(regularizer, penalty)
    n_pairs = check_count(n_pairs, "n_pairs")
    squared_radius = check_number(radius, "radius", minimum=0) ** 2
    margin = check_number(margin, "margin", minimum=0, strict=True)
    if check_number(delta, "delta", minimum=0, strict=True) >= 1:
        raise ValueError(f"delta must be below 1, but is {delta:g}.")
    capacity = min(2 * trace, math.sqrt(trace)) if regularizer == "csfn" else 2 * trace
    deviation = max(margin, squared_radius * trace) * math.sqrt(-2 * math.log(delta))
    return (2 * squared_radius * capacity + deviation) / math.sqrt(n_pairs)


def condition_bound(divergence: Literal["vnd", "ldd"], value: float) -> float:
    """Bound the condition number of ``A A'`` by its divergence from I (Lemma 3).

    Over the eigenvalues p of ``A A'``, for A of full row rank:

    - "ldd" is ``sum of p - log p - 1``, and the bound is ``4 exp(value)``.
    - "vnd" is ``sum of p log p - p + 1``, and the bound is the c >= 1 with
      ``c^(1 / (c + 1)) (1 + 1 / c) = 2 - value``.

    Parameters
    ----------
    divergence : {"vnd", "ldd"}
        The von Neumann or the log-determinant divergence.
    value : float
        Its value.

    Returns
    -------
    float
        Infinite where there is no bound: for a von Neumann divergence of 1 or more.
    """
    check_choice(divergence, "divergence", ("vnd", "ldd"))
    value = check_number(value, "value", minimum=0)
    if divergence == "ldd":
        return 4 * math.exp(value) if value < _LARGEST_EXPONENT else math.inf
    if value >= 1:
        return math.inf

    def shortfall(log_c: float) -> float:
        # log(f(c) / 2) - log(1 - value / 2), in a form that keeps its digits near c = 1.
        half = log_c / 2
        log_cosh = math.log1p(2 * math.sinh(half / 2) ** 2)
        return log_cosh - half * math.tanh(half) - math.log1p(-value / 2)

    # Beyond this, f(c) is 1 to rounding.
    largest = 36.0
    if shortfall(largest) >= 0:
        return math.inf
    return math.exp(brentq(shortfall, 0.0, largest, xtol=1e-14, maxiter=500))


def imbalance_bound(condition_number: float, means: ArrayLike) -> float:
    """Bound the largest over the smallest squared learned distance of class means (Lemma 2).

    It is the condition number times the same ratio of Euclidean distances, provided that the
    rows of A span the differences of the means. With `condition_bound`, this is Theorem 1.

    Parameters
    ----------
    condition_number : float
        The condition number of ``A A'``, or a bound on it. It may be infinite.
    means : array-like of shape (n_classes, d)
        The mean of each class.

    Returns
    -------
    float
        Infinite if two means coincide.
    """
    if condition_number != math.inf:
        check_number(condition_number, "condition_number", minimum=1)
    distances = pdist(check_data(means, "means"), "sqeuclidean")
    if not len(distances):
        raise ValueError("means must have a row for each of two or more classes.")
    least = float(distances.min())
    return condition_number * float(distances.max()) / least if least else math.inf
