"""The lower bound that a dual point proves.

With slopes a and the gradient G(a) that they give the terms,

    D(a) = sum_i weight_i (offset_i a_i - loss*(a_i)) - R*(-G(a)).

A point outside the domain of R* is moved along the line to the anchors, which are inside it.
Linear bounds and a norm of entries add their multipliers to G, and R* is taken within the bounds
on the eigenvalues. If M is diagonal, each matrix here is the vector of its diagonal.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Floats, to_host
from convexdml._base.linalg import EPSILON, symmetrize, whitener
from convexdml._program.dual import Dual
from convexdml.regularizers import SpectralRegularizer
from convexdml.regularizers._sums import norms_of, spectral_part
from convexdml.verification._constraints import absolute
from convexdml.verification._objective import Objective, spectral_sum
from convexdml.verification._terms import PerTerm, subtract

# A barrier's conjugate is infinite on the edge of its domain, so these steps back are tried.
_RETREATS = 10.0 ** -np.arange(1, 13)
_NEGLIGIBLE_REPAIR = 1e-9


@dataclass(frozen=True, eq=False)
class LowerBound:
    """A bound, the feasible slopes that prove it, and the rest of the dual value, negated.

    `infeasibility` is the share of the given dual point that the repair had to remove, and
    `rounding` how far the last digits of G's eigenvalues can move the bound.
    """

    value: float
    slopes: PerTerm
    conjugate: float
    infeasibility: float
    rounding: float = 0.0


class _Others(NamedTuple):
    """What the other multipliers add to G and take off the bound.

    The `fixed` parts stay as they are in a repair, and the `scaled` ones shrink with the slopes.
    `shift` is the multiplier of the trace, and `removed` the share of a norm's outside its ball.
    """

    fixed: Any = 0.0
    scaled: Any = 0.0
    fixed_support: float = 0.0
    scaled_support: float = 0.0
    shift: float = 0.0
    removed: float = 0.0


def bound_of(objective: Objective, dual: Dual) -> LowerBound:
    """Return the bound of a `Dual`."""
    slopes = objective.terms.slopes(dual)
    matrix = None if dual.matrix is None else np.asarray(to_host(dual.matrix), dtype=np.float64)
    if matrix is not None and matrix.shape != (objective.n_features,) * 2:
        raise ValueError(f"dual belongs to another problem: its matrix has shape {matrix.shape}.")
    return lower_bound(objective, slopes, matrix, dual.constraints)


def lower_bound(
    objective: Objective, slopes: PerTerm, matrix: Floats | None, multipliers: Any = ()
) -> LowerBound:
    """Return the bound of any slopes, any matrix multiplier and any of the constraints'."""
    others = _other_multipliers(objective, matrix, objective.constraints.read(multipliers))
    bound = _bound_towards(objective, objective.terms.anchors, slopes, others)
    if (
        not spectral_part(objective.regularizer).is_conic
        or bound.infeasibility <= _NEGLIGIBLE_REPAIR
    ):
        return bound
    # With no weight or a tiny one, the anchors may be on the edge of the domain.
    other = _bound_towards(objective, objective.terms.pulling_slopes(), slopes, others)
    return other if other.value > bound.value else bound


