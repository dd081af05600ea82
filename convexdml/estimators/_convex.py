"""Estimators that solve a declared problem."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from convexdml import regularizers
from convexdml._base.atomic import FilePath
from convexdml._base.backend import Backend, Data, Floats, is_dask, is_on_host, to_host
from convexdml._base.deadline import current_deadline
from convexdml._base.validation import check_choice, check_number
from convexdml._cluster import ClusterProblem
from convexdml._metric import Metric, basis_of
from convexdml._problem.problem import Problem
from convexdml._problem.result import Result
from convexdml._program.collapse import (
    COLLAPSED,
    CollapseWarning,
    describe_collapse,
)
from convexdml._program.dual import Dual
from convexdml._program.placement import regularizer_of
from convexdml.constraints import Constraint
from convexdml.estimators._base import MetricEstimator, parameters, without_remote_parts
from convexdml.estimators._constraints import in_input_units, in_problem_units
from convexdml.estimators._inputs import encoder_of
from convexdml.estimators._mapping import scale_features
from convexdml.estimators._memory_estimate import check_memory
from convexdml.estimators._scaling import feature_scales
from convexdml.regularizers import Regularizer
from convexdml.solvers import Solver
from convexdml.solvers._solve import solve_silently

REGULARIZERS: dict[str, type[Regularizer]] = {
    name.lower(): getattr(regularizers, name)
    for name in ("CSFN", "CVND", "CLDD", "Trace", "Frobenius", "LogDet", "L1", "L21")
}


@parameters
class ConvexEstimator(MetricEstimator):
    """Hands a problem to `solve`, and keeps the answer."""

    n_components: int | None = None
    scale: str | None = "auto"
    random_state: Any = None
    solver: str | Solver = "auto"
    tol: float = 1e-4
    max_iter: int | None = None
    max_time: float | None = None
    warm_start: bool = False
    device: str = "cpu"
    verbose: bool = False
    checkpoint: FilePath | None = None
    constraints: Sequence[Constraint] | None = None

    def _choose_backend(self, data: Any) -> Backend:
        return Backend.choose(self.device, data)

    def _make_regularizer(self) -> Regularizer | None:
        """Return a regulariser of the kind that the problem will have."""
        return regularizers.Trace(1.0)

    def _rest_value(self) -> float:
        """Return the multiple of the identity that the regulariser favours."""
        regularizer = self._make_regularizer()
        return 0.0 if regularizer is None else regularizer.rest_value

    def _given_constraints(self) -> list[Any]:
        """Return the user's constraints, which may not be valid, as a list."""
        given = self.constraints or []
        return list(given) if isinstance(given, Sequence) else [given]

    def _all_constraints(self) -> list[Any]:
        """Return the user's constraints and any of the method's own."""
        return self._given_constraints()

    def _check_memory(self, X: Data, n_comparisons: int) -> None:
        regularizer, constraints = self._make_regularizer(), self._all_constraints()
        check_memory(
            X, n_comparisons, regularizer, self.solver, self._backend, constraints=constraints
        )

    def _solve(
        self,
        problem: Problem,
        scales: Floats,
        rng: np.random.Generator,
        start: Metric | None = None,
    ) -> None:
        if self.constraints:
            problem, units = self._constrained(problem, scales)
            start, scales = start if units is scales else None, units
        deadline = current_deadline()
        result, limit = solve_silently(
            problem,
            self.solver,
            tol=self.tol,
            max_iter=self.max_iter,
            max_time=deadline.time_left,
            device=self._backend,
            random_state=rng,
            warm_start=start or self._earlier_answer(scales),
            callback=lambda _: deadline.end_set_up(),
            progress=bool(self.verbose),
            checkpoint=self.checkpoint,
        )
        if result.status == "infeasible":
            raise ValueError(in_input_units(result.message, problem, self._given_constraints()))
        if limit is not None and (reason := self._describe_collapse(problem, result, limit)):
            warnings.warn(reason, CollapseWarning, stacklevel=4)
        if result.status != "optimal":
            message = f"{type(self).__name__} did not converge. {result.message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if not (is_on_host(problem.X) or is_dask(problem.X)):
            problem = replace(problem, X=to_host(problem.X))
        self._store(problem.X, scales, problem, result)

    def _constrained(self, problem: Problem, scales: Floats) -> tuple[Problem, Floats]:
        """Return the problem with the constraints, and the factors of the features in it."""
        if isinstance(problem, ClusterProblem):
            raise ValueError("A fit on a cluster takes no constraints. Fit on a sample in memory.")
        encoder, rows = encoder_of(self), getattr(self, "_input_rows", None)
        owners = None if encoder is None else encoder.owners
        problem, constraints, scales = in_problem_units(
            self._given_constraints(), problem, scales, rows, owners
        )
        return self._with_constraints(problem, constraints), scales

    def _with_constraints(self, problem: Problem, constraints: list[Constraint]) -> Problem:
        return replace(problem, constraints=constraints)

    def _give_up(self, X: Data) -> None:
        """End a fit whose time ran out in the set-up, with the metric that it was to start from."""
        scales = feature_scales(X, self.scale)
        metric, kept = Metric(np.zeros((X.shape[1], 0)), [], 1.0), "Euclidean"
        if self._earlier_answer(scales) is not None:
            assert self.result_ is not None
            scales, metric, kept = self.scale_, self.result_.metric, "last fit's"
        result = Result(
            metric=metric,
            objective=math.nan,
            lower_bound=math.nan,
            gap=math.inf,
            status="max_time",
            message=f"Ran out of time in the search for neighbours, so the {kept} metric is kept. "
            "Raise max_time, or use fewer rows.",
            dual=Dual(()),
            solver="none",
            n_iter=0,
            history=(),
        )
        message = f"{type(self).__name__} learned nothing. {result.message}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self._store(scale_features(X, scales), scales, None, result)

    def _describe_collapse(self, problem: Problem, result: Result, limit: float) -> str | None:
        """Say why the answer is M = 0, in terms of this estimator's parameters."""
        weight = regularizer_of(problem).weight
        reason = describe_collapse(limit, weight, result.status)
        if reason is None or not 0 < limit < math.inf:
            return reason
        if weight < (1 - 1e-9) * limit:
            return f"{COLLAPSED} It is not the optimum, but within tol of it. Lower tol."
        advice = self._advice(limit / weight)
        return f"{COLLAPSED} {advice}" if advice else reason

    def _advice(self, factor: float) -> str | None:
        """Return the parameter's value that would multiply the problem's weight by `factor`."""
        return None

    def _earlier_answer(self, scales: Floats) -> Result | None:
        """Return the last fit's answer in this fit's units, if it is to be the start."""
        earlier = getattr(self, "result_", None)
        if not self.warm_start or earlier is None or self.scale_.shape != scales.shape:
            return None
        if not (isinstance(self.problem_, ClusterProblem) and self.problem_.is_connected):
            earlier = without_remote_parts(earlier)
        ratio = float(np.median(self.scale_ / scales)) ** 2
        metric = earlier.metric
        moved = Metric(basis_of(metric), ratio * metric.eigenvalues, ratio * metric.rest_value)
        return replace(earlier, metric=moved)


@parameters
class RegularizedEstimator(ConvexEstimator):
    """Lets the user choose the regulariser."""

    regularizer: str | Regularizer | None = "cvnd"
    weight: float | str = "auto"

    _auto_weight: ClassVar[float] = 1e-3

    def _make_regularizer(self, loss_total: float = 1.0) -> Regularizer | None:
        """Return the regulariser. The weight is for a mean loss, so a sum multiplies it."""
        is_auto = isinstance(self.weight, str) and self.weight == "auto"
        if isinstance(self.regularizer, Regularizer):
            chosen, default = self.regularizer, self.regularizer.weight
        else:
            check_choice(self.regularizer, "regularizer", (*REGULARIZERS, None))
            if self.regularizer is None:
                return None
            chosen, default = REGULARIZERS[self.regularizer](1.0), self._auto_weight
        weight = default if is_auto else check_number(self.weight, "weight", minimum=0)
        return replace(chosen, weight=weight * loss_total)

    def _advice(self, factor: float) -> str | None:
        regularizer = self._make_regularizer()
        assert regularizer is not None
        return (
            f"The weight {regularizer.weight:g} is too large. "
            f"The largest useful weight is {factor * regularizer.weight:.4g}."
        )
