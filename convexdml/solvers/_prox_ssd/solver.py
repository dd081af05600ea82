"""Proximal stochastic subgradient descent (Xie, Wu, Zhu and Xing, 2018)."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

from convexdml._base.backend import Array, cast
from convexdml._base.linalg import inner, nearest_psd
from convexdml._base.validation import check_choice, check_count, check_number
from convexdml._problem.placement import Placement, regularizer_of
from convexdml._problem.problem import Problem
from convexdml._program.bound_term import BoundTerm
from convexdml._program.in_memory import InMemoryProgram
from convexdml.solvers._base import Solver
from convexdml.solvers._cadence import Cadence, iteration_cost
from convexdml.solvers._driver.steps import Candidate, DivergenceError, Start, Step, Steps
from convexdml.solvers._identity_start import best_identity, natural_eigenvalue
from convexdml.solvers._prox_ssd.minibatches import Minibatches, newest_share

# The first steps assume that the optimum is this far off, as a share of the start's size.
_FIRST_REACH = 0.03


@dataclass(frozen=True, kw_only=True)
class ProxSSD(Solver):
    """Proximal stochastic subgradient descent, the method of Xie, Wu, Zhu and Xing (2018).

    An iteration draws a minibatch from each term, takes the subgradient G of its loss, and sets::

        M = argmin over positive semidefinite P of  step R(P) + ||P - (M - step G)||^2 / 2

    which is one eigendecomposition and a closed formula for each eigenvalue. It takes any
    spectral regulariser. Each comparison's average slope gives the lower bound. The error falls
    like one over the square root of the iterations, so it suits a `tol` of about 1e-2.

    Parameters
    ----------
    step_size : float, optional
        A constant step, with no averaging. The paper's is 1e-3. It only reaches a neighbourhood
        of the optimum, whose size depends on the unit of the data. By default the answer is an
        average of the iterates, with more weight on late ones, and the step decays by the rule
        of Ivgi, Hinder and Carmon (2023), which needs no unit::

            step_k = max over i <= k of ||M_i - M_0|| / sqrt(sum over i <= k of ||G_i||^2)

    batch_size : int, default=50
        How many comparisons of each term an iteration sees. The default is the paper's 50
        similar and 50 dissimilar pairs. They are drawn in shuffled passes over each term.
    precision : {"float64", "float32"}, default="float64"
        The precision of the steps; the gap is always in float64.
    """

    step_size: float | None = None
    batch_size: int = 50
    precision: Literal["float64", "float32"] = "float64"

    name = "prox_ssd"
    default_max_iter = 10_000

    def __post_init__(self) -> None:
        if self.step_size is not None:
            step_size = check_number(self.step_size, "step_size", minimum=0, strict=True)
            object.__setattr__(self, "step_size", step_size)
        object.__setattr__(self, "batch_size", check_count(self.batch_size, "batch_size"))
        check_choice(self.precision, "precision", ("float64", "float32"))

    def refusal(self, problem: Problem) -> str | None:
        if not regularizer_of(problem).is_spectral:
            return (
                f"{problem.regularizer} has no closed proximal step among semidefinite matrices; "
                "linearized_admm takes it"
            )
        for term in problem.terms:
            if not term.loss.is_separable:
                return f"{term.loss} couples its comparisons, so a minibatch gives no subgradient"
        return None

    def peak_floats(self, placement: Placement) -> float:
        order, sizes = placement.order, [len(term.comparisons) for term in placement.terms]
        batches = 4 * order * sum(min(self.batch_size, size) for size in sizes)
        return 10 * order**2 + placement.n_rows * order + batches + 8 * sum(sizes)

    def steps(self, program: InMemoryProgram, start: Start) -> Steps:
        regularizer = program.spectral_regularizer
        first = best_identity(program) if start.spectrum is None else start.spectrum.to_dense()
        matrix = average = cast(first, self.precision)
        rule = _DistanceOverGradients(program, matrix) if self.step_size is None else None
        working = program.astype(self.precision)
        sources = _minibatches(working, start, self.batch_size)
        n_drawn = sum(source.batch_size for source in sources)
        cadence = Cadence(program, iteration_cost(program.order, n_drawn, n_drawn))
        for n_iter in itertools.count(1):
            gradient = sources[0].subgradient(matrix)
            for source in sources[1:]:
                gradient += source.subgradient(matrix)
            step_size = rule.step_size(matrix, gradient) if rule else self.step_size
            assert step_size is not None
            matrix = regularizer.prox_spectrum(matrix - step_size * gradient, step_size).to_dense()
            if rule is None:
                # Each read waits for the device, and the rule checks a norm that it reads anyway.
                _require_finite(float(matrix[0, 0]))
            average = average + newest_share(n_iter) * (matrix - average) if rule else matrix
            candidate = partial(_candidate, working, average, sources)
            yield Step(n_iter, candidate, due=cadence.is_due(n_iter))


class _DistanceOverGradients:
    """The distance travelled so far, over the root of the summed squares of the gradients."""

    def __init__(self, program: InMemoryProgram, origin: Array) -> None:
        self._xp = program.backend.xp
        self._origin = origin
        # Both start above zero, since a warm start may be M = 0 and a batch may have no loss.
        size = _norm(origin) or natural_eigenvalue(program)
        self._reach = _FIRST_REACH * size
        self._gradients = _norm(program.linear + program.scatter) or 1.0

    def step_size(self, matrix: Array, gradient: Array) -> float:
        distance = _norm(matrix - self._origin)
        _require_finite(distance)
        self._reach = max(self._reach, distance)
        self._gradients = math.hypot(self._gradients, _norm(gradient))
        return self._reach / self._gradients


def _require_finite(part_of_matrix: float) -> None:
    if not math.isfinite(part_of_matrix):
        raise DivergenceError("M is no longer finite")


def _norm(matrix: Array) -> float:
    return math.sqrt(float(inner(matrix, matrix)))


def _minibatches(program: InMemoryProgram, start: Start, batch_size: int) -> list[Minibatches]:
    """Return a source for each term, those that are not linear first."""
    rows = program.X
    linear_terms = [
        BoundTerm.bind(term, program.backend, rows.shape[0]).astype(program.dtype)
        for term in program.declared_terms
        if term.loss.is_linear
    ]
    earlier = [cast(slopes, program.dtype) for slopes in start.slopes or ()]
    return [
        Minibatches(term, rows, batch_size, start.rng, slopes)
        for term, slopes in itertools.zip_longest([*program.terms, *linear_terms], earlier)
    ]


def _candidate(program: InMemoryProgram, matrix: Array, sources: list[Minibatches]) -> Candidate:
    spectrum = nearest_psd(cast(matrix, "float64"))
    embedding = program.X @ cast(spectrum.factor(), program.dtype)
    return Candidate(spectrum, [s.mean_slopes(embedding) for s in sources[: len(program.terms)]])
