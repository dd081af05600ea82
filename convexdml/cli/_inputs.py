"""Opening what a command names, and telling the user what was read."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import scipy.sparse

from convexdml._base.backend import to_dense
from convexdml._base.stored import loaded, parts_of
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli.readers import (
    Dataset,
    InputError,
    ReadOptions,
    Schema,
    Table,
    Tuples,
    listing,
    matched_dataset,
    read_table,
    read_tuples,
)
from convexdml.tables._encoder import TableEncoder
from convexdml.tables._roles import CATEGORY, DATE, FEATURE_ROLES

# The command keeps its record under this key of a model's metadata. Other keys are the user's.
_METADATA_KEY = "convexdml.cli"
_FOR_ADAPTERS = {"more", "role", "ids", "query_ids", "document_ids"}
_FOR_QRELS = {"separator", "decimal", "encoding", "header", "sheet"}


@dataclass(frozen=True, kw_only=True)
class Source(ReadOptions):
    """A data file, with all that the command line says about it."""

    data: Path
    label: str | None
    missing: str | None
    pairs: Path | None = None
    triplets: Path | None = None
    key: str | None = None
    keep_labels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if sum(given is not None for given in (self.label, self.pairs, self.triplets)) > 1:
            raise click.UsageError("Give only one of --label, --pairs and --triplets.")
        if self.key is not None and not (self.pairs or self.triplets):
            raise click.UsageError("--key goes with --pairs or --triplets.")

    @property
    def files(self) -> list[Path]:
        """Every file that is read."""
        paths = (self.data, self.pairs, self.triplets, self.label)
        return [Path(path) for path in paths if path and Path(path).exists()]

    def read_tuples(self, dataset: Dataset) -> Tuples | None:
        """Read the pairs or the triplets, if the command names any."""
        path = self.pairs or self.triplets
        return read_tuples(path, 2 if self.pairs else 3, dataset, self.key) if path else None


@dataclass(frozen=True)
class Model:
    """A fitted estimator, with what is known of the file that it was fitted on."""

    estimator: Any
    schema: Schema
    options: dict[str, Any] = field(default_factory=dict)
    digest: str | None = None
    encoder: TableEncoder | None = None

    @property
    def is_adapter(self) -> bool:
        return not hasattr(self.estimator, "transform")

    def rows(self, X: Any) -> Any:
        """Return X as the estimator expects it."""
        names = getattr(self.estimator, "feature_names_in_", None)
        if not isinstance(X, pd.DataFrame) and X.shape[1] == self.estimator.n_features_in_:
            return with_names(X, names)
        # A model from Python also expects the columns that it set aside.
        features = self.schema.features or self.column_names
        table = (
            with_names(X, features).set_axis(features, axis=1).reindex(columns=self.column_names)
        )
        return table.set_axis(range(table.shape[1]), axis=1) if names is None else table

    @property
    def column_names(self) -> list[str]:
        """What to call each column that the estimator takes."""
        count, features = self.estimator.n_features_in_, self.schema.features or []
        return features if len(features) == count else _column_names(self.estimator)


def with_names(X: Any, names: Any) -> Any:
    """Return X as a DataFrame, if there are names."""
    if names is None or isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(to_dense(loaded(X)), columns=names, copy=False)


def metadata_of(dataset: Dataset, source: Source) -> dict[str, Any]:
    """Return what `open_model` needs in order to read other files like this one."""
    stored = {"schema": asdict(dataset.schema), "options": _fields_of(ReadOptions, vars(source))}
    return {_METADATA_KEY: {**stored, "digest": digest_of(dataset.X)}}


def digest_of(X: Any) -> str:
    """Return a hash by which to recognise the training rows."""
    if isinstance(X, pd.DataFrame):
        return hashlib.sha256(X.to_csv(index=False, header=False).encode()).hexdigest()
    digest = hashlib.sha256()
    for part in parts_of(X.data if scipy.sparse.issparse(X) else X):
        digest.update(np.ascontiguousarray(part, dtype=np.float64).data)
    return digest.hexdigest()


def open_model(path: Path) -> Model:
    """Load a model that `fit`, `adapt` or Python saved."""
    from convexdml import storage
    from convexdml._migrations.encoding import encoder_of_command

    estimator = storage.load(path)
    if not hasattr(estimator, "transform"):
        return Model(estimator, Schema(estimator.n_features_in_, None))
    stored = storage.read_metadata(path).get(_METADATA_KEY)
    model = Model(estimator, schema := _schema_of(estimator), encoder=estimator.encoder_)
    if stored is None:
        return model
    try:
        saved = Schema(**_fields_of(Schema, stored["schema"]))
        options = _fields_of(ReadOptions, stored["options"])
        encoder = encoder_of_command(stored["schema"]) or model.encoder
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged: its record of the columns is unreadable.") from None
    # A model that was loaded and fitted again in Python may still carry its first file's record.
    is_alike = (saved.n_features, saved.label_is_number) == (
        schema.n_features,
        schema.label_is_number,
    )
    if not is_alike or (schema.has_header and saved.features != schema.features):
        return model
    return Model(estimator, saved, options, stored.get("digest"), encoder)


def own_options(model: Model, path: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Return the command's options for this kind of model. Raise if one for the other was given."""
    kind, taken = "is no adapter", options.keys() - _FOR_ADAPTERS
    if model.is_adapter:
        kind, taken = "is an adapter", _FOR_ADAPTERS | (_FOR_QRELS if "more" in options else set())
    for parameter in click.get_current_context().command.params:
        if parameter.name not in taken and options.get(str(parameter.name)) not in (None, ()):
            given = "file after DATA" if parameter.name == "more" else parameter.opts[-1]
            raise click.UsageError(f"{path} {kind}, and so takes no {given}.")
    return {name: options[name] for name in options.keys() & taken}


