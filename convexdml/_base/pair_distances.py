"""Euclidean distances of listed pairs of rows, dense or sparse, on the host."""

import numpy as np

from convexdml._base.backend import Backend, Data, Floats, Indices, blocks, cast, is_sparse


def squared_distances(X: Data, pairs: Indices) -> Floats:
    """Return the squared Euclidean distance of each pair of rows."""
    width = max(X.nnz // X.shape[0], 1) if is_sparse(X) else X.shape[1]
    distances = np.empty(len(pairs))
    for block in blocks(len(pairs), Backend().memory_block // (8 * width)):
        differences = cast(X[pairs[block, 0]], "float64") - X[pairs[block, 1]]
        distances[block] = (differences * differences).sum(axis=1)
    return distances
