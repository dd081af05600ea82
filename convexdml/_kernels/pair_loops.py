"""The pair operations as compiled loops. Each does the items from `start` to `stop`.

They check no bounds. Indices are unsigned, which spares Numba its test for a negative one.
"""

import numpy as np

from convexdml._base.backend import Array
from convexdml._kernels.jit import kernel


@kernel
def compare_rows(
    start: int, stop: int, out: Array, rows: Array, order: Array, pairs: Array, subtract: bool
) -> None:
    """Put the squared distance, or else the inner product, of pair k at ``out[order[k]]``."""
    for k in range(start, stop):
        first, second = rows[pairs[k, 0]], rows[pairs[k, 1]]
        total = rows.dtype.type(0)
        if subtract:
            for column in range(len(first)):
                difference = first[column] - second[column]
                total += difference * difference
        else:
            for column in range(len(first)):
                total += first[column] * second[column]
        out[order[k]] = total


@kernel
def sum_neighbors(
    start: int,
    stop: int,
    out: Array,
    rows: Array,
    weights: Array,
    starts: Array,
    neighbors: Array,
    edges: Array,
    subtract: bool,
) -> None:
    """Sum ``w (rows[i] - rows[j])``, or else ``w rows[j]``, over i's neighbours j, in `out`.

    Row i goes to ``out[i - start]``.
    """
    # Many weights are zero, and no processor can predict which. So the others are listed first,
    # with no branch, and then several of their rows can be on their way from memory at once.
    live_rows = np.empty(starts[stop] - starts[start], dtype=neighbors.dtype)
    live_weights = np.empty(len(live_rows), dtype=weights.dtype)
    live_starts = np.zeros(stop - start + 1, dtype=np.int64)
    n_live = 0
    for i in range(start, stop):
        for k in range(starts[i], starts[i + 1]):
            live_rows[n_live], live_weights[n_live] = neighbors[k], weights[edges[k]]
            n_live += live_weights[n_live] != 0
        live_starts[i - start + 1] = n_live

    for i in range(start, stop):
        total, own = out[i - start], rows[i]
        for column in range(len(own)):
            total[column] = 0
        for k in range(live_starts[i - start], live_starts[i - start + 1]):
            weight, other = live_weights[k], rows[live_rows[k]]
            if subtract:
                for column in range(len(own)):
                    total[column] += weight * (own[column] - other[column])
            else:
                for column in range(len(own)):
                    total[column] += weight * other[column]


@kernel
def subtract_rows(out: Array, rows: Array, first: Array, second: Array, scales: Array) -> None:
    """Fill all of `out` with ``(rows[first] - rows[second]) * scales``, rounding at the end."""
    for k in range(len(out)):
        left, right, difference = rows[first[k]], rows[second[k]], out[k]
        for column in range(len(left)):
            difference[column] = (np.float64(left[column]) - right[column]) * scales[column]
