"""How much a metric's neighbours owe to each column: permutation importance (Breiman, 2001)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexdml._base.backend import Data, Floats, Indices, is_sparse, to_dense
from convexdml._kernels.gallery import Gallery
from convexdml._kernels.nearest import smallest
from convexdml._metric import basis_of
from convexdml._supervision.relation import Relation
from convexdml.estimators._kernel import KernelMapping
from convexdml.estimators._mapping import Mapping, scale_features
from convexdml.estimators._metric_gallery import MetricGallery
from convexdml.evaluation._outcomes import Vote, explained
from convexdml.selection._row_folds import thin

_N_NEIGHBORS = 10
_MOST_SEARCHED, _MOST_COLUMNS, _LEAST_QUERIES, _MOST_REPEATS = 1000, 1000, 20, 5


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows with their numbers, their classes' codes, or a 0/1 row of labels each."""

    rows: Data
    labels: Any

    def some(self, count: int, rng: np.random.Generator) -> "Sample":
        """Return up to `count` rows in a random order. A rare class keeps its own."""
        is_class = self.labels.ndim == 1 and self.labels.dtype.kind != "f"
        classes = Relation(self.labels if is_class else np.zeros(len(self.labels), np.int64))
        chosen = rng.permutation(thin(np.arange(len(classes)), classes, count, False, rng))
        return Sample(self.rows[chosen], self.labels[chosen])


def column_importances(
    mapping: Mapping, queries: Sample, gallery: Sample | None, owners: Indices, budget: int
) -> Floats:
    """Return the fall in the queries' score when the columns of one owner are shuffled among them.

    The score is the R2 of the mean of 10 neighbours, or else the share of a vote for the query's
    class, with all classes counting alike. With no gallery, the queries search each other. About
    `budget` rows are shuffled in all.
    """
    rng, n_owners = np.random.default_rng(0), int(owners.max()) + 1
    searched = (gallery or queries).some(_MOST_SEARCHED, rng)
    per_column = max(budget // min(n_owners, _MOST_COLUMNS), _LEAST_QUERIES)
    count = min(per_column, _MOST_SEARCHED)
    if gallery is None:
        queries = Sample(searched.rows[:count], searched.labels[:count])
    else:
        queries = queries.some(count, rng)
    rows, others = (scale_features(part.rows, mapping.scales) for part in (queries, searched))
    space = (_KernelDistances if isinstance(mapping, KernelMapping) else _LinearDistances)(
        mapping, rows, others
    )
    score = _scorer(queries.labels, searched.labels, has_itself=gallery is None)
    tried = np.unique(owners)
    if len(tried) > _MOST_COLUMNS:
        tried = np.argsort(-np.bincount(owners, space.explained_variance()), kind="stable")[
            :_MOST_COLUMNS
        ]
    n_repeats = int(np.clip(per_column // len(queries.labels), 1, _MOST_REPEATS))
    orders = [rng.permutation(len(queries.labels)) for _ in range(n_repeats)]
    before, falls = score(space.distances.copy()), np.zeros(n_owners)
    for owner in tried:
        columns = np.flatnonzero(owners == owner)
        values = to_dense(rows[:, columns])
        after = [score(space.moved(columns, values[order] - values)) for order in orders]
        falls[owner] = before - np.mean(after)
    return falls


def _scorer(wanted: Any, known: Any, *, has_itself: bool) -> Callable[[Floats], float]:
    """Return the score as a function of the distances of the queries to the searched rows."""
    own = np.arange(len(wanted) if has_itself else 0)

    def nearest(distances: Floats, count: int) -> Indices:
        distances[own, own] = np.inf
        return smallest(distances, max(min(count, len(known) - has_itself), 1)).rows

    if known.dtype.kind == "f":
        return lambda apart: explained(
            known[nearest(apart, _N_NEIGHBORS)].mean(axis=1), wanted
        ).mean()
    relevant = wanted[:, None] == known if known.ndim == 1 else wanted @ known.T
    relevant[own, own] = False
    sizes = relevant.sum(axis=1)
    widest = Vote.among(Relation(known)).n_voting if known.ndim == 1 else _N_NEIGHBORS
    count = int(min(np.median(sizes), widest))
    weights = (sizes > 0) / np.maximum(sizes, 1)
    weights /= weights.sum() or 1.0
    return lambda apart: (
        weights @ np.take_along_axis(relevant, nearest(apart, count), 1).mean(axis=1)
    )


class _LinearDistances:
    """The squared distances, which up to a constant for each query are linear in it."""

    def __init__(self, mapping: Mapping, rows: Data, others: Data) -> None:
        if not is_sparse(others):
            center = others.mean(axis=0)
            rows, others = rows - center, others - center
        self._basis, self._rest = basis_of(mapping.metric), mapping.metric.rest_value
        self._others, inside = others, self._basis.project(others)
        excess = mapping.metric.eigenvalues - self._rest
        self._pulled, self._stretched = inside * excess, inside * np.sqrt(np.maximum(excess, 0))
        self.distances = MetricGallery(mapping.metric, others).distances(rows)

    def moved(self, columns: Any, moves: Floats) -> Floats:
        slopes = self._pulled @ self._basis.features(columns).T
        slopes += self._rest * to_dense(self._others[:, columns])
        # For one column, `dot` is several times faster than the operator.
        distances: Floats = np.dot(-2 * moves, slopes.T)
        distances += self.distances
        return distances

    def explained_variance(self) -> Floats:
        return _explained_variance(self._others, self._stretched, self._rest)


class _KernelDistances:
    """The squared distances under a kernel, where moved queries have to be mapped again."""

    def __init__(self, mapping: Any, rows: Data, others: Data) -> None:
        factor = mapping.metric.basis * np.sqrt(mapping.metric.eigenvalues)
        self._kernel = replace(mapping.kernel, projection=mapping.kernel.projection @ factor)
        self._rows, self._others = to_dense(rows), others
        self._mapped = self._kernel.coordinates(others)
        self._gallery = Gallery(self._mapped)
        self.distances = self.moved([], np.zeros((rows.shape[0], 0)))

    def moved(self, columns: Any, moves: Floats) -> Floats:
        rows = self._rows.copy()
        rows[:, columns] += moves
        return np.asarray(self._gallery.distances(self._kernel.coordinates(rows)))

    def explained_variance(self) -> Floats:
        return _explained_variance(self._others, self._mapped, 0.0)


def _explained_variance(rows: Data, mapped: Floats, rest_value: float) -> Floats:
    """Return how much of the mapped rows' variance each column explains by itself."""
    variances = (rows * rows).mean(axis=0) - rows.mean(axis=0) ** 2
    covariances = rows.T @ (mapped - mapped.mean(axis=0)) / len(mapped)
    shared = np.sum(covariances**2, axis=1) / np.where(variances > 0, variances, np.inf)
    return np.asarray(shared + rest_value * variances)
