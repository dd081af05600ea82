"""The answer to a problem, with its proof."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from convexdml._base.backend import Floats
from convexdml._base.html import result_table
from convexdml._metric import Metric
from convexdml._program.dual import Dual


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AdmmRun:
    """The last iterate of `LinearizedADMM`, and on request the path that led to it.

    The method solves ``min sum_i weight_i loss(Z_i) + <C, W> + R(W)`` subject to ``Z = t(W)``,
    where ``t(W)`` holds the loss arguments of all terms that are not linear, one after another.
    For LRSML, Z and Lambda are the paper's n x n matrices, flattened by rows.

    Attributes
    ----------
    rows : ndarray or sparse matrix of shape (n, m)
        The rows in the coordinates of W: the paper's X-tilde, transposed.
    W : ndarray of shape (m, m)
        The reduced matrix.
    Z, Lambda : ndarray of shape (n_comparisons,)
        The split variable and its multiplier, whose sign is opposite to that of `Dual`.
    rho, tau : float
        The penalty and the step size. Where the weights within a term differ, a comparison's
        own penalty is rho times its weight over their mean. With `is_whitened`, tau belongs to
        the whitened problem, and rho may be the last of several.
    is_split : bool
        Whether W has a second copy for a norm of entries, which the paper's Lemma 2 does not cover.
    is_whitened : bool
        Whether the steps were taken in a whitened basis, and so not as printed. W is given in
        the coordinates of `rows` in any case.
    path : tuple of (W, Lambda)
        Consecutive iterates from the start. It is empty unless ``record`` was set.
    """

    rows: Floats
    W: Floats
    Z: Floats
    Lambda: Floats
    rho: float
    tau: float
    is_split: bool = False
    is_whitened: bool = False
    path: tuple[tuple[Floats, Floats], ...] = ()


Status = Literal[
    "optimal",
    "infeasible",
    "max_iter",
    "max_time",
    "stalled",
    "diverged",
    "interrupted",
    "closed_form",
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
        The declared objective at `metric`, in float64. It is infinite if the run ended before it
        met the constraints.
    lower_bound : float
        The value of `dual`, in float64.
    gap : float
        The relative distance between the two. See `Problem.gap`.
    status : str
        "optimal" if and only if the gap is within the tolerance. "infeasible" if `dual`
        proves that no matrix meets the constraints; the objective and the bound are then infinite.
        Otherwise the reason for stopping: "max_iter", "max_time", "stalled", "diverged" or
        "interrupted".
    message : str
        The status in a sentence, with advice.
    dual : Dual
        The multipliers of each term and each constraint, which prove the lower bound.
    solver : str
        The name of the solver that ran.
    n_iter : int
        The number of iterations that it took.
    history : tuple of Record
        The bounds at each check of the gap.
    term_values : tuple of float
        The value of each term at `metric`. `Problem.losses` gives that of each comparison.
    regularizer_value : float
        The rest of the objective.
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
    term_values: tuple[float, ...] = ()
    regularizer_value: float = math.nan
    admm: AdmmRun | None = None

    def __repr__(self) -> str:
        return (
            f"Result(status={self.status!r}, objective={self.objective:.8g}, gap={self.gap:.1e}, "
            f"solver={self.solver!r}, n_iter={self.n_iter}, rank={self.metric.rank})"
        )

    def _repr_html_(self) -> str:
        return result_table(self)
