"""Running several solvers on one problem, and holding their answers against each other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import pandas as pd

from convexdml import plots
from convexdml._base.html import render
from convexdml._base.validation import check_number
from convexdml._problem.problem import Problem, place
from convexdml._problem.result import Result
from convexdml.solvers import CVXPY, Factored, Solver
from convexdml.solvers._choice import solver_named, solvers_for
from convexdml.solvers._solve import solve_silently
from convexdml.verification import Report, verify

# An unfinished run may miss the optimum, but these must hold all the same.
_ALWAYS_TRUE = (
    "semidefinite",
    "orthonormal",
    "operators",
    "claimed",
    "ADMM: contraction",
    "infeasibility",
)


@dataclass(frozen=True, repr=False, kw_only=True)
class CrossCheck:
    """What `cross_check` found. It prints as a table, and is true if it `passed`.

    Attributes
    ----------
    problem : Problem
        What was solved.
    results : dict of str to Result
        Each solver's answer, by its name.
    reports : dict of str to Report
        What `verify` makes of each answer.
    objective, lower_bound : float
        The least objective and the greatest bound, as `verify` recomputed them, the reference's
        included. The optimum lies between them. Both are infinite for an infeasible problem.
    mismatches : tuple of str
        Each contradiction, in words.
    tol : float
        The tolerance that was asked for.
    """

    problem: Problem
    results: dict[str, Result]
    reports: dict[str, Report]
    objective: float
    lower_bound: float
    mismatches: tuple[str, ...]
    tol: float

    @property
    def passed(self) -> bool:
        """Whether the optimum is pinned down within `tol`, and nothing contradicts it.

        A solver that stops short and says so contradicts nothing. Its `excess` shows how far.
        """
        is_decided = self.lower_bound == math.inf or self._gap <= self.tol * (1 + 1e-3) + 1e-10
        return is_decided and not self.mismatches

    def __bool__(self) -> bool:
        return self.passed

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each solver.

        `excess` is how far its objective is above the least of all, on the scale of the gap.
        """
        rows = [
            {
                "solver": name,
                "status": result.status,
                "objective": result.objective,
                "lower_bound": result.lower_bound,
                "gap": result.gap,
                "excess": _excess(self.problem, self.reports[name].objective, self.objective),
                "n_iter": result.n_iter,
                "seconds": result.history[-1].seconds if result.history else 0.0,
                "verify": self.reports[name].verdict,
            }
            for name, result in self.results.items()
        ]
        return pd.DataFrame(rows)

    def plot(self, *, figure: Any = None) -> Any:
        """Draw each solver's gap against time with `plots.convergence`, and return the figure."""
        return plots.convergence(self.results, figure=figure)

    def __str__(self) -> str:
        formats = dict.fromkeys(("objective", "lower_bound"), "{:.8g}".format)
        formats |= dict.fromkeys(("gap", "excess"), "{:.1e}".format) | {"seconds": "{:.2f}".format}
        table = self.to_frame().to_string(index=False, formatters=formats)
        return "\n".join([table, "", *self.mismatches, self._summary()])

    def __repr__(self) -> str:
        return f"CrossCheck(passed={self.passed}, solvers={list(self.results)})"

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(index=False)
        return render(
            "_base/templates/cross_check.html",
            table=table,
            lines=[*self.mismatches, self._summary()],
        )

    @property
    def _gap(self) -> float:
        return self.problem.gap(self.objective, self.lower_bound)

    def _summary(self) -> str:
        if self.mismatches:
            return "Failed: the answers contradict each other."
        if self.lower_bound == math.inf:
            return "Passed: no matrix meets the constraints."
        between = f"the optimum is between {self.lower_bound:.8g} and {self.objective:.8g}"
        if not self.passed:
            return f"Undecided: {between}, which is a gap of {self._gap:.1e}."
        short = [name for name, result in self.results.items() if result.status != "optimal"]
        return f"Passed: {between}." + (f" Short of tol: {', '.join(short)}." if short else "")


