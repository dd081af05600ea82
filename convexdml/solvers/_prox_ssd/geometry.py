"""The proximal step, with distances measured as the regulariser measures them."""

from typing import NamedTuple

import numpy as np

from convexdml._base.backend import Array, to_host
from convexdml._base.entrywise import add_scaled
from convexdml._base.linalg import Spectrum, rough_eigh
from convexdml._program.spectral_set import SpectralSet
from convexdml.regularizers import SpectralRegularizer

# In one step, the largest eigenvalue grows by this factor at most. That keeps a logarithm from
# overflowing, and an inverse inside its domain.
_GROWTH = 4.0
_LEAST_CEILING = 1e-5


class MirrorPoint(NamedTuple):
    """M, its eigenvalues on the host, and its mirror image, in which gradient steps are taken."""

    matrix: Array
    values: Array
    mirror: Array


class Geometry:
    """The Bregman divergence of the regulariser, or else the Euclidean one.

    The mirror image is f'(M): about log M for `CVND`, and minus the inverse for `CLDD` and
    `LogDet`. A quadratic regulariser's own geometry is Euclidean, and there it is M.
    """

    def __init__(self, regularizer: SpectralRegularizer, spectral: SpectralSet) -> None:
        self._regularizer, self._spectral = regularizer, spectral
        self._is_curved = regularizer.is_steep_at_zero

    def mirror(self, values: Array) -> Array:
        """Return the eigenvalues of the mirror image."""
        return self._regularizer.slope(values) if self._is_curved else values

    def point(self, spectrum: Spectrum) -> MirrorPoint:
        matrix, values, vectors = spectrum.to_dense(), to_host(spectrum.values), spectrum.vectors
        if not self._is_curved:
            return MirrorPoint(matrix, values, matrix)
        return MirrorPoint(matrix, values, Spectrum(self.mirror(values), vectors).to_dense())

    def step(self, point: MirrorPoint, gradient: Array, step_size: float) -> MirrorPoint:
        """Return the P >= 0 of least ``<gradient, P> + R(P) + divergence(P, M) / step_size``."""
        regularizer = self._regularizer
        values, vectors = rough_eigh(add_scaled(point.mirror, -step_size, gradient))
        t = step_size * regularizer.weight
        ceiling = self.mirror(_GROWTH * np.max(point.values, keepdims=True) + _LEAST_CEILING)

        def moved(shift: float) -> Array:
            shifted = values - step_size * shift
            if self._is_curved:
                return regularizer.inverse_slope(np.minimum(shifted / (1 + t), ceiling))
            return regularizer.shrink(shifted, t) if t > 0 else shifted

        scale = float(np.abs(values).max()) / step_size
        return self.point(Spectrum(self._spectral.shifted(regularizer, moved, scale)[1], vectors))
