"""A few steps with no certificate, for a fold that only has to rank candidates."""

import math

from convexdml._base.backend import cast
from convexdml._base.linalg import Spectrum
from convexdml._metric import Metric
from convexdml._program.dual import Dual
from convexdml._program.placement import Placement
from convexdml.solvers._driver.incumbent import Incumbent
from convexdml.solvers._driver.steps import Candidate, Feedback


class Unchecked(Incumbent):
    """Keeps the latest candidate and bounds nothing, so the gap is infinite and never "optimal".

    It is for smooth programs, on which every step lowers the objective.
    """

    def __init__(self, placement: Placement, solver_floats: float) -> None:
        placement.require_memory(solver_floats)
        # Only a bound needs the null directions of tall rows taken out.
        is_wide = placement.sizes.order < placement.n_features
        super().__init__(placement, placement.reduction(reduce=is_wide))
        self.latest: Spectrum | None = None

    @property
    def objective(self) -> float:
        return math.inf

    declared_objective = objective

    @property
    def term_values(self) -> list[float]:
        return []

    @property
    def metric(self) -> Metric:
        program, latest = self.reduction.program, self.latest
        if latest is None:
            return self.primal.metric
        # Steps only approach M = 0, and a search has to know where a weight is too large.
        is_zero_better = not program.regularizer.rest_value and not (
            program.value(latest) < self.placement.loss_at_zero + program.floor
        )
        return self.primal.metric if is_zero_better else self.reduction.lift(latest)

    def warm_start(self, metric: Metric, dual: Dual | None) -> Candidate:
        self.latest = self.reduction.restrict(metric)
        return Candidate(self.latest, None)

    def offer(self, candidate: Candidate) -> Feedback:
        self.latest = Spectrum(*(cast(part, "float64") for part in candidate.spectrum))
        return Feedback(candidate, math.inf, math.inf, 0.0)

    def settle(self) -> None:
        pass