def _other_multipliers(
    objective: Objective, matrix: Floats | None, multipliers: list[Floats]
) -> _Others:
    constraints, root, norms = (
        objective.constraints,
        objective.root,
        norms_of(objective.regularizer),
    )
    share = constraints.share(multipliers, objective.coordinates, root)
    scaled, support, removed = share.gradient, share.support, 0.0
    order, shift = objective.coordinates.shape[1], constraints.trace_multiplier(multipliers)
    identity = np.ones(order) if constraints.is_diagonal else np.eye(order)
    # A norm of entries is at least this multiple of the trace, so that is inside its dual ball.
    anchor = sum(norm.diagonal_weight for norm in norms)
    fixed = anchor * identity + shift * (root @ root if shift and root is not None else identity)
    if matrix is not None and not np.isfinite(matrix).all():
        removed = math.inf
    elif matrix is not None and norms:
        inside = np.zeros_like(matrix)
        for norm in norms:
            excess = norm.prox(matrix - inside, 1.0)
            part = matrix - inside - excess
            inside += 0.0 if norm.conjugate(part) > 0 else part
        removed = float(np.linalg.norm(matrix - inside) / (np.linalg.norm(matrix) or 1.0))
        scaled = scaled + objective.masked(symmetrize(inside)) - anchor * identity
    elif matrix is not None and root is not None:
        # This is the multiplier of the blocks and of the bounds on M's own eigenvalues.
        matrix = symmetrize(matrix)
        values, vectors = np.linalg.eigh(-constraints.masked(matrix))
        if constraints.upper == math.inf:
            matrix = matrix + (vectors * np.minimum(values, 0)) @ vectors.T
            values = np.maximum(values, 0)
        scaled = scaled + root @ matrix @ root
        support -= constraints.least_product(values, with_trace=False)
    scaled = objective.masked(scaled + 0 * identity)
    return _Others(fixed, scaled, shift and shift * constraints.trace, support, shift, removed)


def _bound_towards(
    objective: Objective, anchors: PerTerm, slopes: PerTerm, others: _Others
) -> LowerBound:
    terms, regularizer = objective.terms, spectral_part(objective.regularizer)
    base = objective.gradient(anchors) + others.fixed
    is_finite = all(np.isfinite(part).all() for part in slopes)
    clipped = terms.clip(slopes) if is_finite else anchors
    moves = subtract(clipped, anchors)
    move = objective.gradient(moves) + others.scaled
    theta, conjugate = _repair(objective, regularizer, base, move, others)
    repaired = [anchor + theta * part for anchor, part in zip(anchors, moves, strict=True)]
    infeasibility = math.inf
    if is_finite:
        removed = terms.total(map(np.abs, subtract(slopes, repaired)))
        given = terms.total(map(np.abs, subtract(slopes, anchors)))
        infeasibility = max(removed / given if given else 0.0, others.removed)
    conjugate += others.fixed_support + theta * others.scaled_support
    value = terms.pair(terms.offsets, repaired) - terms.conjugate(repaired) - conjugate
    if not value >= objective.floor:
        # No loss is negative, which is the bound of all slopes at zero.
        zeros = [np.zeros(size) for size in terms.sizes]
        return LowerBound(objective.floor, zeros, -objective.floor, infeasibility)
    summands = terms.total(map(np.abs, moves)) * float(abs(objective.coordinates).max()) ** 2
    summands += float(np.abs(others.scaled).max()) + others.shift
    if regularizer.is_conic:
        # The repair holds the weight against the last digits of the gradient, and of its summands.
        lost = EPSILON * max(16 * float(np.abs(base).max()), summands)
        weight = sum(part.weight for part in objective.regularizer.summands) + others.shift
        rounding = value * lost / (weight or math.inf)
        rounding += (
            lost
            * len(base)
            * (objective.box[1] if objective.box[1] < math.inf else objective.box[0])
        )
    else:
        rounding = _rounding(objective, regularizer, base + theta * move, summands)
    return LowerBound(value, repaired, conjugate, infeasibility, rounding)


