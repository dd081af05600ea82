"""Finding the rows that repeat another with the same label."""

import numpy as np

from convexdml._base.backend import Data, Floats, Indices, blocks, is_sparse
from convexdml._base.stored import parts_of, rows_at_a_time


def fingerprints(X: Data) -> Floats:
    """Return a number for each row, which is the same for equal rows."""
    probe = np.cos(np.arange(1, X.shape[1] + 1))
    return np.concatenate(
        [
            part @ probe
            if is_sparse(X)
            else np.einsum("ij,j->i", np.ascontiguousarray(part), probe)
            for part in parts_of(X)
        ]
    )


def distinct_rows(X: Data, groups: Indices) -> Indices:
    """Return the first position of each distinct (row, group)."""
    # As complex numbers, the two keys sort several times faster than as rows.
    keys = groups + 1j * fingerprints(X)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    originals = first[inverse]
    # Only rows that share a key are compared in full.
    kept = originals == np.arange(len(groups))
    suspects = np.flatnonzero(~kept)
    for block in blocks(len(suspects), rows_at_a_time(X.shape[1])):
        some = suspects[block]
        kept[some] = abs(X[some] - X[originals[some]]).sum(axis=1) > 0
    return np.flatnonzero(kept)


def rows_without_copies(X: Data, groups: Indices) -> Indices:
    """Return the distinct (row, group)s, or all rows if copies are the only similar ones."""
    distinct = distinct_rows(X, groups)
    return distinct if np.bincount(groups[distinct]).max() > 1 else np.arange(len(groups))
