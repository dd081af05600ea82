"""Proximal SSD in the regulariser's geometry, with a table of slopes in the place of averages.

The table's gradient is known exactly, with the linear terms. A batch only estimates how that has
changed, so the noise dies out as the slopes settle, and the table is the dual point. This is the
stochastic primal-dual method of Chambolle, Ehrhardt, Richtarik and Schoenlieb (2018).
"""

import itertools
import math
from functools import partial
from typing import TypeAlias

import numpy as np

from convexdml._base.backend import Array, cast
from convexdml._base.entrywise import add_scaled
from convexdml._base.linalg import Spectrum, eigh, nearest_psd, positive_part, read_inners
from convexdml._program.in_memory import InMemoryProgram
from convexdml.solvers._cadence import Cadence, iteration_cost
from convexdml.solvers._driver.steps import Candidate, DivergenceError, Start, Step, Steps
from convexdml.solvers._identity_start import best_multiple
from convexdml.solvers._prox_ssd.geometry import Geometry, MirrorPoint
from convexdml.solvers._prox_ssd.slope_table import SlopeTable

_LEAST_BATCHES = 4
_FIRST_PENALTY, _LEAST_PENALTY = 0.3, 1e-12
_RIDGE = 1e-9
# The step grows by the first factor until one has to be taken again, and then by the second.
_FIRST_GROWTH, _GROWTH, _MOST_GROWTH = 2.0, 1.15, 1e12
_SAFE_COUPLING, _SAFE_JUMP = 0.7, 0.5
_MOST_STRAIN, _MOST_TRIALS = 2.0, 40

_Moves: TypeAlias = list[tuple[Array, Array]]


def batch_size_for(order: int, n_comparisons: int, least: int) -> int:
    """Return the batch that costs as much as the eigendecomposition, but is not most of a term."""
    fixed = iteration_cost(order, 0, 0)
    # Only the comparisons whose slopes move need the second product.
    each = (iteration_cost(order, 1, 1) - fixed) / 2
    return max(least, math.ceil(min(fixed / each, n_comparisons / _LEAST_BATCHES)))


def mirrored_steps(exact: InMemoryProgram, start: Start, least_batch: int, dtype: str) -> Steps:
    """Yield the iterates."""
    program, geometry = (
        exact.astype(dtype),
        Geometry(exact.spectral_regularizer, exact.feasible.spectral),
    )
    point = geometry.point(Spectrum(*(cast(part, dtype) for part in _first_spectrum(exact, start))))
    slopes = [cast(part, dtype) for part in start.slopes or program.zero_slopes()]
    sizes = [batch_size_for(program.order, term.size, least_batch) for term in program.terms]
    tables = [
        SlopeTable(term, program.X, part, size, start.rng)
        for term, part, size in zip(program.terms, slopes, sizes, strict=True)
    ]
    gradient = program.linear + program.adjoint(slopes) if start.slopes else program.linear
    stepper = _Stepper(exact, geometry, point, [table.n_batches for table in tables])
    cadence = Cadence(exact, iteration_cost(program.order, sum(sizes), sum(sizes)))
    pass_length = max((table.n_batches for table in tables), default=1)
    for n_iter in itertools.count(1):
        # The batch's change stands in for that of all batches, whose slopes are older.
        forecast, moves = program.backend.xp.zeros_like(gradient), []
        for table in tables:
            change = table.renew(point.matrix, stepper.penalty)
            gradient = gradient + change.gradient
            forecast = add_scaled(forecast, table.n_batches, change.gradient)
            moves.append(change.moves)
        point = stepper.take(point, gradient, forecast, moves)
        if n_iter % pass_length == 0:
            stepper.follow(sum(float(t.term.total(t.slopes() ** 2)) for t in tables))
        yield Step(n_iter, partial(_candidate, point.matrix, tables), due=cadence.is_due(n_iter))


