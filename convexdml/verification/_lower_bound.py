"""The lower bound that a dual point proves.

With slopes a and the gradient G(a) that they give the terms,

    D(a) = sum_i weight_i (offset_i a_i - loss*(a_i)) - R*(-G(a)).

A point outside the domain of R* is moved along the line to the anchors, which are inside it.
"""

import math
from dataclasses import dataclass

import numpy as np

from convexdml._base.backend import Floats, to_host
from convexdml._base.linalg import EPSILON, symmetrize, whitener
from convexdml._program.dual import Dual
from convexdml.regularizers import SpectralRegularizer
from convexdml.verification._objective import Objective
from convexdml.verification._terms import PerTerm, subtract

# A barrier's conjugate is infinite on the edge of its domain, so these steps back are tried.
_RETREATS = 10.0 ** -np.arange(1, 13)
_NEGLIGIBLE_REPAIR = 1e-9


@dataclass(frozen=True, eq=False)
class LowerBound:
    """A bound, the feasible slopes that prove it, and ``R*(-G)`` at them.

    `infeasibility` is the share of the given dual point that the repair had to remove, and
    `rounding` how far the last digits of G's eigenvalues can move the bound.
    """

    value: float
    slopes: PerTerm
    conjugate: float
    infeasibility: float
    rounding: float = 0.0


def lower_bound(objective: Objective, slopes: PerTerm, matrix: Floats | None) -> LowerBound:
    """Return the bound of any slopes, and of any multiplier of a norm of entries."""
    bound = _bound_towards(objective, objective.terms.anchors, slopes, matrix)
    if not objective.regularizer.is_conic or bound.infeasibility <= _NEGLIGIBLE_REPAIR:
        return bound
    # With no weight or a tiny one, the anchors may be on the edge of the domain.
    other = _bound_towards(objective, objective.terms.pulling_slopes(), slopes, matrix)
    return other if other.value > bound.value else bound


def _bound_towards(
    objective: Objective, anchors: PerTerm, slopes: PerTerm, matrix: Floats | None
) -> LowerBound:
    terms = objective.terms
    base = terms.gradient(objective.coordinates, anchors)
    is_finite = all(np.isfinite(part).all() for part in slopes)
    clipped = terms.clip(slopes) if is_finite else anchors
    moves = subtract(clipped, anchors)
    move = terms.gradient(objective.coordinates, moves)
    if objective.spectral:
        theta, conjugate = _spectral_repair(objective, objective.spectral, base, move)
        matrix_error = 0.0
    else:
        theta, matrix_error = _norm_repair(objective, base, move, matrix)
        conjugate = 0.0
    repaired = [anchor + theta * part for anchor, part in zip(anchors, moves, strict=True)]
    infeasibility = math.inf
    if is_finite:
        removed = terms.total(map(np.abs, subtract(slopes, repaired)))
        given = terms.total(map(np.abs, subtract(slopes, anchors)))
        infeasibility = max(removed / given if given else 0.0, matrix_error)
    value = terms.pair(terms.offsets, repaired) - terms.conjugate(repaired) - conjugate
    if not value >= objective.floor:
        # No loss is negative, which is the bound of all slopes at zero.
        zeros = [np.zeros(size) for size in terms.sizes]
        return LowerBound(objective.floor, zeros, -objective.floor, infeasibility)
    summands = terms.total(map(np.abs, moves)) * float(abs(objective.coordinates).max()) ** 2
    if objective.spectral and not objective.regularizer.is_conic:
        rounding = _rounding(objective.spectral, base + theta * move, summands)
    else:
        # The repair holds the weight against the last digits of the gradient, and of its summands.
        lost = EPSILON * max(16 * float(np.abs(base).max()), summands)
        rounding = value * lost / (objective.regularizer.weight or math.inf)
    return LowerBound(value, repaired, conjugate, infeasibility, rounding)


def bound_of(objective: Objective, dual: Dual) -> LowerBound:
    """Return the bound of a `Dual`."""
    slopes = objective.terms.slopes(dual)
    if dual.matrix is None:
        return lower_bound(objective, slopes, None)
    matrix = np.asarray(to_host(dual.matrix), dtype=np.float64)
    if matrix.shape != (objective.n_features,) * 2:
        raise ValueError(f"dual belongs to another problem: its matrix has shape {matrix.shape}.")
    return lower_bound(objective, slopes, matrix)