def cross_check(
    problem: Problem,
    solvers: Sequence[str | Solver] | Mapping[str, str | Solver] | None = None,
    tol: float = 1e-4,
    *,
    max_iter: int | Mapping[str, int | None] | None = None,
    max_time: float | None = None,
    random_state: Any = 0,
    reference: bool = True,
) -> CrossCheck:
    """Solve a problem with several solvers, and hold each objective against every lower bound.

    `verify` recomputes both sides of each answer, so nothing that a solver says is trusted.

    Parameters
    ----------
    problem : Problem
        What to solve.
    solvers : sequence or dict of str or Solver, optional
        Names or objects, your own among them. A dict gives their labels. The default is every
        solver that takes the problem.
    tol : float, default=1e-4
        The relative duality gap to reach.
    max_iter : int, or dict of them by label, optional
    max_time : float, optional
        The limits of each run. See `solve`.
    random_state : int or numpy.random.Generator, default=0
        Seeds a stochastic solver.
    reference : bool, default=True
        Also hold the answers against CVXPY's if the problem is small enough, and otherwise against
        the default solver's, whether or not that is among `solvers`.

    Returns
    -------
    CrossCheck

    Raises
    ------
    ValueError
        Before any run, if one of the given solvers cannot take the problem.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem, not {type(problem).__name__}.")
    tol, applicable = check_number(tol, "tol", minimum=0), solvers_for(problem)
    chosen = _labeled(problem, applicable if solvers is None else solvers)
    judge = CVXPY() if CVXPY() in applicable else Factored()
    has_judge = judge in map(solver_named, chosen.values())
    runs = chosen | ({"the reference": judge} if reference and not has_judge else {})
    if any(isinstance(solver_named(solver), CVXPY) for solver in runs.values()):
        # Loading the library takes seconds, which are no part of the solver's time.
        import_module("cvxpy")
    budgets = max_iter if isinstance(max_iter, Mapping) else dict.fromkeys(chosen, max_iter)
    results, reports = {}, {}
    for name, solver in runs.items():
        results[name], _ = solve_silently(
            problem,
            solver,
            tol=tol,
            max_iter=budgets.get(name),
            max_time=max_time,
            random_state=random_state,
        )
        reports[name] = verify(problem, results[name], tol=tol, reference=False)
    best = min(reports, key=lambda name: reports[name].objective)
    least, gain = reports[best].objective, partial(place(problem).gain, results[best].metric)
    faults = (
        _faults(problem, result, reports[name], best, least + gain(result.dual))
        for name, result in results.items()
    )
    return CrossCheck(
        problem=problem,
        results={name: results[name] for name in chosen},
        reports={name: reports[name] for name in chosen},
        objective=least,
        lower_bound=max(report.lower_bound for report in reports.values()),
        mismatches=tuple(
            f"{name}: {f}" for name, own in zip(runs, faults, strict=True) for f in own
        ),
        tol=tol,
    )


def _labeled(problem: Problem, solvers: Any) -> dict[str, str | Solver]:
    """Return the solvers by their labels, which tell two forms of one method apart."""
    given = [solvers] if isinstance(solvers, str | Solver) else solvers
    methods = list(given.values() if isinstance(given, Mapping) else given)
    if not methods:
        raise ValueError("solvers is empty. Leave it out to run every solver that applies.")
    for method in (solver_named(each) for each in methods if each != "auto"):
        if (refusal := method.refusal(problem)) is not None:
            raise ValueError(f"The {method.name} solver cannot take this problem: {refusal}.")
    names = [getattr(method, "name", method) for method in methods]
    labels = [
        f"{name} {names[: i + 1].count(name)}" if names.count(name) > 1 else name
        for i, name in enumerate(names)
    ]
    return dict(
        zip(map(str, given if isinstance(given, Mapping) else labels), methods, strict=True)
    )


def _faults(problem: Problem, result: Result, report: Report, rival: str, best: float) -> list[str]:
    """Return what is wrong with one answer, given the best objective of all."""
    failed = [check for check in report.checks if check.outcome == "failed"]
    if result.status != "optimal":
        failed = [check for check in failed if check.name.startswith(_ALWAYS_TRUE)]
    faults = [f"verify fails {check.name!r}: {check.reason}" for check in failed]
    if result.status == "optimal" and not (report.passed or failed):
        faults.append("verify cannot confirm that it is optimal")
    if best == math.inf:
        return faults
    if result.status == "infeasible":
        return [*faults, f"it says 'infeasible', but {rival} found a feasible point"]
    if (
        result.status == "optimal"
        and _excess(problem, report.objective, best) > 1.1 * report.tol + 1e-8
    ):
        faults.append(f"it says 'optimal', but {rival} reaches {best:.10g}")
    bound = max(result.lower_bound, report.lower_bound)
    # A point may gain a little by the tolerance on its constraints, and a bound by rounding.
    allowance = max(report.tol / 10, 1e-8)
    if _excess(problem, bound, best) > allowance:
        faults.append(f"its lower bound {bound:.10g} is above the {best:.10g} of {rival}")
    return faults


def _excess(problem: Problem, value: float, best: float) -> float:
    return problem.gap(value, best) if value > best else 0.0
