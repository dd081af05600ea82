"""Run one study, and print its tables and verdicts: ``python -m verification.studies NAME``."""

from pathlib import Path
from types import ModuleType

import click
import pandas as pd

from verification.studies import classification, convergence, imbalance, retrieval, variants
from verification.studies import reports as report
from verification.studies.cells import run_cells
from verification.studies.sources import load_sources

_STUDIES: dict[str, ModuleType] = {
    "retrieval": retrieval,
    "imbalance": imbalance,
    "classification": classification,
    "variants": variants,
}
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("name", type=click.Choice(list(_STUDIES)))
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder for the results. A second run into it resumes.",
)
@click.option("--data", type=_FOLDER, multiple=True, help="A folder of data files. Repeatable.")
@click.option("--only", multiple=True, help="A data set to keep. Repeatable.")
@click.option("--splits", type=click.IntRange(1), default=3, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, help="That of the first split.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead.")
@click.option("--quick", is_flag=True, help="A tiny form, on data that scikit-learn ships.")
def main(
    name: str,
    output: Path,
    data: tuple[Path, ...],
    only: tuple[str, ...],
    splits: int,
    seed: int,
    jobs: int,
    scheduler: str | None,
    quick: bool,
) -> None:
    """Rerun an experiment of Xie et al. (2018) or of Liu et al. (2015).

    The first paper's are retrieval and imbalance (its Theorem 1). The second's is classification,
    and variants tries changes to LRSML's defaults.
    """
    design = _STUDIES[name].QUICK if quick else _STUDIES[name].FULL
    if unknown := sorted(set(only) - set(design.datasets)):
        raise click.UsageError(
            f"This study has no data set {unknown[0]}. "
            f"It has: {', '.join(design.datasets) or 'none'}."
        )
    if scheduler is not None and jobs > 1:
        raise click.UsageError("Give --jobs or --scheduler: a cluster has its own workers.")
    folder = output / (f"{name}-quick" if quick else name)
    try:
        sources = load_sources([key for key in design.datasets if key in only or not only], data)
        cells = list(design.plan(sources, range(seed, seed + splits)))
        records = run_cells(cells, folder / "cells", jobs=jobs, scheduler=scheduler)
        frame = pd.DataFrame(records)
        minutes = frame["cell seconds"].sum() / 60
        text = "\n\n".join(
            [*getattr(report, name)(frame), f"{len(cells)} cells took {minutes:.1f} CPU minutes."]
        )
        (folder / "report.md").write_text(text + "\n", encoding="utf-8")
        if "curve" in frame:
            convergence.draw(records, folder / "convergence.png")
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error
    click.echo(text)


if __name__ == "__main__":
    main()
