"""What a solver provides."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from convexdml._base.backend import Array, Indices
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._program.dual import Dual
from convexdml._program.placement import Placement, regularizer_of
from convexdml._program.reduction import Reduction
from convexdml._program.sizes import Sizes
from convexdml._program.unlisted import UnlistedPlacement
from convexdml.constraints import EigenvalueBounds, TraceBound
from convexdml.solvers._driver.incumbent import Incumbent
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.steps import Start, Steps
from convexdml.solvers._driver.working_set import WorkingSet
from convexdml.solvers._oracle import Oracle, steps_of

_FIRST_IMPOSTORS = 10


@dataclass(frozen=True)
class Solver:
    """The options of one method. It proposes points; `solve` scores them and decides to stop.

    To add a method, subclass this and write `iterate`. `solve` then takes the lower bound from
    the default solver, so that the gap shows how far the method's own points are from the optimum.
    Such a method takes any terms and regulariser, and `TraceBound` and `EigenvalueBounds`.

    Attributes
    ----------
    name : str
        What results and tables know the method by. The default is the name of the class.
    default_max_iter : int
        The most iterations, unless `solve` is given a limit.
    """

    name: ClassVar[str] = "Solver"
    default_max_iter: ClassVar[int] = 10_000
    runs_on_gpu: ClassVar[bool] = True
    # What the method needs of a problem, and what it gives. These are internal.
    needs_prox: ClassVar[bool] = False
    takes_all_constraints: ClassVar[bool] = False
    finds_multipliers: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if cls.name == Solver.name or not (cls.finds_multipliers or "name" in vars(cls)):
            cls.name = cls.__name__

    def iterate(self, oracle: Oracle) -> Iterator[Array]:
        """Yield a (d, d) matrix after each iteration, for as long as there is more to gain.

        Parameters
        ----------
        oracle : Oracle
            The objective's value, gradient and proximal step, and the start.
        """
        raise NotImplementedError(f"{type(self).__name__} must define iterate(self, oracle).")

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

    def peak_floats(self, sizes: Sizes) -> float:
        """Return about how many doubles the iteration holds at its peak."""
        return 12 * sizes.n_features**2 + sizes.n_rows * sizes.n_features

    def steps(self, program: Any, start: Start) -> Steps:
        """Yield the iterates on the scorer's program. A step that is due gets feedback."""
        oracle = Oracle(program, start)
        return steps_of(self.iterate(oracle), oracle)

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
        placement.require_memory(self.peak_floats(placement.sizes))
        return placement.reduction(reduce=self._reduces(placement))

    def _reduces(self, placement: Placement) -> bool:
        """Return whether to work inside the span of the data, where that is valid."""
        return self.finds_multipliers

    def _first_triplets(
        self, placement: UnlistedPlacement, metric: Metric | None, dual: Dual | None
    ) -> Indices:
        if metric is None or dual is None or not placement.fits(dual):
            return placement.impostors.nearest_positions(placement.rows, _FIRST_IMPOSTORS)
        return np.union1d(placement.support(dual), placement.scan(metric).near)
