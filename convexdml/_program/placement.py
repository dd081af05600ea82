"""A declared problem on a device: its value, its reduction and the memory that they need."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Floats, is_sparse, to_host
from convexdml._base.memory import require_memory
from convexdml._base.stored import loaded
from convexdml._metric import (
    Metric,
    all_eigenvalues,
    check_metric,
    embedding_blocks,
    factor_of,
    inner_product,
    is_diagonal,
)
from convexdml._program.bound_term import BoundTerm, slopes_of
from convexdml._program.cvxpy_form import cvxpy_form
from convexdml._program.dual import Dual, from_dual
from convexdml._program.duality import dual_function
from convexdml._program.in_blocks import diagonal_table
from convexdml._program.linear_bounds import Violation, comparison_norms, violation_of
from convexdml._program.prior import Prior
from convexdml._program.reduction import Reduction, center, row_bounds
from convexdml._program.shard import Shards
from convexdml._program.sharded import ShardedProgram, declared_values
from convexdml._program.sizes import Sizes
from convexdml._program.smooth import Tangent
from convexdml._program.softmax import Softmax, anchor_losses
from convexdml._program.spectral_set import SpectralSet
from convexdml._terms.resolution import ROUNDING, loss_resolution
from convexdml._terms.softmax import SoftmaxTerm
from convexdml._terms.term import Term, loss_at_zero, n_scores
from convexdml.constraints import (
    TOLERANCE,
    Bounds,
    ComparisonBounds,
    Constraint,
    EigenvalueBounds,
    LinearBound,
    Structure,
    TraceBound,
)
from convexdml.losses import Hinge
from convexdml.regularizers import Regularizer, Trace
from convexdml.regularizers._sums import norms_of, on_diagonals

if TYPE_CHECKING:
    from convexdml._problem.problem import Problem


_Value = TypeVar("_Value")


def regularizer_of(problem: "Problem") -> Regularizer:
    """Return the regulariser, with all ways of saying "none" made the same."""
    declared = problem.regularizer
    return Trace(0.0) if declared is None or declared.weight == 0 else declared


def floor_of(problem: "Problem") -> float:
    """Return the least value of the regulariser, within the bounds on the spectrum."""
    regularizer, order = regularizer_of(problem), problem.X.shape[1]
    spectral = SpectralSet.of(problem.constraints if problem.prior is None else ())
    if spectral.is_free:
        return regularizer.least_value(order)
    diagonal = on_diagonals(regularizer)
    return int(order) * diagonal.total_penalty(np.full(1, spectral.rest_value(diagonal, order)))


@dataclass(frozen=True, eq=False)
class Placement:
    """A problem with all its rows in the memory of one device. They go there on first use."""

    problem: "Problem"
    backend: Backend

    is_in_parts: ClassVar[bool] = False

    @property
    def scope(self) -> str:
        """What a certificate has to add about the comparisons that it covers."""
        return ""

    @cached_property
    def rows(self) -> Data:
        """The float64 rows, without any large offset that the terms do not see."""
        X = self.problem.X
        rows = to_host(X) if is_sparse(X) else self.backend.upload(loaded(X))
        return center(rows, [*self.terms, *row_bounds(self.problem.constraints)])

    @property
    def terms(self) -> Sequence[Term]:
        return self.problem.terms

    @cached_property
    def regularizer(self) -> Regularizer:
        return regularizer_of(self.problem)

    @cached_property
    def prior(self) -> Prior | None:
        return None if self.problem.prior is None else Prior.of(self.problem.prior)

    @property
    def n_rows(self) -> int:
        return int(self.problem.X.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.problem.X.shape[1])

    @cached_property
    def sizes(self) -> Sizes:
        terms = self.terms
        n_nonlinear = sum(len(term.comparisons) for term in terms if not term.loss.is_linear)
        return replace(
            self._sizes_of_rows(n_nonlinear),
            term_sizes=[len(term.comparisons) for term in terms],
            n_scores=sum(map(n_scores, terms)),
            has_smooth_term=any(term.loss.is_smooth for term in terms),
        )

    @cached_property
    def loss_at_zero(self) -> float:
        return sum(map(loss_at_zero, self.terms))

    @cached_property
    def loss_resolution(self) -> float:
        return loss_resolution(self.terms)

    @cached_property
    def resolution(self) -> float:
        """How far above the floor an objective may be and still be on it, as far as float64 tells.

        A regulariser reaches its floor only at rest, where the losses are exact. Without one,
        the floor is reached by cancellation inside the losses.
        """
        return (
            ROUNDING * abs(self.problem.floor) if self.regularizer.weight else self.loss_resolution
        )

    def gap_scale(self, objective: float) -> float:
        """Return the denominator of the relative gap."""
        return max(objective - self.problem.floor, self.resolution)

    def gap(self, objective: float, lower_bound: float) -> float:
        floor = self.problem.floor
        if not math.isfinite(objective):
            return math.inf
        if max(objective, lower_bound) - floor <= self.resolution:
            return 0.0
        difference = max(abs(objective - lower_bound) - ROUNDING * abs(floor), 0.0)
        return difference / (objective - floor) if objective > floor else math.inf

    def value(self, metric: Metric) -> float:
        return self.total(metric, self.term_values(metric))

    def total(self, metric: Metric, term_values: Sequence[float]) -> float:
        """Return the objective, given the terms' values."""
        if any(self.violation(each, metric) > TOLERANCE for each in self.problem.constraints):
            return math.inf
        return sum(term_values) + self.penalty(metric)

    def penalty(self, metric: Metric) -> float:
        """Return the regulariser."""
        relative = metric if self.prior is None else self.prior.to_relative(metric)
        is_weights = is_diagonal(relative) and norms_of(self.regularizer)
        regularizer = on_diagonals(self.regularizer) if is_weights else self.regularizer
        return regularizer.at_matrix(all_eigenvalues(relative), relative.to_dense)

    def violation(self, constraint: Constraint, metric: Metric) -> float:
        """Return the largest share of a bound by which M misses it."""
        eigenvalues = all_eigenvalues(metric)
        largest = float(eigenvalues.max())
        if isinstance(constraint, TraceBound):
            return max(float(eigenvalues.sum()) / constraint.upper - 1, 0.0)
        if isinstance(constraint, EigenvalueBounds):
            shortfall = constraint.lower and 1 - float(eigenvalues.min()) / constraint.lower
            return max(shortfall, largest / constraint.upper - 1, 0.0)
        if isinstance(constraint, Structure):
            return (
                0.0 if is_diagonal(metric) else constraint.violation(self.rows, metric.to_dense())
            )
        return self._missed_bounds(constraint, metric).share

    def gain(self, metric: Metric, dual: Dual) -> float:
        """Return how far M may lie below the dual's bound, by missing the linear bounds.

        Where bounds almost contradict each other, even a miss within the tolerance gains much.
        """
        return sum(
            float(abs(multipliers) @ self._missed_bounds(each, metric).excess)
            for each, multipliers in zip(self.problem.constraints, dual.constraints, strict=False)
            if isinstance(each, Bounds)
        )

    def _missed_bounds(self, constraint: Constraint, metric: Metric) -> Violation:
        largest = float(all_eigenvalues(metric).max())
        if isinstance(constraint, LinearBound):
            norm = math.sqrt((constraint.A * constraint.A).sum())
            values, norms = np.full(1, inner_product(metric, constraint.A)), np.full(1, norm)
        else:
            assert isinstance(constraint, ComparisonBounds)
            term = BoundTerm.bind(Term(constraint.comparisons, Hinge()), self.backend, self.n_rows)
            values = to_host(self._measure(metric, [term], self._embeddings(metric))[0])
            norms = comparison_norms(term, self._device_rows)
        return violation_of(
            constraint, values, np.minimum(largest * norms, constraint.size_of_zero(self.rows))
        )

    def term_values(self, metric: Metric) -> list[float]:
        """Return the value of each term."""
        return self._values_of(metric, self.terms)

    def losses(self, metric: Metric) -> tuple[Floats, ...]:
        """Return each term's weighted losses."""
        return self._losses_of(metric, self.terms)

    def dual_value(self, dual: Dual) -> float:
        reduction = self.reduction()
        slopes, matrix, multipliers = from_dual(reduction.program, dual)
        tangent = self._tangent(reduction, dual)
        bound = dual_function(reduction.program).bound(slopes, matrix, 1.0, tangent, multipliers)
        return max(bound.value + reduction.constant, self.problem.floor)

    def reduction(self, *, reduce: bool = True) -> Reduction:
        """Return the program that a solver works on, inside the span of the rows if `reduce`."""
        return self._reduction_of(self.terms, reduce)

    def to_cvxpy(self) -> tuple[Any, Any]:
        n_coefficients = (self.sizes.n_listed + 1) * self.n_features**2
        require_memory(4 * n_coefficients, "The CVXPY form", "solve() needs far less.")
        rows, constraints = to_host(self.rows), self.problem.constraints
        form = cvxpy_form(rows, self.terms, self.regularizer, constraints, prior=self.prior)
        return form.problem, form.matrix

    def require_memory(self, solver_floats: float) -> None:
        """Raise unless there is room for the rows, the certificate and a solver's own arrays."""
        self.sizes.require_memory(solver_floats, self.backend)

    def _tangent(self, reduction: Reduction, dual: Dual) -> Tangent | None:
        """Return the largest share of the smooth terms' tangent that all multipliers allow."""
        if reduction.program.smooth is None or dual.tangent_point is None:
            return None
        point = reduction.restrict(check_metric(dual.tangent_point, self.n_features))
        tangent = reduction.program.smooth.tangent(point)
        least = min(
            np.min(slopes_of(term, multipliers), where=np.asarray(term.weight) > 0, initial=1.0)
            for term, multipliers in zip(self.terms, dual.multipliers, strict=True)
            if term.loss.is_smooth
        )
        share = max(float(least), 0.0)
        return tangent._replace(offset=share * tangent.offset, gradient=share * tangent.gradient)

    def _sizes_of_rows(self, n_nonlinear: int) -> Sizes:
        return Sizes(
            n_rows=self.n_rows,
            n_features=self.n_features,
            is_sparse=is_sparse(self.problem.X),
            regularizer=self.regularizer,
            n_nonlinear=n_nonlinear,
            n_held=n_nonlinear,
            constraints=self.problem.constraints,
            has_prior=self.problem.prior is not None,
        )

    def _reduction_of(self, terms: Sequence[Term], reduce: bool) -> Reduction:
        parts = self.rows, terms, self.regularizer, self.prior, self.problem.constraints
        return Reduction.build(*parts, reduce=reduce, backend=self.backend)

    @property
    def _device_rows(self) -> Data:
        return self.backend.upload(self.rows)

    def _measure(
        self, metric: Metric, terms: Sequence[BoundTerm], embeddings: Iterable[Array]
    ) -> list[Array]:
        """Return the values of each term's comparisons."""
        if is_diagonal(metric) and is_sparse(self.rows) and self.backend.is_host:
            return [diagonal_table(term, self.rows) @ metric.diagonal() for term in terms]
        totals = [self.backend.zeros(term.size) for term in terms]
        for embedding in embeddings:
            for term, total in zip(terms, totals, strict=True):
                total += term.operator.measure(embedding)
        return totals

    def _embeddings(self, metric: Metric) -> Iterator[Array]:
        """Yield blocks of columns of an E with ``E E' = X M X'``."""
        return map(self.backend.upload, embedding_blocks(metric, self.rows))

    def _values_of(self, metric: Metric, terms: Sequence[Term]) -> list[float]:
        def of_softmax(term: SoftmaxTerm, embedding: Array) -> float:
            return Softmax.of(embedding, [term]).value(self.backend.eye(embedding.shape[1]))

        return self._for_each(metric, terms, BoundTerm.total_loss, of_softmax)

    def _losses_of(self, metric: Metric, terms: Sequence[Term]) -> tuple[Floats, ...]:
        def weighted(term: BoundTerm, arguments: Array) -> Any:
            return to_host(term.weight * term.loss.value(arguments))

        return tuple(self._for_each(metric, terms, weighted, anchor_losses))

    def _for_each(
        self,
        metric: Metric,
        terms: Sequence[Term],
        of_arguments: Callable[[BoundTerm, Array], _Value],
        of_softmax: Callable[[SoftmaxTerm, Array], _Value],
    ) -> list[_Value]:
        """Return a function of each term's arguments, or for a softmax one of the embedding."""
        listed = [term for term in terms if not isinstance(term, SoftmaxTerm)]
        bound = [BoundTerm.bind(term, self.backend, self.n_rows) for term in listed]
        embeddings: Iterable[Array] = self._embeddings(metric)
        if len(listed) < len(terms):
            embeddings = [whole := self.backend.xp.concat(list(embeddings), axis=1)]
        measured = zip(bound, self._measure(metric, bound, embeddings), strict=True)
        values = (of_arguments(term, term.affine(total)) for term, total in measured)
        return [of_softmax(t, whole) if isinstance(t, SoftmaxTerm) else next(values) for t in terms]


@dataclass(frozen=True, eq=False)
class ShardedPlacement(Placement):
    """A problem whose rows stay in a file or on a cluster, and are read a block at a time."""

    shards: Shards

    is_in_parts = True

    @cached_property
    def sizes(self) -> Sizes:
        return self._sizes_of_rows(sum(t.size for t in self.shards.term_stats if not t.is_linear))

    def term_values(self, metric: Metric) -> list[float]:
        return declared_values(self.shards, factor_of(metric))

    def reduction(self, *, reduce: bool = True) -> Reduction:
        root = None if self.prior is None else self.prior.root
        program = ShardedProgram.build(self.shards, self.n_features, self.regularizer, root)
        return Reduction(program, None, self.n_features, self.prior)

    def require_memory(self, solver_floats: float) -> None:
        self.sizes.require_floats(32 * self.n_features**2 + 12 * self.sizes.n_nonlinear)
