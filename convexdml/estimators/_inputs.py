"""Checking the X that an estimator is given, against what its fit saw."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from convexdml._base.backend import Data, is_sparse, to_host
from convexdml._base.stored import as_stored
from convexdml._base.validation import check_count, check_data, check_rows, refuse_text
from convexdml._base.warning_filters import filters_lock
from convexdml._cluster import as_array
from convexdml.estimators._cells import Cells
from convexdml.estimators._encoding import encoding_of


def read_rows(estimator: Any, X: Any, *, reset: bool = False) -> Data:
    """Return the checked rows on the host. With `reset`, record their features for a new fit."""
    X = to_host(X)
    if not reset and (encoding := encoding_of(estimator)) and encoding.applies_to(X):
        if is_sparse(X) or np.ndim(X) != 2 or len(X) == 0:
            raise ValueError(
                "X must be a table of one or more rows, like the DataFrame of the fit."
            )
        with filters_lock:
            validate_data(estimator, X, reset=False, skip_check_array=True)
            return encoding.encode(Cells.read(pd.DataFrame(X), encoding.roles))
    if as_stored(X) is not None:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return check_rows(X)
    if np.ma.is_masked(X):
        # scikit-learn would drop the mask. Our own check names the place.
        check_data(X)
    try:
        with filters_lock:
            rows = validate_data(
                estimator,
                X,
                reset=reset,
                accept_sparse="csr",
                dtype=[np.float64, np.float32],
                ensure_all_finite=False,
            )
    except (TypeError, ValueError) as error:
        # Our own checks name the row or the column.
        if "inhomogeneous" in str(error):
            check_data(X)
        if "feature names" not in str(error):
            refuse_text(X, "X")
        raise
    return check_rows(rows)


def read_collection(estimator: Any, X: Any, *, reset: bool = False) -> Any:
    """Do as `read_rows` for a Dask collection, and return it as a Dask array of whole rows."""
    rows = as_array(X)
    layout = X._meta if hasattr(X, "columns") else np.empty((1, rows.shape[1]))
    validate_data(estimator, layout, reset=reset, skip_check_array=True)
    return rows


def check_n_components(n_components: Any, n_features: int) -> None:
    """Raise unless `n_components` is None or a count of at most `n_features`."""
    if n_components is not None and check_count(n_components, "n_components") > n_features:
        raise ValueError(
            f"n_components={n_components} is more than the {n_features} feature(s) of X."
        )
