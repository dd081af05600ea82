"""Taking features and labels from a table, for a new fit or to match a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from convexdml._base.stored import select_rows
from convexdml.cli.readers._formats import read_table
from convexdml.cli.readers._gaps import column_medians, fill_gaps, find_gaps, gap_error
from convexdml.cli.readers._labels import check_classes, read_labels
from convexdml.cli.readers._mapped import mapped_features
from convexdml.cli.readers._matching import match_columns, match_matrix
from convexdml.cli.readers._numbers import Numbers, read_numbers
from convexdml.cli.readers._roles import non_features
from convexdml.cli.readers._schema import Schema
from convexdml.cli.readers._svmlight import SVMLIGHT
from convexdml.cli.readers._table import InputError, ReadOptions, Table, as_text, is_sparse, listing


@dataclass(frozen=True)
class Dataset:
    """The rows to work on. `positions` says which of the table's rows they are."""

    table: Table
    schema: Schema
    X: Any
    y: NDArray[Any] | None
    positions: NDArray[np.intp]
    set_aside: dict[str, str]

    @property
    def carried(self) -> pd.DataFrame:
        """The columns that are not features, as the file has them."""
        names = [n for n in self.table.names if n in self.set_aside or n == self.schema.label]
        cells = self.table.cells[names]
        return cells.astype({n: float for n in names if is_sparse(cells[n])}).iloc[self.positions]


def training_dataset(
    table: Table,
    label: str | None,
    *,
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
    missing: str | None = None,
    keep_labels: Sequence[str] = (),
) -> Dataset:
    """Take every column of measurements as a feature, and say why each other one is not."""
    label, labels = _find_labels(table, label, keep_labels)
    set_aside = {table.find(name, "--ignore"): "ignored" for name in ignore}
    forced = {table.find(name, "--use") for name in use}
    candidates = [name for name in table.names if name != label and name not in set_aside]
    if table.matrix is not None:
        if use:
            raise InputError(f"--use does not apply: the features of {table.path} are a matrix.")
        set_aside |= dict.fromkeys(candidates, "outside the matrix")
        X, first = table.matrix, 0
        if SVMLIGHT in table.form and not (X.indices == 0).any():
            X, first = X[:, 1:], 1
        schema = Schema(X.shape[1], first_index=first)
    else:
        numbers = read_numbers(table, candidates)
        for name, reason in non_features(table, candidates, numbers).items():
            is_empty = np.isnan(numbers[name].values).all() if numbers else reason == "empty"
            if name in forced and is_empty:
                raise InputError(f"--use {name!r}: the column holds no number. Encode it first.")
            if name not in forced:
                set_aside[name] = reason
        features = [name for name in candidates if name not in set_aside]
        if not features:
            raise InputError(
                f"{table.path} has no column of measurements. It was read as "
                f"{', '.join(table.form)}, with the columns {listing(table.names)}. Check "
                "--separator, --decimal and --header; --use COLUMN takes an id as a feature."
            )
        X = _stack(table, features, numbers)
        schema = Schema(len(features), features, table.names, table.has_header)
    schema = replace(
        schema, label=label, missing=missing, medians=column_medians(X), kept_labels=[*keep_labels]
    )
    dataset = _handle_gaps(table, schema, X, labels, set_aside)
    if dataset.y is not None:
        check_classes(dataset.y, str(label))
    return dataset


def matched_dataset(
    table: Table, schema: Schema, label: str | None, *, missing: str | None, with_labels: bool
) -> Dataset:
    """Take the features that a model was fitted on. Without labels, `label` is only skipped."""
    label, labels = _find_labels(table, label, schema.kept_labels)
    labels = labels if with_labels else None
    features: list[str] = []
    if table.matrix is not None:
        X = match_matrix(table, schema)
    else:
        features = match_columns(table, schema, label)
        numbers = read_numbers(table, features)
        for name in numbers:
            # The fit's --missing applies to gaps. A word among numbers needs the option again.
            words = np.flatnonzero(numbers[name].is_word)
            if len(words) and missing is None:
                raise gap_error(table, int(words[0]), name, len(words))
        X = _stack(table, features, numbers)
    taken = {*features, label}
    set_aside = {name: "not a feature" for name in table.names if name not in taken}
    schema = replace(
        schema,
        features=features or None,
        label=label,
        missing=missing or schema.missing,
        medians=schema.medians or column_medians(X),
    )
    return _handle_gaps(table, schema, X, labels, set_aside)