def _repair(
    objective: Objective,
    regularizer: SpectralRegularizer,
    base: Floats,
    move: Floats,
    others: _Others,
) -> tuple[float, float]:
    """Return a theta at which ``R*(-base - theta * move)`` is finite if any is, and that value."""
    weight, is_capped = regularizer.weight, objective.box[1] < math.inf

    def conjugate(theta: float) -> float:
        if not (weight or is_capped or objective.box[0]):
            return 0.0
        slopes = eigenvalues_of(-(base + theta * move))
        slopes += 2 * EPSILON * np.abs(slopes).max()  # The conjugate grows with each of them.
        if not is_capped:
            # Feasibility is settled in a whitened frame, which resolves it far better than this.
            slopes = np.minimum(slopes, weight and weight * regularizer.max_slope)
        # Outside the span of the rows, only the trace's multiplier pulls.
        slopes = np.append(slopes, np.full(objective.n_features - len(base), -others.shift))
        best = _best_eigenvalues(objective, regularizer, slopes)
        total = float(slopes @ best) - spectral_sum(regularizer, best)
        return total if math.isfinite(total) else math.inf

    if weight and regularizer.max_slope == math.inf:
        return 1.0, conjugate(1.0)
    if is_capped:
        # A cap on the eigenvalues makes any point feasible.
        return 1.0, conjugate(1.0)
    edge = _largest_step(objective, base, weight and weight * regularizer.max_slope, move, others)
    trials = [(edge, conjugate(edge))]
    # On the edge itself, rounding decides whether a barrier's conjugate is infinite or just huge.
    if math.isfinite(trials[0][1]) and (edge == 1 or regularizer.is_conic):
        return trials[0]
    # A step back costs the losses' side about that share of the loss at M = 0.
    trials += [(float(theta), conjugate(theta)) for theta in edge * (1 - _RETREATS)]
    gain = objective.loss_at_zero - min(others.scaled_support, 0.0)
    return max(trials, key=lambda trial: trial[0] * gain - trial[1])


def _best_eigenvalues(
    objective: Objective, regularizer: SpectralRegularizer, slopes: Floats
) -> Floats:
    """Return the p within the bounds with the largest ``slope * p - weight * f(p)``."""
    if not regularizer.weight:
        return np.where(slopes > 0, objective.box[1], objective.box[0])
    is_beyond = slopes > regularizer.weight * regularizer.max_slope
    best = regularizer.inverse_slope(np.minimum(slopes / regularizer.weight, regularizer.max_slope))
    return np.asarray(np.clip(np.where(is_beyond, math.inf, best), *objective.box))


def _rounding(
    objective: Objective, regularizer: SpectralRegularizer, gradient: Floats, summands: float
) -> float:
    """Return the error of the eigenvalues times the conjugate's slope, which is the trace of M."""
    slopes = eigenvalues_of(-gradient)
    trace = np.sum(_best_eigenvalues(objective, regularizer, slopes))
    error = float(EPSILON * max(64 * np.abs(slopes).max(), summands) * trace)
    return error if math.isfinite(error) else 0.0


def _largest_step(
    objective: Objective, base: Floats, shift: float, move: Floats, others: _Others
) -> float:
    """Return the largest theta <= 1 with ``base + shift * I + theta * move >= 0``."""
    lift = shift - 2 * EPSILON * _diagonal(base)
    interior = base + (lift if base.ndim == 1 else np.diag(lift))
    direction, rank = whitened(move, interior)
    if rank < len(base):
        scatter = objective.terms.scatter(objective.coordinates, only_diagonal=base.ndim == 1)
        parts = [objective.masked(scatter), absolute(others.scaled)]
        size = float(_diagonal(interior).sum()) or 1.0
        seen = sum((part * size / (_diagonal(part).sum() or 1.0) for part in parts), interior)
        whole, seen_rank = whitened(interior + move, seen)
        if seen_rank > rank:
            # The anchors are on the edge of the cone, so moving towards them repairs nothing.
            return float(eigenvalues_of(whole).min(initial=0.0) >= 0)
    return 1 / max(1.0, -float(eigenvalues_of(direction).min(initial=0.0)))


def whitened(matrix: Floats, semidefinite: Floats) -> tuple[Floats, int]:
    """Return a matrix in a frame that makes the other the identity, and the rank of that one."""
    if matrix.ndim == 1:
        is_positive = semidefinite > 0
        return matrix[is_positive] / semidefinite[is_positive], int(is_positive.sum())
    frame = whitener(semidefinite)
    return frame.T @ matrix @ frame, frame.shape[1]


def eigenvalues_of(matrix: Floats) -> Floats:
    """Return the eigenvalues of a matrix or a diagonal. They are infinite if it is not finite."""
    if not np.isfinite(matrix).all():
        return np.full(len(matrix), -math.inf)
    return np.array(matrix if matrix.ndim == 1 else np.linalg.eigvalsh(matrix), dtype=np.float64)


def _diagonal(matrix: Floats) -> Floats:
    return matrix if matrix.ndim == 1 else matrix.diagonal()
