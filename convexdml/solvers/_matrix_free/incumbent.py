"""Scoring LRSML's candidates from the labels, and deciding when a bound is worth confirming."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from convexdml._base.backend import cast, is_sparse, to_host
from convexdml._base.linalg import Spectrum, factor_spectrum
from convexdml._base.span import Basis
from convexdml._base.stored import loaded
from convexdml._problem.class_pairs import ClassPairTerm
from convexdml._problem.placement import Placement
from convexdml._program.dual import Dual
from convexdml._program.metric import Metric
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.steps import Candidate, Feedback, Iteration, Start, Steps
from convexdml.solvers._matrix_free.certificate import Certifier
from convexdml.solvers._matrix_free.pairs import ClassPairs
from convexdml.solvers._matrix_free.run import Run

_MOST_UNCONFIRMED = 20


class _Claim(NamedTuple):
    """The bound that the pulls ``T + T'`` give if their eigenvalue is at most `ceiling`."""

    value: float
    half: Any
    ceiling: float


class MatrixFreeIncumbent(Scorer):
    """Holds the rows sorted by class, without the features that are zero throughout."""

    def __init__(self, placement: Placement, tol: float, dtype: str) -> None:
        term, n_rows = placement.terms[0], placement.n_rows
        assert isinstance(term, ClassPairTerm)
        self.placement, self.alpha = placement, placement.regularizer.weight
        self._tol, self._dtype = tol, dtype
        self._order = np.argsort(term.relation.groups, kind="stable")
        rows = cast(loaded(to_host(placement.problem.X)), "float64")[self._order]
        self._features = np.arange(rows.shape[1])
        if is_sparse(rows) and rows.nnz:
            self._features = np.unique(rows.indices)
            rows = rows[:, self._features]
        self._rows = rows
        self._pairs = ClassPairs(term.relation.groups[self._order], term.dissimilar_max)
        self._certifier = Certifier(rows, tol)
        self._best = Spectrum(np.zeros(0), np.zeros((rows.shape[1], 0)))
        self._objective = placement.loss_at_zero
        self._proven = self._claimed = _Claim(0.0, scipy.sparse.csr_array((n_rows, n_rows)), 0.0)
        self._n_unconfirmed = 0
        self.steepest = self._best

    @property
    def objective(self) -> float:
        return self._objective

    @property
    def lower_bound(self) -> float:
        return self._proven.value

    @property
    def metric(self) -> Metric:
        vectors = np.zeros((self.placement.n_features, len(self._best.values)))
        vectors[self._features] = self._best.vectors
        return Metric(Basis(vectors), self._best.values)

    def warm_start(self, metric: Metric, dual: Dual | None) -> Candidate:
        n_rows = len(self._order)
        factor = (metric.basis[self._features] * np.sqrt(metric.eigenvalues))[
            :, : len(self._features)
        ]
        multipliers = np.broadcast_to(0.0, (n_rows, n_rows))
        if dual is not None and [np.shape(part) for part in dual.multipliers] == [(n_rows**2,)]:
            multipliers = np.reshape(dual.multipliers[0], (n_rows, n_rows))
        pulls = self._pairs.from_multipliers(multipliers, self._order, self._dtype)
        start = Candidate(factor_spectrum(factor), [pulls])
        self.offer(start)
        return start

    def steps(self, solver_steps: Iteration, start: Start) -> Steps:
        run = Run(cast(self._rows, self._dtype), self._pairs, self.alpha, lambda: self.steepest)
        return solver_steps(run, start)

    def offer(self, candidate: Candidate) -> Feedback:
        spectrum = candidate.spectrum
        value = (
            self._pairs.loss(self._rows @ spectrum.factor()) + self.alpha * spectrum.values.sum()
        )
        if value < self._objective:
            self._best, self._objective = spectrum, float(value)
        half = self._pairs.upper_half(candidate.slopes[0])
        accuracy = max(self._tol, self._claimed_gap) / 20
        self.steepest = self._certifier.estimate(half, accuracy)
        claim = self._claim(half, float(self.steepest.values[0]))
        self._claimed = max(self._claimed, claim, key=lambda known: known.value)
        self._n_unconfirmed += 1
        if self._claimed_gap <= 0.95 * self._tol or self._n_unconfirmed >= _MOST_UNCONFIRMED:
            self._confirm()
        return Feedback(candidate, float(value) - claim.value, self._claimed_gap, self._objective)

    def settle(self) -> None:
        try:
            self._confirm()
        finally:
            self._certifier.release()

    def dual(self) -> Dual:
        entries, n_rows = self._proven.half.tocoo(), len(self._order)
        rows, columns = self._order[entries.row], self._order[entries.col]
        values = np.abs(entries.data) * self.alpha / max(self._proven.ceiling, self.alpha)
        multipliers = np.zeros((n_rows, n_rows))
        multipliers[rows, columns] = values
        multipliers[columns, rows] += values
        return Dual((multipliers.ravel(),))

    def largest_useful_weight(self) -> float:
        at_zero = self._pairs.smoothed(np.zeros((len(self._order), 1)), None, 1e12).pulls
        return max(
            float(self._certifier.estimate(self._pairs.upper_half(at_zero), 1e-8).values[0]), 0.0
        )

    @property
    def _claimed_gap(self) -> float:
        return self.placement.gap(self._objective, self._claimed.value)

    def _claim(self, half: Any, ceiling: float) -> _Claim:
        # Pulls whose eigenvalue is too large are scaled down until it is alpha.
        ceiling = max(ceiling, self.alpha)
        return _Claim(self._pairs.dual_gain(half) * self.alpha / ceiling, half, ceiling)

    def _confirm(self) -> None:
        """Prove the best claim, giving up as little of it as the estimate's error demands."""
        self._n_unconfirmed = 0
        claimed, self._claimed = self._claimed, self._proven
        margin = max(self._tol, self.placement.gap(self._objective, claimed.value), 1e-7) / 25
        while math.isfinite(margin):
            claim = self._claim(claimed.half, claimed.ceiling * (1 + margin))
            if not claim.value > self._proven.value or margin > 10:
                return
            if self._certifier.confirms(claim.half, claim.ceiling):
                self._proven = self._claimed = claim
                return
            margin *= 4
