"""A cold start in the data's own unit."""

import numpy as np

from convexdml._base.backend import Array
from convexdml._base.linalg import Spectrum, inner
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.program import Program


def natural_eigenvalue(program: Program) -> float:
    """Return the p at which ``M = p I`` makes a typical comparison as large as its margin."""
    trace = float(inner(program.scatter, program.identity))
    if trace > 0:
        return program.argument_unit * program.total_weight / trace
    ratios = [b.sizes[b.norms > 0] / b.norms[b.norms > 0] for b in program.feasible.bounds]
    positive = [ratio for part in ratios for ratio in part if ratio > 0]
    return float(np.median(positive)) if positive else program.rest_value or 1.0


def best_identity(program: InMemoryProgram) -> Array:
    """Return about the best multiple of the identity."""
    backend = program.backend
    identity = Spectrum(backend.zeros(program.order) + 1.0, backend.eye(program.order))
    return best_multiple(program, identity).values * identity.vectors


def best_multiple(program: InMemoryProgram, shape: Spectrum) -> Spectrum:
    """Return about the best multiple of a definite matrix, from a coarse grid of positive ones."""
    matrix, at_shape = shape.to_dense(), program.arguments(shape.factor())
    pull, push = (float(inner(part, matrix)) for part in (program.linear, program.scatter))

    def objective(p: float) -> float:
        losses = sum(
            term.total_loss(term.offset + p * (arguments - term.offset))
            for term, arguments in zip(program.terms, at_shape, strict=True)
        )
        penalty = program.regularizer.at_spectrum(Spectrum(p * shape.values, shape.vectors))
        return losses + p * pull + penalty

    largest = float(program.backend.xp.max(shape.values))
    natural = program.argument_unit * program.total_weight / push if push > 0 else 1 / largest
    grid = [natural * 2.0**exponent for exponent in range(-4, 5)]
    if rest := program.regularizer.rest_value / largest:
        # The regulariser has a unit of its own, and the optimum may be anywhere between the two.
        grid += [natural * (rest / natural) ** (eighths / 8) for eighths in range(1, 9)]
    return Spectrum(min(grid, key=objective) * shape.values, shape.vectors)
