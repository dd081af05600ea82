"""A cold start in the data's own unit."""

from convexdml._base.backend import Array
from convexdml._base.linalg import Spectrum
from convexdml._program.in_memory import InMemoryProgram


def natural_eigenvalue(program: InMemoryProgram) -> float:
    """Return the p at which ``M = p I`` makes a typical comparison as large as the margin."""
    trace = float(program.backend.xp.linalg.trace(program.scatter))
    return program.argument_unit * program.total_weight / trace if trace > 0 else 1.0


def best_identity(program: InMemoryProgram) -> Array:
    """Return about the best multiple of the identity, from a coarse grid of positive ones."""
    backend = program.backend
    identity, ones = backend.eye(program.order), backend.zeros(program.order) + 1.0
    linear_trace = float(backend.xp.linalg.trace(program.linear))
    at_identity = program.arguments(identity)

    def objective(p: float) -> float:
        losses = sum(
            term.total_loss(term.offset + p * (arguments - term.offset))
            for term, arguments in zip(program.terms, at_identity, strict=True)
        )
        penalty = program.regularizer.at_spectrum(Spectrum(p * ones, identity))
        return losses + p * linear_trace + penalty

    natural, rest = natural_eigenvalue(program), program.regularizer.rest_value
    grid = [natural * 2.0**exponent for exponent in range(-4, 5)]
    if rest:
        # The regulariser has a unit of its own, and the optimum may be anywhere between the two.
        grid += [natural * (rest / natural) ** (eighths / 8) for eighths in range(1, 9)]
    return min(grid, key=objective) * identity
