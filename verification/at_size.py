"""Hold the papers' solvers against `factored` on real data: ``python -m verification.at_size``."""

from pathlib import Path
from typing import NamedTuple

import click

from convexdml import Problem, solve, verify
from solvers.workloads import WORKLOADS

# Each workload with the solver of its paper, and the gap that this one has to certify.
CASES = {
    "reuters-28": ("linearized_admm", 1e-3),
    "news-1500": ("linearized_admm", 1e-2),
    "har": ("prox_ssd", 5e-2),
    "reuters-1000": ("prox_ssd", 5e-2),
}
_FACTORED_GAP = 1e-3
# On the scale of the gap, two float64 evaluations of the same number differ by less than this.
_ROUNDING = 1e-8


class Bracket(NamedTuple):
    """Where one solver puts the optimum, and the gap that it was asked for."""

    solver: str
    lower_bound: float
    objective: float
    gap: float
    tol: float


def bracket(problem: Problem, solver: str, tol: float, max_time: float) -> Bracket:
    """Solve, and keep the solver's own bound or objective wherever it claims more than `verify`."""
    result = solve(problem, solver, tol=tol, max_time=max_time, random_state=0)
    report = verify(problem, result, tol=tol, reference=False)
    return Bracket(
        solver,
        max(result.lower_bound, report.lower_bound),
        min(result.objective, report.objective),
        problem.gap(report.objective, report.lower_bound),
        tol,
    )


def mismatches(problem: Problem, first: Bracket, second: Bracket) -> list[str]:
    """Return what is wrong. A wide bracket counts, since it would agree with anything."""
    found = []
    for one, other in ((first, second), (second, first)):
        is_under = one.lower_bound <= other.objective
        if not (is_under or problem.gap(other.objective, one.lower_bound) <= _ROUNDING):
            found.append(
                f"the lower bound of {one.solver} is above the objective of {other.solver}"
            )
        if not one.gap <= one.tol + _ROUNDING:
            found.append(f"{one.solver} has a gap of {one.gap:.1e}, above {one.tol:g}")
    return found


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--data", type=click.Path(path_type=Path), default=".", help="The data folder.")
@click.option("--max-time", type=click.FloatRange(0), default=600.0, help="Seconds for a solve.")
def main(names: tuple[str, ...], data: Path, max_time: float) -> None:
    """Check that both bracket the same optimum, and exit with the status 1 if they do not."""
    click.echo("| Workload | Solver | Lower bound | Objective | Gap |\n|---|---|---|---|---|")
    faults = []
    for name in names or CASES:
        try:
            problem = WORKLOADS[name].declare(WORKLOADS[name].load(data, 0))
        except (OSError, ValueError) as error:
            raise click.ClickException(str(error)) from error
        solver, tol = CASES[name]
        runs = ("factored", max(_FACTORED_GAP, WORKLOADS[name].tol)), (solver, tol)
        brackets = [bracket(problem, *run, max_time) for run in runs]
        for row in brackets:
            cells = f"{row.lower_bound:.6g} | {row.objective:.6g} | {row.gap:.1e}"
            click.echo(f"| {name} | {row.solver} | {cells} |")
        faults += [f"{name}: {fault}" for fault in mismatches(problem, *brackets)]
    click.echo("\n".join(["", *faults, f"{len(faults)} mismatches."]))
    if faults:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
