"""The one command of the benchmarks: ``python -m solvers --help``."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from convexdml import solve
from solvers.measure import eigh_unit, peak_gigabytes, timed
from solvers.peers import PeerError
from solvers.terminal import data_option, print_table
from solvers.workloads import WORKLOADS

# Each is imported only when it runs, so that no other's libraries count in its peak of memory.
_SUBCOMMANDS = {
    "speed": "solvers.speed.targets:main",
    "scale": "solvers.speed.scale:main",
    "budgets": "solvers.speed.budgets:main",
    "blas-share": "solvers.speed.blas_share:main",
    "panel": "solvers.accuracy.panel:main",
    "selection": "solvers.accuracy.selection:main",
    "tables": "solvers.accuracy.tables:main",
    "tuples": "solvers.accuracy.tuples:main",
    "retrieval": "solvers.accuracy.retrieval:main",
    "race": "solvers.pictures:race",
    "picture": "solvers.pictures:digits",
}


class _Benchmarks(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *_SUBCOMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name in _SUBCOMMANDS:
            return resolve_name(_SUBCOMMANDS[cmd_name])
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (OSError, ValueError, MemoryError, PeerError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Benchmarks)
def main() -> None:
    """Solve one named workload, or run a benchmark."""


def _add_workload(name: str) -> None:
    workload = WORKLOADS[name]

    @main.command(name, short_help=f"Solve the workload: {workload}.")
    @data_option
    @click.option("--regularizer", type=click.Choice(["CSFN", "CVND", "CLDD"]), default="CVND")
    @click.option("--solver", default="auto", show_default=True)
    @click.option("--tol", default=workload.tol, show_default=True, help="The gap to reach.")
    @click.option("--max-time", type=float, help="Seconds after which to stop.")
    @click.option("--repeats", type=click.IntRange(1), default=1, help="Report the median time.")
    @click.option("--seed", default=0)
    def command(data: Path, regularizer: str, repeats: int, seed: int, **options: Any) -> None:
        """Solve a workload, and print time, peak memory, objective, gap and held-out scores."""
        split = workload.load(data, seed)
        problem = workload.declare(split, regularizer, seed)
        seconds, result = timed(lambda: solve(problem, random_state=seed, **options), repeats)
        peak, unit = peak_gigabytes(), eigh_unit()
        n_rows, n_features = problem.X.shape
        figures = {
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
            figures[score] = f"{before[score]:.3f} before, {after:.3f} after"
        print_table({"Figure": f"{key:<11}", "Measured": text} for key, text in figures.items())


for _name in WORKLOADS:
    _add_workload(_name)


@main.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def gpu_check(arguments: tuple[str, ...]) -> None:
    """Check the GPU path on a real card."""
    from solvers import gpu_check

    raise SystemExit(gpu_check.main(list(arguments)))


if __name__ == "__main__":
    main()
