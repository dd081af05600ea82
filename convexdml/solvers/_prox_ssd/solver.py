"""Proximal stochastic subgradient descent (Xie, Wu, Zhu and Xing, 2018)."""

from dataclasses import dataclass
from typing import Literal

from convexdml._base.validation import check_choice, check_count, check_number
from convexdml._problem.problem import Problem
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.placement import regularizer_of
from convexdml._program.sizes import Sizes
from convexdml.solvers._base import Solver
from convexdml.solvers._driver.steps import Start, Steps
from convexdml.solvers._prox_ssd.mirrored import batch_size_for, mirrored_steps
from convexdml.solvers._prox_ssd.printed import printed_steps


@dataclass(frozen=True, kw_only=True)
class ProxSSD(Solver):
    """Proximal stochastic subgradient descent, the method of Xie, Wu, Zhu and Xing (2018).

    An iteration draws a minibatch from each term, estimates the losses' gradient G, and sets::

        M = argmin over positive semidefinite P of  <G, P> + R(P) + D(P, M) / step

    which is one eigendecomposition and a closed formula for each eigenvalue. It takes any
    spectral regulariser, `TraceBound` and `EigenvalueBounds`.

    By default, D is the regulariser's own divergence: that of von Neumann for `CVND`, LogDet's for
    `CLDD` and `LogDet`, and otherwise the Euclidean one. The linear terms are exact. Each
    comparison keeps its last slope, which takes the noise out of G and gives the lower bound.
    The step and the batch size set themselves.

    As printed, D is Euclidean and G is the batch's subgradient. Then the error falls like one
    over the square root of the iterations, and each comparison's average slope gives the bound.

    Parameters
    ----------
    step_size : float, optional
        A constant step for the printed form, which it selects, with no averaging. The paper's is
        1e-3. It only reaches a neighbourhood of the optimum, whose size depends on the unit of the
        data. Without it, the printed form answers with an average of the iterates, and its step
        decays by the rule of Ivgi, Hinder and Carmon (2023), which needs no unit::

            step_k = max over i <= k of ||M_i - M_0|| / sqrt(sum over i <= k of ||G_i||^2)

    batch_size : int, default=50
        How many comparisons of each term an iteration of the printed form sees. The default is
        the paper's. The default form takes more, up to a quarter of a term, until they cost as
        much as the eigendecomposition.
    precision : {"float64", "float32"}, default="float64"
        The precision of the steps; the gap is always in float64.
    form : {"auto", "printed"}, default="auto"
        "printed" takes the paper's steps.
    """

    step_size: float | None = None
    batch_size: int = 50
    precision: Literal["float64", "float32"] = "float64"
    form: Literal["auto", "printed"] = "auto"

    name = "prox_ssd"
    default_max_iter = 10_000
    needs_prox = finds_multipliers = True

    def __post_init__(self) -> None:
        if self.step_size is not None:
            step_size = check_number(self.step_size, "step_size", minimum=0, strict=True)
            object.__setattr__(self, "step_size", step_size)
        object.__setattr__(self, "batch_size", check_count(self.batch_size, "batch_size"))
        check_choice(self.precision, "precision", ("float64", "float32"))
        check_choice(self.form, "form", ("auto", "printed"))

    def refusal(self, problem: Problem) -> str | None:
        if not regularizer_of(problem).is_spectral:
            return (
                f"{problem.regularizer} has no closed proximal step among semidefinite matrices; "
                "use factored"
            )
        for term in problem.terms:
            if not (term.loss.is_separable or term.loss.is_smooth):
                return f"{term.loss} couples its comparisons, so a minibatch gives no subgradient"
        return super().refusal(problem)

    def peak_floats(self, sizes: Sizes) -> float:
        order, counts = sizes.order, sizes.term_sizes
        batches = [
            self.batch_size if self._is_printed else batch_size_for(order, size, self.batch_size)
            for size in counts
        ]
        drawn = 4 * order * sum(map(min, batches, counts))
        return 14 * order**2 + sizes.n_rows * order + drawn + 8 * sum(counts)

    def steps(self, program: InMemoryProgram, start: Start) -> Steps:
        if self._is_printed:
            return printed_steps(program, start, self.step_size, self.batch_size, self.precision)
        return mirrored_steps(program, start, self.batch_size, self.precision)

    @property
    def _is_printed(self) -> bool:
        return self.form == "printed" or self.step_size is not None
