"""Differences of two squared distances."""

import math
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from convexdml._base.backend import Array, Backend, Data, Indices, take_rows
from convexdml._base.sparse import BinSums
from convexdml._base.validation import check_indices
from convexdml.comparisons._base import Comparisons, Listed, Operator, RowGather
from convexdml.comparisons._distances import DistanceOperator, NormOperator


class _Differences(Listed):
    _name: ClassVar[str]
    _near_and_far: ClassVar[tuple[list[int], list[int]]]

    def __init__(self, indices: ArrayLike) -> None:
        self.indices = check_indices(indices, self._name, self._near_and_far[1][1] + 1)

    @property
    def row_indices(self) -> Indices:
        return self.indices

    def check_n_rows(self, n_rows: int) -> None:
        check_indices(self.indices, self._name, self.indices.shape[1], n_rows)

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        pairs, places = self._distinct_pairs
        distances = DistanceOperator(backend, pairs, n_rows)
        return _DifferenceOperator(backend, distances, len(pairs), places)

    def gather(self, positions: slice | Indices) -> RowGather:
        pairs, places = type(self)(self.indices[positions])._distinct_pairs
        return RowGather(pairs[:, 0], pairs[:, 1], _NormDifferences(places))

    @cached_property
    def _distinct_pairs(self) -> tuple[Indices, Indices]:
        """The distinct pairs, and the place among them of each near pair, then each far one."""
        first, second = np.concatenate([self.indices[:, ends] for ends in self._near_and_far]).T
        base = self.indices.max() + 1
        keys = np.minimum(first, second) * base + np.maximum(first, second)
        distinct, places = np.unique(keys, return_inverse=True)
        return np.column_stack(np.divmod(distinct, base)), places


class Triplets(_Differences):
    """``d(i, j) - d(i, l)``, for squared distances d. It is negative if j is nearer to i.

    Parameters
    ----------
    indices : array-like of shape (m, 3)
        The rows (i, j, l): an anchor, one that should be near it and one that should be far.
    """

    _name = "triplets"
    _near_and_far = ([0, 1], [0, 2])


class Quadruplets(_Differences):
    """``d(i, j) - d(k, l)``, for squared distances d.

    Parameters
    ----------
    indices : array-like of shape (m, 4)
        The rows (i, j, k, l): the pair that should be nearer, then the other.
    """

    _name = "quadruplets"
    _near_and_far = ([0, 1], [2, 3])


class _NormDifferences(Comparisons):
    """Squared norms of the rows in the first half of `places`, less those in the second."""

    is_translation_invariant = False

    def __init__(self, places: Indices) -> None:
        self.places = places

    def __len__(self) -> int:
        return len(self.places) // 2

    def check_n_rows(self, n_rows: int) -> None:
        assert self.places.max() < n_rows

    def operator_on(self, backend: Backend, n_rows: int) -> Operator:
        return _DifferenceOperator(backend, NormOperator(), n_rows, self.places)


class _DifferenceOperator(Operator):
    """Measures each distinct pair once, however many comparisons it is part of."""

    def __init__(
        self, backend: Backend, distances: Operator, n_pairs: int, places: Indices
    ) -> None:
        size = len(places) // 2
        self._xp = backend.xp
        self._distances = distances
        self._near, self._far = backend.upload(places[:size]), backend.upload(places[size:])
        self._near_sums = BinSums(backend, places[:size], n_pairs)
        self._far_sums = BinSums(backend, places[size:], n_pairs)

    def measure(self, embedding: Array) -> Array:
        distances = self._distances.measure(embedding)
        return self._xp.take(distances, self._near) - self._xp.take(distances, self._far)

    def pull_back(self, coefficients: Array, embedding: Array) -> Array:
        return self._distances.pull_back(self._net_weights(coefficients), embedding)

    def adjoint(self, coefficients: Array, X: Data) -> Array:
        return self._distances.adjoint(self._net_weights(coefficients), X)

    def spread(self, coefficients: Array, embedding: Array) -> Array:
        return self._distances.pull_back(self._gross_weights(coefficients), embedding)

    def scatter(self, coefficients: Array, X: Data) -> Array:
        return self._distances.adjoint(self._gross_weights(coefficients), X)

    def sides(self, rows: Data, positions: Array) -> tuple[Data, Data]:
        near, far = (
            self._distances.sides(rows, take_rows(places, positions))[0]
            for places in (self._near, self._far)
        )
        return near - far, near + far

    def _net_weights(self, coefficients: Array) -> Array:
        return self._near_sums(coefficients) - self._far_sums(coefficients)

    def _gross_weights(self, coefficients: Array) -> Array:
        # The two pairs' curvatures add, and the model squares this sum.
        return (self._near_sums(coefficients) + self._far_sums(coefficients)) / math.sqrt(2)
