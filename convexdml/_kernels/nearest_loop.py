"""The compiled top-k of the search on the CPU. `nearest.cu` is the same loop for a GPU."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from convexdml._base.backend import Array, Floats, Indices
from convexdml._kernels.jit import inner_kernel, kernel


@inner_kernel
def _precedes(value: float, row: int, other_value: float, other_row: int) -> bool:
    return value < other_value or (value == other_value and row < other_row)


@kernel
def insert_nearest(
    bounds: Array,
    queries: Floats,
    own: Indices,
    query_labels: Indices,
    rows: Floats,
    first_row: int,
    labels: Indices,
    are_sets: bool,
    similar: bool,
    unit: float,
    step: float,
    is_euclidean: bool,
    found: Indices,
    values: Floats,
) -> None:
    """Measure the `rows` that their `bounds` leave in, and merge them into `found` and `values`.

    They stand in the gallery, and in its `labels`, from `first_row` on.
    """
    n_queries, n_rows = bounds.shape
    last = values.shape[1] - 1
    words = np.zeros(8 * ((n_rows + 63) // 64), dtype=np.uint64)
    is_hopeful = words.view(np.bool_)
    for query in range(n_queries):
        limit = np.float32(values[query, last] * unit)
        for place in range(n_rows):
            is_hopeful[place] = bounds[query, place] <= limit
        # Nearly all rows are ruled out, so 64 flags are read at once. Each is the lowest bit of
        # its byte, which lets eight shifted words share one.
        for run in range(len(words) // 8):
            flags = np.uint64(0)
            for shift in range(8):
                flags |= words[np.uint64(8 * run + shift)] << np.uint64(shift)
            while flags:
                bit = int(np.int64(trailing_zeros(flags)))
                place = 64 * run + 8 * (bit & 7) + (bit >> 3)
                flags &= flags - np.uint64(1)
                if bounds[query, place] > limit:
                    continue
                row = first_row + place
                is_related = not are_sets and query_labels[query, 0] == labels[row, 0]
                for word in range(labels.shape[1] if are_sets else 0):
                    is_related |= (query_labels[query, word] & labels[row, word]) != 0
                if is_related != similar or row == own[query]:
                    continue
                value = 0.0
                if is_euclidean:
                    for feature in range(queries.shape[1]):
                        value += (queries[query, feature] - rows[place, feature]) ** 2
                else:
                    for feature in range(queries.shape[1]):
                        value -= queries[query, feature] * rows[place, feature]
                value *= 1 + step * row
                if not _precedes(value, row, values[query, last], found[query, last]):
                    continue
                rank = last
                while rank and _precedes(
                    value, row, values[query, rank - 1], found[query, rank - 1]
                ):
                    values[query, rank] = values[query, rank - 1]
                    found[query, rank] = found[query, rank - 1]
                    rank -= 1
                values[query, rank], found[query, rank] = value, row
                limit = np.float32(values[query, last] * unit)
