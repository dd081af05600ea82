"""A problem's constraints in a program's coordinates: their multipliers, and the way into them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convexdml._base.backend import Array, Backend, Floats, Indices, to_host
from convexdml._base.layout import Layout
from convexdml._base.linalg import (
    EPSILON,
    Spectrum,
    complete_basis,
    eigh,
    eigvalsh,
    factor_spectrum,
    positive_part,
    symmetrize,
)
from convexdml._program.linear_bounds import LinearBounds, Violation, violation_of
from convexdml._program.spectral_set import Conjugate, SpectralSet
from convexdml.constraints import Constraint, Structure
from convexdml.regularizers import Trace

Multipliers: TypeAlias = Sequence[Floats]
"""For each of a feasible set's `bounds`, one number for each of its functions."""


class Plane(NamedTuple):
    """The function ``offset + <gradient, M>``, which is not positive at any feasible M."""

    offset: float
    gradient: Array


def group_codes(constraints: Sequence[Constraint], n_features: int) -> Indices | None:
    """Return the number of each feature's block under all constraints, or None for one block."""
    codes = [each.codes(n_features) for each in constraints if isinstance(each, Structure)]
    if not np.any(codes):
        return None
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel().astype(np.int64)


@dataclass(frozen=True, eq=False)
class Image:
    """The eigenvalue bounds and the blocks of ``M = root W root``, under a prior.

    They say nothing of W's own eigenvalues, and so have a whole matrix as their multiplier.
    `mask` is one inside the blocks, and zero outside.
    """

    box: SpectralSet
    mask: Array
    root: Array
    inverse_root: Array

    def nearest(self, spectrum: Spectrum) -> Spectrum:
        """Return the W whose M is the nearest in the set."""
        factor = self.root @ spectrum.factor()
        values, vectors = eigh(self.mask * (factor @ factor.T))
        clipped = np.clip(to_host(values), self.box.lower, self.box.upper)
        return factor_spectrum(self.inverse_root @ Spectrum(clipped, vectors).factor())

    def admissible(self, multiplier: Array) -> Array:
        """Return a multiplier whose product with M has a limit on the set."""
        multiplier = symmetrize(multiplier)
        if self.box.is_bounded:
            return multiplier
        values, vectors = eigh(self.mask * multiplier)
        return multiplier - self.mask * Spectrum(positive_part(values), vectors).to_dense()

    def conjugate(self, multiplier: Array) -> Conjugate:
        """Return the largest product of an admissible multiplier with an M of the set."""
        values = np.asarray(to_host(eigvalsh(self.mask * multiplier)))
        values = values + 4 * EPSILON * np.abs(values).max()
        return self.box.conjugate(Trace(0.0), values if self.box.is_bounded else -abs(values))

    def plane(self, multiplier: Array) -> Plane:
        return Plane(-self.conjugate(multiplier).value, self.root @ multiplier @ self.root)


@dataclass(frozen=True, eq=False)
class FeasibleSet:
    """What M has to meet, beside the zeros that the program's layout gives it.

    `declared` holds the problem's constraints, and `places` the place among them of each of the
    `bounds`. A solver may work on what is left of M without ``shift * I``.
    """

    spectral: SpectralSet = SpectralSet()  # noqa: RUF009 - It is frozen.
    bounds: tuple[LinearBounds, ...] = ()
    image: Image | None = None
    declared: tuple[Constraint, ...] = ()
    places: tuple[int, ...] = ()
    shift: float = 0.0

    def admissible(self, multipliers: Multipliers | None) -> list[Floats]:
        """Return multipliers that prove something, given any, or zeros."""
        if multipliers is None:
            return [np.zeros(len(bounds.lower)) for bounds in self.bounds]
        return [bounds.admissible(own) for bounds, own in self.each(multipliers)]

    def each(self, values: Sequence[Any]) -> list[tuple[LinearBounds, Any]]:
        return list(zip(self.bounds, values, strict=True))

    def plane(self, multipliers: Multipliers) -> Plane:
        """Return the sum of the bounds' functions less their limits, times the multipliers."""
        offset = -sum(bounds.support(own) for bounds, own in self.each(multipliers))
        return Plane(offset, sum(bounds.adjoint(own) for bounds, own in self.each(multipliers)))

    def violations(self, layout: Layout, spectrum: Spectrum) -> list[Violation]:
        """Return how far a matrix is from meeting each of the `bounds`."""
        factor, largest = layout.factor(spectrum), np.max(to_host(spectrum.values), initial=0.0)
        return [
            violation_of(bounds.constraint, bounds.values(factor), bounds.zero_sizes(largest))
            for bounds in self.bounds
        ]

    def nearby(self, layout: Layout, spectrum: Spectrum) -> Spectrum:
        """Return a point with a feasible spectrum, scaled to meet the bounds if that can."""
        if self.image is not None:
            spectrum = self.image.nearest(spectrum)
        if self.spectral.is_free and not self.bounds:
            return spectrum
        values, vectors = to_host(spectrum.values), spectrum.vectors
        backend, n_missing = Backend.of(vectors), vectors.shape[0] - len(values)
        if self.spectral.lower and n_missing:
            values = np.pad(values, (0, n_missing))
            vectors = backend.xp.concat([vectors, complete_basis(vectors)], axis=1)
        values = self.spectral.nearby(values)
        if self.bounds and values.any() and (self.image is None or self.image.box.is_free):
            factor = layout.factor(Spectrum(backend.upload(values), vectors))
            values = values * self._feasible_scale(values, factor)
        return Spectrum(backend.upload(values), vectors)

    def _feasible_scale(self, eigenvalues: Floats, factor: Array) -> float:
        """Return the multiple of M nearest to one that meets all constraints, or else one."""
        spectral = self.spectral
        room = spectral.trace - spectral.lower * spectral.n_outside
        least = spectral.lower and spectral.lower / eigenvalues.min()
        most = min(spectral.upper / eigenvalues.max(), room / eigenvalues.sum())
        for bounds in self.bounds:
            values = bounds.values(factor)
            with np.errstate(all="ignore"):
                ends = np.sort([bounds.lower / values, bounds.upper / values], axis=0)
            least = np.max(ends[0], where=values != 0, initial=least)
            most = np.min(ends[1], where=values != 0, initial=most)
        if not (0 < most and least <= most and least < math.inf):  # noqa: SIM300
            return 1.0
        # Just inside the interval, rounding cannot put a value on the wrong side.
        margin = min(1e-13, (most - least) / (4 * least or 1.0))
        return float(np.clip(1.0, least * (1 + margin), most * (1 - margin)))


UNCONSTRAINED = FeasibleSet()
