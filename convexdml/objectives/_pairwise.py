"""The earlier convex methods on labelled pairs: ITML, LDML, MMC and Online-Reg."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convexdml._base.backend import Data, Indices, to_host
from convexdml._base.validation import check_number
from convexdml._kernels.gallery import squared_distances
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._program.placement import regularizer_of
from convexdml._program.prior import check_prior
from convexdml._program.spectral_set import SpectralSet
from convexdml._terms.term import Term
from convexdml.comparisons import Distances
from convexdml.constraints import Constraint, Structure
from convexdml.losses import Hinge, Linear, LogDetExcess, LogDetShortfall, Logistic
from convexdml.losses._mean_root import MeanRootShortfall
from convexdml.objectives._arguments import labeled_pairs
from convexdml.regularizers import Frobenius, LogDet, Regularizer

_OTHER_EXPONENTS = sorted(np.arange(-40, 41), key=abs)[1:]


def itml(
    X: Any,
    similar: ArrayLike,
    dissimilar: ArrayLike,
    *,
    gamma: float = 1.0,
    bounds: tuple[float, float] | None = None,
    prior: ArrayLike | None = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare information-theoretic metric learning (Davis, Kulis, Jain, Sra and Dhillon, 2007).

    With squared distances d and ``phi(t) = t - log t - 1``, minimise over positive definite M::

        tr(M P^-1) - log det(M P^-1)
        +  gamma sum over similar of phi(max(d / u, 1))
        +  gamma sum over dissimilar of phi(min(d / l, 1))

    This is the paper's problem with the slack variables minimised out, plus the constant number
    of features. Pairs of equal rows are dropped with a warning: no M moves them.

    Parameters
    ----------
    X, similar, dissimilar
        As for `mdml`.
    gamma : float, default=1
        The weight of the slack.
    bounds : (float, float), optional
        (u, l), as squared distances. By default they are the 5th and 95th percentiles of the
        pairs' squared distances under the prior.
    prior : array-like of shape (d, d), optional
        P. The default is the identity.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X, near, far = labeled_pairs(X, similar, dissimilar)
    gamma = check_number(gamma, "gamma", minimum=0, strict=True)
    n_pairs = len(near) + len(far)
    close, far = _of_distinct_rows(X, near), _separable(X, far)
    if n_dropped := n_pairs - len(close) - len(far):
        warnings.warn(f"ITML dropped {n_dropped} pair(s) of equal rows.", UserWarning, stacklevel=2)
    if bounds is None:
        rows = to_host(X)
        if prior is not None:
            rows = Metric.from_dense(check_prior(prior, X.shape[1])).transform(rows)
        distances = squared_distances(rows, np.concatenate([close, far.pairs]))
        bounds = tuple(np.percentile(distances, [5, 95]))
    if np.shape(bounds) != (2,):
        raise ValueError(f"bounds must be two squared distances (u, l), not {bounds!r}.")
    upper, lower = (check_number(bound, "Each bound", minimum=0, strict=True) for bound in bounds)
    terms = [Term(far, LogDetShortfall(), weight=gamma, scale=1 / lower)]
    if len(close):
        terms.insert(0, Term(Distances(close), LogDetExcess(), weight=gamma, scale=1 / upper))
    return Problem(X, terms, regularizer=LogDet(1.0), prior=prior, constraints=constraints)


def ldml(
    X: Any,
    similar: ArrayLike,
    dissimilar: ArrayLike,
    *,
    threshold: float = 1.0,
    regularizer: Regularizer | None = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare logistic discriminant metric learning (Guillaumin, Verbeek and Schmid, 2009).

    A pair at squared distance d is similar with probability ``sigmoid(b - d)``. Minimise over
    positive semidefinite M the negative log-likelihood::

        sum over similar of log(1 + exp(d - b))  +  sum over dissimilar of log(1 + exp(b - d))
        +  R(M)

    Parameters
    ----------
    X, similar, dissimilar
        As for `mdml`.
    threshold : float, default=1
        b. The paper learns it; in our reading it is fixed.
    regularizer : Regularizer, optional
        R. With none, as in the paper, only the CVXPY reference may come near a certificate.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X, near, far = labeled_pairs(X, similar, dissimilar)
    threshold = check_number(threshold, "threshold", minimum=0, strict=True)
    pull = Term(near, Logistic(), offset=-threshold)
    push = Term(far, Logistic(), scale=-1.0, offset=threshold)
    return Problem(X, [pull, push], regularizer=regularizer, constraints=constraints)


def mmc(
    X: Any,
    similar: ArrayLike,
    dissimilar: ArrayLike,
    *,
    regularizer: Regularizer | None = None,
    spread: float = 1.0,
    prior: ArrayLike | None = None,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare Mahalanobis metric learning for clustering (Xing, Ng, Jordan and Russell, 2002).

    With squared distances d, minimise over positive semidefinite M::

        sum over similar of d  +  R(M)     subject to    sum over dissimilar of sqrt(d) >= spread

    The constraint is declared as an exact penalty, with a weight that provably exceeds its
    multiplier. The optimum is the same, and the objective is finite at every M. An answer with a
    relative gap g falls short of the constraint by about g at most.

    Parameters
    ----------
    X, similar, dissimilar
        As for `mdml`.
    regularizer : Regularizer, optional
        R. The paper has none.
    spread : float, default=1
        The constraint's right side. With no regulariser it only scales M.
    prior : array-like of shape (d, d), optional
        A metric for the regulariser to pull towards. See `Problem`.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X, near, far = labeled_pairs(X, similar, dissimilar)
    spread = check_number(spread, "spread", minimum=0, strict=True)
    # A pair of equal rows adds nothing to the sum, and the root has no slope there.
    far = _separable(X, far)
    pull = Term(near, Linear())
    total_root = np.sqrt(squared_distances(to_host(X), far.pairs)).sum()
    pulled = Problem(X, [pull], regularizer=regularizer, prior=prior, constraints=constraints)
    weight = 2 * _multiplier_bound(pulled, (spread / total_root) ** 2) or 1.0
    push = Term(far, MeanRootShortfall(), weight=weight / len(far), scale=(len(far) / spread) ** 2)
    return Problem(X, [pull, push], regularizer=regularizer, prior=prior, constraints=constraints)


def online_reg(
    X: Any,
    similar: ArrayLike,
    dissimilar: ArrayLike,
    *,
    C: float = 1.0,
    margin: float = 1.0,
    constraints: Sequence[Constraint] = (),
) -> Problem:
    """Declare regularised distance metric learning (Jin, Wang and Zhou, 2009), in our reading.

    With y = 1 for a similar pair and -1 for a dissimilar one, at squared distance d, minimise
    over positive semidefinite M::

        ||M||_F^2 / 2  +  C mean over all pairs of max(margin - y (1 - d), 0)

    Parameters
    ----------
    X, similar, dissimilar
        As for `mdml`.
    C : float, default=1
        The weight of the loss.
    margin : float, default=1
        The margin of the hinge.
    constraints : sequence of Constraint, optional
        Objects from `convexdml.constraints`.

    Returns
    -------
    Problem
    """
    X, near, far = labeled_pairs(X, similar, dissimilar)
    weight = check_number(C, "C", minimum=0, strict=True) / (len(near) + len(far))
    margin = check_number(margin, "margin", minimum=0)
    # At margin 1 a similar pair's hinge is its distance, which is cheaper as a linear term.
    pull = Term(near, Linear() if margin == 1 else Hinge(), weight=weight, offset=margin - 1)
    push = Term(far, Hinge(), weight=weight, scale=-1.0, offset=margin + 1)
    return Problem(X, [pull, push], regularizer=Frobenius(0.5), constraints=constraints)


def _multiplier_bound(pulled: Problem, least: float) -> float:
    """Bound the multiplier of MMC's constraint, which ``least * I`` meets exactly.

    The optimum is convex in the constraint's right side, so raising that by a share raises it by
    at least the multiplier times that share. Any point that meets the raised one bounds the rise.
    """
    order = pulled.X.shape[1]
    spectral = SpectralSet.of(pulled.constraints)
    usual = max(4 * least, 2 * regularizer_of(pulled).rest_value)
    is_structured = any(isinstance(each, Structure) for each in pulled.constraints)
    largest = min(spectral.upper, spectral.trace / order)
    for multiple in np.clip(
        usual * 2.0 ** np.array([0, *_OTHER_EXPONENTS]), spectral.lower, largest
    ):
        witness = Metric(np.zeros((order, 0)), [], multiple)
        value = pulled.value(
            Metric.from_diagonal(np.full(order, multiple)) if is_structured else witness
        )
        if multiple > least and value < np.inf:
            return float((value - pulled.floor) / min(np.sqrt(multiple / least) - 1, 1.0))
    raise ValueError(
        "MMC's own constraint is declared as an exact penalty, whose weight comes from a multiple "
        "of the identity that meets it and all others. None does, though another matrix may. "
        "Loosen them, or lower spread, which only objectives.mmc takes."
    )


def _of_distinct_rows(X: Data, distances: Distances) -> Indices:
    return distances.pairs[squared_distances(to_host(X), distances.pairs) > 0]


def _separable(X: Data, dissimilar: Distances) -> Distances:
    pairs = _of_distinct_rows(X, dissimilar)
    if len(pairs) == 0:
        raise ValueError("Every dissimilar pair is of two equal rows.")
    return Distances(pairs)
