"""Reading pairs and triplets, given as vectors or as row indices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convexdml._base.backend import Data, Indices, refuse_dask, to_host
from convexdml._base.memory import require_memory
from convexdml._base.stored import select_rows
from convexdml._base.validation import check_data, check_indices, check_rows


def tuple_array(tuples: Any, name: str) -> Any:
    """Return the tuples as one array on the host, which keeps a mask for `check_data` to find."""
    refuse_dask(tuples)
    try:
        return np.asanyarray(to_host(tuples))
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its vectors differ in length.") from error


def read_tuples(
    tuples: Any,
    size: int,
    preprocessor: Any,
    name: str,
    check_memory: Callable[[Data, int], None] = lambda rows, n_comparisons: None,
) -> tuple[Data, Indices]:
    """Return the rows that the tuples use, and the (m, size) indices of the tuples in them.

    Before dense rows are sorted or copied, `check_memory` gets a view of at most as many.
    """
    array = tuple_array(tuples, name)
    if array.ndim == 3 and array.shape[1] == size and len(array):
        for place in range(size):
            check_data(array[:, place], f"{name}[:, {place}]")
        # A row that is in many tuples is then projected once.
        vectors = check_data(array.reshape(-1, array.shape[2]))
        check_memory(vectors[: len(np.unique(vectors.sum(axis=1)))], 0)
        require_memory(3 * vectors.nbytes / 8, f"Sorting the {name}", "Pass row indices.")
        rows, indices = np.unique(vectors, axis=0, return_inverse=True)
        return rows, indices.reshape(-1, size)
    if array.ndim != 2 or preprocessor is None:
        raise ValueError(
            f"{name} must have shape (m, {size}, n_features), or shape (m, {size}) for row indices "
            f"with the rows given as preprocessor, but has shape {array.shape}"
            f"{' and preprocessor is None' if preprocessor is None else ''}."
        )
    data = None if callable(preprocessor) else to_host(check_rows(preprocessor, "preprocessor"))
    indices = check_indices(array, name, size, None if data is None else data.shape[0])
    used, indices = np.unique(indices, return_inverse=True)
    if isinstance(data, np.ndarray):
        check_memory(data[: len(used)], 0)
    rows = (
        check_data(preprocessor(used), "preprocessor's result")
        if data is None
        else select_rows(data, used)
    )
    if rows.shape[0] != len(used):
        raise ValueError(f"preprocessor returned {rows.shape[0]} rows for {len(used)} indices.")
    return rows, indices.reshape(-1, size)


def read_pair_labels(y: Any, n_pairs: int) -> tuple[Indices, Any]:
    """Return +1 or -1 for each pair, and y's own labels for dissimilar and similar."""
    labels = np.ravel(to_host(y))
    if labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all():
        classes = np.array([0, 1], dtype=bool if labels.dtype == bool else np.int64)
        return read_signs(np.where(labels, 1, -1), n_pairs), classes
    return read_signs(y, n_pairs), np.array([-1, 1])


def read_signs(y: Any, n_tuples: int) -> Indices:
    """Return one label of +1 or -1 for each tuple."""
    signs = np.ravel(to_host(y))
    if y is None or len(signs) != n_tuples:
        raise ValueError(f"y must hold one label, +1 or -1, for each of the {n_tuples} tuples.")
    is_sign = (
        np.isin(signs, (-1, 1)) if signs.dtype.kind in "biuf" else np.zeros(n_tuples, dtype=bool)
    )
    if not is_sign.all():
        place = int(is_sign.argmin())
        raise ValueError(
            f"A label must be +1 (similar) or -1 (dissimilar), but y[{place}] is {signs[place]}."
        )
    return signs.astype(np.int64)
