"""Taking features and labels from a table, for a new fit or to match a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from convexdml._base.backend import to_dense
from convexdml._base.stored import loaded, select_rows
from convexdml.cli.readers._gaps import column_medians, fill_gaps, find_gaps, gap_error
from convexdml.cli.readers._labels import check_classes, read_categories, read_labels
from convexdml.cli.readers._mapped import mapped_features
from convexdml.cli.readers._matching import match_columns, match_matrix
from convexdml.cli.readers._roles import category_columns, coded_categories, non_features
from convexdml.cli.readers._schema import Schema
from convexdml.tables._numbers import Numbers, as_numbers, holds_numbers, read_numbers
from convexdml.tables._readers.formats import read_table
from convexdml.tables._readers.svmlight import SVMLIGHT
from convexdml.tables._readers.table import (
    Column,
    InputError,
    ReadOptions,
    Table,
    as_text,
    is_sparse,
    listing,
)


@dataclass(frozen=True)
class Dataset:
    """The rows to work on. `positions` says which of the table's rows they are.

    X is a DataFrame if the model encodes categories and gaps itself.
    """

    table: Table
    schema: Schema
    X: Any
    y: NDArray[Any] | None
    positions: NDArray[np.intp]
    set_aside: dict[str, str]
    unused_categories: Sequence[str] = ()

    @property
    def cells(self) -> pd.DataFrame:
        """All columns, as the file has them."""
        return self.table.cells.iloc[self.positions]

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
    categories: bool = False,
    is_target: bool = False,
) -> Dataset:
    """Take every column of measurements as a feature, and say why each other one is not."""
    label, label_cells = _find_labels(table, label, "--target" if is_target else "--label")
    is_number = is_target and label_cells is not None and holds_numbers(label_cells)
    if is_target and not is_number:
        table.notes.append(f"The target {label!r} is text, so its values are taken as classes.")
    if categories and table.is_numeric_store:
        raise InputError(f"--categories does not apply: {table.path} stores a matrix of numbers.")
    set_aside = {table.find(name, "--ignore"): "ignored" for name in ignore}
    forced = {table.find(name, "--use") for name in use}
    candidates = [name for name in table.names if name != label and name not in set_aside]
    numbers: dict[str, Numbers] = {}
    kinds: list[str] = []
    if table.matrix is not None:
        if use:
            raise InputError(f"--use does not apply: the features of {table.path} are a matrix.")
        set_aside |= dict.fromkeys(candidates, "outside the matrix")
        X, first = table.matrix, 0
        if SVMLIGHT in table.form and not (X.indices == 0).any():
            X, first = X[:, 1:], 1
        schema = Schema(X.shape[1], first_index=first)
    else:
        numbers = read_numbers(table, candidates + _own(table, label if is_number else None))
        reasons = non_features(table, candidates, numbers)
        kinds = category_columns(table, reasons)
        kinds += [n for n in forced if categories and reasons.get(n) == "text" and n not in kinds]
        if categories and numbers:
            used_ids = [name for name in forced if reasons.get(name) == "id"]
            kinds += coded_categories(table, {n: numbers[n] for n in candidates}, used_ids)
        for name, reason in reasons.items():
            if categories and name in kinds:
                continue
            is_empty = np.isnan(numbers[name].values).all() if numbers else reason == "empty"
            if name in forced and is_empty:
                raise InputError(f"--use {name!r}: the column holds no number. Add --categories.")
            if name not in forced:
                set_aside[name] = reason
        features = [name for name in candidates if name not in set_aside]
        if not features:
            raise InputError(
                f"{table.path} has no column of measurements. It was read as "
                f"{', '.join(table.form)}, with the columns {listing(table.names)}. Check "
                "--separator, --decimal and --header; --use COLUMN takes an id as a feature"
                + (", and --categories takes text." if kinds else ".")
            )
        encoded = [name for name in features if name in kinds] if categories else None
        schema = Schema(len(features), features, table.names, table.has_header, categories=encoded)
        X = _stack(table, schema, numbers, refuse_words=categories and missing is None)
    schema = replace(
        schema, label=label, missing=missing, medians=column_medians(X), kept_labels=[*keep_labels]
    )
    schema = replace(schema, label_is_number=is_number)
    dataset = _handle_gaps(
        table, schema, X, _labels(table, schema, label_cells, numbers), set_aside
    )
    if dataset.y is not None and not is_number:
        check_classes(dataset.y, str(label))
    return replace(dataset, unused_categories=() if categories else kinds)


def matched_dataset(
    table: Table, schema: Schema, label: str | None, *, missing: str | None, with_labels: bool
) -> Dataset:
    """Take the features that a model was fitted on. Without labels, `label` is only skipped."""
    label, label_cells = _find_labels(table, label, "--label")
    numbers: dict[str, Numbers] = {}
    if table.matrix is not None:
        if schema.categories:
            raise InputError(f"{table.path} is a matrix, but the model takes a table with text.")
        X, schema = match_matrix(table, schema), replace(schema, features=None, categories=None)
    else:
        features = match_columns(table, schema, label)
        own = dict(zip(schema.features or features, features, strict=True))
        kinds = schema.categories and [own[name] for name in schema.categories]
        schema = replace(schema, features=features, categories=kinds)
        target = label if with_labels and schema.label_is_number else None
        measured = [name for name in features if name not in (kinds or ())]
        numbers = read_numbers(table, measured + _own(table, target))
        # The fit's --missing applies to gaps. A word among numbers needs the option again.
        X = _stack(table, schema, numbers, refuse_words=missing is None)
    taken = {*(schema.features or ()), label}
    set_aside = {name: "not a feature" for name in table.names if name not in taken}
    # A model that handles gaps takes every later row, and only those with no label are left out.
    as_in_fit = schema.missing if schema.categories is None else schema.missing and "impute"
    schema = replace(
        schema,
        label=label,
        missing=missing or as_in_fit,
        medians=schema.medians or column_medians(X),
    )
    labels = _labels(table, schema, label_cells if with_labels else None, numbers)
    return _handle_gaps(table, schema, X, labels, set_aside)


def _stack(table: Table, schema: Schema, numbers: dict[str, Numbers], *, refuse_words: bool) -> Any:
    """Return the features that are numbers."""
    features = schema.measurements
    if table.mapped is not None:
        return mapped_features(table, features)
    for name in features if refuse_words else ():
        if len(words := np.flatnonzero(numbers[name].is_word)):
            raise gap_error(table, int(words[0]), name, len(words))
    if any(is_sparse(table.cells[name]) for name in features):
        columns = [scipy.sparse.csc_array(np.asarray(numbers[n].values)[:, None]) for n in features]
        return scipy.sparse.hstack(columns, format="csr")
    return np.column_stack(
        [np.empty((len(table.cells), 0)), *(numbers[n].values for n in features)]
    )


def _with_categories(table: Table, schema: Schema, X: Any) -> pd.DataFrame:
    """Return the numbers and the categories as one table, with its gaps."""
    X = to_dense(loaded(X))
    frame = pd.DataFrame(np.where(np.isfinite(X), X, np.nan), columns=schema.measurements)
    texts = {
        n: pd.Categorical(read_categories(table.cells[n]).astype(object))
        for n in schema.categories or ()
    }
    return pd.concat([frame, pd.DataFrame(texts)], axis=1)[list(schema.features or ())]


def _own(table: Table, name: str | None) -> list[str]:
    """Return the name in a list if it is a column, so that it is read with the others' marks."""
    return [name] if name is not None and name in table.names else []


