"""What a user's own method sees of a problem, and how its points reach the driver."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from convexdml._base.backend import Array, cast, to_dense
from convexdml._base.linalg import Spectrum, nearest_psd, symmetrize
from convexdml._program.collapse import subgradients
from convexdml._program.program import Program
from convexdml.regularizers import Regularizer
from convexdml.solvers._driver.steps import Candidate, DivergenceError, Start, Step, Steps
from convexdml.solvers._identity_start import natural_eigenvalue

# The gap is checked whenever the run has aged by this share.
_AGE_PER_CHECK = 1 / 8


class Oracle:
    """The objective ``loss(M) + R(M)`` as functions of a (d, d) matrix, for `Solver.iterate`.

    The matrices are on the solve's device. Under a prior, they are relative to it. A matrix that
    is not positive semidefinite is read as the nearest that is.

    Attributes
    ----------
    start : array of shape (d, d)
        The warm start, or a multiple of the identity that suits the data's unit.
    regularizer : Regularizer
        R, with its `value` and `subgradient`.
    rng : numpy.random.Generator
        Seeded by the solve's `random_state`.
    """

    def __init__(self, program: Program, start: Start) -> None:
        self._program, self.rng = program, start.rng
        self.regularizer: Regularizer = program.regularizer
        cold = natural_eigenvalue(program) * program.identity
        self.start = self.project(cold if start.spectrum is None else start.spectrum.to_dense())

    def value(self, M: Array) -> float:
        """Return the whole objective."""
        return self._program.value(self._spectrum(M))

    def gradient(self, M: Array) -> Array:
        """Return a subgradient of the sum of the terms, without the regulariser."""
        program, spectrum = self._program, self._spectrum(M)
        slopes = program.each(subgradients, program.arguments(spectrum.factor()))
        gradient = program.linear + program.adjoint(slopes)
        return gradient + program.smooth.tangent(spectrum).gradient if program.smooth else gradient

    def prox(self, M: Array, step: float) -> Array:
        """Return the feasible P that minimises ``step * R(P) + ||P - M||^2 / 2``."""
        if step and not self.regularizer.is_spectral:
            raise ValueError(
                f"{self.regularizer} has no closed proximal step among semidefinite matrices. "
                "Use oracle.regularizer.subgradient and oracle.project."
            )
        return self._program.prox(self._checked(M), step).to_dense()

    def project(self, M: Array) -> Array:
        """Return the nearest feasible matrix."""
        return self.prox(M, 0.0)

    def _spectrum(self, M: Any) -> Spectrum:
        return nearest_psd(self._checked(M))

    def _checked(self, M: Any) -> Array:
        backend, shape = self._program.backend, (self._program.order,) * 2
        if getattr(M, "shape", None) != shape:
            found = f"of shape {M.shape}" if hasattr(M, "shape") else type(M).__name__
            raise ValueError(f"A solver's points must be arrays of shape {shape}, not {found}.")
        matrix = cast(to_dense(backend.upload(M)), "float64")
        if not np.isfinite(float(backend.xp.sum(matrix))):
            raise DivergenceError("M is no longer finite")
        return symmetrize(matrix)


def steps_of(points: Iterator[Array], oracle: Oracle) -> Steps:
    """Yield a step for each point, and ask for a check of the last if the points run out."""

    def candidate(matrix: Array) -> Candidate:
        return Candidate(oracle._spectrum(matrix), oracle._program.zero_slopes())

    step, next_check = None, 1.0
    for n_iter, point in enumerate(points, start=1):
        # The copy lets the method go on to change its array in place.
        step = Step(n_iter, partial(candidate, oracle._checked(point)), due=n_iter >= next_check)
        next_check = n_iter * (1 + _AGE_PER_CHECK) if step.due else next_check
        yield step
    if step is not None and not step.due:
        yield step._replace(due=True)