def _spectral_repair(
    objective: Objective, regularizer: SpectralRegularizer, base: Floats, move: Floats
) -> tuple[float, float]:
    """Return a theta at which ``R*(-base - theta * move)`` is finite if any is, and that value."""
    outside = objective.resting_penalty(objective.n_features - len(base))

    def conjugate(theta: float) -> float:
        if regularizer.weight == 0:
            return 0.0
        slopes = np.linalg.eigvalsh(-(base + theta * move)) / regularizer.weight
        slopes += 2 * EPSILON * np.abs(slopes).max()  # The conjugate grows with each of them.
        # Feasibility is settled in a whitened frame, which resolves it far better than this.
        slopes = np.minimum(slopes, regularizer.max_slope)
        best = np.maximum(regularizer.inverse_slope(slopes), 0)
        total = regularizer.weight * float(np.sum(slopes * best - regularizer.penalty(best)))
        return total - outside if math.isfinite(total) else math.inf

    if regularizer.max_slope == math.inf:
        return 1.0, conjugate(1.0)
    edge = _largest_step(objective, base, regularizer.weight * regularizer.max_slope, move)
    # On the edge itself, rounding decides whether a barrier's conjugate is infinite or just huge.
    if math.isfinite(value := conjugate(edge)) and (edge == 1 or regularizer.is_conic):
        return edge, value
    # A step back costs the losses' side about that share of the loss at M = 0.
    trials = [(float(theta), conjugate(theta)) for theta in edge * (1 - _RETREATS)]
    return max(
        [(edge, value), *trials], key=lambda trial: trial[0] * objective.loss_at_zero - trial[1]
    )


def _rounding(regularizer: SpectralRegularizer, gradient: Floats, summands: float) -> float:
    """Return the error of the eigenvalues times the conjugate's slope, which is the trace of M."""
    slopes = np.linalg.eigvalsh(-gradient) / regularizer.weight
    trace = np.sum(np.maximum(regularizer.inverse_slope(slopes), 0))
    error = float(EPSILON * max(64 * regularizer.weight * np.abs(slopes).max(), summands) * trace)
    return error if math.isfinite(error) else 0.0


def _norm_repair(
    objective: Objective, base: Floats, move: Floats, matrix: Floats | None
) -> tuple[float, float]:
    """Return theta, and the share of `matrix` that is outside the norm's dual ball.

    The constraint is ``G + sym(matrix) >= 0``. A norm of entries is at least the trace, so
    ``weight * I`` is inside the ball and serves as the matrix's anchor.
    """
    regularizer = objective.regularizer
    if matrix is None or not np.isfinite(matrix).all():
        theta = _largest_step(objective, base, regularizer.weight, move)
        return theta, 0.0 if matrix is None else math.inf
    excess = regularizer.prox(matrix, 1.0)
    inside = matrix - excess
    if regularizer.conjugate(inside) > 0:
        return 0.0, 1.0
    move = move + symmetrize(inside) - regularizer.weight * np.eye(len(base))
    theta = _largest_step(objective, base, regularizer.weight, move)
    return theta, float(np.linalg.norm(excess) / (np.linalg.norm(matrix) or 1.0))


def _largest_step(objective: Objective, base: Floats, shift: float, move: Floats) -> float:
    """Return the largest theta <= 1 with ``base + shift * I + theta * move >= 0``."""
    interior = base + np.diag(shift - 2 * EPSILON * np.diag(base))
    frame = whitener(interior)
    if frame.shape[1] < len(base):
        scatter = objective.terms.scatter(objective.coordinates)
        seen = whitener(interior + scatter * (np.trace(interior) / (np.trace(scatter) or 1) or 1))
        if seen.shape[1] > frame.shape[1]:
            # The anchors are on the edge of the cone, so moving towards them repairs nothing.
            return float(_least_eigenvalue(seen.T @ (interior + move) @ seen) >= 0)
    return 1 / max(1.0, -_least_eigenvalue(frame.T @ move @ frame))


def _least_eigenvalue(matrix: Floats) -> float:
    if not np.isfinite(matrix).all():
        return -math.inf
    return float(np.linalg.eigvalsh(matrix)[0]) if len(matrix) else 0.0
