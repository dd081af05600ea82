"""SCML's basis: directions from discriminant analyses of the triplets in small regions."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from convexdml._base.backend import Data, Floats, Indices, to_dense
from convexdml._base.linalg import factor_spectrum
from convexdml._base.memory import require_memory
from convexdml._base.span import Basis, find_span
from convexdml._base.validation import check_choice, check_count
from convexdml._kernels.gallery import squared_distances
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._program.reduction import center
from convexdml.objectives._scml import on_basis, unit_basis

_DIRECTIONS_PER_REGION = 10
# The regions take turns at these shares of the triplets, so that both scales are in the basis.
_REGION_SHARES = (1.0, 0.3, 0.1, 0.03)
_MOST_IN_REGION, _LEAST_IN_REGION = 2000, 30
_RIDGE = 0.1


@dataclass(frozen=True, eq=False)
class OnBasis:
    """Restricts M to ``basis' diag(m) basis``, for a (K, d) basis of unit rows."""

    basis: Floats

    def apply(self, source: Problem) -> Problem:
        return on_basis(source, self.basis)

    def invert(self, answer: Metric) -> Metric:
        weights = answer.diagonal()
        if not weights.any():
            return Metric(np.zeros((self.basis.shape[1], 0)), [])
        used = weights > 0
        values, vectors = factor_spectrum(self.basis[used].T * np.sqrt(weights[used]))
        return Metric(Basis(vectors), values)


def scaled_basis(
    basis: Any, size: int, rows: Data, scales: Floats, triplets: Indices, rng: np.random.Generator
) -> Floats:
    """Return the unit directions that `basis` stands for on the scaled `rows`."""
    if not isinstance(basis, str):
        return unit_basis(unit_basis(basis, len(scales)) / scales, len(scales))
    check_choice(basis, "basis", ("local",))
    size = check_count(size, "n_basis")
    require_memory(4 * size * rows.shape[1], "SCML's basis", "Lower n_basis.")
    found: list[Floats] = []
    shares = itertools.cycle(_REGION_SHARES)
    while len(found) < size:
        found.extend(_discriminants(rows, _region(rows, triplets, next(shares), rng)))
    return unit_basis(np.array(found[:size]), len(scales))


def _region(rows: Data, triplets: Indices, share: float, rng: np.random.Generator) -> Indices:
    """Return a sample of that share of the triplets whose anchors are nearest to a random one."""
    anchors, places = np.unique(triplets[:, 0], return_inverse=True)
    pairs = np.column_stack([anchors, np.full(len(anchors), rng.choice(anchors))])
    # Single precision makes ties exact, so that the data's unit does not break them.
    order = np.argsort(squared_distances(rows, pairs).astype(np.float32)[places], kind="stable")
    nearest = order[: max(int(share * len(order)), _LEAST_IN_REGION)]
    # Leaving some out makes the directions differ even where the regions do not.
    count = min(1 + len(nearest) // 2, _MOST_IN_REGION)
    return np.asarray(triplets[rng.permutation(nearest)[:count]])


def _discriminants(rows: Data, triplets: Indices) -> Floats:
    """Return the directions in which the far rows of the triplets differ most, beside the near."""
    named, places = np.unique(triplets, return_inverse=True)
    local = center(rows[named], [])
    span = find_span(local)
    local = to_dense(local) if span is None else span.coordinates
    anchors, near, far = (local[column] for column in places.reshape(-1, 3).T)
    within, between = ((anchors - each).T @ (anchors - each) for each in (near, far))
    order = len(within)
    ridge = _RIDGE * np.trace(within + between) / order or 1.0
    top = max(order - _DIRECTIONS_PER_REGION, 0), order - 1
    _, vectors = scipy.linalg.eigh(between, within + ridge * np.eye(order), subset_by_index=top)
    return np.asarray(vectors if span is None else span.basis.combine(vectors).features()).T[::-1]
