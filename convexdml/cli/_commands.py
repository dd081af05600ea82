"""The commands' names, options and help. Each hands over to a module of its own."""

# Click keeps the lines of a paragraph that starts with a backspace.
# ruff: noqa: D301

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from convexdml.cli._exits import GuardedGroup
from convexdml.cli._options import (
    EXISTING_FILE,
    METHODS,
    NEW_FILE,
    json_option,
    keep_label_option,
    label_option,
    reading_options,
    report_option,
    tuple_options,
)
from convexdml.cli._terminal import Printer

_NOT_A_FEATURE = "A column of classes to skip, where the model has no names to match."


@click.group(cls=GuardedGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="convexdml")
def main() -> None:
    """Learn a distance or similarity metric, with a proof of how close to optimal it is.

    \b
    Examples:
      convexdml fit wine.csv --label class -o wine.cdml
      convexdml transform wine.cdml new.csv -o mapped.csv
      convexdml evaluate wine.cdml test.csv
      convexdml verify wine.cdml wine.csv

    \b
    Exit codes:
      0    done
      1    not verified
      2    bad input or options
      3    the model was saved, but its gap is above the tolerance
      4    an unexpected error
      130  interrupted
    """


@main.command()
def demo() -> None:
    """Solve a small problem two ways, then learn a metric for handwritten digits."""
    from convexdml.cli._demo import run_demo

    if not run_demo():
        raise click.ClickException("The solvers did not certify the same optimum.")


@main.command()
@click.argument("data", type=EXISTING_FILE)
@label_option("The classes: a column's name or number, 'first', 'last', or a file of labels.")
@keep_label_option
@tuple_options
@click.option("-o", "--output", type=NEW_FILE, metavar="MODEL", help="Where to save the model.")
@click.option(
    "--method",
    type=click.Choice(METHODS, case_sensitive=False),
    metavar="NAME",
    default="auto",
    help=f"One of {', '.join(METHODS)}. The default, auto, cross-validates (MetricLearnerCV).",
)
@click.option(
    "--set",
    "settings",
    metavar="NAME=VALUE",
    multiple=True,
    help="A parameter of the estimator, such as scoring=map, n_components=2 or tol=1e-6.",
)
@click.option(
    "--seed", type=click.IntRange(min=0), metavar="N", default=0, help="Seeds the fit; 0 if absent."
)
@click.option("--device", metavar="NAME", default="cpu", help="cpu, cuda or such as cuda:1.")
@report_option
@click.option("--dry-run", is_flag=True, help="Print what is read, and stop.")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="Set this column aside.")
@click.option("--use", metavar="COLUMN", multiple=True, help="Take this column as a feature.")
@reading_options
@json_option
def fit(**options: Any) -> None:
    """Learn a metric from a table, and save it.

    DATA is CSV or TSV, a spreadsheet, Parquet, ARFF, svmlight, .mat, .npy or .npz. Columns of
    numbers are the features. Id and text columns are named and set aside.

    \b
    Examples:
      convexdml fit wine.csv --label class -o wine.cdml
      convexdml fit iris.data --label last --dry-run
      convexdml fit shop.xlsx --label kind --set scoring=map -o shop.cdml
      convexdml fit X.npy --label y.npy --method lmnn -o lmnn.cdml
      convexdml fit faces.parquet --pairs pairs.csv -o faces.cdml
    """
    from convexdml.cli._fit import run_fit

    _run(run_fit, **options)


@main.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@click.option(
    "-o",
    "--output",
    type=NEW_FILE,
    required=True,
    help="Where to write: .csv, .tsv, .xlsx, .parquet or .npy.",
)
@label_option(_NOT_A_FEATURE)
@reading_options
@json_option
def transform(model: Path, **options: Any) -> None:
    """Map rows so that plain distances are the learned ones.

    Columns are matched by name. Those that are not features, such as ids, are carried along.

    \b
    Examples:
      convexdml transform wine.cdml new.csv -o mapped.csv
      convexdml transform shop.cdml shop.xlsx -o vectors.npy
    """
    from convexdml.cli._transform import run_transform

    _run(run_transform, model_path=model, **options)


@main.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@label_option("The classes.  [default: the column of the fit]")
@keep_label_option
@tuple_options
@click.option(
    "--gallery",
    type=EXISTING_FILE,
    help="The labelled rows to search.  [default: the other rows of DATA]",
)
@reading_options
@json_option
def evaluate(model: Path, **options: Any) -> None:
    """Score a model beside the Euclidean metric.

    \b
    Examples:
      convexdml evaluate wine.cdml test.csv
      convexdml evaluate wine.cdml test.csv --gallery wine.csv
      convexdml evaluate faces.cdml faces.parquet --pairs test-pairs.csv
    """
    from convexdml.cli._evaluate import run_evaluate

    _run(run_evaluate, model_path=model, **options)


@main.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@label_option(_NOT_A_FEATURE)
@report_option
@reading_options
@json_option
def verify(model: Path, **options: Any) -> None:
    """Check a model's certificate on its training data.

    The exit code is 0 only if the model is proved optimal within its tolerance. A closed form, or
    the Euclidean metric that a search kept, has no certificate: it is usable, but ends with 1.

    \b
    Examples:
      convexdml verify wine.cdml wine.csv
      convexdml verify wine.cdml wine.csv --report wine.html
    """
    from convexdml.cli._verify import run_verify

    _run(run_verify, model_path=model, **options)


def _run(command: Callable[..., int], as_json: bool, **options: Any) -> None:
    printer = Printer(as_json)
    code = command(printer, **options)
    printer.finish()
    sys.exit(int(code))
