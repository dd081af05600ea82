"""Scoring LRSML's candidates from the labels, and deciding when a bound is worth confirming."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from convexdml._base.backend import Backend, Data, cast, is_sparse, to_host
from convexdml._base.linalg import Spectrum, factor_spectrum
from convexdml._base.memory import require_memory
from convexdml._base.span import Basis
from convexdml._problem.class_pairs import ClassPairTerm
from convexdml._problem.problem import Problem
from convexdml._program.dual import Dual
from convexdml._program.metric import Metric
from convexdml.losses import Hinge
from convexdml.regularizers import Trace
from convexdml.solvers._base import Candidate, Feedback, Iteration, Start, Steps
from convexdml.solvers._driver.scorer import Scorer
from convexdml.solvers._matrix_free.certificate import Certifier
from convexdml.solvers._matrix_free.pairs import ClassPairs
from convexdml.solvers._matrix_free.run import Run

# The dense form converges in fewer steps, so it wins where it is cheap or the gap must be tight.
_LOOSE_TOLERANCE = 1e-3
_ROWS_OF_TEXT = {"loose": 500, "tight": 2500}
_ROWS_OF_ANYTHING = 6000
_MOST_UNCONFIRMED = 20
_FLOAT32_TOLERANCE = 1e-5
# Fourth powers of the norm of X must fit in float32.
_LARGEST_SIZE = 1e7
_MOST_UNEVEN = 100


def suits(problem: Problem, backend: Backend, tol: float) -> bool:
    """Return whether the problem is LRSML, of a size for which this form is the better one."""
    term, (n_rows, n_features) = problem.terms[0], problem.X.shape
    is_lrsml = (
        len(problem.terms) == 1
        and isinstance(term, ClassPairTerm)
        and isinstance(term.loss, Hinge)
        and term.relation.label_sets is None
        and type(problem.regularizer) is Trace
        and problem.regularizer.weight > 0
        and problem.prior is None
    )
    least_rows = _ROWS_OF_ANYTHING
    if is_sparse(problem.X) and n_features > n_rows:
        least_rows = _ROWS_OF_TEXT["loose" if tol >= _LOOSE_TOLERANCE else "tight"]
    is_large = is_lrsml and backend.is_host and n_rows >= least_rows
    return is_large and _is_well_scaled(to_host(problem.X))


def _is_well_scaled(X: Data) -> bool:
    """Return whether the rows do without whitening, which only the dense form has."""
    if is_sparse(X):
        # Words differ widely in frequency, and the preconditioner is made for that.
        squares = np.square(X.data, dtype=np.float64).sum(keepdims=True)
    else:
        squares = np.einsum("ij,ij->j", X, X, dtype=np.float64)
    return bool(
        1 / _LARGEST_SIZE <= math.sqrt(squares.sum()) <= _LARGEST_SIZE
        and squares.max() <= _MOST_UNEVEN**2 * np.median(squares[squares > 0])
    )


class _Claim(NamedTuple):
    """The bound that the pulls ``T + T'`` give if their eigenvalue is at most `ceiling`."""

    value: float
    half: Any
    ceiling: float


class MatrixFreeIncumbent(Scorer):
    """Holds the rows sorted by class, without the features that are zero throughout."""

    def __init__(self, problem: Problem, tol: float, precision: str) -> None:
        term = problem.terms[0]
        assert isinstance(term, ClassPairTerm)
        n_rows = problem.X.shape[0]
        job = f"LRSML's certificate on {n_rows:,} rows"
        require_memory(2 * n_rows**2, job, "Use fewer rows.")
        self.problem, self.alpha = problem, problem._regularizer.weight
        automatic = "float32" if tol >= _FLOAT32_TOLERANCE else "float64"
        self._tol, self._dtype = tol, automatic if precision == "auto" else precision
        self._order = np.argsort(term.relation.groups, kind="stable")
        rows = cast(to_host(problem.X), "float64")[self._order]
        self._features = np.arange(rows.shape[1])
        if is_sparse(rows) and rows.nnz:
            self._features = np.unique(rows.indices)
            rows = rows[:, self._features]
        self._rows = rows
        self._pairs = ClassPairs(term.relation.groups[self._order], term.dissimilar_max)
        self._certifier = Certifier(rows, tol)
        self._best = Spectrum(np.zeros(0), np.zeros((rows.shape[1], 0)))
        self._objective = problem._loss_at_zero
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
        vectors = np.zeros((self.problem.X.shape[1], len(self._best.values)))
        vectors[self._features] = self._best.vectors
        return Metric(Basis(vectors), self._best.values)

    def restrict(self, metric: Metric, dual: Dual | None) -> Candidate:
        """Return a warm start on the features in use and the sorted rows."""
        n_rows = len(self._order)
        factor = (metric.basis[self._features] * np.sqrt(metric.eigenvalues))[
            :, : len(self._features)
        ]
        multipliers = np.broadcast_to(0.0, (n_rows, n_rows))
        if dual is not None and [np.shape(part) for part in dual.multipliers] == [(n_rows**2,)]:
            multipliers = np.reshape(dual.multipliers[0], (n_rows, n_rows))
        pulls = self._pairs.from_multipliers(multipliers, self._order, self._dtype)
        return Candidate(factor_spectrum(factor), [pulls])

    def steps(self, solver_steps: Iteration, start: Start) -> Steps:
        run = Run(cast(self._rows, self._dtype), self._pairs, self.alpha)
        return run.steps(start, lambda: self.steepest)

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
        return self.problem.gap(self._objective, self._claimed.value)

    def _claim(self, half: Any, ceiling: float) -> _Claim:
        # Pulls whose eigenvalue is too large are scaled down until it is alpha.
        ceiling = max(ceiling, self.alpha)
        return _Claim(self._pairs.dual_gain(half) * self.alpha / ceiling, half, ceiling)

    def _confirm(self) -> None:
        """Prove the best claim, giving up as little of it as the estimate's error demands."""
        self._n_unconfirmed = 0
        claimed, self._claimed = self._claimed, self._proven
        margin = max(self._tol, self.problem.gap(self._objective, claimed.value), 1e-7) / 25
        while math.isfinite(margin):
            claim = self._claim(claimed.half, claimed.ceiling * (1 + margin))
            if not claim.value > self._proven.value or margin > 10:
                return
            if self._certifier.confirms(claim.half, claim.ceiling):
                self._proven = self._claimed = claim
                return
            margin *= 4
