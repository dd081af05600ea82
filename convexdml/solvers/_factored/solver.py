"""The factored solver's options."""

from dataclasses import dataclass
from typing import Literal

from convexdml._base.validation import check_choice
from convexdml._problem.problem import Problem
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.placement import Placement, regularizer_of
from convexdml._program.program import Program
from convexdml.solvers._base import Solver
from convexdml.solvers._driver.steps import Start, Steps
from convexdml.solvers._factored.lbfgs import MEMORY
from convexdml.solvers._factored.norm_as_term import steps_with_norm_as_term
from convexdml.solvers._factored.run import Run


@dataclass(frozen=True, kw_only=True)
class Factored(Solver):
    """An augmented Lagrangian method on the Burer-Monteiro factorisation ``M = F F'``.

    Each round takes preconditioned L-BFGS steps on F and then updates the multipliers. An
    iteration is one such step, and costs ``n d r + m r`` for m comparisons at rank r. The rank
    follows the optimum's. The method draws no random numbers. `L1` and `L21` are treated like one
    more loss, on the entries of M.

    Parameters
    ----------
    precision : {"auto", "float64", "float32"}, default="auto"
        The precision of the steps; the gap is always in float64. "auto" starts a large problem in
        float32, and changes to float64 when that is no longer enough.
    """

    precision: Literal["auto", "float64", "float32"] = "auto"

    name = "factored"
    default_max_iter = 20_000
    needs_prox = False

    def __post_init__(self) -> None:
        check_choice(self.precision, "precision", ("auto", "float64", "float32"))

    def takes_parts(self, problem: Problem) -> bool:
        return regularizer_of(problem).is_spectral

    def peak_floats(self, placement: Placement) -> float:
        n_rows, order = placement.n_rows, placement.order
        rank = order if placement.regularizer.rest_value else min(order, 128)
        factors = (2 * MEMORY + 8) * order * rank
        if placement.regularizer.is_entrywise:
            factors += 24 * (order**2 + placement.n_nonlinear) + n_rows * order
        return factors + 2 * n_rows * rank + 4 * order**2 + 8 * placement.n_held

    def steps(self, program: Program, start: Start) -> Steps:
        if program.regularizer.is_entrywise:
            assert isinstance(program, InMemoryProgram)
            return steps_with_norm_as_term(self.steps, program, start)
        return Run(program, start, self.precision).steps()
