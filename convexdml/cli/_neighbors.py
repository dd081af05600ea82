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

from convexdml._base.backend import Floats, to_dense
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import Neighbors, nearest
from convexdml.cli._exits import Exit
from convexdml.cli._gallery import (
    is_gallery,
    mapped_blocks,
    mapped_gallery,
    read_gallery,
    require_enough,
    similarity_of,
)
from convexdml.cli._inputs import Model, Source, describe, open_model, read_for_model
from convexdml.cli._outputs import check_destination, write_array, write_table
from convexdml.cli._terminal import Printer
from convexdml.cli.readers import Dataset, unique_names
from convexdml.estimators._base import mapping_of
from convexdml.estimators._inputs import encoder_of, read_rows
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
    if model.is_adapter:
        raise click.UsageError(f"{model_path} is an adapter, which neighbors does not take.")
    queries = records = read_gallery(printer, model, source, path, with_labels=bool(source.label))
    if not is_gallery(data, path):
        queries = read_for_model(model, replace(source, label=None))
        describe(printer, queries)
    require_enough(len(records.positions) - (queries is records), count, path)
    search = _Search(model, queries, records, count)
    if output.suffix.lower() == ".npy":
        places = (records.positions[found.rows] for *_, found in search.blocks())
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
    def gallery(self) -> Gallery:
        return mapped_gallery(self.model, self.records.X)

    def blocks(self) -> Iterator[tuple[slice, Any, Any, Neighbors]]:
        """Yield ranges of queries, their rows, their images and their nearest records."""
        gallery = self.gallery
        parts = mapped_blocks(self.model, self.queries.X, "Searching", self.count)
        for block, rows, mapped in parts:
            own = np.arange(block.start, block.stop) if self.queries is self.records else None
            yield block, rows, mapped, nearest(gallery, mapped, self.count, own=own)

    def table(self, block: slice, rows: Any, mapped: Any, near: Neighbors) -> pd.DataFrame:
        """Return one line for each query and neighbour."""
        asking, found = np.repeat(np.arange(len(mapped)), self.count), near.rows.ravel()
        if similarity_of(self.model):
            measures = {"similarity": 0 - near.distances.ravel()}
        else:
            measures = {"distance": np.sqrt(near.distances.ravel())}
        if self._components is not None:
            differences = mapped[asking] - self.gallery.rows[found]
            apart = read_rows(self.model.estimator, rows)[asking] - self._encoded[found]
            measures["differs_most_in"] = self._largest_parts(to_dense(apart), differences)
        if self._unfamiliar is not None:
            measures["unfamiliar"] = self._unfamiliar[block.start + asking]
        parts = [
            self._descriptions[0].iloc[block.start + asking],
            pd.DataFrame({"rank": np.tile(np.arange(1, self.count + 1), len(mapped))}),
            self._descriptions[1].iloc[found],
            pd.DataFrame(measures),
        ]
        table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        return table.set_axis(unique_names(table.columns), axis=1)

    @cached_property
    def _unfamiliar(self) -> Any:
        return self.queries.unfamiliar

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
        owners = encoder.owners if (encoder := encoder_of(estimator)) else places
        by_owner = scipy.sparse.csr_array((np.ones(len(places)), (places, owners)))
        terms = (apart * (differences @ self._components)) @ by_owner
        terms, lines = np.ascontiguousarray(terms), np.arange(len(terms))
        total, named = terms.sum(axis=1), []
        for share in (0.0, *[_LEAST_SHARE] * (_MOST_NAMED - 1)):
            largest = terms.argmax(axis=1)
            is_named = (total > 0) & (terms[lines, largest] > share * total)
            named.append(np.where(is_named, largest + 1, 0))
            terms[lines, largest] = -np.inf
        # Few sets of names occur, so each is spelt out once.
        names, shape = self.model.column_names, (terms.shape[1] + 1,) * _MOST_NAMED
        distinct, places = np.unique(np.ravel_multi_index(named, shape), return_inverse=True)
        sets = np.transpose(np.unravel_index(distinct, shape)).tolist()
        texts = [", ".join(names[j - 1] for j in columns if j) for columns in sets]
        return pd.array(texts, "string").take(places)
