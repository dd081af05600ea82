"""Products with a sparse matrix whose pattern is fixed and whose values change."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from convexdml._base import cuda
from convexdml._base.backend import Array, Backend, Data, Indices, blocks, is_sparse, to_host
from convexdml._base.threads import run_blocks

_PRODUCT_BLOCK = 2**18
COLUMNS_A_THREAD = 4
"""How many columns of a product one CUDA thread holds. The source has the same number."""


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
            self._on_device = DeviceBins.sort(backend, backend.upload(bins), n_bins)

    def __call__(self, values: Array) -> Array:
        if self._backend.is_host:
            return np.bincount(self._bins, values, self._n_bins).astype(values.dtype, copy=False)
        return self._on_device.sums(values)


class DeviceBins(NamedTuple):
    """Positions listed bin after bin, on a device: ``members[starts[b]:starts[b + 1]]``."""

    backend: Backend
    members: Array
    starts: Array

    @classmethod
    def sort(cls, backend: Backend, bins: Array, n_bins: int) -> "DeviceBins":
        """List the positions of `bins` by their value. Nothing passes through the host."""
        xp = backend.xp
        # A stable order fixes the order of each sum, and so its rounding.
        members = xp.argsort(bins, stable=True)
        every_bin = xp.arange(n_bins + 1, dtype=bins.dtype, device=backend.device)
        return cls(backend, members, xp.searchsorted(xp.take(bins, members), every_bin))

    def sums(self, values: Array) -> Array:
        """Return the sum of each bin's values."""
        backend, members, starts = self
        if not (backend.is_cuda and backend.has_kernels):
            return self.add_up(backend.xp.take(values, members))
        n_bins = starts.shape[0] - 1
        sums = backend.xp.empty(n_bins, dtype=values.dtype, device=backend.device)
        lanes = cuda.lanes_for(members.shape[0] / max(n_bins, 1))
        arguments = (cuda.packed(values), starts, members, n_bins, sums)
        cuda.launch("bin_sums", arguments, n_bins, lanes)
        return sums

    def multiply(self, kernel: str, columns: Array, values: Array, operand: Array) -> Array:
        """Launch a CUDA kernel on the matrix that has a row for each bin.

        Its k-th entry is ``values[members[k]]``, in the column ``columns[k]``.
        """
        backend, members, starts = self
        xp, n_rows, width = backend.xp, starts.shape[0] - 1, operand.shape[1]
        # A kernel sees only addresses, so it could not tell that the precisions differ.
        dtype = xp.result_type(values, operand)
        values, operand = (xp.astype(part, dtype, copy=False) for part in (values, operand))
        product = xp.empty((n_rows, width), dtype=dtype, device=backend.device)
        pattern = (n_rows, starts, columns, members)
        arguments = (*cuda.row_major(operand), width, *pattern, cuda.packed(values), product)
        lanes = cuda.lanes_for(width / COLUMNS_A_THREAD)
        n_bands = -(-width // (lanes * COLUMNS_A_THREAD))
        cuda.launch(kernel, arguments, n_bands * n_rows, lanes)
        return product

    def add_up(self, listed: Array) -> Array:
        """Return each bin's sum along the first axis, of values in the order of `members`."""
        xp = self.backend.xp
        # The array API has no sparse type and no scatter: a bin is a difference of running sums.
        running = xp.cumulative_sum(listed, axis=0, dtype=xp.float64, include_initial=True)
        return xp.astype(xp.diff(xp.take(running, self.starts, axis=0), axis=0), listed.dtype)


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
    """One kernel on CUDA, and array code on any other device."""

    def __init__(
        self,
        backend: Backend,
        rows: Indices,
        columns: Indices,
        sources: Indices,
        shape: tuple[int, int],
    ) -> None:
        self._backend, self._xp = backend, backend.xp
        self._rows = DeviceBins.sort(backend, backend.upload(rows), shape[0])
        self._columns, self._sources = (
            self._xp.take(backend.upload(part), self._rows.members) for part in (columns, sources)
        )

    def multiply(self, values: Array, operand: Array) -> Array:
        if self._backend.is_cuda and self._backend.has_kernels:
            entries = self._rows._replace(members=self._sources)
            return entries.multiply("adjacency_product", self._columns, values, operand)
        entries = self._xp.take(values, self._sources)
        return self._rows.add_up(entries[:, None] * self._xp.take(operand, self._columns, axis=0))


class DeviceSparse:
    """A sparse matrix on a device, which can only multiply a dense one."""

    def __init__(self, matrix: Any, backend: Backend) -> None:
        entries = scipy.sparse.coo_array(matrix)
        rows, columns = (part.astype(np.int64) for part in entries.coords)
        self._values, self.shape = backend.upload(entries.data), entries.shape
        self._pattern = _DevicePattern(backend, rows, columns, np.arange(len(rows)), self.shape)

    def __matmul__(self, operand: Array) -> Array:
        # A kernel checks no bounds.
        assert operand.shape[0] == self.shape[1]
        return self._pattern.multiply(self._values, operand)


def multiplier_on(backend: Backend, matrix: Data) -> Any:
    """Return the matrix in the form that multiplies fastest there. A sparse one stays sparse."""
    if not is_sparse(matrix):
        return backend.upload(matrix)
    return to_host(matrix).tocsr() if backend.is_host else DeviceSparse(to_host(matrix), backend)


def sort_by_row(rows: Indices, n_rows: int) -> tuple[Indices, Indices]:
    """Return the stable order of the entries by row, and where each row starts in it."""
    # Converting between sparse formats is a counting sort, several times faster than argsort.
    parts = (np.ones(len(rows), dtype=np.int8), rows, np.arange(len(rows) + 1))
    by_row = scipy.sparse.csc_array(parts, shape=(n_rows, len(rows))).tocsr()
    return by_row.indices, by_row.indptr


def _index_type(*sizes: int) -> type:
    return np.int32 if max(sizes) < 2**31 else np.int64
