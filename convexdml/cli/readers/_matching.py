"""Finding a fitted model's features in another file."""

from typing import Any

from convexdml.cli.readers._roles import non_features
from convexdml.cli.readers._schema import Schema
from convexdml.tables._numbers import read_numbers
from convexdml.tables._readers.svmlight import SVMLIGHT
from convexdml.tables._readers.table import InputError, Table, listing


def match_columns(table: Table, schema: Schema, label: str | None) -> list[str]:
    """Return the table's column for each feature: by name if both have names, else by place."""
    if schema.features and schema.has_header and table.has_header:
        found = [table.named(name) for name in schema.features]
        absent = [name for name, match in zip(schema.features, found, strict=True) if not match]
        if absent:
            raise InputError(
                f"{table.path} lacks the model's column(s) {listing(absent)}. {table.choices()}"
            )
        features = [name for name in found if name]
        _refuse_repeats(table, schema, features)
    else:
        features = _match_by_place(table, schema, label)
        table.notes.append("The columns were matched by position, since a file has no names.")
    if label in features:
        raise InputError(f"--label {label!r} is one of the model's features.")
    return features


def match_matrix(table: Table, schema: Schema) -> Any:
    """Return the table's matrix with as many columns as the model has features."""
    X, n_features = table.matrix, schema.n_features
    if SVMLIGHT in table.form:
        # The file does not state its width, and may lack the first or the last feature.
        first = schema.first_index
        first = int(not (X.indices == 0).any()) if first is None else first
        n_values = X.nnz
        X = X[:, first : first + n_features]
        X.resize(X.shape[0], n_features)
        if X.nnz < n_values:
            table.notes.append(
                f"{n_values - X.nnz:,} value(s) were left out, because the model knows only the "
                f"features {first} to {first + n_features - 1}."
            )
    if X.shape[1] != n_features:
        raise InputError(
            f"{table.path} has {X.shape[1]:,} features, but the model has {n_features:,}."
        )
    return X


def _refuse_repeats(table: Table, schema: Schema, features: list[str]) -> None:
    """Raise if a feature's name heads a second column that the training file did not have."""
    wanted, known = set(features), {*features, *(schema.columns or ())}
    for place, name in enumerate(table.names, 1):
        if name not in known and (given := name.removesuffix(f" ({place})")) in wanted:
            raise InputError(
                f"{table.path} has more than one column named {given!r}, which is a feature of "
                "the model. Rename or remove all but one."
            )


def _match_by_place(table: Table, schema: Schema, label: str | None) -> list[str]:
    if schema.features and schema.columns:
        unlabeled = [name for name in schema.columns if name != schema.label]
        for layout in (schema.columns, unlabeled):
            if len(layout) == len(table.names):
                name_at = dict(zip(layout, table.names, strict=True))
                return [name_at[name] for name in schema.features]
    names = [name for name in table.names if name != label]
    if len(names) > schema.n_features:
        set_aside = non_features(table, names, read_numbers(table, names))
        names = [name for name in names if name not in set_aside]
    if len(names) != schema.n_features:
        raise InputError(
            f"The model has {schema.n_features} features, but {table.path} has {len(names)} "
            "columns of numbers, and there are no names to match them by. Give the columns of "
            "the training file in its order, or name a column of classes with --label."
        )
    return names
