"""Run one named workload: ``python -m solvers har --data FOLDER``."""

from pathlib import Path

import click

from convexdml import solve
from solvers.measure import eigh_unit, peak_gigabytes, timed
from solvers.workloads import WORKLOADS


@click.command()
@click.argument("name", type=click.Choice(list(WORKLOADS)))
@click.option("--data", type=click.Path(path_type=Path), default=".", help="The data folder.")
@click.option("--regularizer", type=click.Choice(["CSFN", "CVND", "CLDD"]), default="CVND")
@click.option("--solver", default="auto", show_default=True)
@click.option("--tol", type=float, help="The gap to reach. Each workload has its own default.")
@click.option("--max-time", type=float, help="Seconds after which to stop.")
@click.option("--repeats", type=click.IntRange(min=1), default=1, help="Report the median time.")
@click.option("--seed", type=int, default=0)
def main(
    name: str,
    data: Path,
    regularizer: str,
    solver: str,
    tol: float | None,
    max_time: float | None,
    repeats: int,
    seed: int,
) -> None:
    """Solve a workload, and print time, peak memory, objective, gap and held-out scores."""
    workload = WORKLOADS[name]
    tol = workload.tol if tol is None else tol
    try:
        split = workload.load(data, seed)
        problem = workload.declare(split, regularizer, seed)
        seconds, result = timed(
            lambda: solve(problem, solver, tol=tol, max_time=max_time, random_state=seed), repeats
        )
    except (OSError, ValueError, MemoryError) as error:
        raise click.ClickException(str(error)) from error
    peak, unit = peak_gigabytes(), eigh_unit()
    n_rows, n_features = problem.X.shape
    lines = {
        "workload": f"{name}, {n_rows:,} x {n_features:,}, {problem.regularizer}",
        "status": f"{result.status} ({result.solver}, {result.n_iter} iterations)",
        "time": f"{seconds:.2f} s, or {seconds / unit:.1f} eigh units of {unit:.3f} s",
        "peak memory": f"{peak:.2f} GB",
        "objective": f"{result.objective:.8g}, of which {problem.floor:.8g} is the floor",
        "gap": f"{result.gap:.1e}",
        "rank": str(result.metric.rank),
    }
    before = workload.score(split, lambda rows: rows)
    for score, after in workload.score(split, result.metric.transform).items():
        lines[score] = f"{before[score]:.3f} before, {after:.3f} after"
    for label, text in lines.items():
        click.echo(f"{label:<12} {text}")


if __name__ == "__main__":
    main()
