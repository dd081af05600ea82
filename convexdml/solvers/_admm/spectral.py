"""Equations (A.2)-(A.4) of Liu et al. (2015), for any losses and any spectral regulariser."""

from collections.abc import Iterator
from functools import cached_property

from convexdml._base.backend import cast
from convexdml._base.entrywise import add_scaled
from convexdml._program.in_memory import InMemoryProgram
from convexdml.solvers._admm.coupling import Coupling, Iterate, positive_factor
from convexdml.solvers._driver.steps import Start


class SpectralForm:
    """The paper's iteration, with `rho` and `tau` fixed from the first step on."""

    def __init__(self, program: InMemoryProgram) -> None:
        self.program = program

    @cached_property
    def squared_norm(self) -> float:
        return Coupling(self.program).squared_norm()

    def iterates(
        self, coupling: Coupling, start: Start, rho: float, tau: float, *, adapt: bool
    ) -> Iterator[tuple[Iterate, float]]:
        """Yield the start and then each iterate, with the penalty, which never adapts."""
        program = coupling.program
        if start.spectrum is None:
            factor = program.backend.zeros(program.order, 1, dtype=program.dtype)
        else:
            factor = cast(start.spectrum.factor(), program.dtype)
        arguments = program.arguments(factor)
        copies, step = arguments, tau / rho
        slopes = subgradients = coupling.first_slopes(start)
        while True:
            yield Iterate(factor, arguments, copies, slopes, subgradients), rho
            copies, subgradients = coupling.step(arguments, slopes, rho)
            # For LRSML, the adjoint of the subgradients is rho X (C + S) X' in (A.3).
            gradient = program.linear + program.adjoint(subgradients)
            target = add_scaled(factor @ factor.T, -step, gradient)
            factor = positive_factor(program.prox(target, step))
            arguments = program.arguments(factor)
            parts = zip(slopes, coupling.mean_weights, arguments, copies, strict=True)
            slopes = [add_scaled(a, rho / weight, t - z) for a, weight, t, z in parts]
