"""The factored solver's options."""

from dataclasses import dataclass
from typing import Literal

from convexdml._base.validation import check_choice
from convexdml._problem.problem import Problem
from convexdml._program.consistency import wall_of
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.placement import regularizer_of
from convexdml._program.program import Program
from convexdml._program.sizes import Sizes
from convexdml.solvers._base import Solver
from convexdml.solvers._driver.steps import Start, Steps
from convexdml.solvers._factored.blocks import BlockRun
from convexdml.solvers._factored.lbfgs import MEMORY
from convexdml.solvers._factored.run import Run
from convexdml.solvers._factored.shift import can_shift, shifted_steps


@dataclass(frozen=True, kw_only=True)
class Factored(Solver):
    """An augmented Lagrangian method on the Burer-Monteiro factorisation ``M = F F'``.

    Each round takes preconditioned L-BFGS steps on F and then updates the multipliers. An
    iteration is one such step, and costs ``n d r + m r`` for m comparisons at rank r. The rank
    follows the optimum's. The method draws no random numbers. Each constraint and each norm of
    entries has a multiplier too. A block-diagonal M has a square factor for each block.

    Parameters
    ----------
    precision : {"auto", "float64", "float32"}, default="auto"
        The precision of the steps; the gap is always in float64. "auto" starts a large problem in
        float32, and changes to float64 when that is no longer enough.
    """

    precision: Literal["auto", "float64", "float32"] = "auto"

    name = "factored"
    default_max_iter = 20_000
    takes_all_constraints = finds_multipliers = True

    def __post_init__(self) -> None:
        check_choice(self.precision, "precision", ("auto", "float64", "float32"))

    def refusal(self, problem: Problem) -> str | None:
        if (wall := wall_of(regularizer_of(problem))) is not None:
            return (
                f"the regulariser is infinite from about {wall:.2g} on, and a factor cannot move "
                "along such a wall. Declare the cap as constraints.EigenvalueBounds"
            )
        return None

    def takes_parts(self, problem: Problem) -> bool:
        return regularizer_of(problem).is_spectral

    def peak_floats(self, sizes: Sizes) -> float:
        n_rows, order = sizes.n_rows, sizes.order
        if (width := sizes.width) < order:
            embedding = 0 if width == 1 else 3 * n_rows * order
            return (2 * MEMORY + 24) * order * width + embedding + 8 * sizes.n_held
        rank = order if sizes.regularizer.rest_value else min(order, 128)
        factors = (2 * MEMORY + 8) * order * rank
        if sizes.constraints or not sizes.regularizer.is_spectral:
            factors += 16 * order**2
        return factors + 2 * n_rows * rank + 4 * order**2 + 8 * sizes.n_held

    def steps(self, program: Program, start: Start) -> Steps:
        if isinstance(program, InMemoryProgram) and can_shift(program):
            return shifted_steps(self.steps, program, start)
        if program.layout.is_whole:
            return Run(program, start, self.precision).steps()
        return BlockRun(program, start, "float64").steps()
