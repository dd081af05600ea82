"""The `transform` command."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.stored import StoredRows
from convexdml.cli._exits import Exit
from convexdml.cli._inputs import describe, open_model, read_for_model
from convexdml.cli._options import Source
from convexdml.cli._outputs import check_destination, write_array, write_table
from convexdml.cli._terminal import Printer, working
from convexdml.cli.readers import listing


def run_transform(model_path: Path, source: Source, output: Path, printer: Printer) -> Exit:
    """Write the mapped rows beside the columns that are not features."""
    check_destination(output, [model_path, *source.files], is_table=True)
    model = open_model(model_path)
    dataset = read_for_model(model, source)
    describe(printer, dataset)
    X, carried = dataset.X, dataset.carried
    is_bare = output.suffix.lower() == ".npy"
    with working(f"Writing {output}"):
        ranges = list(X.blocks()) if isinstance(X, StoredRows) else [slice(0, X.shape[0])]
        parts = (np.asarray(model.estimator.transform(model.rows(X[rows]))) for rows in ranges)
        if is_bare:
            write_array(output, parts, X.shape[0])
        else:
            write_table(output, _frames(carried, ranges, parts))
    kept = [] if is_bare else list(carried.columns)
    width = len(model.estimator.get_feature_names_out())
    printer.record(output=str(output), n_components=width, carried=kept)
    printer.say(f"Wrote {output}: {X.shape[0]:,} rows of {width:,} component(s)")
    if len(carried.columns):
        fate = "A .npy file has no room for" if is_bare else "Carried along:"
        printer.say(f"  {fate} {listing(list(carried.columns), 20)}")
    return Exit.OK


def _frames(
    carried: pd.DataFrame, ranges: list[slice], parts: Iterable[Any]
) -> Iterator[pd.DataFrame]:
    for rows, mapped in zip(ranges, parts, strict=True):
        beside, names = carried.iloc[rows], _component_names(mapped.shape[1], set(carried.columns))
        yield pd.concat([beside, pd.DataFrame(mapped, beside.index, names)], axis=1)


def _component_names(count: int, taken: set[str]) -> list[str]:
    prefix = "component_"
    while any(name.startswith(prefix) for name in taken):
        prefix = f"new_{prefix}"
    return [f"{prefix}{place}" for place in range(1, count + 1)]
