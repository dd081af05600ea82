"""The `transform` command."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.stored import parts_of
from convexdml.cli._collection import read_side, role_in_fit
from convexdml.cli._exits import Exit
from convexdml.cli._fitting import how_to_search
from convexdml.cli._inputs import Source, describe, open_model, own_options, read_for_model
from convexdml.cli._outputs import check_destination, write_array, write_table
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli.readers import Embeddings, InputError, listing


def run_transform(
    printer: Printer, model_path: Path, data: Path, output: Path, **options: Any
) -> Exit:
    """Write the mapped rows beside the columns that are not features."""
    files = [Path(name) for name in (options["label"], options["ids"]) if name]
    check_destination(output, [model_path, data, *filter(Path.exists, files)], is_table=True)
    model = open_model(model_path)
    estimator, options = model.estimator, own_options(model, model_path, options)
    suffix, list_name = output.suffix.lower(), None
    if model.is_adapter:
        side = _read_embeddings(printer, estimator, model_path, data, **options)
        carried, width, list_name = side.carried, len(estimator.matrix_), side.list_name
        # With side="both", queries and documents have one map.
        parts: Iterable[Any] = map(estimator.transform_queries, parts_of(side.X))
    else:
        dataset = read_for_model(model, Source(data=data, **options))
        describe(printer, dataset)
        carried, width = dataset.carried, len(estimator.get_feature_names_out())
        parts = (np.asarray(estimator.transform(model.rows(rows))) for rows in parts_of(dataset.X))
    with show_activity(f"Writing {output}"):
        if suffix == ".npy":
            write_array(output, parts, len(carried))
        else:
            write_table(
                output, _beside(carried, parts, list_name if suffix == ".parquet" else None)
            )
    kept = [] if suffix == ".npy" else list(carried.columns)
    printer.record(output=str(output), n_components=width, carried=kept)
    printer.say(f"Wrote {output}: {len(carried):,} rows of {width:,} component(s)")
    if len(carried.columns):
        fate = "Carried along:" if kept else "A .npy file has no room for"
        printer.say(f"  {fate} {listing(list(carried.columns), 20)}")
    if model.is_adapter:
        printer.record(metric=estimator.metric_)
        printer.say(how_to_search(estimator))
    return Exit.OK


def _read_embeddings(
    printer: Printer, adapter: Any, model_path: Path, data: Path, role: str | None, ids: str | None
) -> Embeddings:
    """Read what an adapter is to map, and refuse documents if it maps only queries."""
    only_queries = f"{model_path} maps only queries, and documents must stay as they are."
    if adapter.side == "query" and role != "queries":
        advice = "Index them unmapped." if role else f"If {data} holds queries, add --as queries."
        raise InputError(f"{only_queries} {advice}")
    side = read_side(printer, "data", data, ids, "--ids", adapter.n_features_in_)
    if adapter.side == "query" and role_in_fit(model_path, side.X) == ["documents"]:
        raise InputError(f"{only_queries} {data} holds the documents of its fit.")
    return side


def _beside(
    carried: pd.DataFrame, parts: Iterable[Any], list_name: str | None
) -> Iterator[pd.DataFrame]:
    """Yield each block of mapped rows after its carried columns, as columns or as one of lists."""
    prefix = "component_"
    while any(name.startswith(prefix) for name in carried.columns):
        prefix = f"new_{prefix}"
    for mapped in parts:
        these, carried = carried.iloc[: len(mapped)], carried.iloc[len(mapped) :]
        if list_name:
            yield these.assign(**{list_name: list(mapped)})
        else:
            names = [f"{prefix}{place}" for place in range(1, mapped.shape[1] + 1)]
            yield pd.concat([these, pd.DataFrame(mapped, these.index, names)], axis=1)
