"""The reference: the declared problem, handed to a conic solver through CVXPY."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from convexdml._base.backend import Indices, to_host
from convexdml._base.linalg import nearest_psd
from convexdml._base.validation import check_choice
from convexdml._metric import Metric
from convexdml._problem.problem import Problem, place
from convexdml._program.cvxpy_form import cvxpy_form
from convexdml._program.dual import Dual
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.placement import Placement
from convexdml._program.unlisted import UnlistedPlacement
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
    needs_prox = False

    def __post_init__(self) -> None:
        check_choice(self.engine, "engine", ("clarabel", "scs"))

    def refusal(self, problem: Problem) -> str | None:
        placement = place(problem)
        excess = self._excess(placement, placement.order) if self.check_size else None
        return excess and (
            f"the problem is too large: {excess}. Use solver='auto', which is certified too, or "
            "lift the limit with solver=solvers.CVXPY(check_size=False)"
        )

    def _excess(self, placement: Placement, order: int) -> str | None:
        ratio = _SCS_ORDER_RATIO if self.engine == "scs" else 1
        limit = int(ratio * placement.regularizer.max_cvxpy_order)
        n_comparisons = placement.n_listed
        if order > limit:
            regularizer = placement.problem.regularizer
            return f"M is of order {order}, and the limit for {regularizer} is {limit}"
        if n_comparisons > _MAX_COMPARISONS or n_comparisons * order**2 > _MAX_COEFFICIENTS:
            most = min(_MAX_COMPARISONS, _MAX_COEFFICIENTS // order**2)
            return f"it has {n_comparisons:,} comparisons, and the limit at its order is {most:,}"
        return None

    def _reduces(self, placement: Placement) -> bool:
        return self._excess(placement, placement.n_features) is not None

    def _first_triplets(
        self, placement: UnlistedPlacement, metric: Metric | None, dual: Dual | None
    ) -> Indices:
        # The reference takes the problem whole, and so checks the working set too.
        return placement.impostors.all_positions()

    def peak_floats(self, placement: Placement) -> float:
        order = placement.order
        dense_cone = (order * (order + 1) / 2) ** 2 if self.engine == "clarabel" else 0
        return 16 * placement.n_listed * order**2 + 4 * dense_cone

    def steps(self, program: InMemoryProgram, start: Start) -> Steps:
        started = time.perf_counter()
        import cvxpy as cp

        form = cvxpy_form(to_host(program.X), program.declared_terms, program.regularizer)
        try:
            with np.errstate(all="ignore"):
                self._run_engine(form.problem, start, started)
        except cp.SolverError as error:
            raise DivergenceError(f"{self.engine} failed") from error
        if form.matrix.value is None:
            raise DivergenceError(f"{self.engine} ended as {form.problem.status}")
        upload = program.backend.upload
        slopes = []
        for term, link in zip(program.terms, form.term_links, strict=True):
            weight = term.declared.weight
            slopes.append(upload(np.ravel(link.dual_value) / np.where(weight > 0, weight, np.inf)))
        matrix = (
            None if form.norm_link is None else upload(np.atleast_2d(form.norm_link.dual_value))
        )
        candidate = Candidate(nearest_psd(upload(form.matrix.value)), slopes, matrix)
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
            settings["accept_unknown"] = True
            time_limit = "time_limit"
        else:
            settings = dict.fromkeys(("eps_abs", "eps_rel"), max(min(start.tol / 100, 1e-8), 1e-12))
            time_limit = "time_limit_secs"
        if start.max_time is not None:
            # SCS takes a limit of zero for none.
            settings[time_limit] = max(start.max_time - (time.perf_counter() - started), 1e-3)
        return settings | dict(self.options)
