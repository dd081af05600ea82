"""Taking features and labels from a file's table, for a new fit or to match a fitted model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml.cli.readers._labels import (
    check_classes,
    find_labels,
    is_number,
    read_classes,
    read_target,
)
from convexdml.cli.readers._matrices import (
    filled,
    first_index,
    non_features,
    stored_columns,
    whole_matrix,
)
from convexdml.tables._encoded import Encoded
from convexdml.tables._encoder import TableEncoder, for_features, number_encoder
from convexdml.tables._names import places_of
from convexdml.tables._readers.table import (
    LESS_MEMORY,
    Column,
    InputError,
    Table,
    is_sparse,
    listing,
)
from convexdml.tables._roles import ID, IGNORED, linked_rows


@dataclass(frozen=True)
class Schema:
    """Where a file has its features and its label, in plain JSON. The encoder knows the rest.

    `features` is None for a bare matrix. By `columns`, those of a file with no header are placed.
    `first_index` is the index that svmlight files give to the first feature.
    """

    n_features: int
    features: list[str] | None = None
    columns: list[str] | None = None
    has_header: bool = False
    label: str | None = None
    missing: str | None = None
    kept_labels: list[str] = field(default_factory=list)
    first_index: int | None = None
    label_is_number: bool = False


@dataclass(frozen=True)
class Dataset:
    """The rows to work on. `positions` says which of the table's rows they are.

    X is a DataFrame if the model encodes categories, dates or flags for gaps. The columns
    `grouped_by` gave the `groups`, whose rows are held out together.
    """

    table: Table
    schema: Schema
    X: Any
    y: NDArray[Any] | None
    positions: NDArray[np.intp]
    set_aside: dict[str, str]
    encoded: Encoded
    groups: NDArray[np.intp] | None = None
    grouped_by: Sequence[str] = ()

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

    @property
    def unfamiliar(self) -> NDArray[np.object_] | None:
        """What each row has that the fit did not see, or None if no row has any such thing."""
        if self.encoded.cells is None or self.encoded.encoder is None:
            return None
        notes = self.encoded.encoder.unfamiliar(self.encoded.typed()).to_numpy(object)
        return notes if notes.any() else None


def training_dataset(
    table: Table,
    label: str | None,
    *,
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
    group: str | None = None,
    missing: str | None = None,
    keep_labels: Sequence[str] = (),
    categories: bool = True,
    is_target: bool | None = None,
) -> Dataset:
    """Give each column its role. If `is_target` is None, the labels tell whether they are one."""
    labels = find_labels(table, label, "--target" if is_target else "--label")
    label = None if labels is None else str(labels.name)
    forced = [table.find(name, "--use") for name in use]
    ids = [table.find(group, "--group")] if group else []
    aside = {name: "group" for name in ids if name not in (label, *forced)}
    aside |= {table.find(name, "--ignore"): IGNORED for name in ignore}
    names = [name for name in table.names if name != label and name not in aside]
    with _naming(table):
        use = [name for name in forced if name in names]
        encoder = TableEncoder(categories=categories, use=use, **_options(table, missing))
        encoded, others = _features(table, names, encoder)
        aside |= others
        features = [name for name in names if name not in aside] or None
        count = len(features) if features else encoded.rows.shape[1]
        if encoded.encoder is not None:
            encoded = replace(
                encoded, encoder=for_features(encoded.encoder, features or range(count))
            )
        as_number = labels is not None and is_number(labels, is_target, table.notes)
        schema = Schema(count, features, table.names, table.has_header, label, missing)
        schema = replace(schema, kept_labels=[*keep_labels], label_is_number=as_number)
        if features is None:
            schema = replace(schema, columns=None, has_header=False, first_index=first_index(table))
        dataset = _with_labels(table, schema, encoded, labels, aside, is_training=True)
        if dataset.y is None:
            return dataset
        if not as_number:
            check_classes(dataset.y, str(label))
        ids = ids or [name for name, reason in aside.items() if reason == ID]
        groups, grouped_by = linked_rows(table.cells[ids].iloc[dataset.positions])
    return replace(dataset, groups=groups, grouped_by=grouped_by)


def matched_dataset(
    table: Table,
    schema: Schema,
    encoder: TableEncoder | None,
    label: str | None,
    *,
    missing: str | None,
    with_labels: bool,
) -> Dataset:
    """Take the features that a model was fitted on. Without labels, `label` is only skipped."""
    labels = find_labels(table, label, "--label")
    label = None if labels is None else str(labels.name)
    is_linear = encoder is None or encoder.is_linear
    with _naming(table):
        features = _match_columns(table, schema, label) if table.matrix is None else None
        if features is None:
            if not is_linear:
                raise InputError("It is a matrix, but the model takes a table with text or gaps.")
            X = whole_matrix(table, schema.first_index, schema.n_features)
            encoded = filled(table, X, encoder, takes_infinity=bool(missing or schema.missing))
        elif table.is_numeric_store and is_linear:
            X = stored_columns(table, features)
            encoded = filled(table, X, encoder, takes_infinity=bool(missing or schema.missing))
        else:
            known = encoder or number_encoder(np.full(len(features), np.nan))
            named = for_features(known, features, **_options(table, missing, schema.missing))
            encoded = Encoded.of(named, table.cells[features])
            if encoder is None:
                # A model of an array knows no medians, so the file's own fill its gaps.
                encoded = filled(table, encoded.rows, None, takes_infinity=True)
        taken = {*(features or ()), label}
        aside = {name: "not a feature" for name in table.names if name not in taken}
        # A model that encodes gaps takes every later row.
        as_in_fit = schema.missing if is_linear else schema.missing and "impute"
        schema = replace(schema, features=features, label=label, missing=missing or as_in_fit)
        return _with_labels(table, schema, encoded, labels if with_labels else None, aside)


def _features(
    table: Table, names: list[str], encoder: TableEncoder
) -> tuple[Encoded, dict[str, str]]:
    """Return the features among some columns, and the reason why each other one is none."""
    if table.matrix is not None:
        if encoder.use:
            raise InputError("--use does not apply, since the features are a matrix.")
        X, aside = whole_matrix(table, None, None), dict.fromkeys(names, "outside the matrix")
    elif not names:
        raise InputError(f"It has no other column. It was read as {', '.join(table.form)}.")
    elif table.is_numeric_store:
        aside = {n: why for n, why in non_features(table, names).items() if n not in encoder.use}
        X = stored_columns(table, [name for name in names if name not in aside])
    else:
        return Encoded.fit(encoder, table.cells[names]), encoder.set_aside_
    return filled(table, X, None, takes_infinity=encoder.infinity == "gap"), aside


@contextmanager
def _naming(table: Table) -> Iterator[None]:
    """Put the file's name before an error."""
    try:
        yield
    except MemoryError as error:
        raise MemoryError(
            f"{table.path} is too large for the memory. {str(error).rstrip('.')}. {LESS_MEMORY}"
        ) from None
    except InputError as error:
        message = str(error)
        is_placed = message.startswith(("Row ", "Column "))
        message = f", {message[0].lower()}{message[1:]}" if is_placed else f": {message}"
        raise InputError(f"{table.path}{message}") from None


