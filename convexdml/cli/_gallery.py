"""What `neighbors` and `predict` share: the records to search, and queries in blocks."""

import filecmp
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from convexdml._base.backend import blocks
from convexdml._base.stored import loaded
from convexdml._kernels.gallery import Gallery, Metric
from convexdml.cli._inputs import Model, Source, describe, read_for_model
from convexdml.cli._scores import take_rows
from convexdml.cli._terminal import Printer, shows_progress
from convexdml.cli.readers import Dataset, InputError

_ROWS_AT_A_TIME = 4096
_NUMBERS_AT_A_TIME = 2**22


def read_gallery(
    printer: Printer, model: Model, source: Source, path: Path, *, with_labels: bool
) -> Dataset:
    """Read the records to search, with the reading options of the queries."""
    gallery = read_for_model(model, replace(source, data=path), with_labels=with_labels)
    describe(printer, gallery, key="gallery")
    return gallery


def is_gallery(queries: Path | None, gallery: Path) -> bool:
    """Return whether the queries are the records themselves, or a copy of their file."""
    return queries is None or filecmp.cmp(queries, gallery, shallow=False)


def require_enough(n_records: int, count: int, path: Path) -> None:
    """Raise unless every query has `count` records to find."""
    if count > n_records:
        raise InputError(
            f"-k {count} is more than the {n_records:,} record(s) to search in {path}."
        )


def mapped_blocks(
    model: Model, X: Any, activity: str, count: int = 1
) -> Iterator[tuple[slice, Any, Any]]:
    """Yield ranges of rows, with those rows and their images. `count` results each must fit."""
    width = max(X.shape[1], len(model.estimator.get_feature_names_out()))
    size = int(np.clip(_NUMBERS_AT_A_TIME // (count * width), 16, _ROWS_AT_A_TIME))
    hidden = not shows_progress()
    with tqdm(desc=activity, total=X.shape[0], unit=" rows", leave=False, disable=hidden) as bar:
        for block in blocks(X.shape[0], size):
            rows = model.rows(loaded(take_rows(X, np.arange(block.start, block.stop))))
            mapped = np.asarray(model.estimator.transform(rows))
            yield block, rows, mapped
            bar.update(len(mapped))


def mapped_gallery(model: Model, X: Any) -> Gallery:
    """Return the mapped records, to be compared as the model compares."""
    mapped = np.concatenate([part for *_, part in mapped_blocks(model, X, "Mapping the records")])
    return Gallery(mapped, similarity_of(model) or "euclidean")


def similarity_of(model: Model) -> Metric | None:
    """Return "cosine" or "inner" for a model that compares so, and None for a distance."""
    return getattr(model.estimator, "similarity", None)


def with_new_columns(table: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    """Append columns. One whose name is taken gets "new_" in front."""
    for name, values in columns.items():
        while name in table.columns:
            name = f"new_{name}"
        table = table.assign(**{name: values})
    return table
