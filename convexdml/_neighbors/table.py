"""The table of each query's nearest records."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from convexdml._base.backend import Floats, Indices, to_dense
from convexdml._base.stored import loaded, select_rows
from convexdml._base.validation import check_count
from convexdml._neighbors.search import Found, NeighborSearch, Records, own_records
from convexdml.estimators import RetrievalAdapter
from convexdml.estimators._base import mapping_of
from convexdml.estimators._inputs import encoder_of
from convexdml.estimators._kernel import KernelMapping
from convexdml.tables._readers.table import unique_names

_MOST_EXPLAINED, _MOST_NAMED, _LEAST_SHARE = 2000, 3, 0.1
_MOST_SHOWN, _ROWS_FOR_VARIANCE = 5, 1000


def neighbors(
    model: Any, queries: Any, gallery: Any = None, k: int = 5, match: Any = None
) -> pd.DataFrame:
    """Find each query's nearest records under a fitted model. The search is exact.

    Parameters
    ----------
    model : fitted convexdml estimator
        A `RetrievalAdapter` ranks documents for queries, by its `metric_`.
    queries : DataFrame, array-like or sparse matrix of shape (n_queries, d)
        Rows as the model takes them. A DataFrame may have more columns, such as ids.
    gallery : DataFrame, array-like or sparse matrix of shape (n_records, d), optional
        The records to search, or by default the other queries. No row of a DataFrame finds itself:
        a record with the query's index label and features is left out.
    k : int, default=5
        The most neighbours for a query.
    match : column name or sequence of column names, optional
        Columns in which a record must equal the query. They need not be features. A gap equals
        nothing, and a query with too few matches gets fewer rows.

    Returns
    -------
    DataFrame
        A row for each query and neighbour, nearest first, with the columns

        - "query_row", "rank" (from 1) and "neighbor_row". Rows go by their index, or position.
        - "distance", or "similarity" for a model that compares by inner product or cosine.
        - "differs_most_in": the columns with the largest parts of a linear metric's distance.
        - "query_NAME" and "neighbor_NAME", for each column that is no feature, for those of
          `match`, and for the five features that matter most.
        - "unfamiliar", if some query has a new level or a value far out of the fit's range.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from convexdml import LMNN
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> found = neighbors(LMNN(random_state=0).fit(X, y), X[:1], X[1:].assign(kind=y), k=3)
    >>> found.neighbor_kind.tolist()
    [0, 0, 0]
    """
    names = [] if match is None else list(match) if pd.api.types.is_list_like(match) else [match]
    asking = Records.of(model, queries, "queries", names)
    is_own = gallery is None or gallery is queries
    records = asking if is_own else Records.of(model, gallery, "gallery", names)
    count = min(check_count(k, "k"), len(records))
    search = NeighborSearch(model, asking, records, count, own_records(asking, records), names)
    return pd.concat(map(NeighborTable(search).lines, search), ignore_index=True)


@dataclass(frozen=True, eq=False)
class NeighborTable:
    """Builds the result of `neighbors` in parts, so that the command need not hold it all."""

    search: NeighborSearch

    def lines(self, found: Found) -> pd.DataFrame:
        """Return a line for each of a block's queries and each neighbour that it found."""
        search, (rows, distances) = self.search, found.near
        asking, ranks = np.nonzero(distances < np.inf)
        near, distances = rows[asking, ranks], distances[asking, ranks]
        places = found.queries.start + asking, near
        measures: dict[str, Any] = {"similarity": 0 - distances}
        if search.metric == "euclidean":
            measures = {"distance": np.sqrt(distances)}
        if self._components is not None:
            apart = to_dense(found.rows[asking] - loaded(search.records.rows[near]))
            differences = found.mapped[asking] - search.gallery.rows[near]
            measures["differs_most_in"] = self._largest_parts(apart, differences)
        columns = [
            *_named("query_", self._others[0], places[0]),
            ("rank", ranks + 1),
            *_named("neighbor_", self._others[1], places[1]),
            *measures.items(),
        ]
        sides = map(_named, ("query_", "neighbor_"), self._values, places)
        columns += [column for pair in zip(*sides, strict=True) for column in pair]
        if search.queries.unfamiliar is not None:
            columns.append(("unfamiliar", search.queries.unfamiliar[places[0]]))
        names, values = zip(*columns, strict=True)
        return pd.DataFrame(dict(zip(unique_names(names), values, strict=True)))

    @cached_property
    def _others(self) -> list[pd.DataFrame]:
        """Each side's row names, and its columns that are not features."""
        tables = []
        for side in (self.search.queries, self.search.records):
            others = side.cells.drop(columns=list(side.features.values()), errors="ignore")
            others.insert(0, "row", others.index.to_flat_index(), allow_duplicates=True)
            tables.append(others)
        return tables

    @cached_property
    def _values(self) -> list[pd.DataFrame]:
        """Each side's values in the matched features, and in those that matter most."""
        queries, records, match = self.search.queries, self.search.records, self.search.match
        if not (queries.shows_features and records.shows_features):
            return [pd.DataFrame()] * 2
        keys = queries.keys(match).columns.tolist() if match else []
        matched = [place for place, name in queries.features.items() if name in keys]
        importances = self._importances()
        leading = sorted(queries.features, key=lambda place: -importances[place])[:_MOST_SHOWN]
        leading = [place for place in leading if importances[place] > 0] or leading
        shown = list(dict.fromkeys(matched + leading))
        return [
            side.cells[[side.features[place] for place in shown]] for side in (queries, records)
        ]

    def _importances(self) -> Floats:
        """Return the model's own, or else how far each column spreads the mapped records."""
        model, rows = self.search.model, self.search.records.rows
        if np.any(own := getattr(model, "feature_importances_", 0)):
            return np.asarray(own)
        spreads = np.ones(rows.shape[1])
        if self._components is not None:
            sample = select_rows(
                rows, np.arange(0, rows.shape[0], 1 + rows.shape[0] // _ROWS_FOR_VARIANCE)
            )
            spreads = to_dense(loaded(sample)).var(axis=0) * np.sum(self._components**2, axis=0)
        return np.bincount(self._owners, spreads, model.n_features_in_).astype(float)

    @cached_property
    def _owners(self) -> Indices:
        encoder = encoder_of(self.search.model)
        return np.arange(self.search.model.n_features_in_) if encoder is None else encoder.owners

    @cached_property
    def _components(self) -> Floats | None:
        """The map of the encoded columns, if a distance can be split among those."""
        model, mapping = self.search.model, mapping_of(self.search.model)
        is_linear = not isinstance(mapping, KernelMapping) and self.search.metric == "euclidean"
        has_columns = (
            not isinstance(model, RetrievalAdapter) and len(mapping.scales) <= _MOST_EXPLAINED
        )
        return mapping.components() if is_linear and has_columns else None

    def _largest_parts(self, apart: Floats, differences: Floats) -> Any:
        """Name the columns j with the largest terms ``z_j (M z)_j`` of each squared distance."""
        assert self._components is not None
        places = np.arange(apart.shape[1])
        by_owner = scipy.sparse.csr_array((np.ones(len(places)), (places, self._owners)))
        terms = (apart * (differences @ self._components)) @ by_owner
        terms, lines = np.ascontiguousarray(terms), np.arange(len(terms))
        total, named = terms.sum(axis=1), []
        for share in (0.0, *[_LEAST_SHARE] * (_MOST_NAMED - 1)):
            largest = terms.argmax(axis=1)
            is_named = (total > 0) & (terms[lines, largest] > share * total)
            named.append(np.where(is_named, largest + 1, 0))
            terms[lines, largest] = -np.inf
        # Few sets of names occur, so each is spelt out once.
        names, shape = self.search.queries.features, (terms.shape[1] + 1,) * _MOST_NAMED
        distinct, places = np.unique(np.ravel_multi_index(named, shape), return_inverse=True)
        sets = np.transpose(np.unravel_index(distinct, shape)).tolist()
        texts = [", ".join(str(names.get(j - 1, j)) for j in columns if j) for columns in sets]
        return pd.array(texts, "string").take(places)


def _named(prefix: str, table: pd.DataFrame, places: Indices) -> Sequence[tuple[str, Any]]:
    return [(f"{prefix}{name}", column.array.take(places)) for name, column in table.items()]
