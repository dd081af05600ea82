"""The duality gap, its parts, and what a result claims about it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convexdml._metric import basis_of
from convexdml._problem.result import Result
from convexdml.verification._lower_bound import LowerBound
from convexdml.verification._objective import Evaluation, Objective, spectral_sum
from convexdml.verification._report import Check, Outcome, compare, skip

GAP = "duality gap"
STRUCTURE = "low-rank structure"
CLAIMS = ("claimed objective", "claimed bound", "claimed gap", "claimed status")


@dataclass(frozen=True, eq=False)
class Evidence:
    """A point, a lower bound, and `best`, the least objective of any point that is known."""

    objective: Objective
    point: Evaluation
    bound: LowerBound
    best: float
    tol: float

    def relative(self, difference: float) -> float:
        return self.objective.relative(difference, self.point.value)

    @cached_property
    def _rounding(self) -> tuple[float, float]:
        sums, losses = self.objective.rounding(self.point)
        sums, losses = self.relative(sums), self.relative(losses + self.bound.rounding)
        least = max(self.tol / 1000, 1e-10)
        return (least + sums, losses) if math.isfinite(sums + losses) else (least, 0.0)

    @property
    def allowance(self) -> float:
        """By how much two float64 evaluations may differ, on the scale of the gap."""
        return sum(self._rounding)

    @property
    def largest_gap(self) -> float:
        """The gap that passes. The large rounding of a heavy term on its kink excuses nothing."""
        return self.tol + self._rounding[0]

    @property
    def threshold(self) -> float:
        """The share above which a check fails. Rounding alone must not refute an answer."""
        return self.largest_gap + min(self._rounding[1], self.tol)

    @property
    def gap(self) -> float:
        return self.relative(abs(self.point.value - self.bound.value))

    @property
    def excess(self) -> float:
        return self.relative(max(self.point.value - self.best, 0.0))

    @property
    def is_certified(self) -> bool:
        return self.gap <= self.largest_gap

    @property
    def is_refuted(self) -> bool:
        return self.excess > self.threshold

    @property
    def blame(self) -> Outcome:
        """What a large residual means: without a better point, the multipliers may be at fault."""
        return "failed" if self.is_refuted else "inconclusive"


def check_gap(evidence: Evidence) -> Check:
    """Check that the bound proves the point optimal."""
    outcome = evidence.blame
    if evidence.relative(evidence.bound.value - evidence.best) > evidence.threshold:
        reason = "the bound is above a feasible point's objective, so a conjugate is wrong"
        return Check(GAP, "failed", evidence.gap, evidence.threshold, reason)
    if not math.isfinite(evidence.point.value):
        reason = "the objective is infinite"
    elif evidence.is_refuted:
        reason = f"a point with the objective {evidence.best:.8g} is known"
    else:
        reason = "the bound is too loose to decide, and no better point is known"
    return compare(GAP, evidence.gap, evidence.largest_gap, reason, outcome)


def check_kkt(evidence: Evidence) -> list[Check]:
    """Check each KKT condition by its Fenchel-Young gap. The two add up to the duality gap."""
    terms, point, bound = evidence.objective.terms, evidence.point, evidence.bound
    arguments = terms.arguments(point.measured)
    losses = point.loss + terms.conjugate(bound.slopes) - terms.pair(bound.slopes, arguments)
    regularizer = point.penalty + bound.conjugate + terms.pair(bound.slopes, point.measured)
    residuals = {
        "KKT: losses": (losses, "the multipliers are not slopes of the losses at M"),
        "KKT: stationarity": (regularizer, "M does not minimise the Lagrangian"),
    }
    return [
        compare(
            "KKT: dual feasibility",
            bound.infeasibility,
            max(evidence.tol, 1e-8),
            "the multipliers had to be repaired before they gave a bound",
        ),
        *(
            compare(name, evidence.relative(size), evidence.threshold, fault, evidence.blame)
            for name, (size, fault) in residuals.items()
        ),
    ]


def structured_value(objective: Objective, point: Evaluation) -> float | None:
    """Return the objective at ``U (U'MU) U' + p0 (I - UU')``, or None if that says nothing.

    The comparisons are those of M, so only the regulariser changes.
    """
    regularizer, metric = objective.spectral, point.regularized
    if regularizer is None or not regularizer.weight or objective.span is None:
        return None
    if objective.constraints.trace < math.inf:
        return None
    span, basis = objective.span.basis, basis_of(metric)
    order = span.shape[1]
    if not len(metric.eigenvalues):
        overlap = np.zeros((order, 0))
    elif basis.rows is None:
        overlap = span.project(basis.coefficients.T).T
    else:
        overlap = span.project(basis.rows).T @ basis.coefficients
    inside = (overlap * (metric.eigenvalues - metric.rest_value)) @ overlap.T
    values = np.maximum(np.linalg.eigvalsh(inside) + metric.rest_value, 0)
    outside = objective.resting_penalty(objective.n_features - order)
    return point.loss + spectral_sum(regularizer, values) + outside


def check_structure(evidence: Evidence, structured: float | None) -> Check:
    """Check that M gains nothing from being put to rest outside the span of the rows."""
    if structured is None:
        constraints = evidence.objective.constraints
        if not constraints.keeps_span or constraints.trace < math.inf:
            return skip(STRUCTURE, "the constraints reach outside the span of the rows")
        if (regularizer := evidence.objective.spectral) and regularizer.weight:
            return skip(STRUCTURE, "no direction was found outside the span of the rows")
        return skip(STRUCTURE, "it follows only from a spectral regulariser")
    gain = evidence.relative(max(evidence.point.value - structured, 0.0))
    fault = "M is not at the rest value outside the span of the rows"
    return compare(STRUCTURE, gain, evidence.threshold, fault)


def check_claims(evidence: Evidence, result: Result) -> list[Check]:
    """Check what a result says against its own metric and its own dual point."""
    value, bound = evidence.point.value, evidence.bound.value
    # The claimed bound is checked apart, so the gap need only follow from the two claims.
    implied = evidence.objective.relative(
        abs(result.objective - result.lower_bound), result.objective
    )
    # Both are infinite at a singular M under a log-determinant.
    gap_error = 0.0 if result.gap == implied else abs(result.gap - implied)
    errors = [
        (evidence.relative(abs(result.objective - value)), f"the objective is {value:.10g}"),
        (evidence.relative(result.lower_bound - bound), f"the dual proves only {bound:.10g}"),
        (gap_error, f"the claimed objective and bound give {implied:.3g}"),
    ]
    checks = [
        compare(name, error, evidence.allowance * max(1.0, evidence.gap), fault)
        for name, (error, fault) in zip(CLAIMS, errors, strict=False)
    ]
    if result.status != "optimal":
        return [*checks, skip(CLAIMS[-1], f"{result.status!r} promises no gap")]
    fault = "it says 'optimal', but its gap is above tol (was it solved at a looser one?)"
    return [*checks, compare(CLAIMS[-1], evidence.gap, evidence.threshold, fault)]
