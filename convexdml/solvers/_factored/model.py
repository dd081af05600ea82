"""A model of the Lagrangian's curvature, which preconditions the steps and sets the rank.

Let S be the gradient in M, and B the scatter of the comparisons at which the losses curve. For a
column f of the factor, the Hessian is close to ``2 S + 4 c (f'B f / W) B``, where c is the mean
curvature and W the total weight, plus the regulariser's share. One frame diagonalises S and B
together, so it inverts that matrix for all columns at once.
"""

import math
from dataclasses import dataclass
from functools import partial

from convexdml._base.backend import Array, cast, namespace
from convexdml._base.layout import WHOLE, Layout
from convexdml._base.linalg import Spectrum, positive_part
from convexdml._program.bound_term import BoundTerm
from convexdml.regularizers import SpectralRegularizer
from convexdml.solvers._factored.lagrangian import Lagrangian, Point
from convexdml.solvers._factored.penalties import Penalty

_MOST_EXACT_ROWS, _MOST_EXACT_NUMBERS = 32, 2**23
_SHARE_BESIDE_JACOBIAN = 1e-6


@dataclass(frozen=True)
class CurvatureModel:
    """In float64: ``frame' scatter frame = I``, and the rest of the Hessian is `stiffness` there.

    `descent` holds the eigenpairs of S against the scatter, whose negative ones M lacks.
    `gradient_at_cap` is S, if the eigenvalues have an upper bound.
    """

    loss_gradient: Array
    scatter: Array
    descent: Spectrum
    stiffness: Array
    frame: Array
    total_weight: float
    layout: Layout = WHOLE
    gradient_at_cap: Array | None = None

    @classmethod
    def fit(cls, lagrangian: Lagrangian, point: Point, spectrum: Spectrum) -> "CurvatureModel":
        """Fit the model at a point, whose matrix has the given spectrum."""
        program = lagrangian.program
        xp, regularizer = program.backend.xp, lagrangian.regularizer
        layout, identity = program.layout, program.identity
        linear = cast(program.linear, "float64")
        loss_gradient = lagrangian.loss_gradient(point)

        mean = lagrangian.mean_curvature(point)
        shares = program.each(partial(_shares, mean), lagrangian.curvatures(point))
        scatter = cast(program.spread(shares), "float64")
        if program.smooth:
            gradient, root = (cast(a, "float64") for a in program.smooth.curvature(point.factor))
            loss_gradient += gradient
            scatter += math.sqrt(program.total_weight / mean) * root
        for penalty, pull in lagrangian.pulls(point):
            share = _SHARE_BESIDE_JACOBIAN if is_taken_exactly(penalty, point) else 1.0
            scatter += math.sqrt(share * program.total_weight / mean) * penalty.root(pull)
        # These additions cover rounding, and directions that only the other terms see.
        scatter += 1e-5 * (linear + regularizer.weight * identity)
        scatter += 64 * float(xp.finfo(point.factor.dtype).eps) * scatter * identity

        # The scatter and the gradient have only the digits of the steps, so their products may too.
        whitener = cast(layout.definite_whitener(scatter), program.dtype)
        values, vectors = spectrum.values, cast(spectrum.vectors, program.dtype)
        outside = regularizer.slope_at_zero if values.shape[0] < program.order else 0.0
        # The regulariser curves by 2 p f''(p), and p f''(p) is the slope's derivative in log p.
        spectral_curvature = (
            regularizer.slope(1.1 * values) - regularizer.slope(values / 1.1)
        ) / math.log(1.1)
        inner_slopes = cast(regularizer.slope(values) - outside + spectral_curvature, program.dtype)
        inside = cast(layout.compose(Spectrum(inner_slopes, vectors)), "float64")
        gradient = loss_gradient + regularizer.weight * (inside + outside * identity)
        descent = _diagonalize(layout, gradient, whitener)
        # A quadratic regulariser also resists turning a long column, in whatever direction.
        turning, is_steep = _turning_stiffness(regularizer, values)
        # So does a cap, for the columns that press on it. The frame is fitted to the hardest.
        is_capped = program.feasible.spectral.upper < math.inf and values.shape[0] > 0
        pressure = (
            float(xp.max(_pressures(layout, gradient, spectrum.vectors))) if is_capped else 0.0
        )
        shift = turning + pressure if is_steep or pressure else 0.0
        slopes, frame = (
            _diagonalize(layout, gradient + shift * identity, whitener) if shift else descent
        )
        lengths = layout.column_sums(frame**2)
        turned = turning * lengths
        slopes = slopes + (turning - shift) * lengths
        # A negative gradient must not cancel the regulariser's curvature.
        overlaps = cast(layout.cross(cast(frame, program.dtype), vectors), "float64")
        resistance = regularizer.weight * xp.sum(
            overlaps**2 * layout.by_column(spectral_curvature), axis=1
        )
        resistance += turned
        stiffness = xp.abs(slopes - resistance) + resistance
        return cls(
            loss_gradient,
            scatter,
            descent,
            stiffness,
            frame,
            program.total_weight,
            layout,
            gradient if is_capped else None,
        )

    def sizes(self, columns: Array) -> Array:
        """Return the mean size of a comparison under ``f f'``, for each column f."""
        scatter = namespace(columns).astype(self.scatter, columns.dtype, copy=False)
        return cast(self.layout.quadratic_forms(scatter, columns), "float64") / self.total_weight

    def scales(self, factor: Array, sizes: Array, curvature: float) -> Array:
        """Return the inverse square root of the Hessian's diagonal, in the frame."""
        xp = namespace(sizes)
        loss_curvature = 4 * curvature * (sizes + 1e-3 * xp.mean(sizes))
        diagonal = 2 * self.stiffness[:, None] + self.layout.by_column(loss_curvature)
        if self.gradient_at_cap is not None:
            pressures = _pressures(self.layout, self.gradient_at_cap, cast(factor, "float64"))
            lengths = self.layout.column_sums(self.frame**2)
            diagonal += 2 * lengths[:, None] * self.layout.by_column(pressures)
        # The layout's zeros stay zeros.
        return self.layout.by_column(xp.ones_like(sizes)) / xp.sqrt(diagonal + 1e-300)


