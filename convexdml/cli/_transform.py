"""The `transform` command."""

from pathlib import Path

import numpy as np
import pandas as pd

from convexdml._atomic import replacing
from convexdml.cli._exits import Exit
from convexdml.cli._inputs import describe, open_model, read_for_model
from convexdml.cli._options import Source
from convexdml.cli._outputs import check_destination, write_table
from convexdml.cli._terminal import Printer, working
from convexdml.cli.readers import listing


def run_transform(model_path: Path, source: Source, output: Path, printer: Printer) -> Exit:
    """Write the mapped rows beside the columns that are not features."""
    check_destination(output, [model_path, *source.files], is_table=True)
    model = open_model(model_path)
    dataset = read_for_model(model, source)
    describe(printer, dataset)
    carried = dataset.carried
    is_bare = output.suffix.lower() == ".npy"
    with working(f"Writing {output}"):
        mapped = np.asarray(model.estimator.transform(model.rows(dataset.X)))
        if is_bare:
            with replacing(output) as file:
                np.save(file, mapped)
        else:
            names = _component_names(mapped.shape[1], set(carried.columns))
            components = pd.DataFrame(mapped, index=carried.index, columns=names)
            write_table(output, pd.concat([carried, components], axis=1))
    kept = [] if is_bare else list(carried.columns)
    printer.record(output=str(output), n_components=mapped.shape[1], carried=kept)
    printer.say(f"Wrote {output}: {len(mapped):,} rows of {mapped.shape[1]:,} component(s)")
    if len(carried.columns):
        fate = "A .npy file has no room for" if is_bare else "Carried along:"
        printer.say(f"  {fate} {listing(list(carried.columns), 20)}")
    return Exit.OK


def _component_names(count: int, taken: set[str]) -> list[str]:
    prefix = "component_"
    while any(name.startswith(prefix) for name in taken):
        prefix = f"new_{prefix}"
    return [f"{prefix}{place}" for place in range(1, count + 1)]