def _find_labels(
    table: Table, label: str | None, option: str
) -> tuple[str | None, "Column | None"]:
    """Return the label's name and cells, from a column or else from a file of one column."""
    if label is None:
        return None, None
    if table.named(label) is not None or not Path(label).is_file():
        name = table.find(label, option)
        return name, table.cells[name]
    cells = read_table(Path(label), ReadOptions(separator="\t", header=0)).cells
    n_rows = len(table.cells)
    has_name = len(cells) == n_rows + 1 and (cells.iloc[:, 0] == cells.iloc[0, 0]).sum() == 1
    if cells.shape != (n_rows + has_name, 1):
        raise InputError(
            f"{label} must hold one label for each of the {n_rows:,} rows of {table.path}, but "
            f"has {len(cells):,} rows of {cells.shape[1]} column(s)."
        )
    return label, cells.iloc[-n_rows:, 0]


def _labels(
    table: Table, schema: Schema, cells: "Column | None", numbers: dict[str, Numbers]
) -> Any:
    """Return the classes or the numbers to predict, with a missing value for each gap."""
    if cells is None:
        return None
    if not schema.label_is_number:
        return read_labels(cells, table.notes, schema.kept_labels)
    values = np.asarray(
        numbers[schema.label].values if schema.label in numbers else as_numbers(cells)
    )
    return np.where(np.isfinite(values), values, np.nan)


def _handle_gaps(
    table: Table, schema: Schema, X: Any, labels: NDArray[Any] | None, set_aside: dict[str, str]
) -> Dataset:
    """Deal with missing values and labels as `schema.missing` says."""
    X = X.astype(np.float64, copy=False) if table.mapped is None else X
    kept = np.ones(X.shape[0], dtype=bool)
    rows, columns = find_gaps(X)
    if schema.categories is not None:
        X = _with_categories(table, schema, X)
        has_gap = X.isna().any(axis=1).to_numpy()
        if schema.missing == "drop":
            kept &= ~has_gap
        elif has_gap.any():
            table.notes.append(f"{has_gap.sum():,} row(s) have gaps, which the model handles.")
    elif len(rows) and schema.missing is None:
        name = schema.features[columns[0]] if schema.features else str(columns[0] + 1)
        raise gap_error(table, int(rows[0]), name, len(np.unique(rows)))
    elif len(rows) and schema.missing == "impute":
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
            advice = f" If {cell!r} is a class, add --keep-label {cell!r}." if cell else advice
            fault = "the label is missing"
            if schema.label_is_number:
                fault, advice = f"the target {cell!r} is not a finite number", ""
            option = "drop" if schema.categories is None else "impute"
            raise InputError(
                f"{table.path}, row {table.cells.index[row]}, column {schema.label!r}: {fault}. "
                f"Add --missing {option} to leave out the {unlabeled.sum():,} such row(s).{advice}"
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
        X = select_rows(X, positions) if schema.categories is None else X.iloc[positions]
    y = None if labels is None else np.array(labels[positions].tolist())
    in_order = {name: set_aside[name] for name in table.names if name in set_aside}
    return Dataset(table, schema, X, y, positions, in_order)
