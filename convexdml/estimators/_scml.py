"""SCML, which weights fixed directions in place of learning a whole matrix."""

from typing import Any, cast

import numpy as np

from convexdml import objectives
from convexdml._base.backend import Data, Floats, Indices
from convexdml._base.deadline import OutOfTimeError
from convexdml._base.memory import require_memory
from convexdml._base.stored import loaded, select_rows
from convexdml._base.validation import check_count, check_number
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml._supervision.copies import rows_without_copies
from convexdml._supervision.relation import Relation
from convexdml.comparisons import Triplets
from convexdml.estimators._base import parameters
from convexdml.estimators._basis import OnBasis, scaled_basis
from convexdml.estimators._derived import DerivedProblem, DerivingEstimator
from convexdml.estimators._docs import shared_docs
from convexdml.estimators._labels import LabelEstimator
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._scaling import feature_scales, scaled_rows
from convexdml.estimators._targets import row_weights
from convexdml.regularizers import Trace

_MOST_TRIPLETS = 50_000


class BasisEstimator(DerivingEstimator):
    """Solves a problem on triplets in the weights of a basis."""

    basis: Any
    n_basis: int

    def _solve_on_basis(self, source: Problem, scales: Floats, rng: np.random.Generator) -> None:
        compared = (term.comparisons for term in source.terms)
        triplets = next(each.indices for each in compared if isinstance(each, Triplets))
        basis = scaled_basis(self.basis, self.n_basis, loaded(source.X), scales, triplets, rng)
        self.basis_ = basis
        self._solve(DerivedProblem.of(source, OnBasis(basis)), scales, rng)

    def _earlier_answer(self, scales: Floats) -> Result | None:
        earlier = super()._earlier_answer(scales)
        n_unknowns = len(getattr(self, "basis_", scales))
        return earlier if earlier and earlier.metric.n_features == n_unknowns else None


@shared_docs
@parameters
class SCML(BasisEstimator, LabelEstimator):
    """Sparse compositional metric learning: a few of many fixed directions, for k-NN.

    It solves `objectives.scml` on at most 50,000 triplets of a row, a near row of its class and a
    near row of another. For triplets of your own, `TripletClassifier` takes a `basis`. The
    default `tol` is 1e-3.

    Parameters
    ----------
    beta : float, default=1e-3
        The weight of the trace, beside the mean loss. A larger one keeps fewer directions.
    basis : "local" or array-like of shape (K, d), default="local"
        The directions, in the input's units. "local" takes them from discriminant analyses of the
        triplets around random rows.
    n_basis : int, default=400
        How many directions "local" makes.
    n_neighbors, n_impostors : int, default=3 and 10
        How many of each row's nearest rows of its class, and of other classes, are in triplets.

    Attributes
    ----------
    basis_ : ndarray of shape (K, d)
        The unit directions, in the scaled units. ``result_.metric.diagonal()`` has their weights.
    """

    beta: float = 1e-3
    basis: Any = "local"
    n_basis: int = 400
    n_neighbors: int = 3
    n_impostors: int = 10
    tol: float = 1e-3

    def _check_memory(self, X: Data, n_comparisons: int) -> None:
        size = check_count(self.n_basis, "n_basis") if isinstance(self.basis, str) else 1
        copies = 3 * X.size if isinstance(X, np.ndarray) else 0
        n_floats = copies + 4 * size * sum(X.shape) + 16 * n_comparisons
        require_memory(n_floats, "SCML", "Lower n_basis, or use fewer rows or features.")

    def _fit_labels(self, X: Data, y: Any, rng: np.random.Generator) -> None:
        regularizer = Trace(check_number(self.beta, "beta", minimum=0))
        self._check_memory(X, min(X.shape[0], _MOST_TRIPLETS))
        distinct = rows_without_copies(X, Relation.from_labels(y).groups)
        if len(distinct) < len(y):
            X, y = select_rows(X, distinct), y[distinct]
        try:
            triplets = self._triplets(X, y, rng)
        except OutOfTimeError:
            # The weights of the last basis are no metric on the features.
            self.result_ = None
            self.__dict__.pop("basis_", None)
            self._give_up(X)
            return
        rows, scales = scaled_rows(X, self.scale, triplets[:, [0, 2]], 0.0)
        shares = row_weights(y, self.class_weight)
        if shares is not None:
            shares = shares[triplets[:, 0]] / shares[triplets[:, 0]].sum()
        source = objectives.triplet_hinge(rows, triplets, weights=shares, regularizer=regularizer)
        self._solve_on_basis(source, scales, rng)

    def _triplets(self, X: Data, y: Any, rng: np.random.Generator) -> Indices:
        rows = scale_features(X, feature_scales(X, self.scale))
        n_impostors = check_count(self.n_impostors, "n_impostors")
        push = objectives.lmnn(rows, y, n_neighbors=self.n_neighbors, n_impostors=n_impostors)
        triplets = cast(Triplets, push.terms[-1].comparisons).indices
        return triplets[np.sort(rng.permutation(len(triplets))[:_MOST_TRIPLETS])]

    def _advice(self, factor: float) -> str:
        return (
            f"beta={self.beta:g} is too large. The largest useful beta is {factor * self.beta:.4g}."
        )
