"""A lower bound on the eigenvalues, met exactly by writing ``M = lower I + F F'``.

The factor then keeps the low rank of what lies above the bound, and needs no multiplier for it.
"""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from convexdml._base.backend import Array, to_host
from convexdml._base.linalg import Spectrum, complete_basis, positive_part
from convexdml._program.in_memory import InMemoryProgram
from convexdml._program.spectral_set import SpectralSet
from convexdml._terms.term import Term
from convexdml.regularizers import SpectralRegularizer
from convexdml.regularizers._sums import add, norms_of
from convexdml.solvers._driver.steps import Candidate, Iteration, Start, Steps


def can_shift(program: InMemoryProgram) -> bool:
    """Return whether there is a lower bound with room above it, and no term is smooth."""
    spectral = program.feasible.spectral
    has_room = spectral.lower < min(
        spectral.upper, spectral.trace / (program.order + spectral.n_outside)
    )
    return spectral.lower > 0 and has_room and program.smooth is None


def shifted_steps(solver_steps: Iteration, program: InMemoryProgram, start: Start) -> Steps:
    """Yield the solver's steps on what lies above the bound, with candidates of the whole M."""
    lower, xp = program.feasible.spectral.lower, program.backend.xp

    def raised(build: Callable[[], Candidate]) -> Candidate:
        values, vectors = (candidate := build()).spectrum
        if n_missing := program.order - values.shape[0]:
            values = xp.concat([values, program.backend.zeros(n_missing)])
            vectors = xp.concat([vectors, complete_basis(vectors)], axis=1)
        return candidate._replace(spectrum=Spectrum(values + lower, vectors))

    if start.spectrum is not None:
        above = Spectrum(positive_part(start.spectrum.values - lower), start.spectrum.vectors)
        start = start._replace(spectrum=above)
    feedback = None
    with closing(solver_steps(_above(program, lower), start)) as steps:
        while True:
            step = steps.send(feedback)
            build = cache(step.candidate)
            feedback = yield step._replace(candidate=partial(raised, build))
            feedback = feedback and feedback._replace(candidate=build())


def _above(program: InMemoryProgram, lower: float) -> InMemoryProgram:
    base, feasible = math.sqrt(lower) * program.identity, program.feasible
    terms = []
    for term, offset in zip(program.terms, program.arguments(base), strict=True):
        old = term.declared
        moved = Term(
            old.comparisons, old.loss, weight=old.weight, scale=old.scale, offset=to_host(offset)
        )
        terms.append(replace(term, declared=moved, offset=offset))
    spectral, regularizer = feasible.spectral, program.spectral_regularizer
    room = spectral.trace - lower * (program.order + spectral.n_outside)
    spectral = SpectralSet(0.0, spectral.upper - lower, room, spectral.n_outside)
    bounds = tuple(each.less(each.values(base)) for each in feasible.bounds)
    if not regularizer.is_conic:
        regularizer = _Shifted(regularizer.weight, regularizer, lower)
    return replace(
        program,
        terms=tuple(terms),
        regularizer=add([regularizer, *norms_of(program.regularizer)]),
        feasible=replace(feasible, spectral=spectral, bounds=bounds, shift=lower),
    )


@dataclass(frozen=True)
class _Shifted(SpectralRegularizer):
    """``R(M + shift I)``."""

    whole: SpectralRegularizer
    shift: float

    @property
    def max_slope(self) -> float:  # type: ignore[override]
        return self.whole.max_slope

    def penalty(self, p: Array) -> Array:
        return self.whole.penalty(p + self.shift)

    def slope(self, p: Array) -> Array:
        return self.whole.slope(p + self.shift)

    def inverse_slope(self, g: Array) -> Array:
        return self.whole.inverse_slope(g) - self.shift

    def shrink(self, v: Array, t: float) -> Array:
        return self.whole.shrink(v + self.shift, t) - self.shift

    def expression(self, matrix: Any) -> Any:
        raise NotImplementedError("CVXPY takes the bound itself.")