def _stack(table: Table, features: list[str], numbers: dict[str, Numbers]) -> Any:
    if table.mapped is not None:
        return mapped_features(table, features)
    if any(is_sparse(table.cells[name]) for name in features):
        columns = [scipy.sparse.csc_array(np.asarray(numbers[n].values)[:, None]) for n in features]
        return scipy.sparse.hstack(columns, format="csr")
    return np.column_stack([numbers[name].values for name in features])


def _find_labels(
    table: Table, label: str | None, kept: Sequence[str]
) -> tuple[str | None, NDArray[Any] | None]:
    """Return the label's name and values, from a column or else from a file of one column."""
    if label is None:
        return None, None
    if table.named(label) is not None or not Path(label).is_file():
        name = table.find(label, "--label")
        return name, read_labels(table.cells[name], table.notes, kept)
    cells = read_table(Path(label), ReadOptions(separator="\t", header=0)).cells
    n_rows = len(table.cells)
    has_name = len(cells) == n_rows + 1 and (cells.iloc[:, 0] == cells.iloc[0, 0]).sum() == 1
    if cells.shape != (n_rows + has_name, 1):
        raise InputError(
            f"{label} must hold one label for each of the {n_rows:,} rows of {table.path}, but "
            f"has {len(cells):,} rows of {cells.shape[1]} column(s)."
        )
    return label, read_labels(cells.iloc[-n_rows:, 0], table.notes, kept)


def _handle_gaps(
    table: Table, schema: Schema, X: Any, labels: NDArray[Any] | None, set_aside: dict[str, str]
) -> Dataset:
    """Deal with missing values and labels as `schema.missing` says."""
    X = X.astype(np.float64, copy=False) if table.mapped is None else X
    kept = np.ones(X.shape[0], dtype=bool)
    rows, columns = find_gaps(X)
    if len(rows) and schema.missing is None:
        name = schema.features[columns[0]] if schema.features else str(columns[0] + 1)
        raise gap_error(table, int(rows[0]), name, len(np.unique(rows)))
    if len(rows) and schema.missing == "impute":
        X = fill_gaps(table, X, schema.medians)
        filling = "zero" if schema.medians is None else "the column's median"
        table.notes.append(f"{len(rows):,} missing value(s) were filled with {filling}.")
    else:
        kept[rows] = False
    if labels is not None and (unlabeled := pd.isna(labels)).any():
        if schema.missing is None:
            row = int(unlabeled.argmax())
            in_table = schema.label in table.names
            cell = as_text(table.cells[schema.label]).iloc[row] if in_table else ""
            advice = "" if in_table else " If NA or the like is a class, add --keep-label NA."
            raise InputError(
                f"{table.path}, row {table.cells.index[row]}, column {schema.label!r}: the label "
                f"is missing. Add --missing drop to leave out the {unlabeled.sum():,} such row(s)."
                + (f" If {cell!r} is a class, add --keep-label {cell!r}." if cell else advice)
            )
        kept &= ~unlabeled
    if not kept.any():
        raise InputError(
            f"Every row of {table.path} has a gap. Use --missing impute, or fit with --ignore "
            "for the columns that are mostly empty."
        )
    positions = np.flatnonzero(kept)
    if not kept.all():
        dropped = table.cells.index[~kept].to_list()
        table.notes.append(f"{len(dropped):,} row(s) with gaps were left out: {listing(dropped)}.")
        X = select_rows(X, positions)
    y = None if labels is None else np.array(labels[positions].tolist())
    in_order = {name: set_aside[name] for name in table.names if name in set_aside}
    return Dataset(table, schema, X, y, positions, in_order)
