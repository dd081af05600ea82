"""The text formats of machine learning: Weka's ARFF and svmlight."""

import io
import re
from pathlib import Path

import pandas as pd
import scipy.sparse

from convexdml.cli.readers._table import InputError, Table, numbered

SVMLIGHT = "svmlight"


def read_arff(path: Path, text: str) -> Table:
    """Read dense or sparse ARFF."""
    import arff  # type: ignore[import-untyped]

    # liac-arff has no date type, and accepts only a space after a keyword.
    text = re.sub(r"(?im)^[ \t]*(@relation|@attribute)[ \t]+", r"\1 ", text)
    text = re.sub(r"(?im)^(@attribute (?:'[^']*'|\"[^\"]*\"|\S+))\s+date\b.*", r"\1 string", text)
    try:
        content = arff.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except arff.ArffException as error:
        raise InputError(f"{path} is not valid ARFF: {error}") from None
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
    return Table(path, ["ARFF"], numbered(frame))


def read_svmlight(path: Path, text: str) -> Table:
    """Read svmlight, with the labels in a column called "label"."""
    from sklearn.datasets import load_svmlight_file

    try:
        # Feature k is always column k. Detecting the base would shift a file that lacks feature 0.
        X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except ValueError as error:
        raise InputError(
            f"{path} is not valid svmlight with one label a row: {error}. "
            "If it is a table, give --separator."
        ) from None
    cells = numbered(pd.DataFrame({"label": y}))
    return Table(path, [SVMLIGHT], cells, matrix=scipy.sparse.csr_array(X))
