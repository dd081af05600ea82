"""The multipliers that prove a lower bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convexdml._base.backend import Array, Floats, is_sparse, to_host
from convexdml._base.layout import Blocks
from convexdml._base.validation import check_data
from convexdml._metric import Metric
from convexdml._program.duality import Bound
from convexdml._program.feasible_set import FeasibleSet, Multipliers
from convexdml._program.program import Program, Slopes
from convexdml._program.spectral_set import SpectralSet
from convexdml.constraints import Constraint, EigenvalueBounds, TraceBound

_LIMITS = ("lower", "upper", "trace")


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
        The multiplier of the norms of entries, such as `L1`. Under a prior it is that of the
        blocks and the bounds on the eigenvalues.
    tangent_point : Metric or None
        For a `SoftmaxTerm` or a `SmoothLoss`, the M whose gradient stands in for the slopes. Such
        a term's `multipliers` are its weights, times the share of its tangent there that is used.
    constraints : tuple of ndarray
        For each constraint, how fast the optimum falls as a bound rises: positive where an upper
        bound binds, negative where a lower one does, and otherwise zero. `ComparisonBounds` has
        one for each comparison, `EigenvalueBounds` one for `lower` and one for `upper`, and a
        structure has none. If the problem is infeasible, these are the ray that proves it.
    """

    multipliers: tuple[Any, ...]
    matrix: Floats | None = None
    tangent_point: Metric | None = None
    constraints: tuple[Floats, ...] = ()


def to_dual(program: Program, bound: Bound) -> Dual:
    """Return the dual point of a bound, on the host."""
    multipliers = tuple(
        bound.share * part if term.is_smooth else part
        for term, part in zip(program.term_stats, program.to_multipliers(bound.slopes), strict=True)
    )
    matrix = None if bound.matrix is None else to_host(bound.matrix)
    if matrix is not None and isinstance(program.layout, Blocks):
        places = np.argsort(program.layout.features)
        matrix = matrix[np.ix_(places, places)]
    return Dual(multipliers, matrix, constraints=_constraint_multipliers(program.feasible, bound))


def _constraint_multipliers(feasible: FeasibleSet, bound: Bound) -> tuple[Floats, ...]:
    """Return those of each declared constraint. Of equal bounds, the first takes the multiplier."""
    linear = dict(zip(feasible.places, feasible.admissible(bound.multipliers), strict=True))
    spectral, conjugate = SpectralSet.of(feasible.declared), bound.conjugate
    if feasible.image is not None and bound.matrix is not None:
        conjugate = feasible.image.conjugate(bound.matrix)
    unclaimed = {(name, getattr(spectral, name)): getattr(conjugate, name) for name in _LIMITS}

    def of(place: int, constraint: Constraint) -> Any:
        if place in linear:
            return linear[place]
        if isinstance(constraint, EigenvalueBounds):
            return [unclaimed.pop((name, getattr(constraint, name)), 0.0) for name in _LIMITS[:2]]
        if isinstance(constraint, TraceBound):
            return [unclaimed.pop(("trace", constraint.upper), 0.0)]
        return []

    return tuple(np.array(of(*each), dtype=np.float64) for each in enumerate(feasible.declared))


def from_dual(program: Program, dual: Dual) -> tuple[Slopes, Array | None, Multipliers | None]:
    """Return the slopes, the matrix and the linear bounds' multipliers, as the program has them."""
    if not isinstance(dual, Dual):
        raise ValueError(f"dual must be a Dual, such as result.dual, not {type(dual).__name__}.")
    if not has_shape_of(program, dual):
        raise ValueError("dual belongs to another problem: its shapes do not match the terms.")
    slopes = program.to_slopes(dual.multipliers)
    feasible, multipliers = program.feasible, None
    # The multipliers of a problem with other constraints are a start too, without theirs.
    if list(map(np.shape, dual.constraints)) == [(c.n_multipliers,) for c in feasible.declared]:
        multipliers = [np.asarray(dual.constraints[i], dtype=np.float64) for i in feasible.places]
    if dual.matrix is None:
        return slopes, None, multipliers
    matrix = to_host(check_data(dual.matrix, "dual.matrix"))
    if isinstance(program.layout, Blocks):
        matrix = matrix[np.ix_(program.layout.features, program.layout.features)]
    return slopes, program.backend.upload(matrix), multipliers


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
