"""The declared objective, evaluated apart from the code that scores the solvers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexdml._base.backend import Backend, Data, Floats, blocks, to_dense
from convexdml._base.linalg import EPSILON
from convexdml._base.span import Span, find_span
from convexdml._metric import Metric, basis_of
from convexdml._problem.problem import Problem
from convexdml._program.placement import regularizer_of
from convexdml.regularizers import SpectralRegularizer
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
        self.spectral = (
            self.regularizer if isinstance(self.regularizer, SpectralRegularizer) else None
        )
        self.floor = self.resting_penalty(self.n_features)
        self.loss_at_zero = self.terms.loss_at_zero()
        self.term_shares: list[float] = list(self.terms.sizes)
        self._whitened_rows, self._inverse_root = self.terms.rows, None
        if rows is None and problem.prior is not None:
            values, vectors = np.linalg.eigh(problem.prior)
            self._whitened_rows = self.terms.rows @ ((vectors * np.sqrt(values)) @ vectors.T)
            self._inverse_root = (vectors / np.sqrt(values)) @ vectors.T

    @cached_property
    def span(self) -> Span | None:
        """The span of the rows, where the regulariser allows working inside a smaller one."""
        return find_span(self._whitened_rows) if self.spectral else None

    @cached_property
    def coordinates(self) -> Data:
        """The rows inside the span."""
        if self.span is None:
            return self._whitened_rows
        return self.terms.center(self.span.coordinates)

    def at(self, metric: Metric) -> Evaluation:
        measured = self.terms.measure(embed(self.terms.rows, metric))
        regularized = metric
        if self._inverse_root is not None and metric.rank:
            factor = metric.transform(self._inverse_root)
            vectors, roots, _ = np.linalg.svd(factor, full_matrices=False)
            regularized = Metric(vectors, roots**2)
        if self.spectral:
            penalty = spectral_sum(self.spectral, all_eigenvalues(regularized))
        else:
            penalty = self.regularizer.value(metric.to_dense())
        loss = self.terms.loss(self.terms.arguments(measured))
        return Evaluation(metric, regularized, measured, loss, penalty)

    def resting_penalty(self, n_directions: int) -> float:
        """Return the least that so many directions add to the regulariser."""
        if self.spectral is None:
            return 0.0
        return n_directions * spectral_sum(self.spectral, np.full(1, self.spectral.rest_value))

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


def all_eigenvalues(metric: Metric) -> Floats:
    """Return the d eigenvalues of M."""
    outside = np.full(metric.n_features - len(metric.eigenvalues), metric.rest_value)
    return np.concatenate([metric.eigenvalues, outside])


def spectral_sum(regularizer: SpectralRegularizer, eigenvalues: Floats) -> float:
    """Return the regulariser at a matrix with these eigenvalues."""
    with np.errstate(divide="ignore"):
        return regularizer.weight * float(np.sum(regularizer.penalty(eigenvalues)))


def embed(rows: Data, metric: Metric) -> Iterator[Floats]:
    """Yield blocks of columns of an E with ``E E' = X M X'``."""
    inside = basis_of(metric).project(rows)
    yield inside * np.sqrt(metric.eigenvalues)
    if not metric.rest_value:
        return
    # Subtracting entries keeps digits that subtracting squared norms would lose.
    rounding = (16 * EPSILON) ** 2 * np.vdot(inside, inside) / metric.n_features
    for features in blocks(metric.n_features, Backend().memory_block // max(inside.shape)):
        outside = to_dense(rows[:, features]) - inside @ basis_of(metric).features(features).T
        if np.vdot(outside, outside) > rounding * outside.shape[1]:
            yield math.sqrt(metric.rest_value) * outside
