"""Scoring LRSML's candidates from the labels, and deciding when a bound is worth confirming."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Array, cast, is_sparse, take_rows, to_host
from convexdml._base.linalg import Spectrum, factor_spectrum
from convexdml._base.span import Basis
from convexdml._base.stored import loaded
from convexdml._metric import Metric
from convexdml._program.bound_term import BoundTerm, check_multipliers
from convexdml._program.collapse import subgradients
from convexdml._program.dual import Dual, has_sizes
from convexdml._program.tiled.all_pairs import AllPairs, PerTile
from convexdml._program.tiled.placement import TiledPlacement
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._driver.steps import Candidate, Feedback, Iteration, Start, Steps
from convexdml.solvers._matrix_free.certificate import Certifier, Rows
from convexdml.solvers._matrix_free.run import Run

_MOST_UNCONFIRMED = 20


class _Claim(NamedTuple):
    """The bound that some slopes give if their eigenvalue is at most `ceiling`.

    They are scaled down until that is alpha, and so is their `gain`, the losses' dual value.
    """

    value: float
    slopes: PerTile
    gain: float
    ceiling: float


class MatrixFreeIncumbent(Scorer):
    """Holds the rows sorted by class, without the features that are zero throughout."""

    def __init__(self, placement: TiledPlacement, tol: float, dtype: str) -> None:
        self.placement, self.alpha = placement, placement.regularizer.weight
        self._tol, self._dtype, self._pairs = tol, dtype, placement.pairs
        backend, X, order = placement.backend, loaded(placement.problem.X), self._pairs.order
        self._features = np.arange(X.shape[1])
        if is_sparse(X):
            X = to_host(X)[order]
            self._features = np.unique(X.indices) if X.nnz else self._features
            self._X = cast(X[:, self._features], "float64")
        else:
            self._X = cast(take_rows(backend.upload(X), backend.upload(order)), "float64")
        self._certifier = Certifier(self._X, self._pairs, tol)
        self._best = self.steepest = Spectrum(
            backend.zeros(0), backend.zeros(len(self._features), 0)
        )
        self._objective = placement.loss_at_zero
        self._proven = self._claimed = _Claim(0.0, self._pairs.zeros(), 0.0, 0.0)
        self._n_unconfirmed = 0

    @property
    def objective(self) -> float:
        return self._objective

    @property
    def lower_bound(self) -> float:
        return self._proven.value

    @property
    def metric(self) -> Metric:
        values, own = map(to_host, self._best)
        vectors = np.zeros((self.placement.n_features, len(values)))
        vectors[self._features] = own
        return Metric(Basis(vectors), values)

    def warm_start(self, metric: Metric, dual: Dual | None) -> Candidate:
        factor = metric.basis[self._features] * np.sqrt(metric.eigenvalues)
        factor = self.placement.backend.upload(factor[:, : len(self._features)])
        slopes, size = self._pairs.zeros(), self._pairs.n_rows**2
        if dual is not None and has_sizes(dual, [size]):
            guesses = self._pairs.to_slopes(check_multipliers(dual.multipliers[0], size))
            slopes = self._pairs.each(partial(BoundTerm.nearest_slopes, dtype=self._dtype), guesses)
        start = Candidate(factor_spectrum(factor), slopes)
        self.offer(start)
        return start

    def steps(self, solver_steps: Iteration, start: Start) -> Steps:
        backend = self.placement.backend
        rows = Rows.on(backend, self._X, self._dtype)
        pairs = AllPairs(self._pairs.term, backend, self._dtype)
        return solver_steps(Run(rows, pairs, self.alpha, lambda: self.steepest), start)

    def offer(self, candidate: Candidate) -> Feedback:
        spectrum, slopes, xp = candidate.spectrum, candidate.slopes, self.placement.backend.xp
        value = self._pairs.loss(self._certifier.rows.matrix @ spectrum.factor())
        value += self.alpha * float(xp.sum(spectrum.values))
        if value < self._objective:
            self._best, self._objective = spectrum, value
        accuracy = max(self._tol, self._claimed_gap) / 20
        self.steepest = self._certifier.estimate(slopes, accuracy)
        gain = self._pairs.total(_gain, slopes)
        claim = self._claim(slopes, gain, float(self.steepest.values[0]))
        self._claimed = max(self._claimed, claim, key=lambda known: known.value)
        self._n_unconfirmed += 1
        if self._claimed_gap <= 0.95 * self._tol or self._n_unconfirmed >= _MOST_UNCONFIRMED:
            self._confirm()
        return Feedback(candidate, value - claim.value, self._claimed_gap, self._objective)

    def settle(self) -> None:
        try:
            self._confirm()
        finally:
            self._certifier.release()

    def dual(self) -> Dual:
        multipliers = self._pairs.to_multipliers(self._proven.slopes)
        multipliers *= self.alpha / max(self._proven.ceiling, self.alpha)
        return Dual((multipliers,))

    def largest_useful_weight(self) -> float:
        zero = self.placement.backend.zeros(self._pairs.n_rows, 1)
        at_zero = self._pairs.each(subgradients, self._pairs.arguments(zero))
        return max(float(self._certifier.estimate(at_zero, 1e-8).values[0]), 0.0)

    @property
    def _claimed_gap(self) -> float:
        return self.placement.gap(self._objective, self._claimed.value)

    def _claim(self, slopes: PerTile, gain: float, ceiling: float) -> _Claim:
        ceiling = max(ceiling, self.alpha)
        return _Claim(gain * self.alpha / ceiling, slopes, gain, ceiling)

    def _confirm(self) -> None:
        """Prove the best claim, giving up as little of it as the estimate's error demands."""
        self._n_unconfirmed = 0
        claimed, self._claimed = self._claimed, self._proven
        margin = max(self._tol, self.placement.gap(self._objective, claimed.value), 1e-7) / 25
        while math.isfinite(margin):
            claim = self._claim(claimed.slopes, claimed.gain, claimed.ceiling * (1 + margin))
            if not claim.value > self._proven.value or margin > 10:
                return
            if self._certifier.confirms(claim.slopes, claim.ceiling):
                self._proven = self._claimed = claim
                return
            margin *= 4


def _gain(term: BoundTerm, slopes: Array) -> Array:
    return term.total(term.offset * cast(slopes, "float64"))