class _Stepper:
    """Takes the steps on M, and sets their size and the penalty, which is the slopes' step size."""

    def __init__(
        self, exact: InMemoryProgram, geometry: Geometry, first: MirrorPoint, n_batches: list[int]
    ) -> None:
        self._geometry, self._xp, self._n_batches = geometry, exact.backend.xp, np.array(n_batches)
        self._unit, self._total_weight = exact.argument_unit, exact.total_weight
        self._scatter = self._xp.astype(exact.scatter, first.matrix.dtype)
        self.penalty = _FIRST_PENALTY / self._unit
        # The first step would change M by a tenth, under the largest gradient of a hinge.
        size = np.max(cast(first.values, "float64"), keepdims=True)
        reach = float(np.max(geometry.mirror(1.1 * size) - geometry.mirror(size)))
        force = float(self._xp.linalg.matrix_norm(exact.linear + exact.scatter))
        self._step_size = reach / (force + exact.regularizer.weight or 1.0)
        self._longest, self._growth = _MOST_GROWTH * self._step_size, _FIRST_GROWTH

    def take(
        self, point: MirrorPoint, gradient: Array, forecast: Array, moves: _Moves
    ) -> MirrorPoint:
        """Return the next point. A step that turns out far too long is taken again."""
        direction = gradient + forecast
        for _ in range(_MOST_TRIALS):
            image = self._geometry.step(point, direction, self._step_size)
            strain = self._strain(point, image, forecast, moves)
            if strain <= _MOST_STRAIN:
                break
            self._step_size /= 1.4 * strain
            self._growth = _GROWTH
        change = min(self._growth, strain**-0.5) if strain else self._growth
        self._step_size = min(self._step_size * change, self._longest)
        return image

    def follow(self, squared_slopes: float) -> None:
        """Move the penalty to where missing by a margin changes a slope by its typical size."""
        typical = max(math.sqrt(squared_slopes / self._total_weight), _LEAST_PENALTY)
        change = min(max(typical / (self._unit * self.penalty), 0.5), 2.0)
        self.penalty *= change
        self._step_size /= max(change, 1.0)

    def _strain(
        self, point: MirrorPoint, image: MirrorPoint, forecast: Array, moves: _Moves
    ) -> float:
        """Return about how many times too long the step was.

        The method's proof needs that the moves of M and of the slopes are less coupled than they
        are long (Applegate et al., 2021, use the same test). Slopes at their limits do not move,
        so the mean size of the comparisons must not jump either.
        """
        move = image.matrix - point.matrix
        pairs = [(move, image.mirror - point.mirror), (forecast, move)]
        pairs += [(self._scatter, point.matrix), (self._scatter, move), *moves]
        length, foreseen, size, growth, *squared_moves = read_inners(pairs)
        length = abs(length) / self._step_size + self._n_batches @ squared_moves / self.penalty
        length += float(self._xp.finfo(move.dtype).smallest_normal)
        coupling = -2 * foreseen / length
        jump = abs(growth) / np.maximum(size, self._unit * self._total_weight)
        strain = float(np.maximum(coupling / _SAFE_COUPLING, jump / _SAFE_JUMP))
        if math.isnan(strain):
            raise DivergenceError("M is no longer finite")
        # Under a logarithm, the strain grows far faster than the step.
        return min(strain, 3.0)


def _first_spectrum(program: InMemoryProgram, start: Start) -> Spectrum:
    """Return the warm start, or a multiple of the inverse of what pulls M towards zero."""
    values, vectors = eigh(program.linear)
    ridge = program.regularizer.weight + _RIDGE * float(values[-1])
    cold = best_multiple(program, Spectrum(1 / (positive_part(values) + (ridge or 1.0)), vectors))
    if start.spectrum is None:
        return cold
    # A barrier has no mirror image of a singular matrix.
    xp, (values, vectors) = program.backend.xp, nearest_psd(start.spectrum.to_dense())
    return Spectrum(xp.maximum(values, 1e-6 * xp.min(cold.values)), vectors)


def _candidate(matrix: Array, tables: list[SlopeTable]) -> Candidate:
    return Candidate(nearest_psd(cast(matrix, "float64")), [table.slopes() for table in tables])
