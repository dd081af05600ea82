"""Constraints for the sweep, whose feasibility is known by construction."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.random import Generator

from convexdml.comparisons import Distances, Triplets
from convexdml.constraints import (
    BlockDiagonal,
    ComparisonBounds,
    Constraint,
    Diagonal,
    EigenvalueBounds,
    LinearBound,
    TraceBound,
)


class Witness(NamedTuple):
    """Dense rows, and a definite matrix around which constraints are drawn."""

    X: Any
    M: Any
    rng: Generator

    def rows(self, count: int, width: int) -> Any:
        """Draw tuples of distinct rows."""
        distinct = np.unique(self.X, axis=0, return_index=True)[1]
        return np.array([self.rng.choice(distinct, width, replace=False) for _ in range(count)])

    def distances(self, pairs: Any) -> Any:
        differences = self.X[pairs[:, 0]] - self.X[pairs[:, 1]]
        return np.sum(differences @ self.M * differences, axis=1)

    def slack(self) -> float:
        return float(self.rng.uniform(1.05, 2))

    def entry(self, row: int, column: int) -> Any:
        matrix = np.zeros_like(self.M)
        matrix[row, column] = 1
        return matrix


def _eigenvalues(w: Witness) -> Constraint:
    least, greatest = np.linalg.eigvalsh(w.M)[[0, -1]]
    sides = w.rng.integers(3)
    return EigenvalueBounds(
        least / w.slack() * (sides > 0), np.inf if sides == 1 else greatest * w.slack()
    )


def _distances(w: Witness) -> Constraint:
    pairs = w.rows(w.rng.choice([1, 5, 40]), 2)
    values, sides = w.distances(pairs), w.rng.integers(3)
    lower, upper = values / w.slack(), values * w.slack()
    return ComparisonBounds(
        Distances(pairs), lower if sides else None, None if sides == 1 else upper
    )


def _triplets(w: Witness) -> Constraint:
    triplets = w.rows(5, 3)
    values = w.distances(triplets[:, :2]) - w.distances(triplets[:, ::2])
    triplets[values > 0] = triplets[values > 0][:, [0, 2, 1]]
    return ComparisonBounds(Triplets(triplets), upper=-abs(values) / w.slack() * w.rng.integers(2))


def _equal_distances(w: Witness) -> Constraint:
    pairs = w.rows(2, 2)
    return ComparisonBounds(Distances(pairs), w.distances(pairs), w.distances(pairs))


def _linear(w: Witness) -> Constraint:
    roots = np.sqrt(np.diag(w.M))
    A = w.rng.normal(size=w.M.shape) / np.outer(roots, roots)
    A = A if w.rng.random() < 0.5 else w.entry(*w.rng.integers(len(roots), size=2))
    value = float(np.sum(A * w.M))
    return LinearBound(A, value if w.rng.random() < 0.3 else None, value)


_FEASIBLE: list[Callable[[Witness], Constraint]] = [
    lambda w: TraceBound(np.trace(w.M) * w.slack()),
    _eigenvalues,
    _distances,
    _triplets,
    _equal_distances,
    _linear,
]


def _near_and_far(w: Witness) -> list[Constraint]:
    pair = w.rows(1, 2)
    value = w.distances(pair)[0]
    near, far = {"upper": value}, {"lower": value * w.slack()}
    return [ComparisonBounds(Distances(pair), **bound) for bound in (near, far)]


def _triangle(w: Witness) -> list[Constraint]:
    pairs = w.rows(1, 3)[0][[[0, 1], [1, 2], [0, 2]]]
    sides = w.distances(pairs[:2])
    longest = np.sqrt(sides).sum() ** 2 * w.slack()
    return [ComparisonBounds(Distances(pairs), [-np.inf, -np.inf, longest], [*sides, np.inf])]


def _beyond_the_trace(w: Witness) -> list[Constraint]:
    pair = w.rows(1, 2)
    farthest = np.trace(w.M) * np.sum((w.X[pair[0, 0]] - w.X[pair[0, 1]]) ** 2)
    return [TraceBound(np.trace(w.M)), ComparisonBounds(Distances(pair), farthest * w.slack())]


def _both_ways(w: Witness) -> list[Constraint]:
    triplet = w.rows(1, 3)[0]
    margin = w.distances(triplet[None, :2])[0] / 4
    return [ComparisonBounds(Triplets([triplet, triplet[[0, 2, 1]]]), upper=-margin)]


def _indefinite(w: Witness) -> list[Constraint]:
    first, last = w.M[0, 0], w.M[-1, -1]
    return [
        LinearBound(w.entry(0, 0), upper=first),
        LinearBound(w.entry(-1, -1), upper=last),
        LinearBound(w.entry(0, -1), lower=np.sqrt(first * last) * w.slack()),
    ]


_CONTRADICTIONS: list[Callable[[Witness], list[Constraint]]] = [
    _near_and_far,
    _triangle,
    _beyond_the_trace,
    _both_ways,
    _indefinite,
    lambda w: [TraceBound(np.trace(w.M)), EigenvalueBounds(np.trace(w.M) / len(w.M) * w.slack())],
    # This one needs two features.
    lambda w: [Diagonal(), LinearBound(w.entry(0, -1), lower=w.M[0, 0])],
]


def draw_constraints(X: Any, rng: Generator, *, is_feasible: bool) -> list[Constraint]:
    """Return one to four constraints that some matrix meets, and else a contradiction too.

    Rows too few for a triplet get none.
    """
    X = X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)
    order = X.shape[1]
    if len(np.unique(X, axis=0)) < 3:
        return []
    groups = [np.zeros(order), np.arange(order), rng.integers(3, size=order)][
        rng.choice(3, p=[0.6, 0.2, 0.2])
    ]
    factor = (
        rng.normal(size=(order, 2 * order)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)[:, None]
    )
    M = factor @ factor.T * (groups[:, None] == groups) * 10 ** rng.uniform(-1, 1) / order**2
    witness, structure = Witness(X, M, rng), BlockDiagonal(groups)
    constraints: list[Constraint] = [Diagonal() if len(set(groups)) == order else structure]
    constraints *= len(set(groups)) > 1
    kinds = rng.choice(len(_FEASIBLE), rng.integers(not constraints, 4), replace=False)
    constraints += [_FEASIBLE[kind](witness) for kind in kinds]
    if not is_feasible:
        constraints += _CONTRADICTIONS[rng.integers(len(_CONTRADICTIONS) - (order == 1))](witness)
    return constraints
