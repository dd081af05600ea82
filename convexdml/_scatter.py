"""Adding values into bins whose membership is fixed."""

import numpy as np

from convexdml._backend import Array, Backend, Indices
from convexdml._sparse import SparsePattern


class BinSums:
    """Sums ``values[k]`` into bin ``bins[k]``. The array API has no such function."""

    def __init__(self, backend: Backend, bins: Indices, n_bins: int) -> None:
        self._backend, self._bins, self._n_bins = backend, bins, n_bins
        if not backend.is_host:
            members = np.arange(len(bins))
            self._pattern = SparsePattern(backend, bins, 0 * members, members, (n_bins, 1))

    def __call__(self, values: Array) -> Array:
        backend = self._backend
        if backend.is_host:
            return np.bincount(self._bins, values, self._n_bins).astype(values.dtype, copy=False)
        one = backend.xp.ones((1, 1), dtype=values.dtype, device=backend.device)
        return self._pattern.multiply(values, one)[0][:, 0]
