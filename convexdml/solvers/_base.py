"""What a solver provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from convexdml._base.backend import Indices
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._program.dual import Dual
from convexdml._program.placement import Placement, regularizer_of
from convexdml._program.reduction import Reduction
from convexdml._program.unlisted import UnlistedPlacement
from convexdml.constraints import EigenvalueBounds, TraceBound
from convexdml.solvers._driver.incumbent import Incumbent
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.steps import Start, Steps
from convexdml.solvers._driver.working_set import WorkingSet

_FIRST_IMPOSTORS = 10


@dataclass(frozen=True)
class Solver(ABC):
    """The options of one method. It proposes iterates; `solve` scores them and decides to stop.

    The set of solvers is closed: apart from `name` and `refusal`, the members of this class are
    internal, and may change in any version.

    Attributes
    ----------
    name : str
        What `solve` knows the method by.
    """

    name: ClassVar[str]
    default_max_iter: ClassVar[int] = 100_000
    runs_on_gpu: ClassVar[bool] = True
    needs_prox: ClassVar[bool] = True
    # Without this, it takes a spectral regulariser and bounds on the spectrum, through one prox.
    takes_all_constraints: ClassVar[bool] = False

    def refusal(self, problem: Problem) -> str | None:
        """Return why this solver cannot take `problem`, or None if it can."""
        if self.needs_prox and any(term.loss.is_smooth for term in problem.terms):
            return (
                "it needs a proximal step of each loss, and a softmax or a SmoothLoss offers only "
                "a gradient; use factored"
            )
        if self.takes_all_constraints:
            return None
        is_spectral = regularizer_of(problem).is_spectral and problem.prior is None
        for constraint in problem.constraints:
            if not (is_spectral and isinstance(constraint, TraceBound | EigenvalueBounds)):
                return (
                    f"its proximal step cannot include {constraint}. It takes TraceBound and "
                    "EigenvalueBounds, with a spectral regulariser and no prior; use factored"
                )
        return None

    @abstractmethod
    def peak_floats(self, placement: Placement) -> float:
        """Return about how many doubles the iteration holds at its peak."""

    @abstractmethod
    def steps(self, program: Any, start: Start) -> Steps:
        """Yield the iterates on the scorer's program. A step that is due gets feedback."""

    def takes_parts(self, problem: Problem) -> bool:
        """Return whether the solver can work on shards or tiles, and not only on whole rows."""
        return False

    def scorer(
        self, placement: Placement, tol: float, metric: Metric | None, dual: Dual | None
    ) -> Scorer:
        """Return what judges this solver's candidates, for a run from `metric` and `dual`."""
        if isinstance(placement, UnlistedPlacement):
            positions = self._first_triplets(placement, metric, dual)
            return WorkingSet(placement, self._reduction(placement.listed(positions)), positions)
        return Incumbent(placement, self._reduction(placement))

    def _reduction(self, placement: Placement) -> Reduction:
        placement.require_memory(self.peak_floats(placement))
        return placement.reduction(reduce=self._reduces(placement))

    def _reduces(self, placement: Placement) -> bool:
        """Return whether to work inside the span of the data, where that is valid."""
        return True

    def _first_triplets(
        self, placement: UnlistedPlacement, metric: Metric | None, dual: Dual | None
    ) -> Indices:
        if metric is None or dual is None or not placement.fits(dual):
            return placement.impostors.nearest_positions(placement.rows, _FIRST_IMPOSTORS)
        return np.union1d(placement.support(dual), placement.scan(metric).near)
