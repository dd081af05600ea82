"""The sparse text format of svmlight and LIBSVM."""

import io
import re
from pathlib import Path

import pandas as pd
import scipy.sparse

from convexdml.tables._readers.table import InputError, Table, numbered

SVMLIGHT = "svmlight"


def read_svmlight(path: Path, text: str) -> Table:
    """Read svmlight, with the labels in a column called "label"."""
    from sklearn.datasets import load_svmlight_file

    try:
        # Feature k is always column k. Detecting the base would shift a file that lacks feature 0.
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except OverflowError:
        large = next(m for m in re.finditer(r"\s(-?\d{10,}):", text) if abs(int(m[1])) >= 2**31)
        row = text.count("\n", 0, large.end()) + 1
        raise InputError(
            f"{path}, row {row}: the feature index {large[1]} is above {2**31 - 1:,}, the largest "
            "that can be read. Number the features from 1, or hash them into a smaller range."
        ) from None
    except ValueError as error:
        raise InputError(
            f"{path} is not valid svmlight with one label a row: {error}. "
            "If it is a table, give --separator."
        ) from None
    cells = numbered(pd.DataFrame({"label": y}))
    return Table(path, [SVMLIGHT], cells, matrix=scipy.sparse.csr_array(X))
