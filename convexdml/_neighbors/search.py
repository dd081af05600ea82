"""Records as a model takes them, and the exact search of a gallery, a block at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from convexdml._base.backend import Data, Indices, blocks, to_dense
from convexdml._base.stored import loaded, select_rows
from convexdml._kernels.gallery import Gallery, Metric
from convexdml._kernels.nearest import LabelFilter, Neighbors, nearest
from convexdml._supervision.copies import fingerprints
from convexdml._supervision.judgements import check_embeddings
from convexdml.estimators import RetrievalAdapter
from convexdml.estimators._base import mapping_of
from convexdml.estimators._inputs import encoder_of, read_rows
from convexdml.tables._levels import Levels
from convexdml.tables._names import as_frame, columns_named, is_frame, places_of
from convexdml.tables._roles import FEATURE_ROLES, NUMBER

_ROWS_AT_A_TIME, _NUMBERS_AT_A_TIME = 4096, 2**22


@dataclass(frozen=True, eq=False)
class Records:
    """Rows as numbers, and the table of the same rows as the user has them.

    The index of `cells` names the rows. `features` gives the name in `cells` of each of the
    model's input columns, by its place. `unfamiliar` says what each row has that the fit did not
    see, if any has such a thing.
    """

    rows: Data
    cells: pd.DataFrame
    features: dict[int, Any] = field(default_factory=dict)
    unfamiliar: Any = None

    @classmethod
    def of(cls, model: Any, X: Any, name: str, match: Sequence[Any] = ()) -> Self:
        """Read a DataFrame or a matrix for a fitted model. `match` names columns to be kept."""
        mapping_of(model)
        frame = as_frame(X) if is_frame(X) else None
        if isinstance(model, RetrievalAdapter):
            if frame is None:
                rows = check_embeddings(X, name)
                return cls(rows, pd.DataFrame(index=range(len(rows))))
            is_entry = frame.dtypes.map(pd.api.types.is_float_dtype) & ~frame.columns.isin(match)
            is_entry |= frame.shape[1] == model.n_features_in_
            return cls(check_embeddings(frame.loc[:, is_entry], name), frame.loc[:, ~is_entry])
        rows, encoder = read_rows(model, X), encoder_of(model)
        if frame is None:
            return cls(rows, pd.DataFrame(index=range(rows.shape[0])))
        names = getattr(model, "feature_names_in_", frame.columns)
        used = feature_places(model)
        found = columns_named(frame, list(names) if encoder is None else encoder.names_, used)
        notes = None if encoder is None else encoder.unfamiliar(frame).to_numpy(object)
        features = dict(zip(used, found.columns, strict=True))
        return cls(rows, frame, features, notes if notes is not None and notes.any() else None)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def shows_features(self) -> bool:
        return any(name in self.cells for name in self.features.values())

    def take(self, kept: Indices) -> Self:
        """Return some of the records."""
        return replace(self, rows=select_rows(self.rows, kept), cells=self.cells.iloc[kept])

    def keys(self, names: Sequence[Any]) -> pd.DataFrame:
        """Return the named columns, to be matched."""
        if self.cells.shape[1] == 0:
            raise ValueError("match names columns, so queries and gallery must be tables.")
        return self.cells.iloc[:, places_of(self.cells, names)]


def own_records(queries: Records, records: Records, *, by_id: bool = False) -> Indices:
    """Return the record that each query is, or -1: one of the same index label and features.

    With `by_id`, a column that tells all records apart and is no feature serves as a label too.
    """
    if queries is records:
        return np.arange(len(queries))
    own = np.full(len(queries), -1)
    if not (queries.features and records.features):
        return own
    labels: list[Any] = [(queries.cells.index.to_flat_index(), records.cells.index.to_flat_index())]
    if by_id:
        others = records.cells.drop(columns=list(records.features.values()), errors="ignore")
        ids = [name for name, cells in others.items() if name in queries.cells and cells.is_unique]
        labels += [(queries.cells[name], others[name]) for name in ids]
    prints = np.concatenate([fingerprints(queries.rows), fingerprints(records.rows)])
    for pair in labels:
        codes = pd.factorize(np.concatenate([side.to_numpy(object) for side in pair]))[0]
        asked, held = np.split(codes + 1j * prints, [len(queries)])
        keys, first = np.unique(held, return_index=True)
        places = first[np.searchsorted(keys, asked).clip(max=len(keys) - 1)]
        named = np.flatnonzero(held[places] == asked)
        is_same = (queries.rows[named] != records.rows[places[named]]).sum(axis=1) == 0
        own[named[is_same]] = places[named[is_same]]
    return own


def feature_places(model: Any) -> list[int]:
    """Return the places of the features among the columns that a model was fitted on."""
    roles = encoder.roles_ if (encoder := encoder_of(model)) else [NUMBER] * model.n_features_in_
    return [place for place, role in enumerate(roles) if role in FEATURE_ROLES]


class Found(NamedTuple):
    """A range of queries, their rows, their images and their nearest records."""

    queries: slice
    rows: Data
    mapped: Any
    near: Neighbors


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """Finds the `k` nearest records that agree with a query in the columns of `match`.

    `own` is the record that each query is itself, and never finds, or -1.
    """

    model: Any
    queries: Records
    records: Records
    k: int
    own: Indices | None = None
    match: Sequence[Any] = ()
    verbose: bool = False

    @property
    def metric(self) -> Metric:
        """How the mapped rows are compared."""
        return getattr(self.model, "metric_", getattr(self.model, "similarity", "euclidean"))

    @cached_property
    def gallery(self) -> Gallery:
        """The mapped records."""
        mapped = [part for *_, part in self._mapped(are_queries=False)]
        return Gallery(np.concatenate(mapped), self.metric)

    def __iter__(self) -> Iterator[Found]:
        codes, gallery = self._codes(), self.gallery
        for block, rows, mapped in self._mapped(are_queries=True):
            own = None if self.own is None else self.own[block]
            labels = LabelFilter(codes[0][block], codes[1], False, similar=True) if codes else None
            yield Found(
                block, rows, mapped, nearest(gallery, mapped, self.k, own=own, labels=labels)
            )

    def _mapped(self, *, are_queries: bool) -> Iterator[tuple[slice, Data, Any]]:
        """Yield ranges of rows, with those rows and their images."""
        model, mapping = self.model, mapping_of(self.model)
        transform: Any = mapping.transform
        side = self.queries if are_queries else self.records
        activity, k = ("Searching", self.k) if are_queries else ("Mapping the records", 1)
        if isinstance(model, RetrievalAdapter):
            transform = model.transform_queries if are_queries else model.transform_documents
        width = max(side.rows.shape[1], mapping.width)
        size = int(np.clip(_NUMBERS_AT_A_TIME // (k * width), 16, _ROWS_AT_A_TIME))
        bar = tqdm(
            desc=activity, total=len(side), unit=" rows", leave=False, disable=not self.verbose
        )
        with bar:
            for block in blocks(len(side), size):
                rows = loaded(select_rows(side.rows, np.arange(block.start, block.stop)))
                yield block, rows, to_dense(transform(rows))
                bar.update(rows.shape[0])

    def _codes(self) -> list[Indices] | None:
        """Return a column of codes for each side. Equal cells share one, and a gap shares none."""
        if not self.match:
            return None
        keys = [side.keys(self.match) for side in (self.queries, self.records)]
        columns = []
        for place in range(len(self.match)):
            levels = Levels.of(pd.concat([side.iloc[:, place].astype(object) for side in keys]))
            columns.append(
                np.where(levels.is_gap(), -1 - np.arange(len(levels.codes)), levels.codes)
            )
        codes = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]
        return np.split(codes.reshape(-1, 1).astype(np.int64), [len(self.queries)])
