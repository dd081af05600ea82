"""The factored solver's options."""

from dataclasses import dataclass
from typing import Literal

from convexdml._base.validation import check_choice
from convexdml._problem.problem import Problem
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.program import Program
from convexdml.regularizers import SpectralRegularizer
from convexdml.regularizers._norms import GroupNorm
from convexdml.solvers._base import Solver, Start, Steps
from convexdml.solvers._factored.lbfgs import MEMORY
from convexdml.solvers._factored.norm_as_term import steps_with_norm_as_term
from convexdml.solvers._factored.run import Run


@dataclass(frozen=True, kw_only=True)
class Factored(Solver):
    """An augmented Lagrangian method on ``M = F F'``, for any problem.

    Each round takes preconditioned L-BFGS steps on F and then updates the multipliers. An
    iteration is one such step, and costs ``n d r + m r`` for m comparisons at rank r. The rank
    follows the optimum's. The method draws no random numbers. `L1` and `L21` are treated like one
    more loss, on the entries of M.

    Parameters
    ----------
    precision : {"auto", "float64", "float32"}, default="auto"
        That of the steps; the gap is always in float64. "auto" starts a large problem in
        float32, and changes to float64 when that is no longer enough.
    """

    precision: Literal["auto", "float64", "float32"] = "auto"

    name = "factored"
    default_max_iter = 20_000

    def __post_init__(self) -> None:
        check_choice(self.precision, "precision", ("auto", "float64", "float32"))

    def refusal(self, problem: Problem) -> str | None:
        if isinstance(problem._regularizer, SpectralRegularizer | GroupNorm):
            return None
        return f"{problem.regularizer} is neither a function of the eigenvalues, L1 nor L21"

    def peak_floats(self, problem: Problem) -> float:
        n_rows, order = int(problem.X.shape[0]), problem._order
        rank = order if problem._regularizer.rest_value else min(order, 128)
        factors = (2 * MEMORY + 8) * order * rank
        if isinstance(problem._regularizer, GroupNorm):
            factors += 24 * (order**2 + problem._n_nonlinear) + n_rows * order
        return factors + 2 * n_rows * rank + 4 * order**2 + 8 * problem._n_nonlinear

    def steps(self, program: Program, start: Start) -> Steps:
        if isinstance(program.regularizer, GroupNorm):
            assert isinstance(program, InMemoryProgram)
            return steps_with_norm_as_term(self.steps, program, start)
        return Run(program, start, self.precision).steps()
