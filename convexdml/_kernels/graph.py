"""The pair operations in array code. It runs on any device, and every fast kernel must equal it."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from convexdml._base.backend import Array, Backend, Data, Indices, blocks
from convexdml._base.linalg import row_products
from convexdml._base.sparse import BinSums, SparsePattern
from convexdml._base.threads import run_blocks
from convexdml._kernels.sandwich import sandwich


class PairGraph:
    """The graph whose nodes are n rows and whose edges are m pairs (i, j) of them.

    A pair may be repeated, and may join a row to itself. Each method takes an embedding E of
    shape (n, r), or one weight w for each pair, in one precision, and answers in that precision.
    """

    def __init__(self, backend: Backend, pairs: Indices, n_rows: int) -> None:
        self.backend, self.pairs, self.n_rows = backend, pairs, n_rows

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The first and the second row of each pair, on the device."""
        first, second = map(self.backend.upload, np.ascontiguousarray(self.pairs.T))
        return first, second

    def distances(self, embedding: Array) -> Array:
        """Return ``||E_i - E_j||^2`` for each pair."""
        return self._compare(_squared_differences, embedding)

    def products(self, embedding: Array) -> Array:
        """Return ``E_i' E_j`` for each pair."""
        return self._compare(row_products, embedding)

    def laplacian(self, weights: Array, embedding: Array) -> Array:
        """Return L E, to which a pair adds ``w (E_i - E_j)`` in row i and takes it from row j."""
        # A row paired with itself would add nothing but rounding.
        weights = weights * self.backend.xp.astype(self.ends[0] != self.ends[1], weights.dtype)
        return self._multiply(-weights, self.degrees(weights), embedding)

    def laplacian_form(self, weights: Array, X: Data) -> Array:
        """Return X' L X, for rows that may be sparse."""
        return sandwich(X, partial(self.laplacian, weights))

    def adjacency(self, weights: Array, embedding: Array) -> Array:
        """Return A E, to which a pair adds ``w E_j`` in row i and ``w E_i`` in row j."""
        zeros = self.backend.xp.zeros(self.n_rows, dtype=weights.dtype, device=self.backend.device)
        return self._multiply(weights, zeros, embedding)

    def degrees(self, weights: Array) -> Array:
        """Return the row sums of A."""
        first_sums, second_sums = self._end_sums
        return first_sums(weights) + second_sums(weights)

    def _compare(self, compare: Callable[[Array, Array], Array], embedding: Array) -> Array:
        backend, xp, (first, second) = self.backend, self.backend.xp, self.ends
        n_pairs, width = len(self.pairs), max(embedding.shape[1], 1)
        if embedding.shape[1]:
            # Gathering is quick only where each row is contiguous, which flattening ensures.
            embedding = xp.reshape(xp.reshape(embedding, (-1,)), embedding.shape)
        values = xp.empty(n_pairs, dtype=embedding.dtype, device=backend.device)

        def fill(block: slice) -> None:
            rows = (xp.take(embedding, end[block], axis=0) for end in (first, second))
            values[block] = compare(*rows)

        shared_work = n_pairs * width if backend.is_host else 0
        run_blocks(fill, blocks(n_pairs, backend.cache_block // width), shared_work)
        return values

    def _multiply(self, on_edges: Array, on_diagonal: Array, embedding: Array) -> Array:
        """Return the symmetric matrix with these entries, times the embedding."""
        return self._pattern.multiply(self.backend.xp.concat([on_edges, on_diagonal]), embedding)

    @cached_property
    def _pattern(self) -> SparsePattern:
        edges, diagonal = np.arange(len(self.pairs)), np.arange(self.n_rows)
        first, second = self.pairs.T
        return SparsePattern.on(
            self.backend,
            rows=np.concatenate([first, second, diagonal]),
            columns=np.concatenate([second, first, diagonal]),
            sources=np.concatenate([edges, edges, len(edges) + diagonal]),
            shape=(self.n_rows, self.n_rows),
        )

    @cached_property
    def _end_sums(self) -> list[BinSums]:
        return [
            BinSums(self.backend, end, self.n_rows) for end in np.ascontiguousarray(self.pairs.T)
        ]


def _squared_differences(first: Array, second: Array) -> Array:
    first -= second
    return row_products(first, first)