def _options(table: Table, missing: str | None, as_in_fit: str | None = None) -> dict[str, Any]:
    """Return the encoder's options. A word among numbers needs --missing each time."""
    words, infinity = ("gap" if given else "error" for given in (missing, missing or as_in_fit))
    marks = {"decimal": table.decimal, "day_first": table.day_first}
    return {**marks, "words": words, "infinity": infinity}


def _match_columns(table: Table, schema: Schema, label: str | None) -> list[str]:
    """Return the table's column for each feature: by name if both have names, else by place."""
    own = table.names
    if schema.features and schema.has_header and table.has_header:
        features = [own[place] for place in places_of(table.cells, schema.features)]
        wanted, known = set(features), {*features, *(schema.columns or ())}
        for place, name in enumerate(own, 1):
            if name not in known and (given := name.removesuffix(f" ({place})")) in wanted:
                raise InputError(f"It has more than one column named {given!r}. Keep one.")
    else:
        features = _match_by_place(table, schema, label)
        table.notes.append("The columns were matched by position, since a file has no names.")
    if label in features:
        raise InputError(f"--label {label!r} is one of the model's features.")
    return features


def _match_by_place(table: Table, schema: Schema, label: str | None) -> list[str]:
    if schema.features and schema.columns:
        unlabeled = [name for name in schema.columns if name != schema.label]
        for layout in (schema.columns, unlabeled):
            if len(layout) == len(table.names):
                name_at = dict(zip(layout, table.names, strict=True))
                return [name_at[name] for name in schema.features]
    names = [name for name in table.names if name != label]
    if len(names) > schema.n_features:
        aside = non_features(table, names)
        names = [name for name in names if name not in aside]
    if len(names) != schema.n_features:
        raise InputError(
            f"The model has {schema.n_features} features, but the file has {len(names)} columns "
            "of numbers, and there are no names to match them by. Give the columns of the "
            "training file in its order, or name a column of classes with --label."
        )
    return names


def _with_labels(
    table: Table,
    schema: Schema,
    encoded: Encoded,
    labels: "Column | None",
    aside: dict[str, str],
    *,
    is_training: bool = False,
) -> Dataset:
    """Read the labels, and leave out the rows that have none or, if asked, have gaps."""
    encoder, is_lenient, y = encoded.encoder, bool(schema.missing), None
    mark = encoder.usual_mark if encoder else ""
    table.form += ["decimal comma"] * (mark == "," and is_training)
    has_gap = encoded.has_gap()
    dropped = {"with gaps": has_gap & (schema.missing == "drop")}
    if has_gap.any() and schema.missing != "drop":
        table.notes.append(f"{has_gap.sum():,} row(s) have gaps, which are filled.")
    if labels is not None:
        if schema.label_is_number:
            y = read_target(labels, table, mark, takes_words=is_lenient)
        else:
            y = read_classes(labels, table.notes, schema.kept_labels, takes_na=is_lenient)
        dropped["with no label"] = pd.isna(y)
    for reason, is_dropped in dropped.items():
        if rows := table.cells.index[is_dropped].to_list():
            table.notes.append(f"{len(rows):,} row(s) {reason} were left out: {listing(rows)}.")
    positions = np.flatnonzero(~np.any(list(dropped.values()), axis=0))
    if len(positions) == 0:
        raise InputError(f"Every row is left out. {table.notes[-1]}")
    encoded = encoded[positions]
    if is_training and dropped["with gaps"].any():
        encoded = encoded.refitted()
    is_linear = encoded.encoder is None or encoded.encoder.is_linear
    X = encoded.rows if is_linear else encoded.typed()
    X = X.astype(np.float64, copy=False) if isinstance(X, np.ndarray) else X
    y = None if y is None else np.array(y[positions].tolist())
    in_order = {name: aside[name] for name in table.names if name in aside}
    return Dataset(table, schema, X, y, positions, in_order, encoded)
