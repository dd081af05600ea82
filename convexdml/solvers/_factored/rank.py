"""Choosing the factor's columns: where to start, which to drop and which to add."""

import math

import numpy as np

from convexdml._base.backend import Array, Backend, cast, namespace
from convexdml._base.linalg import (
    Spectrum,
    count_true,
    eigh,
    positive_part,
    qr,
    quadratic_forms,
    row_products,
)
from convexdml._program.bound_term import BoundTerm
from convexdml._program.program import Program
from convexdml.regularizers import SpectralRegularizer
from convexdml.solvers._factored.model import CurvatureModel

# The rank may double in a cycle, and may always grow by this much.
_LEAST_GROWTH = 32
_LEAST_ROWS_A_FEATURE = 16


def cold_start(program: Program, rough: Program) -> Spectrum:
    """Return M = 0 to grow from, or a matrix of full rank where the regulariser keeps one.

    `rough` is the program in the precision of the steps, which is enough to set a scale.
    """
    if program.rest_value:
        return full_rank_start(program, rough)
    return Spectrum(program.backend.zeros(0), program.backend.zeros(program.order, 0))


def full_rank_start(program: Program, rough: Program) -> Spectrum:
    """Return a definite matrix that is small where the linear terms pull, of a fitting size."""
    regularizer, layout, xp = program.regularizer, program.layout, program.backend.xp
    if regularizer.rest_value:
        # A direction shrinks from its rest value as the linear terms outweigh the regulariser.
        pulls, vectors = layout.eigh(program.linear)
        values, least = (
            1 / (1 / regularizer.rest_value + 3 * xp.abs(pulls) / regularizer.weight),
            0.1,
        )
    else:
        pulls, vectors = layout.eigh(program.linear + program.scatter)
        ridge = regularizer.weight + 1e-3 * float(xp.mean(xp.abs(pulls))) or 1.0
        values, least = 1 / (xp.abs(pulls) + ridge) / program.order, 1e-300
    if program.n_comparisons:
        factor = layout.factor(Spectrum(values, vectors))
        total = rough.total(_total_size, rough.arguments(cast(factor, rough.dtype)))
        # Comparisons tell most near their margin, so move their mean there.
        excess = total / (program.total_weight * program.argument_unit)
        values = values / (max(excess, least) if total else 1.0)
    return program.feasible.nearby(layout, Spectrum(values, vectors))


def starting_sample(program: Program) -> Program | None:
    """Return the program among a third of the rows, if they are enough to find a start on."""
    # Multiples of the golden ratio spread evenly over any pattern in the order of the rows.
    rows = np.flatnonzero(np.arange(program.n_rows) * ((1 + math.sqrt(5)) / 2) % 1 < 1 / 3)
    sample = program.among(rows) if len(rows) >= _LEAST_ROWS_A_FEATURE * program.order else None
    return sample if sample and sample.n_comparisons >= len(rows) else None


def _total_size(term: BoundTerm, arguments: Array) -> Array:
    return term.total(abs(arguments - term.offset))


def live_columns(
    spectrum: Spectrum, model: CurvatureModel, regularizer: SpectralRegularizer, negligible: float
) -> Spectrum:
    """Drop the columns that are on their way to zero and add up to less than `negligible`."""
    if spectrum.values.shape[0] == 0 or not math.isfinite(regularizer.slope_at_zero):
        return spectrum
    return spectrum.select(
        ~is_dying(spectrum, model, regularizer, negligible) & (spectrum.values > 0)
    )


def is_dying(
    spectrum: Spectrum, model: CurvatureModel, regularizer: SpectralRegularizer, negligible: float
) -> Array:
    """Return whether each column is too small to matter, and is being pushed towards zero."""
    values, vectors = spectrum
    slopes = model.layout.quadratic_forms(model.loss_gradient, vectors)
    is_small = values * model.sizes(vectors) < negligible / values.shape[0]
    return is_small & (slopes + regularizer.weight * regularizer.slope_at_zero > 0)


