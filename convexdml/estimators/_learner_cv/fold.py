"""Learning each candidate roughly from one fold, and scoring it there."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Data
from convexdml._base.span import Basis
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml.estimators._kernel import Kernel, KernelMapping
from convexdml.estimators._learner_cv.candidates import Candidate, Declarer, with_weight
from convexdml.estimators._learner_cv.held_out import HeldOut
from convexdml.estimators._learner_cv.softmax import ridge_metric
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._scaling import euclidean_mapping
from convexdml.selection._search import Path, Score

_ROUGH_TOL = 3e-2
_ROUGH_MAX_ITER = 300
# The gap of a softmax lags far behind its objective, so its rough solves count steps.
_ROUGH_SOFTMAX_STEPS = 10


class _Space(NamedTuple):
    """A fold's rows in the coordinates that are learned on: of a `basis`, of a `kernel`, or own."""

    train: Data
    queries: Data
    basis: Basis | None
    kernel: Kernel | None


@dataclass
class _Family:
    """What the weights of one candidate share on one fold. `candidate` has no weight."""

    part: HeldOut
    candidate: Candidate
    declarer: Declarer
    n_components: int | None
    path: Path
    _mappings: dict[float, Mapping] = field(default_factory=dict)

    def mapped_by_ridge(self) -> tuple[Data, Data]:
        """Return the training rows and the queries under the start of a kernel's path."""
        return self._mapped(self._cut(self._ridge, self._space.train, 1.0))

    def mapped(self, weight: float) -> tuple[Data, Data]:
        """Solve from the answer of the nearest weight, and map the training rows and queries."""
        (problem, factor), is_softmax = self._problem, self.candidate.objective == "softmax"
        start = self._ridge if is_softmax and self.candidate.gamma else None
        n_softmax_steps = _ROUGH_SOFTMAX_STEPS * (1 if start or self.path.answers else 2)
        metric = self.path.solve(
            with_weight(problem, self.candidate._replace(weight=weight)),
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
        inner, scales = self._mappings[weight], self.part.scales(self.candidate.scale)
        metric, (_, _, basis, kernel) = inner.metric, self._space
        if kernel is not None:
            return KernelMapping(scales, metric, inner.width, kernel)
        if basis is not None:
            metric = Metric(basis.combine(metric.basis), metric.eigenvalues, metric.rest_value)
        return Mapping.of(scales, metric)

    @cached_property
    def _space(self) -> _Space:
        if self.candidate.gamma is None:
            return _Space(*self.part.narrowed(self.candidate.scale), None)
        train, queries = self.part.scaled(self.candidate.scale)
        kernel = self.declarer.kernel(train, self.part.train_labels, self.candidate)
        return _Space(kernel.coordinates(train), kernel.coordinates(queries), None, kernel)

    @cached_property
    def _ridge(self) -> Metric:
        return ridge_metric(self._space.train, self.part.train_labels)

    @cached_property
    def _problem(self) -> tuple[Problem, float]:
        labels = self.part.train_labels
        return self.declarer.declare(self._space.train, labels, self.candidate)

    def _cut(self, metric: Metric, rows: Data, factor: float) -> Mapping:
        mapping = Mapping.of(np.full(rows.shape[1], factor), metric)
        if self.n_components is None:
            return mapping
        return mapping.truncate(rows, min(self.n_components, rows.shape[1]), center=True)

    def _mapped(self, mapping: Mapping) -> tuple[Data, Data]:
        return mapping.transform(self._space.train), mapping.transform(self._space.queries)


@dataclass
class Fold:
    """Learns each candidate from one fold's training rows, and scores it on the held-out ones.

    `has_kernel` tells whether kernels are among the candidates, which must all be scored alike.
    """

    part: HeldOut
    scoring: str
    declarer: Declarer
    n_components: int | None
    has_kernel: bool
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
        score = self.part.score(
            *rows, self.scoring, self.declarer.balanced, has_kernel=self.has_kernel
        )
        return score._replace(is_collapsed=is_collapsed)

    def mapping(self, candidate: Candidate) -> Mapping:
        """Return a scored candidate's metric, as a map of the fold's own columns."""
        if candidate.weight is not None:
            return self._family(candidate).mapping(candidate.weight)
        scales = self.part.scales(candidate.scale)
        return euclidean_mapping(self.part.train, scales, self.n_components)

    def _family(self, candidate: Candidate) -> _Family:
        key, declarer = candidate._replace(weight=None), self.declarer
        if key not in self.families:
            path = Path(declarer.device, declarer.deadline)
            self.families[key] = _Family(self.part, key, declarer, self.n_components, path)
        if candidate.gamma and candidate.weight:
            # The kernels that lost by their ridge fits hold large arrays, and are not asked again.
            kept = self.families.items()
            self.families = {k: each for k, each in kept if k == key or each.path.answers}
        return self.families[key]
