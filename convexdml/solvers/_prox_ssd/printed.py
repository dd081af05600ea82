"""Proximal SSD as printed: a Euclidean step along the subgradient of one small batch."""

import itertools
import math
from functools import partial

from convexdml._base.backend import Array, cast
from convexdml._base.entrywise import add_scaled, towards
from convexdml._base.linalg import inner, nearest_psd, read_inners
from convexdml._program.bound_term import BoundTerm
from convexdml._program.in_memory import InMemoryProgram
from convexdml.solvers._cadence import Cadence, iteration_cost
from convexdml.solvers._driver.steps import Candidate, DivergenceError, Start, Step, Steps
from convexdml.solvers._identity_start import best_identity, natural_eigenvalue
from convexdml.solvers._prox_ssd.minibatches import Minibatches, newest_share

# The first steps assume that the optimum is this far off, as a share of the start's size.
_FIRST_REACH = 0.03


def printed_steps(
    program: InMemoryProgram, start: Start, constant_step: float | None, batch_size: int, dtype: str
) -> Steps:
    """Yield the iterates, or their averages if the step is not constant."""
    first = best_identity(program) if start.spectrum is None else start.spectrum.to_dense()
    matrix = average = cast(first, dtype)
    rule = _DistanceOverGradients(program, matrix) if constant_step is None else None
    working = program.astype(dtype)
    sources = _minibatches(working, start, batch_size)
    n_drawn = sum(source.batch_size for source in sources)
    cadence = Cadence(program, iteration_cost(program.order, n_drawn, n_drawn))
    for n_iter in itertools.count(1):
        gradient = sources[0].subgradient(matrix)
        for source in sources[1:]:
            gradient += source.subgradient(matrix)
        step_size = rule.step_size(matrix, gradient) if rule else constant_step
        assert step_size is not None
        target = add_scaled(matrix, -step_size, gradient)
        matrix = program.prox(target, step_size).to_dense()
        if rule is None:
            # Each read waits for the device, and the rule checks a norm that it reads anyway.
            _require_finite(float(matrix[0, 0]))
        average = towards(average, matrix, newest_share(n_iter)) if rule else matrix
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
        move = matrix - self._origin
        distance, length = map(math.sqrt, read_inners([(move, move), (gradient, gradient)]))
        _require_finite(distance)
        self._reach = max(self._reach, distance)
        self._gradients = math.hypot(self._gradients, length)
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
