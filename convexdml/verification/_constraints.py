"""The constraints of a problem, in arithmetic that no solver uses: as checks, and in the dual."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Data, Floats, to_dense, to_host
from convexdml._metric import Metric, all_eigenvalues, is_diagonal
from convexdml._problem.problem import Problem
from convexdml._terms.term import Term
from convexdml.constraints import (
    Bounds,
    ComparisonBounds,
    Constraint,
    EigenvalueBounds,
    LinearBound,
    Structure,
    TraceBound,
)
from convexdml.losses import Hinge
from convexdml.verification._report import Check, compare
from convexdml.verification._terms import Terms


class Share(NamedTuple):
    """What multipliers add to the gradient, and the most that this can be on the feasible set.

    `spread` is a semidefinite bound on the size of the gradient's summands, and `size` the like
    of `support`.
    """

    gradient: Any = 0.0
    support: float = 0.0
    spread: Any = 0.0
    size: float = 0.0


class Constraints:
    """All constraints of a problem.

    The matrices here are masked to the blocks. If `is_diagonal`, they are only the diagonals.
    """

    def __init__(self, problem: Problem, rows: Data) -> None:
        self.declared, self.order = tuple(problem.constraints), rows.shape[1]
        self._rows = rows
        boxes = [each for each in self.declared if isinstance(each, EigenvalueBounds)]
        traces = [each.upper for each in self.declared if isinstance(each, TraceBound)]
        self.lower = max((box.lower for box in boxes), default=0.0)
        self.upper = min((box.upper for box in boxes), default=math.inf)
        self.trace = min(traces, default=math.inf)
        codes = [each.codes(self.order) for each in self.declared if isinstance(each, Structure)]
        self._codes = np.unique(codes, axis=1, return_inverse=True)[1].ravel() if codes else None
        is_apart = self._codes is not None and self._codes.max() == self.order - 1
        self.is_diagonal = bool(is_apart) and problem.prior is None
        self._compared = {
            place: Terms(replace(problem, terms=[Term(each.comparisons, Hinge())]))
            for place, each in enumerate(self.declared)
            if isinstance(each, ComparisonBounds)
        }
        kinds = (ComparisonBounds, EigenvalueBounds, TraceBound)[
            : 3 if problem.prior is None else 1
        ]
        self.keeps_span = all(isinstance(each, kinds) for each in self.declared)

    def masked(self, matrix: Any) -> Any:
        """Return a whole matrix without the entries that M cannot have."""
        if self.is_diagonal:
            return matrix.diagonal()
        dense = to_dense(matrix)
        return dense if self._codes is None else dense * (self._codes[:, None] == self._codes)

    def checks(self, metric: Metric, threshold: float) -> list[Check]:
        """Check each constraint, by the largest share of a bound that M misses."""
        return [
            compare(
                f"constraints[{place}]: {type(each).__name__}",
                self._violation(place, each, metric),
                threshold,
                f"M breaks {each}",
            )
            for place, each in enumerate(self.declared)
        ]

    def read(self, multipliers: Any) -> list[Floats]:
        """Return the multipliers of each constraint, but for any on a side with no bound."""
        shapes = [(each.n_multipliers,) for each in self.declared]
        given = [np.asarray(to_host(part), dtype=np.float64) for part in multipliers]
        if given and [part.shape for part in given] != shapes:
            raise ValueError(
                "dual belongs to another problem: its shapes do not match the constraints."
            )
        parts = given or list(map(np.zeros, shapes))
        return [
            np.where(np.isfinite(part) & np.isfinite(_limit(each, part)), part, 0.0)
            for each, part in zip(self.declared, parts, strict=True)
        ]

    def share(self, multipliers: list[Floats], rows: Data, root: Floats | None = None) -> Share:
        """Return the share of the bounds on comparisons and on ``<A, M>``.

        `rows` are the coordinates of the result. Under a prior, they have been mapped by `root`.
        """
        shares = [Share()]
        for place, (each, own) in enumerate(zip(self.declared, multipliers, strict=True)):
            if not isinstance(each, Bounds) or not own.any():
                continue
            limits = np.where(own == 0, 0.0, _limit(each, own))
            if isinstance(each, LinearBound):
                matrix = self.masked(each.A) if root is None else root @ each.A @ root
                gradient, spread = own[0] * matrix, abs(own[0]) * absolute(matrix)
            else:
                terms = self._compared[place]
                gradient = terms.adjoint(rows, [own], only_diagonal=self.is_diagonal)
                spread = terms.scatter(rows, [abs(own)], only_diagonal=self.is_diagonal)
            shares.append(
                Share(gradient, float(own @ limits), spread, float(abs(own) @ abs(limits)))
            )
        return Share(*map(sum, zip(*shares, strict=True)))

    def trace_multiplier(self, multipliers: list[Floats]) -> float:
        """Return the sum of those of the bounds on the trace."""
        pairs = zip(self.declared, multipliers, strict=True)
        return sum(float(own[0]) for each, own in pairs if isinstance(each, TraceBound))

    def least_product(self, eigenvalues: Floats, *, with_trace: bool = True) -> float:
        """Return the least ``<G, M>`` over the allowed spectra, given all of G's eigenvalues."""
        room = (self.trace if with_trace else math.inf) - self.lower * len(eigenvalues)
        total, falling = (
            self.lower * float(eigenvalues.sum()),
            np.sort(eigenvalues[eigenvalues < 0]),
        )
        # The most negative directions fill up first, for as long as the trace has room.
        for value in falling:
            step = min(self.upper - self.lower, room)
            total, room = total + value * step, room - step
            if not room > 0:
                break
        return total

    @property
    def has_no_spectrum(self) -> bool:
        return self.lower > self.upper or self.lower * self.order > self.trace * (1 + 1e-12)

    def _violation(self, place: int, constraint: Constraint, metric: Metric) -> float:
        eigenvalues = all_eigenvalues(metric)
        largest = float(eigenvalues.max())
        if isinstance(constraint, TraceBound):
            return max(float(eigenvalues.sum()) - constraint.upper, 0.0) / constraint.upper
        if isinstance(constraint, EigenvalueBounds):
            nearest = np.clip(eigenvalues, constraint.lower, constraint.upper)
            return _largest_share(abs(eigenvalues - nearest), nearest)
        if isinstance(constraint, Structure):
            return (
                0.0 if is_diagonal(metric) else constraint.violation(self._rows, metric.to_dense())
            )
        if isinstance(constraint, LinearBound):
            matrix = constraint.A
            if is_diagonal(metric):
                values = matrix.diagonal() @ metric.diagonal()
            else:
                values = np.vdot(to_dense(matrix), metric.to_dense())
            norms: Any = math.sqrt((matrix * matrix).sum())
        else:
            terms = self._compared[place]
            (values,), norms = terms.measure_metric(metric), terms.norms()[0]
        assert isinstance(constraint, Bounds)
        zero_sizes = np.minimum(largest * norms, constraint.size_of_zero(self._rows))
        nearest = np.clip(values, *constraint.limits)
        return _largest_share(abs(values - nearest), np.where(nearest, abs(nearest), zero_sizes))


def _limit(constraint: Constraint, multipliers: Floats) -> Any:
    """Return the bound on the side of each multiplier."""
    if isinstance(constraint, Bounds):
        lower, upper = constraint.limits
        return np.where(multipliers > 0, upper, lower)
    is_trace = isinstance(constraint, TraceBound)
    return np.where(is_trace & (multipliers < 0), math.inf, 0.0)


def _largest_share(errors: Floats, sizes: Any) -> float:
    return float(np.max(errors / sizes, where=errors != 0, initial=0.0))


def absolute(matrix: Floats) -> Floats:
    """Return a matrix, or a diagonal, with the sizes of this one's eigenvalues."""
    if matrix.ndim == 1:
        return np.abs(matrix)
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.abs(values)) @ vectors.T)
