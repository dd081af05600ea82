"""Checking the X that an estimator is given, against what its fit saw."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from convexdml._base.backend import Data, to_host
from convexdml._base.stored import as_stored, is_worth_storing
from convexdml._base.validation import check_count, check_data, check_rows, refuse_text
from convexdml._cluster import as_array
from convexdml.tables._encoded import Encoded
from convexdml.tables._encoder import TableEncoder
from convexdml.tables._names import as_frame, columns_named, is_frame


def encoder_of(estimator: Any) -> TableEncoder | None:
    """Return how a fitted estimator reads a table, if it was fitted to one."""
    return getattr(estimator, "_encoding", None)


def upgrade_encoder(estimator: Any) -> None:
    """Replace an encoding that an earlier version stored."""
    if upgraded := getattr(encoder_of(estimator), "upgraded", None):
        estimator._encoding = upgraded(getattr(estimator, "feature_names_in_", None))


def read_training_rows(estimator: Any, X: Any) -> Encoded:
    """Return the rows of a new fit, and record their columns in the estimator."""
    table = X if isinstance(X, Encoded) else Encoded(X)
    table = Encoded.fit(TableEncoder(), X) if _has_cells(X) else table
    if table.encoder is None:
        vars(estimator).pop("_encoding", None)
        return Encoded(_read_matrix(estimator, table.rows, reset=True))
    record_columns(estimator, table.encoder)
    return table


def record_columns(estimator: Any, encoder: TableEncoder) -> None:
    """Make an estimator take the tables that the encoder takes."""
    estimator._encoding, estimator.n_features_in_ = encoder, encoder.n_features_in_
    vars(estimator).pop("feature_names_in_", None)
    if hasattr(encoder, "feature_names_in_"):
        estimator.feature_names_in_ = encoder.feature_names_in_


def read_rows(estimator: Any, X: Any) -> Data:
    """Return the checked rows on the host, as the fitted estimator's metric takes them."""
    X, encoder = to_host(X), encoder_of(estimator)
    if encoder is not None and (_has_cells(X) or not encoder.keeps_columns):
        return Encoded.of(encoder, X).rows
    names = getattr(estimator, "feature_names_in_", None)
    if names is not None and is_frame(X) and as_frame(X).columns.tolist() != list(names):
        X = columns_named(as_frame(X), names, np.arange(len(names))).set_axis(names, axis=1)
    return _read_matrix(estimator, X, reset=False)


def _has_cells(X: Any) -> bool:
    """Tell a DataFrame from a matrix. One of sparse columns or over a memory map is a matrix."""
    if not isinstance(X, pd.DataFrame):
        return is_frame(X)
    is_one_block = X.dtypes.nunique() == 1 and X.dtypes.iloc[0].kind in "biuf"
    return not (hasattr(X, "sparse") or (is_one_block and is_worth_storing(np.asarray(X))))


def _read_matrix(estimator: Any, X: Any, *, reset: bool) -> Data:
    X = to_host(X)
    if as_stored(X) is not None:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return check_rows(X)
    if np.ma.is_masked(X):
        # scikit-learn would drop the mask. Our own check names the place.
        check_data(X)
    try:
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
