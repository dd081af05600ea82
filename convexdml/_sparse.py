"""Products with a sparse matrix whose pattern is fixed and whose values change."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse

from convexdml import _cuda
from convexdml._backend import Array, Backend, Indices, blocks
from convexdml._threads import run_blocks

_PRODUCT_BLOCK = 2**18


class SparsePattern(ABC):
    """The matrix with ``values[sources[k]]`` at ``(rows[k], columns[k])``; repeats add up."""

    @staticmethod
    def on(
        backend: Backend, rows: Indices, columns: Indices, sources: Indices, shape: tuple[int, int]
    ) -> "SparsePattern":
        kind = _HostPattern if backend.is_host else _DevicePattern
        return kind(backend, rows, columns, sources, shape)

    @abstractmethod
    def multiply(self, values: Array, operand: Array) -> Array:
        """Return the matrix times a two-dimensional `operand`."""


class BinSums:
    """Sums ``values[k]`` into bin ``bins[k]``. The array API has no such function."""

    def __init__(self, backend: Backend, bins: Indices, n_bins: int) -> None:
        self._backend, self._bins, self._n_bins = backend, bins, n_bins
        if not backend.is_host:
            members, starts = sort_by_row(bins, n_bins)
            self._matrix = _DeviceRows(backend, members, starts, len(bins))

    def __call__(self, values: Array) -> Array:
        if self._backend.is_host:
            return np.bincount(self._bins, values, self._n_bins).astype(values.dtype, copy=False)
        return self._matrix.multiply(self._backend.xp.ones_like(values), values[:, None])[:, 0]


class _HostPattern(SparsePattern):
    def __init__(
        self, _: Backend, rows: Indices, columns: Indices, sources: Indices, shape: tuple[int, int]
    ) -> None:
        order, starts = sort_by_row(rows, shape[0])
        index_type = _index_type(len(rows), *shape)
        self._shape = shape
        self._sources = sources[order]
        self._columns: Array = columns[order].astype(index_type)
        self._starts: Array = starts.astype(index_type)

    def multiply(self, values: Array, operand: Array) -> Array:
        operand = np.ascontiguousarray(operand)
        n_rows, width = self._shape[0], operand.shape[1]
        product = np.empty((n_rows, width), dtype=np.result_type(values, operand))

        def fill(rows: slice) -> None:
            starts = self._starts[rows.start : rows.stop + 1]
            entries = slice(starts[0], starts[-1])
            parts = (
                values[self._sources[entries]],
                self._columns[entries].copy(),
                starts - starts[0],
            )
            matrix = scipy.sparse.csr_array(parts, shape=(len(starts) - 1, self._shape[1]))
            # Most hinges are inactive, and a stored zero costs as much as any other entry.
            matrix.eliminate_zeros()
            product[rows] = matrix @ operand

        run_blocks(
            fill, blocks(n_rows, _PRODUCT_BLOCK // max(width, 64)), len(self._sources) * width
        )
        return product


class _DevicePattern(SparsePattern):
    """Adds up the repeats first, since a GPU's sparse products need distinct, sorted entries."""

    def __init__(
        self,
        backend: Backend,
        rows: Indices,
        columns: Indices,
        sources: Indices,
        shape: tuple[int, int],
    ) -> None:
        cells, places = np.unique(rows * shape[1] + columns, return_inverse=True)
        starts = np.searchsorted(cells, shape[1] * np.arange(shape[0] + 1))
        self._xp = backend.xp
        self._matrix = _DeviceRows(backend, cells % shape[1], starts, shape[1])
        self._merge = BinSums(backend, places, len(cells)) if len(cells) < len(rows) else None
        if self._merge is None:
            in_order = np.empty_like(sources)
            in_order[places] = sources
            sources = in_order
        self._sources = backend.upload(sources)

    def multiply(self, values: Array, operand: Array) -> Array:
        entries = self._xp.take(values, self._sources)
        entries = entries if self._merge is None else self._merge(entries)
        return self._matrix.multiply(entries, operand)


class _DeviceRows:
    """The index arrays of a canonical CSR matrix, on a device."""

    def __init__(self, backend: Backend, columns: Indices, starts: Indices, n_columns: int) -> None:
        self._backend = backend
        self._shape = (len(starts) - 1, n_columns)
        index_type = _index_type(len(columns), *self._shape)
        self._columns = backend.upload(columns.astype(index_type))
        self._starts = backend.upload(starts.astype(index_type))
        self._native: Any = None

    def multiply(self, entries: Array, operand: Array) -> Array:
        xp = self._backend.xp
        if 0 in (entries.shape[0], operand.shape[1]):
            # cuSPARSE need not take an empty operand.
            shape = (self._shape[0], operand.shape[1])
            return xp.zeros(shape, dtype=operand.dtype, device=self._backend.device)
        if self._backend.is_cuda:
            if self._native is None:
                self._native = _cuda.csr_matrix(entries, self._columns, self._starts, self._shape)
            self._native.data = entries
            return self._native @ operand
        # The array API has no sparse type and no scatter: a row is a difference of running sums.
        products = entries[:, None] * xp.take(operand, self._columns, axis=0)
        running = xp.cumulative_sum(products, axis=0, dtype=xp.float64, include_initial=True)
        at_starts = xp.take(running, self._starts, axis=0)
        return xp.astype(at_starts[1:, :] - at_starts[:-1, :], operand.dtype)


def sort_by_row(rows: Indices, n_rows: int) -> tuple[Indices, Indices]:
    """Return the stable order of the entries by row, and where each row starts in it."""
    # Converting between sparse formats is a counting sort, several times faster than argsort.
    parts = (np.ones(len(rows), dtype=np.int8), rows, np.arange(len(rows) + 1))
    by_row = scipy.sparse.csc_array(parts, shape=(n_rows, len(rows))).tocsr()
    return by_row.indices, by_row.indptr


def _index_type(*sizes: int) -> type:
    return np.int32 if max(sizes) < 2**31 else np.int64
