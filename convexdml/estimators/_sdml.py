"""SDML, which learns a matrix with few entries off its diagonal."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from convexdml import objectives
from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.memory import require_memory
from convexdml._base.stored import loaded
from convexdml._base.validation import check_choice, check_number
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._terms.term import Term
from convexdml.comparisons import Distances
from convexdml.estimators._base import parameters
from convexdml.estimators._derived import DerivedProblem, DerivingEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._pairwise import ConvexPairEstimator
from convexdml.estimators._prior import scaled_prior, shrunk_inverse_covariance
from convexdml.estimators._scaling import scaled_rows
from convexdml.losses import Linear
from convexdml.objectives._sdml import LinearPart
from convexdml.regularizers import LogDet, OffDiagonalL1, Regularizer


@shared_docs
@parameters
class SDML(DerivingEstimator, ConvexPairEstimator):
    """Sparse high-dimensional metric learning: few interactions between the features.

    It solves `objectives.sdml` on pairs drawn from the labels. M is held as a (d, d) array.

    Parameters
    ----------
    balance_ratio : float, default=0.99
        The pairs' weight, as a share of that from which on the objective may have no minimum.
    balance : float, optional
        The pairs' weight itself, in the scaled units. It overrides `balance_ratio`.
    sparsity : float, default=1e-3
        The weight of the entries off the diagonal, as a share of the mean diagonal entry of the
        prior's inverse.
    prior : {"auto", "identity", "covariance"} or array-like of shape (d, d), default="auto"
        As for `ITML`. "auto" is the inverse of the covariance with a ridge, which always exists.
    """

    balance_ratio: float = 0.99
    balance: float | None = None
    sparsity: float = 1e-3
    prior: Any = "auto"

    def _make_regularizer(self) -> Regularizer:
        return LogDet(1.0) + OffDiagonalL1(1.0)

    def _check_memory(self, X: Data, n_comparisons: int) -> None:
        order = X.shape[1]
        require_memory(16 * order**2, f"SDML on {order:,} features", "Use fewer features.")
        super()._check_memory(X, n_comparisons)

    def _fit_pairs(
        self, X: Data, similar: Indices, dissimilar: Indices, rng: np.random.Generator
    ) -> None:
        rows, scales = scaled_rows(X, self.scale, dissimilar, 1.0)
        rows, near, far = loaded(rows), Distances(similar), Distances(dissimilar)
        prior = self._prior(rows, scales)
        parts = LinearPart.of(rows, near, far, prior)
        unit = float(np.mean(np.diag(parts.inverse_prior)))
        sparsity = OffDiagonalL1(unit * check_number(self.sparsity, "sparsity", minimum=0))
        source = Problem(rows, [Term(near, Linear()), Term(far, Linear())], regularizer=sparsity)
        self._solve(DerivedProblem.of(source, AsSDML(self._balance(parts), prior)), scales, rng)

    def _prior(self, rows: Data, scales: Floats) -> Floats | None:
        if isinstance(self.prior, str):
            check_choice(self.prior, "prior", ("auto", "identity", "covariance"))
            if self.prior == "auto":
                return shrunk_inverse_covariance(rows)
        return scaled_prior(self.prior, rows, scales)

    def _balance(self, parts: LinearPart) -> float:
        if self.balance is not None:
            return check_number(self.balance, "balance", minimum=0)
        ratio = check_number(self.balance_ratio, "balance_ratio", minimum=0)
        if ratio >= 1:
            raise ValueError(f"balance_ratio must be below 1, but is {ratio:g}.")
        if (limit := parts.balance_limit) < math.inf:
            return ratio * limit
        # No weight is too large, so the pairs get about the weight of the prior.
        size = np.linalg.norm(parts.contrast)
        return ratio * float(np.linalg.norm(parts.inverse_prior) / size) if size else 0.0


@dataclass(frozen=True, eq=False)
class AsSDML:
    """Reads two terms as the similar and the dissimilar pairs, and the weight as the sparsity."""

    balance: float
    prior: Floats | None

    def apply(self, source: Problem) -> Problem:
        similar, dissimilar = (cast(Distances, term.comparisons).pairs for term in source.terms)
        return objectives.sdml(
            source.X,
            similar,
            dissimilar,
            balance=self.balance,
            sparsity=cast(Regularizer, source.regularizer).weight,
            prior=self.prior,
            constraints=source.constraints,
        )

    def invert(self, answer: Metric) -> Metric:
        return answer
