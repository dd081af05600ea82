"""The candidates of `MetricLearnerCV`, and the problems that they stand for."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from convexdml._base.backend import Data, Indices
from convexdml._base.deadline import Deadline
from convexdml._base.linalg import qr
from convexdml._base.span import Basis
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml.estimators._kernel import Kernel
from convexdml.estimators._learner_cv import triplets
from convexdml.estimators._learner_cv.gradient import (
    declare_near_prior,
    fitted_kernel,
    gradient_root,
)
from convexdml.estimators._learner_cv.held_out import Labels
from convexdml.estimators._learner_cv.softmax import elastic_net, ridge_metric, softmax_terms
from convexdml.estimators._scaling import total_variance
from convexdml.regularizers import CVND
from convexdml.selection._row_folds import thin
from convexdml.solvers._solve import solve_silently

_LANDMARKS_OF_A_FOLD, _LANDMARKS_OF_A_PRIOR, _LANDMARKS = 400, 700, 1000
_LEADING_COORDINATES, _STEPS_IN_SUBSPACE = 300, 20


class Candidate(NamedTuple):
    """A metric to try. "euclidean" learns nothing and has no weight. A kernel has a `gamma`."""

    objective: str
    scale: str | None
    weight: float | None
    gamma: float | None = None

    @property
    def is_plain(self) -> bool:
        return self.objective == "euclidean"


@dataclass(frozen=True)
class Declarer:
    """Declares a candidate in a fold and in the last fit, which has more landmarks."""

    balanced: bool
    device: Any
    seed: int
    deadline: Deadline
    is_last: bool = False

    def declare(self, rows: Data, labels: Labels, candidate: Candidate) -> tuple[Problem, float]:
        """Return the problem, to be given a weight, and the factor that its rows were given.

        The rows of a kernel's candidate are its coordinates.
        """
        rng, objective = np.random.default_rng(self.seed), candidate.objective
        if objective in triplets.OBJECTIVES:
            return triplets.declare(rows, labels.relation, objective, self.balanced, rng)
        # A kernel's coordinates have unit variance already, and must stay as it gives them.
        factor = 1.0 if candidate.gamma else (total_variance(rows) or 1.0) ** -0.5
        rows = rows * factor
        if objective == "softmax":
            return Problem(rows, softmax_terms(labels, self.balanced, rng)), factor
        root = None if candidate.gamma else gradient_root(rows, labels, self._of_prior(labels))
        return declare_near_prior(rows, labels, self.balanced, root, rng), factor

    def kernel(self, rows: Data, labels: Labels, candidate: Candidate) -> Kernel:
        """Return the coordinates on which a candidate with a `gamma` learns."""
        assert candidate.gamma is not None
        count = _LANDMARKS if self.is_last else _LANDMARKS_OF_A_FOLD
        if candidate.objective == "softmax":
            return Kernel.fit(rows, candidate.gamma, count, self.seed)
        landmarks = self._landmarks(labels, count)
        return fitted_kernel(rows, labels, candidate.gamma, self._of_prior(labels), landmarks)

    def kernel_start(self, problem: Problem, labels: Labels) -> Metric:
        """Return a start for the last fit on a kernel's coordinates.

        A decomposition of their whole order costs as much as dozens of steps. So the first steps
        are taken in a subspace: the leading coordinates, and the directions of the ridge fit.
        """
        ridge = ridge_metric(problem.X, labels)
        if 2 * (_LEADING_COORDINATES + ridge.rank) > ridge.n_features:
            return ridge
        # The coordinates are in ascending order of their variance.
        others, _ = qr(ridge.basis[:-_LEADING_COORDINATES])
        subspace = scipy.linalg.block_diag(others, np.eye(_LEADING_COORDINATES))
        rough = solve_silently(
            replace(problem, X=problem.X @ subspace),
            max_iter=_STEPS_IN_SUBSPACE,
            max_time=self.deadline.time_left,
            device=self.device,
            warm_start=Metric(Basis(subspace.T @ ridge.basis), ridge.eigenvalues),
            certify=False,
        ).result.metric
        return Metric(Basis(subspace @ rough.basis), rough.eigenvalues)

    def _of_prior(self, labels: Labels) -> Indices:
        return self._landmarks(
            labels, _LANDMARKS_OF_A_PRIOR if self.is_last else _LANDMARKS_OF_A_FOLD
        )

    def _landmarks(self, labels: Labels, count: int) -> Indices:
        rows, rng = np.arange(len(labels.relation)), np.random.default_rng(self.seed)
        return thin(rows, labels.relation, count, False, rng)


def with_weight(problem: Problem, candidate: Candidate) -> Problem:
    """Return the problem with the candidate's regulariser."""
    assert candidate.weight is not None
    make = elastic_net if candidate.objective == "softmax" else CVND
    return replace(problem, regularizer=make(candidate.weight))
