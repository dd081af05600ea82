"""The one loop: gap checks, budgets, progress, interruption and the status."""

import bisect
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from convexdml._base import cuda
from convexdml._problem.result import Record, Result, Status
from convexdml.solvers._driver.checkpoint import Checkpoint
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.steps import DivergenceError, Step, Steps

# A run has stalled if its gap has not shrunk by a hundredth in its second half, and that half
# holds this many checks. Slow methods are thus given time in proportion to their age.
_PATIENCE = 25
_PROGRESS = 0.99

_MESSAGES: dict[Status, str] = {
    "optimal": "The duality gap is {gap:.1e}, within the tolerance of {tol:g}.",
    "infeasible": "No matrix meets the constraints. These are in conflict: {cause}.",
    "max_iter": "Stopped after {n_iter} iterations with a gap of {gap:.1e}, above {tol:g}. "
    "Raise max_iter, or go on from here with warm_start.",
    "max_time": "Ran out of time with a gap of {gap:.1e}, above {tol:g}. "
    "Raise max_time, or go on from here with warm_start.",
    "stalled": "The gap stopped shrinking at {gap:.1e}, above {tol:g}. "
    "Standardise the features, or raise the regulariser's weight or tol.",
    "diverged": "The solver broke down ({cause}). The best point before that has a gap of "
    "{gap:.1e}. Standardise the features, or go back to the solver's default options.",
    "interrupted": "Interrupted with a gap of {gap:.1e}. Go on from here with warm_start.",
}
_ONLY_ABSOLUTE = (
    " Only an absolute bound was reached: no point is better by more than {:.1e}. That is little "
    "beside the loss at M = 0, but not beside the objective."
)
_NOT_YET_FEASIBLE = (
    " No point met the constraints, and no proof was found that none does. The metric is the one "
    "that came nearest."
)
_NO_CERTIFICATE = (
    " With no regulariser, this problem has no lower bound but its floor, because some "
    "direction of the data is pushed on and never pulled. Any positive weight gives one."
)


@dataclass
class Driver:
    """Runs one solver on one problem."""

    solver_name: str
    tol: float
    max_iter: int
    max_time: float | None
    callback: Callable[[Record], bool | None] | None
    progress: bool
    started: float = field(default_factory=time.perf_counter)
    history: list[Record] = field(default_factory=list)
    n_iter: int = 0
    details: Callable[[], dict[str, Any]] = dict
    checkpoint: Checkpoint | None = None
    saw_ctrl_c: bool = False

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def time_left(self) -> float | None:
        return None if self.max_time is None else self.max_time - self.seconds

    def restart_clock(self) -> None:
        """Count the history's seconds from now, within what is left of the time."""
        self.max_time, self.started = self.time_left, time.perf_counter()

    def run(self, incumbent: Scorer, steps: Steps) -> Result:
        """Take steps until the gap is closed or there is a reason to stop."""
        bar = tqdm(desc=self.solver_name, disable=not self.progress)
        cause = ""
        try:
            with bar, closing(steps), cuda.linalg_errors():
                reason = self._loop(incumbent, steps, bar)
        except KeyboardInterrupt:
            reason, self.saw_ctrl_c = "interrupted", True
        except (DivergenceError, np.linalg.LinAlgError) as error:
            reason, cause = "diverged", str(error)
        result = self._result(incumbent, reason, cause)
        if self.checkpoint and self.n_iter:
            self.checkpoint.write(result.metric, result.dual)
        return result

    def _loop(self, incumbent: Scorer, steps: Steps, bar: tqdm) -> Status:
        reason = self._review(incumbent, bar) or self._spent_budget()
        feedback = None
        taken = self.n_iter
        while reason is None:
            try:
                # Overflow in a trial step is ordinary. What matters is caught when scoring.
                with np.errstate(all="ignore"):
                    step: Step = steps.send(feedback)
                    bar.update(taken + step.n_iter - self.n_iter)
                    self.n_iter, self.details = taken + step.n_iter, step.details
                    reason = self._spent_budget()
                    feedback = incumbent.offer(step.candidate()) if step.due or reason else None
            except StopIteration:
                return "stalled"
            if feedback is not None:
                reason = self._review(incumbent, bar) or reason
                reason = reason or ("stalled" if self._has_stalled() else None)
        return reason

    def _review(self, incumbent: Scorer, bar: tqdm) -> Status | None:
        record = Record(
            self.n_iter, self.seconds, incumbent.objective, incumbent.lower_bound, incumbent.gap
        )
        self.history.append(record)
        bar.set_postfix_str(f"gap={record.gap:.1e}", refresh=False)
        # Before the first step, the best point is a worse start than a solver's own.
        if self.checkpoint and self.n_iter:
            self.checkpoint.offer(lambda: incumbent.metric, incumbent.dual)
        stop_asked = self.callback is not None and self.callback(record)
        if incumbent.conflict is not None:
            return "infeasible"
        if record.gap <= self.tol and incumbent.declared_gap <= self.tol:
            return "optimal"
        return "interrupted" if stop_asked else None

    def _spent_budget(self) -> Status | None:
        if self.max_time is not None and self.seconds >= self.max_time:
            return "max_time"
        return "max_iter" if self.n_iter >= self.max_iter else None

    def _has_stalled(self) -> bool:
        halfway = bisect.bisect(self.history, self.n_iter // 2, key=lambda record: record.n_iter)
        earlier = min(halfway, len(self.history) - _PATIENCE) - 1
        if earlier < 0:
            return False
        # This is the absolute gap, since the relative one stays at 1 while the bound is the floor.
        then, now = (
            abs(r.objective - r.lower_bound) for r in (self.history[earlier], self.history[-1])
        )
        if now == math.inf:
            # No feasible point is known yet, so the gap cannot show any progress.
            return len(self.history) > 4 * _PATIENCE
        return now >= _PROGRESS * then

    def _result(self, incumbent: Scorer, reason: Status, cause: str) -> Result:
        try:
            with cuda.linalg_errors():
                incumbent.settle()
        except KeyboardInterrupt:
            reason, self.saw_ctrl_c = "interrupted", True
        except (DivergenceError, np.linalg.LinAlgError) as error:
            reason, cause = "diverged", str(error)
        objective, bound = incumbent.declared_objective, incumbent.declared_bound
        gap = incumbent.declared_gap
        status = "optimal" if gap <= self.tol else reason
        if incumbent.conflict is not None:
            status, cause = "infeasible", incumbent.conflict.message
            objective = bound = gap = math.inf
        message = _MESSAGES[status].format(gap=gap, tol=self.tol, n_iter=self.n_iter, cause=cause)
        if status not in ("optimal", "infeasible"):
            if objective - bound <= 1e-6 * self.tol * incumbent.placement.loss_at_zero:
                message += _ONLY_ABSOLUTE.format(objective - bound)
            if objective == math.inf and incumbent.placement.problem.constraints:
                message += _NOT_YET_FEASIBLE
            if not incumbent.can_certify:
                message += _NO_CERTIFICATE
        message += incumbent.placement.scope
        metric = incumbent.metric
        return Result(
            metric=metric,
            objective=objective,
            lower_bound=bound,
            gap=gap,
            status=status,
            message=message,
            dual=incumbent.dual(),
            solver=self.solver_name,
            n_iter=self.n_iter,
            history=tuple(self.history),
            term_values=tuple(incumbent.term_values),
            regularizer_value=incumbent.placement.penalty(metric),
            **self.details(),
        )
