"""What the driver needs to know about the best points of a run."""

import math
from abc import ABC, abstractmethod

from convexdml._metric import Metric
from convexdml._program.dual import Dual
from convexdml._program.infeasibility import Conflict
from convexdml._program.placement import Placement
from convexdml.solvers._driver.steps import Candidate, Feedback, Iteration, Start, Steps


class Scorer(ABC):
    """Scores candidates in float64 and keeps the best of each side, so bounds only tighten."""

    placement: Placement
    # Set once the constraints are proved to contradict each other.
    conflict: Conflict | None = None

    @property
    @abstractmethod
    def objective(self) -> float:
        """The value of the best primal point."""

    @property
    @abstractmethod
    def lower_bound(self) -> float:
        """The best bound that is proven."""

    @property
    @abstractmethod
    def metric(self) -> Metric:
        """The best primal point, on the declared features."""

    @property
    def declared_objective(self) -> float:
        """The objective, taken from `metric` on the declared rows."""
        return self.objective

    @property
    def term_values(self) -> list[float]:
        """The value of each term at `metric`. By default there is one term."""
        return [self.declared_objective - self.placement.penalty(self.metric)]

    @property
    def declared_bound(self) -> float:
        """The lower bound, less the rounding that the two values of the objective reveal.

        The bound comes from the solver's coordinates, and errs as the objective there does. A
        bound that is still above the objective is taken to be as far below it.
        """
        objective, bound = self.declared_objective, self.lower_bound
        if not math.isfinite(objective):
            return bound
        bound -= max(self.objective - objective, 0.0) if self.objective < math.inf else 0.0
        return min(max(objective - abs(objective - bound), self.placement.problem.floor), objective)

    @property
    def gap(self) -> float:
        return self.placement.gap(self.objective, self.lower_bound)

    @property
    def declared_gap(self) -> float:
        return self.placement.gap(self.declared_objective, self.declared_bound)

    @property
    def can_certify(self) -> bool:
        """Whether multipliers can prove more than the floor."""
        return True

    @abstractmethod
    def steps(self, solver_steps: Iteration, start: Start) -> Steps:
        """Start the iteration whose candidates this scores."""

    @abstractmethod
    def warm_start(self, metric: Metric, dual: Dual | None) -> Candidate:
        """Score an earlier answer, and return it as the solver sees it. It may have no slopes."""

    def adopt_bound(self, metric: Metric, dual: Dual) -> None:
        """Take the lower bound of another solver's answer, and not its point."""
        raise NotImplementedError

    @abstractmethod
    def offer(self, candidate: Candidate) -> Feedback:
        """Keep either side of the candidate if it improves on what is known."""

    @abstractmethod
    def settle(self) -> None:
        """Finish any deferred work on the bound, before it is reported."""

    @abstractmethod
    def dual(self) -> Dual:
        """Return the multipliers that prove the lower bound."""

    @abstractmethod
    def largest_useful_weight(self) -> float:
        """Return the regulariser's weight from which on M = 0 is optimal."""