def without_smallest(
    spectrum: Spectrum,
    model: CurvatureModel,
    regularizer: SpectralRegularizer,
    curvature: float,
    spare: float,
) -> Spectrum:
    """Drop the smallest columns, for as long as that adds less than `spare` to the objective.

    An entropy keeps many eigenvalues barely above zero, and each costs as much as any other.
    """
    values, vectors = spectrum
    xp, rank = namespace(values), values.shape[0]
    if rank == 0 or regularizer.max_slope < math.inf:
        return spectrum
    penalties = regularizer.weight * (regularizer.penalty(values) - regularizer.value_at_zero)
    gains = -(values * quadratic_forms(model.loss_gradient, vectors) + penalties)
    ascending = xp.argsort(values)
    first_order, move = (
        xp.cumulative_sum(xp.take(part, ascending))
        for part in (positive_part(gains), values * model.sizes(vectors))
    )
    count = count_true(first_order + curvature * model.total_weight * move**2 <= spare)
    # Only a much thinner factor is worth any error.
    if not rank / 8 <= count < rank:
        return spectrum
    return spectrum.select(values > values[int(ascending[count - 1])])


def new_columns(
    spectrum: Spectrum,
    model: CurvatureModel,
    regularizer: SpectralRegularizer,
    curvature: float,
    spare: float,
) -> Array:
    """Return columns that the factor lacks, along the most negative directions of the gradient.

    The weakest are left out if together they would lower the gap by less than `spare`.
    """
    gradients, frame = model.descent
    xp = namespace(frame)
    order, rank = spectrum.vectors.shape
    most = min(max(_LEAST_GROWTH, rank), order - rank)
    n_negative = min(count_true(gradients < 0), rank + most)
    if most == 0 or n_negative == 0:
        return frame[:, :0]
    # In the frame's coordinates, the negative directions are the first axes.
    directions = Backend.of(frame).eye(order)[:, :n_negative]
    if rank:
        held, _ = qr(frame.T @ (model.scatter @ spectrum.vectors))
        directions = directions - held @ held[:n_negative, :].T
        overlap = eigh(directions.T @ directions)
        lengths, mix = overlap.select(overlap.values > 0.1)
        directions = directions @ (mix / xp.sqrt(lengths))
    slopes, mix = eigh(directions.T @ (gradients[:, None] * directions))
    count = min(count_true(slopes < 0), most)
    slopes, columns = slopes[:count], frame @ (directions @ mix[:, :count])
    if count == 0 and regularizer.rest_value:
        # A direction can be nearly held as the data sees it, and still be new to the regulariser.
        negative = frame[:, :n_negative]
        inside = xp.sum((spectrum.vectors.T @ negative) ** 2, axis=0)
        is_new = inside < 0.9 * xp.sum(negative**2, axis=0)
        slopes, columns = Spectrum(gradients[:n_negative], negative).select(is_new)
        count = min(slopes.shape[0], most)
        slopes, columns = slopes[:count], columns[:, :count]
    if count == 0:
        return frame[:, :0]

    norms = row_products(columns.T, columns.T)
    steps, longest = step_lengths(slopes, norms, count, model, regularizer, curvature)
    if longest is not None:
        # This is about what the gap would keep if the last columns were left out.
        left_out = xp.cumulative_sum(xp.flip(-slopes * longest / 2))
        count -= count_true(left_out < spare)
    return columns[:, :count] * xp.sqrt(steps[:count])


def step_lengths(
    slopes: Array,
    norms: Array,
    count: int,
    model: CurvatureModel,
    regularizer: SpectralRegularizer,
    curvature: float,
) -> tuple[Array, Array | None]:
    """Return about the best s in ``M + s f f'``, for each of `count` columns f of the frame.

    The second result is the limit that the regulariser's own curvature sets, if it has one.
    """
    xp = namespace(slopes)
    steps = -slopes * model.total_weight / (3 * math.sqrt(count) * curvature)
    if regularizer.max_slope < math.inf:
        return steps, None
    balance = regularizer.slope_at_zero - slopes / (regularizer.weight * norms)
    longest = xp.abs(regularizer.inverse_slope(balance)) / norms
    return xp.minimum(steps, longest), longest
