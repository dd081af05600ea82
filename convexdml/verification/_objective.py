"""The declared objective, evaluated apart from the code that scores the solvers."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexdml._base.backend import Data, Floats
from convexdml._base.linalg import EPSILON
from convexdml._base.span import Span, find_span
from convexdml._metric import Metric, all_eigenvalues, is_diagonal
from convexdml._problem.problem import Problem
from convexdml._program.placement import regularizer_of
from convexdml.regularizers import SpectralRegularizer
from convexdml.regularizers._sums import norms_of, on_diagonals, spectral_part
from convexdml.verification._constraints import Constraints
from convexdml.verification._terms import PerTerm, Terms

_LAST_DIGITS = 16 * EPSILON


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A metric, with its scaled comparisons and the two parts of its objective.

    `regularized` is what the regulariser sees: M, or ``P^(-1/2) M P^(-1/2)`` under a prior P.
    """

    metric: Metric
    regularized: Metric
    measured: PerTerm
    loss: float
    penalty: float
    score_rounding: float = 0.0

    @property
    def value(self) -> float:
        total = self.loss + self.penalty
        return math.inf if math.isnan(total) else total


class Objective:
    """A problem on its declared rows, or on coordinates `rows` in which any prior is I."""

    def __init__(self, problem: Problem, rows: Data | None = None) -> None:
        self.terms = Terms(problem, rows)
        self.n_features: int = self.terms.rows.shape[1]
        self.regularizer = regularizer_of(problem)
        # The regulariser, if it is a function of the eigenvalues alone.
        self.spectral = (
            self.regularizer if isinstance(self.regularizer, SpectralRegularizer) else None
        )
        self.constraints = limits = Constraints(problem, self.terms.rows)
        # Under a prior, the regulariser is a function of other eigenvalues than the bounded ones.
        self.box = (limits.lower, limits.upper) if problem.prior is None else (0.0, math.inf)
        largest = min(
            self.box[1], limits.trace / self.n_features if problem.prior is None else math.inf
        )
        self._rest_value = max(min(on_diagonals(self.regularizer).rest_value, largest), self.box[0])
        self.floor = self.resting_penalty(self.n_features)
        self.loss_at_zero = self.terms.loss_at_zero()
        self.term_shares: list[float] = list(self.terms.sizes)
        self._whitened_rows, self.root, self._inverse_root = self.terms.rows, None, None
        if rows is None and problem.prior is not None:
            values, vectors = np.linalg.eigh(problem.prior)
            self.root = (vectors * np.sqrt(values)) @ vectors.T
            self._whitened_rows = self.terms.rows @ self.root
            self._inverse_root = (vectors / np.sqrt(values)) @ vectors.T

    @cached_property
    def span(self) -> Span | None:
        """The span of the rows, where the regulariser allows working inside a smaller one."""
        is_allowed = self.spectral and self.constraints.keeps_span
        return find_span(self._whitened_rows) if is_allowed else None

    @cached_property
    def coordinates(self) -> Data:
        """The rows inside the span."""
        if self.span is None:
            return self._whitened_rows
        return self.terms.center(self.span.coordinates)

    def at(self, metric: Metric) -> Evaluation:
        measured = self.terms.measure_metric(metric)
        regularized = metric
        if self._inverse_root is not None and metric.rank:
            factor = metric.transform(self._inverse_root)
            vectors, roots, _ = np.linalg.svd(factor, full_matrices=False)
            regularized = Metric(vectors, roots**2)
        penalty = spectral_sum(spectral_part(self.regularizer), all_eigenvalues(regularized))
        for norm in norms_of(self.regularizer):
            trace = float(metric.eigenvalues.sum())
            penalty += (
                norm.diagonal_weight * trace
                if is_diagonal(metric)
                else norm.value(metric.to_dense())
            )
        loss = self.terms.loss(self.terms.arguments(measured))
        return Evaluation(metric, regularized, measured, loss, penalty)

    def resting_penalty(self, n_directions: int) -> float:
        """Return the least that so many directions add to the regulariser."""
        at_rest = spectral_sum(on_diagonals(self.regularizer), np.full(1, self._rest_value))
        return n_directions * at_rest

    def masked(self, matrix: Floats, *, always: bool = False) -> Floats:
        """Return the entries of a gradient that count. Under a prior, by default all of them."""
        is_masked = matrix.ndim == 2 and (always or self.root is None)
        return self.constraints.masked(matrix) if is_masked else matrix

    def gradient(self, slopes: PerTerm) -> Floats:
        """Return the terms' gradient in the `coordinates`, for a diagonal M as a vector."""
        only_diagonal = self.constraints.is_diagonal
        return self.masked(
            self.terms.gradient(self.coordinates, slopes, only_diagonal=only_diagonal)
        )

    def relative(self, difference: float, objective: float) -> float:
        """Return a difference of objectives as a share of how far `objective` is above the floor.

        The floor's last digits are lost in any sum, and do not count.
        """
        if not math.isfinite(objective):
            return math.inf
        height, size = objective - self.floor, abs(difference)
        if max(height, size) <= self._indistinct:
            return 0.0
        size = max(size - _LAST_DIGITS * abs(self.floor), 0.0)
        return math.copysign(size / height if height > 0 else math.inf, difference)

    @cached_property
    def _indistinct(self) -> float:
        """The height above the floor that is rounding alone."""
        if self.regularizer.weight:
            return _LAST_DIGITS * abs(self.floor)
        return 4 * _LAST_DIGITS * self.terms.lightest_loss(self.term_shares)

    def rounding(self, point: Evaluation) -> tuple[float, float]:
        """Return how far two float64 evaluations may differ: in their sums, and in their losses."""
        error = 4 * _LAST_DIGITS
        losses = self.terms.sensitivity(point.measured, error) + point.score_rounding
        return error * abs(point.value), losses

    def span_error(self) -> float:
        """Return by how much the span's coordinates miss the rows' Gram matrix, along a probe."""
        if self.span is None:
            return 0.0
        rows, coordinates = self._whitened_rows, self.span.coordinates
        probe = np.random.default_rng(0).normal(size=(rows.shape[0], 4))
        expected = rows @ (rows.T @ probe)
        error = np.linalg.norm(coordinates @ (coordinates.T @ probe) - expected)
        return float(error / (np.linalg.norm(expected) or 1.0))


def spectral_sum(regularizer: SpectralRegularizer, eigenvalues: Floats) -> float:
    """Return the regulariser at a matrix with these eigenvalues."""
    with np.errstate(divide="ignore"):
        return regularizer.weight and regularizer.weight * float(
            np.sum(regularizer.penalty(eigenvalues))
        )
