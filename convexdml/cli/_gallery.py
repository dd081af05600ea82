"""The `neighbors` and `predict` commands, which search a gallery of records."""

import filecmp
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from convexdml._neighbors.prediction import predictions, usual_count
from convexdml._neighbors.search import NeighborSearch, Records, feature_places, own_records
from convexdml._neighbors.table import NeighborTable
from convexdml.cli._collection import Collection
from convexdml.cli._exits import Exit
from convexdml.cli._inputs import Model, Source, describe, open_model, own_options, read_for_model
from convexdml.cli._outputs import check_destination, write_array, write_table
from convexdml.cli._scores import with_classes
from convexdml.cli._terminal import Printer, shows_progress
from convexdml.cli.readers import Dataset, InputError
from convexdml.estimators._inputs import read_rows
from convexdml.estimators._units import WIDE

_USUAL_COUNT = 5


def run_neighbors(
    printer: Printer,
    model_path: Path,
    data: Path | None,
    gallery: Path | None,
    count: int | None,
    match: tuple[str, ...],
    output: Path,
    **options: Any,
) -> Exit:
    """Write each query's nearest records, or each record's nearest others."""
    if (path := gallery or data) is None:
        raise click.UsageError("Give the records to search, with --gallery DATA.")
    files = [
        Path(options[name]) for name in ("label", "query_ids", "document_ids") if options[name]
    ]
    taken = [model_path, path, data or path, *filter(Path.exists, files)]
    check_destination(output, taken, is_table=True)
    model = open_model(model_path)
    options, is_own = own_options(model, model_path, options), _is_gallery(data, path)
    if model.is_adapter:
        collection = Collection(queries=data or path, documents=path, qrels=None, **options)
        sides = collection.read_sides(printer, model.estimator.n_features_in_)
        queries, records = (Records(side.X, side.carried) for side in sides)
        positions = np.arange(len(records))
    else:
        source = Source(data=data or path, **options)
        searched = _read_gallery(printer, model, source, path, with_labels=bool(source.label))
        queries = records = _records(model, searched)
        positions = searched.positions
        if not is_own:
            queries = _records(model, _read_queries(printer, model, source))
    count = count or max(min(_USUAL_COUNT, len(records) - is_own), 1)
    _require_enough(len(records) - is_own, count, path)
    own = np.arange(len(queries)) if is_own else None
    search = NeighborSearch(model.estimator, queries, records, count, own, match, shows_progress())
    n_full = 0

    def parts() -> Iterator[Any]:
        nonlocal n_full
        table = NeighborTable(search)
        for found in search:
            is_found = found.near.distances < np.inf
            n_full += int(is_found.all(axis=1).sum())
            places = np.where(is_found, positions[found.near.rows], -1)
            yield places if _is_array(output) else table.lines(found)

    if _is_array(output):
        write_array(output, parts(), len(queries))
    else:
        write_table(output, parts())
    printer.record(output=str(output), n_neighbors=count, n_short=len(queries) - n_full)
    whom = "others of" if is_own else "records for"
    printer.say(f"Wrote {output}: the {count} nearest {whom} each of {len(queries):,} rows")
    if n_full < len(queries):
        printer.say(f"  {len(queries) - n_full:,} of them have fewer matches, or none.")
    return Exit.OK


def run_predict(
    printer: Printer,
    model_path: Path,
    gallery: Path,
    count: int | None,
    output: Path,
    **options: Any,
) -> Exit:
    """Write the rows with the class that their neighbours vote for, or with their mean."""
    source = Source(**options)
    check_destination(output, [model_path, gallery, *source.files], is_table=True)
    model = open_model(model_path)
    if model.is_adapter:
        raise InputError(f"{model_path} is an adapter, which predicts nothing. Use neighbors.")
    searched = _read_gallery(printer, model, source, gallery, with_labels=True)
    queries = _read_queries(printer, model, source)
    kept, y = with_classes(model.estimator, np.arange(len(searched.positions)), searched.y)
    # A row that is in the gallery is predicted from the others.
    sides = _records(model, queries), _records(model, searched).take(kept)
    if _is_gallery(source.data, gallery):
        own = pd.Index(searched.positions[kept]).get_indexer(pd.Index(queries.positions))
    else:
        own = own_records(*sides, by_id=True)
    n_others = len(y) - bool(own.max() >= 0)
    count = count or max(min(usual_count(model.estimator), n_others), 1)
    _require_enough(n_others, count, gallery)
    parts = predictions(
        NeighborSearch(model.estimator, *sides, count, own, (), shows_progress()), y
    )
    if _is_array(output):
        kind = np.asarray(y).dtype
        write_array(output, (part.prediction.to_numpy(kind) for part in parts), len(own))
    else:
        cells = queries.carried if queries.table.is_numeric_store else queries.cells
        write_table(output, (_with_new_columns(cells.loc[part.index], part) for part in parts))
    printer.record(output=str(output), n_neighbors=count)
    way = "the mean" if model.schema.label_is_number else "the vote"
    printer.say(f"Wrote {output}: {len(own):,} predictions, {way} of {count} neighbours")
    if getattr(model.estimator, "calibration_", None) and not _is_array(output):
        printer.say("  low and high give a 90% range, from the errors of held-out rows.")
    return Exit.OK


def _read_gallery(
    printer: Printer, model: Model, source: Source, path: Path, *, with_labels: bool
) -> Dataset:
    """Read the records to search, with the reading options of the queries."""
    gallery = read_for_model(model, replace(source, data=path), with_labels=with_labels)
    describe(printer, gallery, key="gallery")
    return gallery


def _read_queries(printer: Printer, model: Model, source: Source) -> Dataset:
    queries = read_for_model(model, replace(source, label=None))
    describe(printer, queries)
    return queries


def _records(model: Model, dataset: Dataset) -> Records:
    """Return a file's rows, which go by their numbers there."""
    X, names, cells = dataset.X, dataset.schema.features, dataset.carried
    rows = read_rows(model.estimator, model.rows(X)) if isinstance(X, pd.DataFrame) else X
    features = dict(zip(feature_places(model.estimator), names, strict=True)) if names else {}
    # The columns of a matrix or of embeddings are left on the disk.
    if not dataset.table.is_numeric_store or (dataset.table.has_header and len(features) < WIDE):
        cells = dataset.cells
    if dataset.y is not None and dataset.schema.label not in cells.columns:
        cells = _with_new_columns(cells, pd.DataFrame({"label": dataset.y}, cells.index))
    return Records(rows, cells, features, dataset.unfamiliar)


def _is_gallery(queries: Path | None, gallery: Path) -> bool:
    """Return whether the queries are the records themselves, or a copy of their file."""
    return queries is None or filecmp.cmp(queries, gallery, shallow=False)


def _require_enough(n_records: int, count: int, path: Path) -> None:
    if count > n_records:
        raise InputError(
            f"-k {count} is more than the {n_records:,} record(s) to search in {path}."
        )


def _is_array(output: Path) -> bool:
    return output.suffix.lower() == ".npy"


def _with_new_columns(table: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Append columns. One whose name is taken gets "new_" in front."""
    for given, values in new.items():
        name = str(given)
        while name in table.columns:
            name = f"new_{name}"
        table = table.assign(**{name: values})
    return table
