"""The commands' names, options and help. Each hands over to a module of its own."""

# Click keeps the lines of a paragraph that starts with a backspace.
# ruff: noqa: D301

import os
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
    device_option,
    id_options,
    ids_option,
    json_option,
    keep_label_option,
    label_option,
    output_option,
    reading_options,
    report_option,
    seed_option,
    text_options,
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
      convexdml neighbors wine.cdml new.csv --gallery wine.csv -o similar.csv
      convexdml predict wine.cdml new.csv --gallery wine.csv -o predicted.csv
      convexdml transform wine.cdml new.csv -o mapped.csv
      convexdml evaluate wine.cdml test.csv
      convexdml verify wine.cdml wine.csv
      convexdml adapt queries.npy documents.npy qrels.tsv -o search.cdml

    \b
    Exit codes:
      0    done
      1    not verified
      2    bad input or options
      3    the model was saved, but its gap is above the tolerance
      4    an unexpected error
      130  interrupted
    """
    # Arrow's own allocator reserves a gigabyte at a time, which a limit on memory counts.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


@main.command()
def demo() -> None:
    """Learn a metric for handwritten digits, then check four solvers against each other."""
    from convexdml.cli._demo import run_demo

    if not run_demo():
        raise click.ClickException("The solvers did not certify the same optimum.")


@main.command()
@click.argument("data", type=EXISTING_FILE)
@label_option("The classes: a column's name or number, 'first', 'last', or a file of labels.")
@click.option("--target", metavar="COLUMN", help="A number to predict, in the place of --label.")
@click.option("--classes", is_flag=True, help="The labels are classes, whatever they look like.")
@click.option(
    "--categories/--no-categories",
    default=True,
    help="Whether columns of repeating text are features, as they are if absent.",
)
@click.option(
    "--group",
    metavar="COLUMN",
    help="Rows that share a value here are held out together.  [default: an id that repeats]",
)
@click.option(
    "--kernel",
    type=click.Choice(["linear", "rbf", "auto"]),
    help="With auto, a kernel is used if it wins.  [default: linear]",
)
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
@seed_option("seed")
@device_option
@report_option
@click.option("--dry-run", is_flag=True, help="Print what is read, and stop.")
@click.option("--ignore", metavar="COLUMN", multiple=True, help="Set this column aside.")
@click.option("--use", metavar="COLUMN", multiple=True, help="Take this column as a feature.")
@reading_options
@json_option
def fit(**options: Any) -> None:
    """Learn a metric from a table, and save it.

    DATA is CSV or TSV, a spreadsheet, Parquet, ARFF, svmlight, .mat, .npy or .npz. Numbers,
    dates and categories are the features, and gaps are filled. Ids, row numbers and free text are
    named and set aside.

    \b
    Examples:
      convexdml fit wine.csv --label class -o wine.cdml
      convexdml fit homes.csv --target price --kernel auto -o homes.cdml
      convexdml fit iris.data --label last --dry-run
      convexdml fit shop.xlsx --label kind --set scoring=map -o shop.cdml
      convexdml fit X.npy --label y.npy --method lmnn -o lmnn.cdml
      convexdml fit faces.parquet --pairs pairs.csv -o faces.cdml
    """
    from convexdml.cli._fit import run_fit

    _run(run_fit, **options)


@main.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE, required=False, metavar="[QUERIES]")
@click.option("--gallery", type=EXISTING_FILE, help="The records to search.")
@click.option("-k", "count", type=click.IntRange(1), metavar="N", help="How many; 5 if absent.")
@click.option(
    "--match",
    metavar="COLUMN",
    multiple=True,
    help="Keep to records that equal the query in this column, even if they are fewer than -k.",
)
@output_option
@label_option("A file with the gallery's labels, or a column to skip where there are no names.")
@id_options
@reading_options
@json_option
def neighbors(model: Path, **options: Any) -> None:
    """Find each query's most similar records or, given one file, each row's nearest others.

    A line has both rows' numbers, ids and labels, their distance, and their values in the columns
    that matter most. With an adapter, the gallery is the documents to rank.

    \b
    Examples:
      convexdml neighbors homes.cdml new.csv --gallery homes.csv -o comparable.xlsx
      convexdml neighbors homes.cdml --gallery homes.csv --match city -k 3 -o alike.csv
      convexdml neighbors search.cdml queries.parquet --gallery corpus.parquet -o ranked.csv
    """
    from convexdml.cli._gallery import run_neighbors

    _run(run_neighbors, model_path=model, **options)


@main.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@click.option("--gallery", type=EXISTING_FILE, required=True, help="The records that vote.")
@click.option(
    "-k",
    "count",
    type=click.IntRange(1),
    metavar="N",
    help="How many neighbours.  [default: 3 for a class, 10 for a number]",
)
@output_option
@label_option("The gallery's classes or target.  [default: the column of the fit]")
@keep_label_option
@reading_options
@json_option
def predict(model: Path, **options: Any) -> None:
    """Add the class that each row's neighbours vote for, or the mean of their numbers.

    A number comes with a 90% range, as low and high. A tied vote goes to the class with the
    nearest neighbour.

    \b
    Examples:
      convexdml predict wine.cdml new.csv --gallery wine.csv -o predicted.csv
      convexdml predict homes.cdml new.csv --gallery homes.csv -k 20 -o prices.xlsx
    """
    from convexdml.cli._gallery import run_predict

    _run(run_predict, model_path=model, **options)


@main.command()
@click.argument("queries", type=EXISTING_FILE)
@click.argument("documents", type=EXISTING_FILE)
@click.argument("qrels", type=EXISTING_FILE)
@click.option(
    "-o", "--output", type=NEW_FILE, metavar="MODEL", required=True, help="Where to save the model."
)
@click.option(
    "--validation",
    type=EXISTING_FILE,
    metavar="QRELS",
    help="Judgements of other queries, to choose by.  [default: queries are held out]",
)
@click.option(
    "--side",
    type=click.Choice(["both", "query"]),
    default="both",
    help="What is mapped; both if absent. With query, an index stays as it is.",
)
@click.option(
    "--components",
    "n_components",
    type=click.IntRange(min=1),
    metavar="N",
    help="Give shorter vectors, of N columns.",
)
@click.option("--normalize", is_flag=True, help="Give unit vectors, for a cosine index.")
@click.option(
    "--max-time", type=click.FloatRange(min=0), metavar="SECONDS", help="A budget for the fit."
)
@seed_option("random_state")
@device_option
@id_options
@text_options
@json_option
def adapt(**options: Any) -> None:
    """Adapt embeddings for search, from queries and their relevant documents.

    QUERIES and DOCUMENTS are .npy or Parquet. Ids are a column such as id, or else row numbers
    from 0. QRELS is TREC qrels, BEIR's TSV, or a CSV of query, document and optionally grade;
    the reading options are for that file.

    \b
    Examples:
      convexdml adapt queries.parquet corpus.parquet train.tsv -o search.cdml
      convexdml adapt queries.parquet corpus.parquet train.tsv --validation dev.tsv -o search.cdml
      convexdml adapt q.npy d.npy train.qrels --query-ids q.txt --document-ids d.txt -o search.cdml
      convexdml adapt q.npy d.npy pairs.csv --side query -o search.cdml
    """
    from convexdml.cli._adapt import run_adapt

    _run(run_adapt, **options)


@main.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@output_option
@label_option(_NOT_A_FEATURE)
@click.option(
    "--as",
    "role",
    type=click.Choice(["queries", "documents"]),
    help="What DATA is to an adapter. One that maps only queries requires it.",
)
@ids_option("--ids", "an adapter's DATA")
@reading_options
@json_option
def transform(model: Path, **options: Any) -> None:
    """Map rows so that plain distances are the learned ones.

    Columns are matched by name. Those that are not features, such as ids, are carried along.

    \b
    Examples:
      convexdml transform wine.cdml new.csv -o mapped.csv
      convexdml transform shop.cdml shop.xlsx -o vectors.npy
      convexdml transform search.cdml queries.parquet --as queries -o mapped.parquet
    """
    from convexdml.cli._transform import run_transform

    _run(run_transform, model_path=model, **options)


@main.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@click.argument("more", type=EXISTING_FILE, nargs=-1, metavar="[DOCUMENTS QRELS]")
@label_option("The classes or the target.  [default: the column of the fit]")
@keep_label_option
@tuple_options
@click.option(
    "--gallery",
    type=EXISTING_FILE,
    help="The labelled rows to search.  [default: the other rows of DATA]",
)
@id_options
@reading_options
@json_option
def evaluate(model: Path, **options: Any) -> None:
    """Score a model beside the plain metrics, or an adapter beside the frozen embeddings.

    \b
    Examples:
      convexdml evaluate wine.cdml test.csv
      convexdml evaluate wine.cdml test.csv --gallery wine.csv
      convexdml evaluate faces.cdml faces.parquet --pairs test-pairs.csv
      convexdml evaluate search.cdml queries.parquet corpus.parquet test.tsv
    """
    from convexdml.cli._evaluate import run_evaluate

    _run(run_evaluate, model_path=model, **options)


@main.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@click.argument("more", type=EXISTING_FILE, nargs=-1, metavar="[DOCUMENTS [QRELS]]")
@label_option(_NOT_A_FEATURE)
@report_option
@id_options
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
      convexdml verify search.cdml queries.parquet corpus.parquet
    """
    from convexdml.cli._verify import run_verify

    _run(run_verify, model_path=model, **options)


def _run(command: Callable[..., int], as_json: bool, **options: Any) -> None:
    printer = Printer(as_json)
    code = command(printer, **options)
    printer.finish()
    sys.exit(int(code))
