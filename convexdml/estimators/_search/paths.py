"""One candidate's problem on one fold, solved roughly at one weight after another."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Data
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml._program.metric import Metric
from convexdml.estimators._kernel import Kernel
from convexdml.estimators._mapping import Mapping
from convexdml.estimators._scaling import total_variance
from convexdml.estimators._search.candidates import declare_triplets
from convexdml.estimators._search.scoring import Labels, Part
from convexdml.estimators._search.softmax import elastic_net, ridge_metric, softmax_terms
from convexdml.regularizers import CVND
from convexdml.solvers._solve import solve_silently

_ROUGH_TOL = 3e-2
_ROUGH_MAX_ITER = 300
# The gap of a softmax lags far behind its objective, so its rough solves count steps.
_ROUGH_SOFTMAX_STEPS = 10
_LANDMARKS_OF_A_FOLD = 400


class Candidate(NamedTuple):
    """A metric to try. "euclidean" learns nothing and has no weight. A kernel has a `gamma`."""

    objective: str
    scale: str | None
    weight: float | None
    gamma: float | None = None


@dataclass(frozen=True)
class Declarer:
    """Declares a candidate the same way in a fold and in the last fit."""

    balanced: bool
    device: Any
    seed: int

    def declare(self, rows: Data, labels: Labels, objective: str) -> tuple[Problem, float]:
        """Return the problem, to be given a weight, and the factor that its rows were given."""
        rng = np.random.default_rng(self.seed)
        if objective != "softmax":
            return declare_triplets(rows, labels.relation, objective, self.balanced, rng)
        factor = (total_variance(rows) or 1.0) ** -0.5
        return Problem(rows * factor, softmax_terms(labels, self.balanced, rng)), factor


def with_weight(problem: Problem, candidate: Candidate) -> Problem:
    """Return the problem with the candidate's regulariser."""
    assert candidate.weight is not None
    make = elastic_net if candidate.objective == "softmax" else CVND
    return replace(problem, regularizer=make(candidate.weight))


@dataclass
class Path:
    """What the weights of one candidate share on one fold. `family` has no weight."""

    part: Part
    family: Candidate
    declarer: Declarer
    n_components: int | None
    answers: dict[float, Result] = field(default_factory=dict)

    def mapped_by_ridge(self) -> tuple[Data, Data]:
        """Return the training rows and the queries under the start of a kernel's path."""
        return self._mapped(self._ridge, self._rows[0], 1.0)

    def mapped(self, weight: float, max_time: float | None) -> tuple[Data, Data]:
        """Solve from the answer of the nearest weight, and map the training rows and queries."""
        (problem, factor), is_softmax = self._problem, self.family.objective == "softmax"
        start: Result | Metric | None = None if self.family.gamma is None else self._ridge
        if self.answers:
            start = self.answers[min(self.answers, key=lambda known: abs(np.log(known / weight)))]
        self.answers[weight], _ = solve_silently(
            with_weight(problem, self.family._replace(weight=weight)),
            tol=_ROUGH_TOL,
            max_iter=_ROUGH_SOFTMAX_STEPS * (1 + (start is None))
            if is_softmax
            else _ROUGH_MAX_ITER,
            max_time=max_time,
            device=self.declarer.device,
            warm_start=start,
        )
        return self._mapped(self.answers[weight].metric, problem.X, factor)

    @cached_property
    def _rows(self) -> tuple[Data, Data]:
        if self.family.gamma is None:
            return self.part.narrowed(self.family.scale)
        train, queries = self.part.scaled(self.family.scale)
        kernel = Kernel.fit(train, self.family.gamma, _LANDMARKS_OF_A_FOLD, self.declarer.seed)
        return kernel.coordinates(train), kernel.coordinates(queries)

    @cached_property
    def _ridge(self) -> Metric:
        return ridge_metric(self._rows[0], self.part.train_labels)

    @cached_property
    def _problem(self) -> tuple[Problem, float]:
        return self.declarer.declare(self._rows[0], self.part.train_labels, self.family.objective)

    def _mapped(self, metric: Metric, rows: Data, factor: float) -> tuple[Data, Data]:
        (train, queries), width = self._rows, rows.shape[1]
        mapping = Mapping.of(np.full(width, factor), metric)
        if self.n_components is not None:
            mapping = mapping.truncate(rows, min(self.n_components, width), center=True)
        return mapping.transform(train), mapping.transform(queries)
