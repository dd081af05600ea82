"""Products with a sparse matrix whose pattern is fixed and whose values change."""

import numpy as np
import scipy.sparse

from convexdml._backend import Array, Backend, Indices


class SparsePattern:
    """The matrix with ``values[sources[k]]`` at ``(rows[k], columns[k])``; repeats add up."""

    def __init__(
        self,
        backend: Backend,
        rows: Indices,
        columns: Indices,
        sources: Indices,
        shape: tuple[int, int],
    ) -> None:
        order = np.argsort(rows, kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=shape[0]))])
        index_type = np.int32 if max(len(rows), *shape) < 2**31 else np.int64
        self._backend = backend
        self._shape = shape
        self._sources = backend.upload(sources[order])
        self._columns = backend.upload(columns[order].astype(index_type))
        self._starts = backend.upload(starts.astype(index_type))

    def multiply(self, values: Array, *operands: Array) -> list[Array]:
        """Return the matrix times each of the two-dimensional `operands`."""
        entries = self._backend.xp.take(values, self._sources)
        if not self._backend.is_host:
            return [self._sum_rows(entries, operand) for operand in operands]
        pattern = (self._columns.copy(), self._starts.copy())
        matrix = scipy.sparse.csr_array((entries, *pattern), shape=self._shape)
        # Most hinges are inactive, and a stored zero costs as much as any other entry.
        matrix.eliminate_zeros()
        return [matrix @ operand for operand in operands]

    def _sum_rows(self, entries: Array, operand: Array) -> Array:
        # The array API has no sparse type and no scatter: a row is a difference of running sums.
        xp = self._backend.xp
        products = entries[:, None] * xp.take(operand, self._columns, axis=0)
        running = xp.cumulative_sum(products, axis=0, dtype=xp.float64, include_initial=True)
        at_starts = xp.take(running, self._starts, axis=0)
        return xp.astype(at_starts[1:, :] - at_starts[:-1, :], operand.dtype)
