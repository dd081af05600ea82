"""Dask arrays and DataFrames as blocks of whole rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convexdml._base.backend import is_dask, is_sparse, to_host
from convexdml._cluster.tasks import Cluster


def as_array(X: Any) -> Any:
    """Return X as a Dask array that is cut between rows only."""
    if hasattr(X, "columns"):
        X = X.to_dask_array()
    if not hasattr(X, "chunks") or X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(
            "X must be a Dask DataFrame, or a Dask array with one sample a row and a known number "
            f"of features, but is {X!r}."
        )
    if is_sparse(X._meta):
        raise ValueError("The blocks of a Dask array must be dense, but those of X are sparse.")
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def read_together(cluster: Cluster, X: Any, y: Any) -> tuple[Any, Any]:
    """Return X and y as arrays on the cluster, cut alike.

    They are computed once and as one, since a graph need not give its rows in the same order twice.
    """
    X, *held = cluster.persist([X, y] if is_dask(y) else [X])
    y = held[0] if held else y
    if all(hasattr(part, "divisions") for part in (X, y)) and X.npartitions == y.npartitions:
        cluster.gather(cluster.map(_check_order, cluster.compute(X), cluster.compute(y)))
    X = _sized(as_array(X))
    return X, _aligned_labels(y, X)


def _check_order(rows: Any, labels: Any) -> None:
    first, second = rows.index, labels.index
    if len(first) == len(second) and not first.equals(second) and first.isin(second).all():
        raise ValueError(
            "X and y have the same index in different orders, so their rows may not match. "
            "Take both from one DataFrame, after its .persist()."
        )


def _aligned_labels(y: Any, X: Any) -> Any:
    """Return y, which need not be a Dask collection, as a Dask vector that is cut like X."""
    import dask.array

    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if hasattr(y, "to_dask_array"):
        is_plain = isinstance(getattr(y, "dtype", None), np.dtype)
        y = (y if is_plain else y.astype(object)).to_dask_array()
    elif not is_dask(y):
        y = to_host(y)
        y = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise ValueError(f"On a cluster, y must hold one label a row, but has shape {y.shape}.")
    y = _sized(y) if is_dask(y) else y
    if len(y) != len(X):
        raise ValueError(f"y has {len(y)} labels, but X has {len(X)} rows.")
    chunks = X.chunks[:1]
    return y.rechunk(chunks) if is_dask(y) else dask.array.from_array(y, chunks, name=False)


def map_rows(function: Callable[[Any], Any], X: Any, width: int) -> Any:
    """Return the lazy array of `width` columns that `function` makes of X, block by block."""
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    meta = np.empty((0, width), dtype)
    return X.map_blocks(_map_block, function, width, dtype, chunks=(X.chunks[0], width), meta=meta)


def _map_block(block: Any, function: Callable[[Any], Any], width: int, dtype: Any) -> Any:
    return function(block).astype(dtype, copy=False) if len(block) else np.empty((0, width), dtype)


def _sized(array: Any) -> Any:
    # The method works in place, and the array may be the caller's.
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array
