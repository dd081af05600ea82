"""Reading the differences of pairs of stored rows."""

import numpy as np

from convexdml._base.backend import Array, Indices
from convexdml._base.stored import StoredRows


def gather_vectors(rows: StoredRows, first: Indices, second: Indices | None, dtype: str) -> Array:
    """Do as `StoredRows.vectors`, in one pass with no temporaries where the rows allow it."""
    source = rows.source
    is_plain = isinstance(source, np.ndarray) and source.flags.c_contiguous and source.flags.aligned
    if second is None or not is_plain or source.dtype not in (np.float32, np.float64):
        return rows.vectors(first, second, dtype)
    from convexdml._kernels.pair_loops import subtract_rows

    ends = (end if rows.positions is None else rows.positions[end] for end in (first, second))
    left, right = (np.array(end, dtype=np.uint64) for end in np.broadcast_arrays(*ends))
    scales = np.ones(rows.shape[1]) if rows.scales is None else np.array(rows.scales)
    out = np.empty((len(first), rows.shape[1]), dtype=dtype)
    subtract_rows(out, np.asarray(source), left, right, scales)
    return out
