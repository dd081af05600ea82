"""The reference: the declared problem, handed to a conic solver through CVXPY."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from convexdml._base.backend import Indices, to_host
from convexdml._base.layout import Blocks
from convexdml._base.linalg import Spectrum, positive_part
from convexdml._base.validation import check_choice
from convexdml._metric import Metric
from convexdml._problem.problem import Problem, place
from convexdml._program.cvxpy_form import cvxpy_form
from convexdml._program.dual import Dual
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.placement import Placement
from convexdml._program.sizes import Sizes
from convexdml._program.spectral_set import SpectralSet
from convexdml._program.unlisted import UnlistedPlacement
from convexdml.constraints import BlockDiagonal, Constraint, Structure
from convexdml.solvers._base import Solver
from convexdml.solvers._driver.steps import Candidate, DivergenceError, Start, Step, Steps

_MAX_COEFFICIENTS = 5_000_000
_MAX_COMPARISONS = 100_000
# SCS needs an eigendecomposition of each cone, where Clarabel factors a matrix of its square.
_SCS_ORDER_RATIO = 1.6


@dataclass(frozen=True, kw_only=True)
class CVXPY(Solver):
    """Solve a small problem exactly, with a general conic solver.

    The problem is solved unreduced where that is small enough. The conic solver's multipliers
    go through the same duality gap as those of any other solver. It runs on the CPU, counts as
    one iteration and ignores a warm start.

    Parameters
    ----------
    engine : {"clarabel", "scs"}, default="clarabel"
        An interior-point method, or a first-order one that takes larger problems.
    check_size : bool, default=True
        Refuse a problem that would take minutes or gigabytes. False lifts the limit.
    options : mapping, optional
        Settings for the engine, which override our tolerances.
    """

    engine: Literal["clarabel", "scs"] = "clarabel"
    check_size: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)

    name = "cvxpy"
    default_max_iter = 100
    runs_on_gpu = False
    takes_all_constraints = finds_multipliers = True

    def __post_init__(self) -> None:
        check_choice(self.engine, "engine", ("clarabel", "scs"))

    def refusal(self, problem: Problem) -> str | None:
        placement = place(problem)
        order = placement.sizes.order if self._may_reduce(placement) else placement.n_features
        excess = self._excess(placement, order) if self.check_size else None
        return excess and (
            f"the problem is too large: {excess}. Use solver='auto', which is certified too, or "
            "lift the limit with solver=solvers.CVXPY(check_size=False)"
        )

    def _excess(self, placement: Placement, order: int) -> str | None:
        ratio = _SCS_ORDER_RATIO if self.engine == "scs" else 1
        limit = int(ratio * placement.regularizer.max_cvxpy_order)
        n_comparisons = placement.sizes.n_listed
        if order > limit:
            regularizer = placement.problem.regularizer
            return f"M is of order {order}, and the limit for {regularizer} is {limit}"
        if n_comparisons > _MAX_COMPARISONS or n_comparisons * order**2 > _MAX_COEFFICIENTS:
            most = min(_MAX_COMPARISONS, _MAX_COEFFICIENTS // order**2)
            return f"it has {n_comparisons:,} comparisons, and the limit at its order is {most:,}"
        return None

    def _reduces(self, placement: Placement) -> bool:
        is_large = self._excess(placement, placement.n_features) is not None
        return is_large and self._may_reduce(placement)

    def _may_reduce(self, placement: Placement) -> bool:
        # The directions outside the span would have to share in the trace.
        return SpectralSet.of(placement.problem.constraints).trace == math.inf

    def _first_triplets(
        self, placement: UnlistedPlacement, metric: Metric | None, dual: Dual | None
    ) -> Indices:
        # The reference takes the problem whole, and so checks the working set too.
        return placement.impostors.all_positions()

    def peak_floats(self, sizes: Sizes) -> float:
        order = sizes.order
        dense_cone = (order * (order + 1) / 2) ** 2 if self.engine == "clarabel" else 0
        return 16 * sizes.n_listed * order**2 + 4 * dense_cone

    def steps(self, program: InMemoryProgram, start: Start) -> Steps:
        started = time.perf_counter()
        import cvxpy as cp

        parts = to_host(program.X), program.declared_terms, program.regularizer
        image = program.feasible.image
        form = cvxpy_form(
            *parts, _constraints_of(program), image_root=to_host(image.root) if image else None
        )
        try:
            with np.errstate(all="ignore"):
                self._run_engine(form.problem, start, started)
        except cp.SolverError as error:
            raise DivergenceError(f"{self.engine} failed") from error
        upload, layout = program.backend.upload, program.layout
        rays = [link.dual_value for link in form.bound_links]
        multipliers = None if any(ray is None for ray in rays) else list(map(np.ravel, rays))
        if form.matrix.value is None:
            if form.problem.status in cp.settings.INF_OR_UNB and multipliers:
                zero = layout.eigh(0 * program.identity)
                proof = Candidate(zero, program.zero_slopes(), None, multipliers)
                yield Step(1, lambda: proof, due=True)
            raise DivergenceError(f"{self.engine} ended as {form.problem.status}")
        slopes = []
        for term, link in zip(program.terms, form.term_links, strict=True):
            weight = term.declared.weight
            slopes.append(upload(np.ravel(link.dual_value) / np.where(weight > 0, weight, np.inf)))
        link = form.matrix_link
        matrix = None if link is None else upload(np.atleast_2d(link.dual_value))
        values, vectors = layout.eigh(layout.pack(upload(form.matrix.value)))
        candidate = Candidate(Spectrum(positive_part(values), vectors), slopes, matrix, multipliers)
        yield Step(1, lambda: candidate, due=True)

    def _run_engine(self, problem: Any, start: Start, started: float) -> None:
        """Do as ``problem.solve``, but leave it to the gap to say whether the answer is accurate.

        To hide CVXPY's warning of that, the filters of all threads would have to change.
        """
        import cvxpy as cp
        import scs

        data, chain, inverse = problem.get_problem_data(
            self.engine.upper(), solver_opts=self._settings(start, started)
        )
        answer = chain.solve_via_data(problem, data, solver_opts=self._settings(start, started))
        # SCS handles Ctrl-C itself.
        if self.engine == "scs" and answer["info"]["status_val"] == scs.SIGINT:
            raise KeyboardInterrupt
        solution = chain.invert(answer, inverse)
        if solution.status in cp.settings.ERROR:
            raise cp.SolverError(solution.status)
        problem.unpack(solution)

    def _settings(self, start: Start, started: float) -> dict[str, Any]:
        settings: dict[str, Any]
        if self.engine == "clarabel":
            settings = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11)
            # Clarabel's presolve drops bounds above 1e20, and can then crash on its own indices.
            settings |= {"accept_unknown": True, "presolve_enable": False}
            time_limit = "time_limit"
        else:
            settings = dict.fromkeys(("eps_abs", "eps_rel"), max(min(start.tol / 100, 1e-8), 1e-12))
            time_limit = "time_limit_secs"
        if start.max_time is not None:
            # SCS takes a limit of zero for none.
            settings[time_limit] = max(start.max_time - (time.perf_counter() - started), 1e-3)
        return settings | dict(self.options)


def _constraints_of(program: InMemoryProgram) -> list[Constraint]:
    """Return the constraints in the program's coordinates, the linear bounds first."""
    feasible, layout = program.feasible, program.layout
    others = [each for i, each in enumerate(feasible.declared) if i not in feasible.places]
    if isinstance(layout, Blocks):
        others = [each for each in others if not isinstance(each, Structure)]
        others.append(BlockDiagonal(layout.codes))
    return [*(bounds.constraint for bounds in feasible.bounds), *others]