def _schema_of(estimator: Any) -> Schema:
    """Return what the estimator itself knows of its columns."""
    from convexdml.estimators._comparison import scoring_of

    names, has_header = _column_names(estimator), hasattr(estimator, "feature_names_in_")
    schema = Schema(len(names), names if has_header else None, has_header=has_header)
    schema = replace(schema, label_is_number=scoring_of(estimator) == "r2")
    if (encoder := estimator.encoder_) is None or encoder.keeps_columns:
        return schema
    used = [name for name, role in zip(names, encoder.roles_, strict=True) if role in FEATURE_ROLES]
    return replace(schema, n_features=len(used), features=used, columns=names)


def _column_names(estimator: Any) -> list[str]:
    numbers = map(str, range(1, estimator.n_features_in_ + 1))
    return list(getattr(estimator, "feature_names_in_", numbers))


def read_for_model(model: Model, source: Source, *, with_labels: bool = False) -> Dataset:
    """Read a file for a model. If that fails, try again with the reading options of the fit."""

    def read(options: ReadOptions) -> Dataset:
        table = read_table(source.data, options)
        if options.header is None and _starts_with_names(table, model.schema):
            table = read_table(source.data, replace(options, header=int(table.cells.index[0])))
        label = source.label
        if with_labels and label is None:
            label = _label_of_fit(model.schema, table)
        schema = replace(model.schema, kept_labels=[*model.schema.kept_labels, *source.keep_labels])
        return matched_dataset(
            table, schema, model.encoder, label, missing=source.missing, with_labels=with_labels
        )

    remembered = {name: v for name, v in model.options.items() if getattr(source, name) is None}
    errors = []
    with show_activity(f"Reading {source.data}"):
        for options in dict.fromkeys([source, replace(source, **remembered)]):
            try:
                return read(options)
            except InputError as error:
                errors.append(error)
    raise errors[0]


def describe(
    printer: Printer, dataset: Dataset, tuples: Tuples | None = None, key: str = "data"
) -> None:
    """Say what was read, and name everything that was left out or changed."""
    table, schema = dataset.table, dataset.schema
    n_rows, n_features = dataset.X.shape
    facts: dict[str, Any] = {
        "file": str(table.path),
        "form": table.form,
        "rows_read": len(table.cells),
        "rows_used": n_rows,
        "n_features": n_features,
        "features": schema.features,
        "label": schema.label,
        "set_aside": dataset.set_aside,
        "notes": table.notes,
    }
    printer.say(
        f"Read {table.path}: {', '.join(table.form)}",
        f"  Rows       {len(table.cells):,}"
        + (f", of which {n_rows:,} are used" if n_rows < len(table.cells) else ""),
        f"  Features   {n_features:,}"
        + (f": {listing(schema.features, 12)}" if schema.features else ""),
    )
    if encoder := dataset.encoded.encoder:
        pairs = list(zip(encoder.names_, encoder.roles_, strict=True))
        kinds: dict[str, list[Any]] = {
            "categories": [name for name, role in pairs if role == CATEGORY],
            "dates": [name for name, role in pairs if role == DATE],
            "units": [f"{name} in {unit}" for name, unit in encoder.units_.items()],
        }
        for kind in filter(kinds.get, kinds):
            facts[kind] = kinds[kind]
            printer.say(f"  {kind.capitalize():<11}{listing(kinds[kind], 12)}")
    if dataset.y is not None and schema.label_is_number:
        ends = f"{dataset.y.min():,.8g} to {dataset.y.max():,.8g}"
        printer.say(f"  Target     {schema.label!r}, a number from {ends}")
    elif dataset.y is not None:
        classes, counts = np.unique(dataset.y, return_counts=True)
        facts["classes"] = dict(zip(map(str, classes), counts.tolist(), strict=True))
        shown = listing(classes.tolist())
        printer.say(f"  Label      {schema.label!r}, with {len(classes):,} classes: {shown}")
    if dataset.set_aside:
        aside = ", ".join(f"{name!r} ({reason})" for name, reason in dataset.set_aside.items())
        hint = ". --use COLUMN makes an id a feature" if "id" in dataset.set_aside.values() else ""
        printer.say(f"  Set aside  {aside}{hint}")
    if dataset.grouped_by:
        facts["grouped_by"] = dataset.grouped_by
        printer.say(f"  Groups     rows that share {listing(dataset.grouped_by)} stay in one fold")
    if tuples is not None:
        count = len(tuples.indices)
        facts[tuples.kind] = {"file": str(tuples.path), "count": count, "key": tuples.key}
        kind = tuples.kind.capitalize()
        printer.say(f"  {kind:<11}{count:,} from {tuples.path}, under --key {tuples.key}")
    printer.say(*(f"  Note       {note}" for note in table.notes))
    printer.record(**{key: facts})


def _starts_with_names(table: Table, schema: Schema) -> bool:
    """Tell whether the first row of data is in fact the model's names, which are numbers."""
    if table.has_header or not (schema.has_header and schema.features):
        return False
    return {str(cell).strip() for cell in table.cells.iloc[0]} >= set(schema.features)


def _fields_of(cls: Any, stored: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in stored.items() if name in cls.__dataclass_fields__}


def _label_of_fit(schema: Schema, table: Table) -> str:
    """Return the table's column that corresponds to the label of the fit."""
    label, columns, names = schema.label, schema.columns or [], table.names
    if label is None or (columns and label not in columns):
        raise InputError("The model names no label column. Give --label.")
    if not (table.has_header and schema.has_header) and len(columns) == len(names):
        return names[columns.index(label)]
    if not columns and label not in names:
        raise InputError(f"The model's labels came from {label!r}. Give this file's with --label.")
    return label
