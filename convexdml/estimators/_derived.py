"""Problems that are solved on other rows than the training rows.

A model file finds a problem's rows again in the training data. So such a problem keeps its
source, which is on the training rows, and the step that leads from there to it.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

from convexdml._base.backend import Data, Floats
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml.estimators._convex import ConvexEstimator


class Derivation(Protocol):
    """A step from a problem on the training rows to the one that is solved."""

    def apply(self, source: Problem) -> Problem:
        """Return the problem to solve."""

    def invert(self, answer: Metric) -> Metric:
        """Return the metric on the source's features."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DerivedProblem(Problem):
    """``derivation.apply(source)``."""

    source: Problem
    derivation: Derivation

    @classmethod
    def of(cls, source: Problem, derivation: Derivation) -> "DerivedProblem":
        problem = derivation.apply(source)
        parts: dict[str, Any] = {each.name: getattr(problem, each.name) for each in fields(Problem)}
        return cls(**parts, source=source, derivation=derivation)


class DerivingEstimator(ConvexEstimator):
    """Constrains and maps the source of a `DerivedProblem`, and certifies the problem itself."""

    def _constrained(self, problem: Problem, scales: Floats) -> tuple[Problem, Floats]:
        if not isinstance(problem, DerivedProblem):
            return super()._constrained(problem, scales)
        source, scales = super()._constrained(problem.source, scales)
        return DerivedProblem.of(source, problem.derivation), scales

    def _store(self, rows: Data, scales: Floats, problem: Problem | None, result: Result) -> None:
        if not isinstance(problem, DerivedProblem):
            super()._store(rows, scales, problem, result)
            return
        metric = problem.derivation.invert(result.metric)
        super()._store(problem.source.X, scales, None, replace(result, metric=metric))
        self.problem_, self.result_ = problem, result
