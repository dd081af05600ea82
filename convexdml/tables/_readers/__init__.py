"""From a file of any format to its cells. No column is given a role here."""

import os
from pathlib import Path

import pandas as pd

from convexdml.tables._readers.table import InputError, ReadOptions


def read(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table as the command does, without its titles, comments and totals.

    Parameters
    ----------
    path : str or path-like
        Separated text, a spreadsheet, Parquet, ARFF or .npy. The content tells the format.
    separator, encoding, header, sheet : optional
        As the command's options of these names.

    Returns
    -------
    DataFrame
        Text stays as it is written. The index has the row numbers that an editor shows.
    """
    from convexdml.tables._readers.formats import read_table

    table = read_table(Path(path), ReadOptions(separator, None, encoding, header, sheet))
    if table.matrix is not None:
        raise InputError(f"{path} holds a matrix. Load it with NumPy, SciPy or scikit-learn.")
    return table.cells
