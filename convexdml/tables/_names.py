"""Taking any DataFrame, and finding a fit's columns in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from convexdml._base.backend import Indices, is_sparse
from convexdml.tables._readers.table import InputError, listing, name_key


def is_frame(X: Any) -> bool:
    """Tell whether X is a DataFrame of pandas or Polars, or an Arrow table."""
    is_arrow = type(X).__module__.startswith(("polars", "pyarrow"))
    if is_arrow and hasattr(X, "collect"):
        raise ValueError("X is a lazy frame. Give X.collect() instead.")
    return (is_arrow and hasattr(X, "columns")) or isinstance(X, pd.DataFrame)


def as_frame(X: Any) -> pd.DataFrame:
    """Return a DataFrame of any kind, or a matrix, as one of pandas."""
    if is_frame(X) and not isinstance(X, pd.DataFrame):
        X = X.to_pandas()
    if is_sparse(X) or np.ndim(X) != 2 or 0 in np.shape(X):
        raise ValueError("X must be a table of one or more rows and columns, such as a DataFrame.")
    frame = pd.DataFrame(X, copy=False)
    if any(dtype.kind == "c" for dtype in frame.dtypes):
        raise ValueError("Complex data not supported. Give the two parts as two columns.")
    return frame


def columns_named(frame: pd.DataFrame, names: Sequence[Any], places: Any) -> pd.DataFrame:
    """Return the fit's columns at some places: by name if both tables have names, or by place."""
    own = frame.columns.tolist()
    is_named = all(isinstance(name, str) for name in (*own, *names))
    # Years and wavelengths are names too, but pandas' own 0, 1, 2 are only places.
    are_places = any(list(some) == list(range(len(some))) for some in (own, names))
    if own != list(names) and (is_named or (not are_places and {*names} <= {*own})):
        return frame.iloc[:, places_of(frame, [names[place] for place in places])]
    if len(own) != len(names):
        raise ValueError(f"X has {len(own)} features, but the model is expecting {len(names)}.")
    return frame.iloc[:, list(places)]


def places_of(frame: pd.DataFrame, wanted: Sequence[Any]) -> Indices:
    """Return the place of each name, or of the one that differs only in case and spacing."""
    wanted, names = [wanted] if isinstance(wanted, str) else wanted, frame.columns
    if (
        names.is_unique
        and (places := names.get_indexer(pd.Index(list(wanted)))).min(initial=0) >= 0
    ):
        return np.asarray(places)
    found: dict[Any, list[int]] = {}
    for place, name in enumerate(names):
        for key in ((name,), name_key(str(name))):
            found.setdefault(key, []).append(place)
    matches = [found.get((name,)) or found.get(name_key(str(name)), []) for name in wanted]
    if absent := [name for name, match in zip(wanted, matches, strict=True) if not match]:
        raise InputError(
            f"The table lacks the column(s) {listing(absent)}. Its feature names are "
            f"{listing(names.tolist(), 20)}."
        )
    if twice := [name for name, match in zip(wanted, matches, strict=True) if len(match) > 1]:
        raise InputError(f"The table has more than one column named {twice[0]!r}. Keep one.")
    return np.ravel(matches)
