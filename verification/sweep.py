"""Run every solver on every objective over seeded instances: ``python -m verification.sweep``."""

from collections import defaultdict
from collections.abc import Sequence

import click
from joblib import Parallel, delayed  # type: ignore[import-untyped,unused-ignore]
from tqdm.auto import tqdm

from verification.instances import OBJECTIVES, make_instance
from verification.judge import Run, judge


def run_instance(seed: int, number: int, tol: float) -> tuple[list[Run], list[str]]:
    """Return the runs on one instance, and a line for each mismatch."""
    instance = make_instance(seed, number)
    runs, faults = judge(instance, tol)
    where = f"instance {number} ({instance.objective}, {instance.dataset}, {instance.stress})"
    return runs, [f"{where}, {fault}" for fault in faults]


def summarize(runs: Sequence[Run]) -> str:
    """Return a table with a row for each kind of instance, and a column for each solver."""
    groups = defaultdict(list)
    for run in runs:
        for group in (run.objective, run.stress, run.variant, "all"):
            groups[group, run.solver].append(run)
    solvers = list(dict.fromkeys(run.solver for run in runs))
    rows = [["", *solvers]]
    for group in dict.fromkeys([*(str(run[column]) for column in range(3) for run in runs), "all"]):
        rows.append([group, *(_cell(groups[group, solver]) for solver in solvers)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    legend = "Certified runs / runs (the most by which a certified one misses the best objective)"
    return "\n".join([legend, "", *lines])


def _cell(runs: Sequence[Run]) -> str:
    if not runs:
        return "-"
    excesses = [run.excess for run in runs if run.is_proved]
    return f"{len(excesses)}/{len(runs)}" + (f" ({max(excesses):.0e})" if excesses else "")


@click.command()
@click.option("--count", type=click.IntRange(1), default=500, help="How many instances.")
@click.option("--start", type=click.IntRange(0), default=0, help="The number of the first.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Seeds the instances.")
@click.option("--tol", type=click.FloatRange(0), default=1e-4, help="The gap to certify.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes.")
@click.option("--quick", is_flag=True, help="One instance of each objective.")
def main(count: int, start: int, seed: int, tol: float, jobs: int, quick: bool) -> None:
    """Cross-check the solvers, and exit with the status 1 on a mismatch."""
    numbers = range(start, start + (len(OBJECTIVES) if quick else count))
    outcomes = Parallel(n_jobs=jobs, return_as="generator")(
        delayed(run_instance)(seed, number, tol) for number in numbers
    )
    runs, mismatches = [], []
    for instance_runs, lines in tqdm(outcomes, total=len(numbers), disable=None, leave=False):
        runs += instance_runs
        mismatches += lines
    click.echo("\n".join([summarize(runs), "", *mismatches]))
    click.echo(f"{len(numbers)} instances, {len(runs)} runs, {len(mismatches)} mismatches.")
    if mismatches:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
