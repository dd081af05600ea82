"""The `transform` command."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.stored import parts_of
from convexdml.cli._exits import Exit
from convexdml.cli._inputs import Source, describe, open_model, read_for_model
from convexdml.cli._outputs import check_destination, write_array, write_table
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli.readers import listing


def run_transform(printer: Printer, model_path: Path, output: Path, **options: Any) -> Exit:
    """Write the mapped rows beside the columns that are not features."""
    source = Source(**options)
    check_destination(output, [model_path, *source.files], is_table=True)
    model = open_model(model_path)
    dataset = read_for_model(model, source)
    describe(printer, dataset)
    X, carried = dataset.X, dataset.carried
    is_array = output.suffix.lower() == ".npy"
    with show_activity(f"Writing {output}"):
        parts = (np.asarray(model.estimator.transform(model.rows(rows))) for rows in parts_of(X))
        if is_array:
            write_array(output, parts, X.shape[0])
        else:
            write_table(output, beside(carried, parts))
    describe_output(printer, output, carried, len(model.estimator.get_feature_names_out()))
    return Exit.OK


def describe_output(printer: Printer, output: Path, carried: pd.DataFrame, width: int) -> None:
    """Say what was written, and what became of the other columns."""
    is_array = output.suffix.lower() == ".npy"
    kept = [] if is_array else list(carried.columns)
    printer.record(output=str(output), n_components=width, carried=kept)
    printer.say(f"Wrote {output}: {len(carried):,} rows of {width:,} component(s)")
    if len(carried.columns):
        fate = "A .npy file has no room for" if is_array else "Carried along:"
        printer.say(f"  {fate} {listing(list(carried.columns), 20)}")


def beside(carried: pd.DataFrame, parts: Iterable[Any]) -> Iterator[pd.DataFrame]:
    """Yield each block of mapped rows, after the carried columns of the same rows."""
    prefix = "component_"
    while any(name.startswith(prefix) for name in carried.columns):
        prefix = f"new_{prefix}"
    for mapped in parts:
        these, carried = carried.iloc[: len(mapped)], carried.iloc[len(mapped) :]
        names = [f"{prefix}{place}" for place in range(1, mapped.shape[1] + 1)]
        yield pd.concat([these, pd.DataFrame(mapped, these.index, names)], axis=1)
