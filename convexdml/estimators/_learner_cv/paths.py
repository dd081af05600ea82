"""One candidate's problem on one fold, solved roughly at one weight after another."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from convexdml._base.backend import Data, Indices
from convexdml._base.deadline import Deadline
from convexdml._base.linalg import qr
from convexdml._base.span import Basis
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml.estimators._kernel import Kernel, KernelMapping
from convexdml.estimators._learner_cv import triplets
from convexdml.estimators._learner_cv.gradient import (
    declare_near_prior,
    fitted_kernel,
    gradient_root,
)
from convexdml.estimators._learner_cv.held_out import HeldOut, Labels
from convexdml.estimators._learner_cv.softmax import elastic_net, ridge_metric, softmax_terms
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._scaling import euclidean_mapping, total_variance
from convexdml.regularizers import CVND
from convexdml.selection._row_folds import thin
from convexdml.selection._search import Path, Score
from convexdml.solvers._solve import solve_silently

_ROUGH_TOL = 3e-2
_ROUGH_MAX_ITER = 300
# The gap of a softmax lags far behind its objective, so its rough solves count steps.
_ROUGH_SOFTMAX_STEPS = 10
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
    """Declares a candidate the same way in a fold and in the last fit."""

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
        return declare_near_prior(rows, labels, self.balanced, root), factor

    def kernel(self, rows: Data, labels: Labels, candidate: Candidate) -> Kernel:
        """Return the coordinates on which a candidate with a `gamma` learns."""
        assert candidate.gamma is not None
        count = _LANDMARKS if self.is_last else _LANDMARKS_OF_A_FOLD
        if candidate.objective == "softmax":
            return Kernel.fit(rows, candidate.gamma, count, self.seed)
        landmarks = self._landmarks(labels, count)
        return fitted_kernel(rows, labels, candidate.gamma, self._of_prior(labels), landmarks)

    def _of_prior(self, labels: Labels) -> Indices:
        return self._landmarks(
            labels, _LANDMARKS_OF_A_PRIOR if self.is_last else _LANDMARKS_OF_A_FOLD
        )

    def _landmarks(self, labels: Labels, count: int) -> Indices:
        rows, rng = np.arange(len(labels.relation)), np.random.default_rng(self.seed)
        return thin(rows, labels.relation, count, False, rng)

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


def with_weight(problem: Problem, candidate: Candidate) -> Problem:
    """Return the problem with the candidate's regulariser."""
    assert candidate.weight is not None
    make = elastic_net if candidate.objective == "softmax" else CVND
    return replace(problem, regularizer=make(candidate.weight))


class _Space(NamedTuple):
    """A fold's rows in the coordinates that are learned on: of a `basis`, of a `kernel`, or own."""

    train: Data
    queries: Data
    basis: Basis | None
    kernel: Kernel | None


@dataclass
class _Family:
    """What the weights of one candidate share on one fold. `family` has no weight."""

    part: HeldOut
    family: Candidate
    declarer: Declarer
    n_components: int | None
    path: Path
    _mappings: dict[float, Mapping] = field(default_factory=dict)

    def mapped_by_ridge(self) -> tuple[Data, Data]:
        """Return the training rows and the queries under the start of a kernel's path."""
        return self._mapped(self._cut(self._ridge, self._space.train, 1.0))

    def mapped(self, weight: float) -> tuple[Data, Data]:
        """Solve from the answer of the nearest weight, and map the training rows and queries."""
        (problem, factor), is_softmax = self._problem, self.family.objective == "softmax"
        start = self._ridge if is_softmax and self.family.gamma else None
        n_softmax_steps = _ROUGH_SOFTMAX_STEPS * (1 if start or self.path.answers else 2)
        metric = self.path.solve(
            with_weight(problem, self.family._replace(weight=weight)),
            weight,
            start,
            # With no tolerance, a softmax does not pause to refit its model before the last steps.
            tol=0.0 if is_softmax else _ROUGH_TOL,
            max_iter=n_softmax_steps if is_softmax else _ROUGH_MAX_ITER,
            certify=not is_softmax,
        )
        self._mappings[weight] = self._cut(metric, problem.X, factor)
        return self._mapped(self._mappings[weight])

    def mapping(self, weight: float) -> Mapping:
        """Return a weight's answer as a map of the fold's own columns, up to a common factor."""
        inner, scales = self._mappings[weight], self.part.scales(self.family.scale)
        metric, (_, _, basis, kernel) = inner.metric, self._space
        if kernel is not None:
            return KernelMapping(scales, metric, inner.width, kernel)
        if basis is not None:
            metric = Metric(basis.combine(metric.basis), metric.eigenvalues, metric.rest_value)
        return Mapping.of(scales, metric)

    @cached_property
    def _space(self) -> _Space:
        if self.family.gamma is None:
            return _Space(*self.part.narrowed(self.family.scale), None)
        train, queries = self.part.scaled(self.family.scale)
        kernel = self.declarer.kernel(train, self.part.train_labels, self.family)
        return _Space(kernel.coordinates(train), kernel.coordinates(queries), None, kernel)

    @cached_property
    def _ridge(self) -> Metric:
        return ridge_metric(self._space.train, self.part.train_labels)

    @cached_property
    def _problem(self) -> tuple[Problem, float]:
        labels = self.part.train_labels
        return self.declarer.declare(self._space.train, labels, self.family)

    def _cut(self, metric: Metric, rows: Data, factor: float) -> Mapping:
        mapping = Mapping.of(np.full(rows.shape[1], factor), metric)
        if self.n_components is None:
            return mapping
        return mapping.truncate(rows, min(self.n_components, rows.shape[1]), center=True)

    def _mapped(self, mapping: Mapping) -> tuple[Data, Data]:
        return mapping.transform(self._space.train), mapping.transform(self._space.queries)


@dataclass
class Fold:
    """Learns each candidate from one fold's training rows, and scores it on the held-out ones."""

    part: HeldOut
    scoring: str
    declarer: Declarer
    n_components: int | None
    families: dict[Candidate, _Family] = field(default_factory=dict)

    def score(self, candidate: Candidate) -> Score:
        family, is_collapsed = self._family(candidate), False
        if candidate.is_plain:
            rows = self.part.scaled(candidate.scale)
            if self.n_components is not None:
                mapping = self.mapping(candidate)
                rows = mapping.transform(self.part.train), mapping.transform(self.part.queries)
        elif candidate.weight is None:
            rows = family.mapped_by_ridge()
        else:
            rows = family.mapped(candidate.weight)
            is_collapsed = family.path.answers[candidate.weight].metric.rank == 0
        score = self.part.score(*rows, self.scoring, self.declarer.balanced)
        return score._replace(is_collapsed=is_collapsed)

    def mapping(self, candidate: Candidate) -> Mapping:
        """Return a scored candidate's metric, as a map of the fold's own columns."""
        if candidate.weight is not None:
            return self._family(candidate).mapping(candidate.weight)
        scales = self.part.scales(candidate.scale)
        return euclidean_mapping(self.part.train, scales, self.n_components)

    def _family(self, candidate: Candidate) -> _Family:
        key, path = (
            candidate._replace(weight=None),
            Path(self.declarer.device, self.declarer.deadline),
        )
        return self.families.setdefault(
            key, _Family(self.part, key, self.declarer, self.n_components, path)
        )
