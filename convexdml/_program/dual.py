"""The multipliers that prove a lower bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexdml._base.backend import Array, Floats, is_sparse, to_host
from convexdml._base.validation import check_data
from convexdml._metric import Metric
from convexdml._program.duality import Bound
from convexdml._program.program import Program, Slopes


@dataclass(frozen=True, eq=False)
class Dual:
    """A point of the dual problem.

    Attributes
    ----------
    multipliers : tuple of ndarray
        For each term of the problem, one number for each comparison: its weight times a slope
        of its loss. For the hinge it lies between 0 and the weight. After a fit on a cluster
        they are Dask arrays, which stay on the workers. Where LRSML is solved in tiles, its
        multipliers are a sparse matrix of shape (n, n).
    matrix : ndarray of shape (d, d), or None
        For `L1` and `L21`, the multiplier of the regulariser.
    tangent_point : Metric or None
        For a `SoftmaxTerm` or a `SmoothLoss`, the M whose gradient stands in for the slopes. Such
        a term's `multipliers` are its weights, times the share of its tangent there that is used.
    """

    multipliers: tuple[Any, ...]
    matrix: Floats | None = None
    tangent_point: Metric | None = None


def to_dual(program: Program, bound: Bound) -> Dual:
    """Return the dual point of a bound, on the host."""
    multipliers = tuple(
        bound.share * part if term.is_smooth else part
        for term, part in zip(program.term_stats, program.to_multipliers(bound.slopes), strict=True)
    )
    return Dual(multipliers, None if bound.matrix is None else to_host(bound.matrix))


def from_dual(program: Program, dual: Dual) -> tuple[Slopes, Array | None]:
    """Return the slopes and the matrix of a dual point, on the program's device."""
    if not isinstance(dual, Dual):
        raise ValueError(f"dual must be a Dual, such as result.dual, not {type(dual).__name__}.")
    if not has_shape_of(program, dual):
        raise ValueError("dual belongs to another problem: its shapes do not match the terms.")
    slopes = program.to_slopes(dual.multipliers)
    if dual.matrix is None:
        return slopes, None
    return slopes, program.backend.upload(check_data(dual.matrix, "dual.matrix"))


def has_sizes(dual: Dual, sizes: Sequence[int]) -> bool:
    """Return whether the multipliers are for terms with so many comparisons."""
    shapes = [
        (math.prod(part.shape),) if is_sparse(part) else np.shape(part) for part in dual.multipliers
    ]
    return shapes == [(size,) for size in sizes]


def has_shape_of(program: Program, dual: Dual) -> bool:
    """Return whether `dual` could be a dual point of the program."""
    return has_sizes(dual, [term.size for term in program.term_stats]) and (
        dual.matrix is None or np.shape(dual.matrix) == (program.order, program.order)
    )
