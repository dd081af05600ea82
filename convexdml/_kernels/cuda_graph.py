"""The pair operations as fused CUDA kernels, whose source is `listed_pairs.cu`."""

from functools import cached_property

import numpy as np

from convexdml._base import cuda
from convexdml._base.backend import Array, Backend, Indices
from convexdml._base.sparse import COLUMNS_A_THREAD, DeviceBins
from convexdml._kernels.graph import PairGraph


class CudaPairGraph(PairGraph):
    """Takes one launch for each operation, with no temporary and no synchronisation."""

    def __init__(self, backend: Backend, pairs: Indices, n_rows: int) -> None:
        super().__init__(backend, pairs.astype(np.int64, copy=False), n_rows)

    def distances(self, embedding: Array) -> Array:
        return self._for_each_pair("pair_distances", embedding)

    def products(self, embedding: Array) -> Array:
        return self._for_each_pair("pair_products", embedding)

    def laplacian(self, weights: Array, embedding: Array) -> Array:
        return self._for_each_row("laplacian_product", weights, embedding)

    def adjacency(self, weights: Array, embedding: Array) -> Array:
        return self._for_each_row("adjacency_product", weights, embedding)

    def degrees(self, weights: Array) -> Array:
        self._check_weights(weights)
        return self._incidence[0].sums(weights)

    def _for_each_pair(self, kernel: str, embedding: Array) -> Array:
        n_pairs, width = len(self.pairs), embedding.shape[1]
        values = self.backend.xp.empty(n_pairs, dtype=embedding.dtype, device=self.backend.device)
        rows = cuda.row_major(self._checked(embedding))
        arguments = (*rows, width, *self.ends, n_pairs, values)
        cuda.launch(kernel, arguments, n_pairs, cuda.lanes_for(width / COLUMNS_A_THREAD))
        return values

    def _for_each_row(self, kernel: str, weights: Array, embedding: Array) -> Array:
        self._check_weights(weights)
        edges, neighbors = self._incidence
        return edges.multiply(kernel, neighbors, weights, self._checked(embedding))

    def _checked(self, embedding: Array) -> Array:
        # A kernel checks no bounds, and a bad address would end all CUDA work in the process.
        if embedding.shape[0] != self.n_rows:
            raise ValueError(f"The pairs are of {self.n_rows} rows, not of {embedding.shape[0]}.")
        return embedding

    def _check_weights(self, weights: Array) -> None:
        if weights.shape != (len(self.pairs),):
            raise ValueError(f"{len(self.pairs)} pairs cannot have weights of {weights.shape}.")

    @cached_property
    def _incidence(self) -> tuple[DeviceBins, Array]:
        """The pairs that each row is in, and beside each of them the pair's other row."""
        xp, (first, second) = self.backend.xp, self.ends
        ends = DeviceBins.sort(self.backend, xp.concat([first, second]), self.n_rows)
        neighbors = xp.take(xp.concat([second, first]), ends.members)
        return ends._replace(members=ends.members % max(len(self.pairs), 1)), neighbors
