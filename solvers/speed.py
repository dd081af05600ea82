"""Measure the speed targets: ``python -m solvers.speed --data FOLDER``."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click

from solvers.figures import Figure
from solvers.peers import PeerError
from solvers.targets import TARGETS


def _measure(name: str, folder: Path, repeats: int) -> list[Figure]:
    return list(TARGETS[name](folder, repeats))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--data", type=click.Path(path_type=Path), default=".", help="The data folder.")
@click.option("--fashion", type=click.Path(path_type=Path), help="That of Fashion-MNIST, if apart.")
@click.option("--repeats", type=click.IntRange(min=1), default=3, help="Take the median of these.")
def main(names: tuple[str, ...], data: Path, fashion: Path | None, repeats: int) -> None:
    """Print a table of the named targets, or of all. Keep the machine quiet meanwhile."""
    click.echo("| Workload | Measured | Target | |\n|---|---|---|---|")
    for name in names or TARGETS:
        folder = fashion or data if name == "fashion" else data
        # A process of its own gives each target its own peak of memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                figures = pool.submit(_measure, name, folder, repeats).result()
            except (OSError, PeerError) as error:
                raise click.ClickException(str(error)) from error
        for *cells, is_met in figures:
            click.echo(f"| {' | '.join(map(str, cells))} | {'met' if is_met else 'missed'} |")


if __name__ == "__main__":
    main()
