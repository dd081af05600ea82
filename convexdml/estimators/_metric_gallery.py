"""Distances under a metric for rows that may be too wide to map."""

import numpy as np

from convexdml._base.backend import Data, Floats
from convexdml._kernels.gallery import Gallery
from convexdml._metric import Metric, basis_of


class MetricGallery:
    """Splits M into its rest value times the identity, and what its basis adds and takes away."""

    def __init__(self, metric: Metric, rows: Data) -> None:
        self._metric, self._n_rows = metric, rows.shape[0]
        self._galleries = [Gallery(part) for _, part in self._parts(rows)]

    def distances(self, queries: Data) -> Floats:
        """Return the squared distances of the queries to all rows."""
        total = np.zeros((queries.shape[0], self._n_rows))
        for gallery, (weight, part) in zip(self._galleries, self._parts(queries), strict=True):
            block = gallery.distances(part)
            block *= weight
            total += block
        return total

    def _parts(self, rows: Data) -> list[tuple[float, Data]]:
        rest = self._metric.rest_value
        excess = self._metric.eigenvalues - rest
        inside = basis_of(self._metric).project(rows) * np.sqrt(np.abs(excess))
        parts = [(rest, rows), (1.0, inside[:, excess > 0]), (-1.0, inside[:, excess < 0])]
        return [(weight, part) for weight, part in parts if weight and part.shape[1]]
