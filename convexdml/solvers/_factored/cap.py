"""An upper bound on the eigenvalues, met exactly by a change of variable.

A factor keeps M semidefinite because a square flattens out at zero. A sine does the same at a cap:
each singular value s of the variable stands for ``sqrt(cap) sin(s / sqrt(cap))`` in the factor.
Turning a column at the cap then stays on it, where a penalty would make a steep and curved valley.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convexdml._base.backend import Array, Backend, cast, to_host
from convexdml._base.linalg import Spectrum, positive_part, rough_eigh
from convexdml.solvers._factored.lagrangian import Lagrangian, Point
from convexdml.solvers._factored.lbfgs import ChangeOfVariable, descend

# Nearer than this share of the cap, two eigenvalues have their derivative for a difference.
_NEAR = 1e-4
_SHARE_OF_GAP = 0.01


def descend_under_cap(
    lagrangian: Lagrangian, start: Point, preconditioner: ChangeOfVariable, relative_gap: float
) -> Iterator[tuple[Point, Array]]:
    """Do as `descend`, with no eigenvalue above the program's upper bound."""
    program, function = lagrangian.program, _Capped(lagrangian)
    values, vectors = function.gram_spectrum(start.factor)
    sines = np.sqrt(np.maximum(values / function.cap, 1e-30))
    # At the cap itself the gradient is zero, whether or not an eigenvalue belongs there.
    angles = np.arcsin(np.minimum(sines, math.sqrt(1 - _SHARE_OF_GAP * relative_gap)))
    stretches = cast(program.backend.upload(angles / sines), program.dtype)
    variable = program.layout.times(
        start.factor, program.layout.compose(Spectrum(stretches, vectors))
    )
    for point, gradient in descend(function, function(variable), preconditioner):
        assert point.mapped is not None
        yield point.mapped, gradient


@dataclass(frozen=True)
class _Capped:
    """The Lagrangian as a function of the variable."""

    lagrangian: Lagrangian

    @property
    def cap(self) -> float:
        return self.lagrangian.program.feasible.spectral.upper

    def gram_spectrum(self, variable: Array) -> Spectrum:
        layout = self.lagrangian.program.layout
        values, vectors = (rough_eigh if layout.is_whole else layout.eigh)(
            layout.cross(variable, variable)
        )
        return Spectrum(positive_part(cast(to_host(values), "float64")), vectors)

    def __call__(self, variable: Array) -> Point:
        program, backend = self.lagrangian.program, Backend.of(variable)
        layout, xp = program.layout, backend.xp
        squares, vectors = self.gram_spectrum(variable)
        angles = np.sqrt(squares / self.cap)
        # The share of each singular value that is kept, and its derivative in the square of that.
        shares = np.sinc(angles / np.pi)
        slopes = np.where(
            angles > 1e-3,
            (np.cos(angles) - shares) / np.maximum(2 * squares, 1e-300),
            -1 / (6 * self.cap),
        )
        own = [backend.upload(each) for each in (squares, shares, slopes)]
        scales, turned = (
            layout.by_column(cast(own[1], program.dtype)),
            layout.times(variable, vectors),
        )
        point = self.lagrangian.at_orthogonal(
            turned * scales, cast(own[0] * own[1] ** 2, program.dtype)
        )

        # The derivative of a function of eigenvalues has their divided differences.
        gaps, rises = (each[:, None] - layout.by_column(each) for each in own[:2])
        is_apart = abs(gaps) > _NEAR * self.cap
        between = (own[2][:, None] + layout.by_column(own[2])) / 2
        differences = xp.where(
            is_apart, rises / xp.where(is_apart, gaps, xp.ones_like(gaps)), between
        )
        overlap = layout.cross(turned, point.gradient)
        inner_part = cast(differences, program.dtype) * (overlap + layout.transposed(overlap))
        gradient = point.gradient * scales + layout.times(turned, inner_part)
        gradient = layout.times(gradient, layout.transposed(vectors))
        return point._replace(factor=variable, gradient=gradient, mapped=point)