def is_taken_exactly(penalty: Penalty, point: Point) -> bool:
    """Return whether a penalty has so few rows that each preconditioner takes its Jacobian."""
    n_numbers = penalty.size * math.prod(point.factor.shape)
    return penalty.size == 1 or (
        penalty.size <= _MOST_EXACT_ROWS and n_numbers <= _MOST_EXACT_NUMBERS
    )


def _pressures(layout: Layout, gradient: Array, columns: Array) -> Array:
    """Return how hard the gradient pushes each column to grow. At a cap, that is its multiplier."""
    squares = layout.column_sums(columns**2) + 1e-300
    return positive_part(-layout.quadratic_forms(gradient, columns) / squares)


def _shares(mean: float, _: BoundTerm, curvatures: Array) -> Array:
    # Any comparison may reach its margin within a round, so each keeps a small share.
    return (curvatures / mean + 0.05) / 1.05


def _diagonalize(layout: Layout, matrix: Array, whitener: Array) -> Spectrum:
    xp = namespace(whitener)
    whitened = layout.times(
        layout.cross(whitener, xp.astype(matrix, whitener.dtype, copy=False)), whitener
    )
    values, rotation = layout.eigh(cast(whitened, "float64"))
    frame = layout.times(whitener, xp.astype(rotation, whitener.dtype, copy=False))
    return Spectrum(values, cast(frame, "float64"))


def _turning_stiffness(regularizer: SpectralRegularizer, values: Array) -> tuple[float, bool]:
    """Return the stiffness, and whether it is worth a second decomposition."""
    if regularizer.max_slope < math.inf or values.shape[0] == 0:
        return 0.0, False
    steepest = float(namespace(values).max(regularizer.slope(values)))
    if steepest > 10 * (1.0 if regularizer.rest_value else regularizer.slope_at_zero):
        return regularizer.weight * steepest, True
    # Near a positive rest value it is small. Beside the trace of an elastic net it is too, but
    # the first steps need a part of it to damp them.
    return 0.0 if regularizer.rest_value else 0.1 * regularizer.weight * steepest, False
