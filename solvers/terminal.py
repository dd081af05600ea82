"""The options that the subcommands share, and the one way in which they print."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import click

data_option = click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The data folder.",
)
file_argument = click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))

Row = Mapping[str, object]


def print_table(rows: Iterable[Row]) -> None:
    """Print a Markdown table whose columns are the first row's keys.

    A benchmark can take an hour, so each row is printed as soon as it is measured.
    """
    widths: dict[str, int] = {}

    def line(row: Row) -> None:
        cells = (_text(row.get(name, "")).ljust(width) for name, width in widths.items())
        click.echo(f"| {' | '.join(cells)} |")

    for row in rows:
        if not widths:
            widths.update({name: max(len(name), len(_text(cell)), 3) for name, cell in row.items()})
            line({name: name for name in widths})
            line({name: "-" * width for name, width in widths.items()})
        line(row)


def _text(cell: object) -> str:
    return f"{cell:.4f}" if isinstance(cell, float) else str(cell)
