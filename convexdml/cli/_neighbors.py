"""The `neighbors` command."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.neighbors import NearestNeighbors

from convexdml._base.backend import Floats, Indices, to_dense
from convexdml.cli._exits import Exit
from convexdml.cli._gallery import (
    mapped_blocks,
    mapped_gallery,
    padded,
    read_gallery,
    require_enough,
    similarity_of,
)
from convexdml.cli._inputs import Model, Source, describe, open_model, read_for_model
from convexdml.cli._outputs import check_destination, write_array, write_table
from convexdml.cli._terminal import Printer
from convexdml.cli.readers import Dataset, unique_names
from convexdml.estimators._base import mapping_of
from convexdml.estimators._encoding import encoding_of
from convexdml.estimators._inputs import read_rows
from convexdml.estimators._kernel import KernelMapping

_MOST_EXPLAINED, _MOST_NAMED, _LEAST_SHARE = 2000, 3, 0.1


def run_neighbors(
    printer: Printer,
    model_path: Path,
    data: Path | None,
    gallery: Path | None,
    count: int,
    output: Path,
    **options: Any,
) -> Exit:
    """Write each query's nearest records, or each record's nearest others."""
    if (path := gallery or data) is None:
        raise click.UsageError("Give the records to search, with --gallery DATA.")
    source = Source(data=data or path, **options)
    check_destination(output, [model_path, path, *source.files], is_table=True)
    model = open_model(model_path)
    queries = records = read_gallery(printer, model, source, path, with_labels=bool(source.label))
    if data and gallery:
        queries = read_for_model(model, replace(source, label=None))
        describe(printer, queries)
    require_enough(len(records.positions) - (queries is records), count, path)
    search = _Search(model, queries, records, count)
    if output.suffix.lower() == ".npy":
        places = (records.positions[nearest] for *_, nearest in search.blocks())
        write_array(output, places, len(queries.positions))
    else:
        write_table(output, (search.table(*found) for found in search.blocks()))
    printer.record(output=str(output), n_neighbors=count)
    whom = "others of" if queries is records else "records for"
    printer.say(
        f"Wrote {output}: the {count} nearest {whom} each of {len(queries.positions):,} rows"
    )
    return Exit.OK


@dataclass(frozen=True, eq=False)
class _Search:
    model: Model
    queries: Dataset
    records: Dataset
    count: int

    @cached_property
    def mapped(self) -> Any:
        return mapped_gallery(self.model, self.records.X)

    def blocks(self) -> Iterator[tuple[slice, Any, Any, Indices]]:
        """Yield ranges of queries, their rows, their images and their nearest records."""
        index, has_itself = NearestNeighbors().fit(self.mapped), self.queries is self.records
        for block, rows, mapped in mapped_blocks(
            self.model, self.queries.X, "Searching", self.count
        ):
            mapped = padded(mapped, self.mapped)
            nearest = index.kneighbors(mapped, self.count + has_itself, return_distance=False)
            if has_itself:
                # Among many copies a row may not find itself, and then the last one is left out.
                is_itself = nearest == np.arange(block.start, block.stop)[:, None]
                order = np.argsort(is_itself, axis=1, kind="stable")[:, : self.count]
                nearest = np.take_along_axis(nearest, order, axis=1)
            yield block, rows, mapped, nearest

    def table(self, block: slice, rows: Any, mapped: Any, nearest: Indices) -> pd.DataFrame:
        """Return one line for each query and neighbour."""
        asking, found = np.repeat(np.arange(len(mapped)), self.count), nearest.ravel()
        differences = mapped[asking] - self.mapped[found]
        if similarity_of(self.model):
            measures = {"similarity": np.sum(mapped[asking] * self.mapped[found], axis=1)}
        else:
            measures = {"distance": np.linalg.norm(differences, axis=1)}
        if self._components is not None:
            apart = read_rows(self.model.estimator, rows)[asking] - self._encoded[found]
            measures["differs_most_in"] = self._largest_parts(to_dense(apart), differences)
        parts = [
            self._descriptions[0].iloc[block.start + asking],
            pd.DataFrame({"rank": np.tile(np.arange(1, self.count + 1), len(mapped))}),
            self._descriptions[1].iloc[found],
            pd.DataFrame(measures),
        ]
        table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        return table.set_axis(unique_names(table.columns), axis=1)

    @cached_property
    def _descriptions(self) -> list[pd.DataFrame]:
        """The row numbers, ids and labels of the queries and of the records."""
        tables = []
        for dataset, prefix in ((self.queries, "query_"), (self.records, "neighbor_")):
            carried = dataset.carried
            own = {"row": carried.index.to_numpy()}
            if dataset.y is not None and dataset.schema.label not in carried.columns:
                own["label"] = dataset.y
            both = [pd.DataFrame(own), carried.reset_index(drop=True)]
            tables.append(pd.concat(both, axis=1).add_prefix(prefix))
        return tables

    @cached_property
    def _components(self) -> Floats | None:
        """The map of the encoded columns, if a distance can be split among those."""
        mapping = mapping_of(self.model.estimator)
        is_linear = not (isinstance(mapping, KernelMapping) or similarity_of(self.model))
        return (
            mapping.components() if is_linear and len(mapping.scales) <= _MOST_EXPLAINED else None
        )

    @cached_property
    def _encoded(self) -> Any:
        return read_rows(self.model.estimator, self.model.rows(self.records.X))

    def _largest_parts(self, apart: Floats, differences: Floats) -> Any:
        """Name the columns j with the largest terms ``z_j (M z)_j`` of each squared distance."""
        assert self._components is not None
        estimator, places = self.model.estimator, np.arange(apart.shape[1])
        owners = encoding.owners if (encoding := encoding_of(estimator)) else places
        by_owner = scipy.sparse.csr_array((np.ones(len(places)), (places, owners)))
        terms = (apart * (differences @ self._components)) @ by_owner
        leading = np.argsort(-terms, axis=1, kind="stable")[:, :_MOST_NAMED]
        least = _LEAST_SHARE * terms.sum(axis=1, keepdims=True)
        is_named = np.take_along_axis(terms, leading, axis=1) > least
        is_named[:, 0] = least[:, 0] > 0
        names = np.array(self.model.column_names, dtype=object)[leading]
        return pd.array(
            [", ".join(n[kept]) for n, kept in zip(names, is_named, strict=True)], "string"
        )
