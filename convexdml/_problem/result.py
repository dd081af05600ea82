"""The answer to a problem, with its proof."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from convexdml._base.html import result_table
from convexdml._problem.admm_run import AdmmRun
from convexdml._program.dual import Dual
from convexdml._program.metric import Metric

Status = Literal[
    "optimal", "max_iter", "max_time", "stalled", "diverged", "interrupted", "closed_form"
]


class Record(NamedTuple):
    """The best bounds that were known after `n_iter` iterations and `seconds` seconds."""

    n_iter: int
    seconds: float
    objective: float
    lower_bound: float
    gap: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """The best metric that a solver found, and how far from optimal it can be.

    Whatever the status, ``lower_bound <= optimum <= objective``.

    Attributes
    ----------
    metric : Metric
        The learned matrix.
    objective : float
        The declared objective at `metric`, in float64.
    lower_bound : float
        The value of `dual`, in float64.
    gap : float
        The relative distance between the two. See `Problem.gap`.
    status : str
        "optimal" if and only if the gap is within the tolerance. Otherwise the reason for
        stopping: "max_iter", "max_time", "stalled", "diverged" or "interrupted".
    message : str
        The status in a sentence, with advice.
    dual : Dual
        The multipliers that prove the lower bound.
    solver : str
        The name of the solver that ran.
    n_iter : int
        The number of iterations that it took.
    history : tuple of Record
        The bounds at each check of the gap.
    admm : AdmmRun or None
        The variables of `LinearizedADMM`, if that solver ran.
    """

    metric: Metric
    objective: float
    lower_bound: float
    gap: float
    status: Status
    message: str
    dual: Dual
    solver: str
    n_iter: int
    history: tuple[Record, ...]
    admm: AdmmRun | None = None

    def __repr__(self) -> str:
        return (
            f"Result(status={self.status!r}, objective={self.objective:.8g}, gap={self.gap:.1e}, "
            f"solver={self.solver!r}, n_iter={self.n_iter}, rank={self.metric.rank})"
        )

    def _repr_html_(self) -> str:
        return result_table(self)
