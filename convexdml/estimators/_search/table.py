"""The X of a search, which each fold encodes anew if it has categories or gaps."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from sklearn.utils.validation import validate_data

from convexdml._base.backend import Data, Indices, is_sparse
from convexdml._base.columns import is_named_id
from convexdml._base.stored import select_rows
from convexdml._base.warning_filters import holding_filters
from convexdml.estimators._cells import CATEGORY, NUMBER, Cells, holds_only_numbers, role_of
from convexdml.estimators._encoding import Encoding
from convexdml.estimators._inputs import read_rows


@dataclass(frozen=True, eq=False)
class Table:
    """The rows as numbers. If they had categories or gaps, `cells` is what they came from."""

    rows: Data
    encoding: Encoding | None = None
    cells: Cells | None = None

    @classmethod
    @holding_filters()
    def read(cls, estimator: Any, X: Any) -> Self:
        """Check X, and record its features in the estimator."""
        is_frame = isinstance(X, pd.DataFrame) and X.size > 0 and not hasattr(X, "sparse")
        if not is_frame or holds_only_numbers(X):
            rows = read_rows(estimator, X, reset=True)
            if not is_frame or is_sparse(rows):
                return cls(rows)
            _warn_of_ids(X)
            # The medians serve gaps in later rows.
            return cls(rows, Encoding.fit(Cells(rows, rows[:, :0]), [NUMBER] * rows.shape[1]))
        validate_data(estimator, X, reset=True, skip_check_array=True)
        roles = [role_of(column) for _, column in X.items()]
        cells = Cells.read(X, roles)
        encoding = Encoding.fit(cells, roles)
        unused = zip(X.columns, roles, strict=True)
        aside = ", ".join(f"{n!r} ({role})" for n, role in unused if role not in (NUMBER, CATEGORY))
        if len(encoding.owners) == 0:
            raise ValueError(f"X has no column of numbers, or of categories that repeat. {aside}")
        if aside:
            message = (
                f"These columns of X are set aside: {aside}. Drop them to silence this, or give "
                "one the dtype 'category' to use it."
            )
            warnings.warn(message, UserWarning, stacklevel=4)
        return cls(encoding.encode(cells), encoding, cells)

    def __getitem__(self, kept: Indices) -> "Table":
        if len(kept) == self.rows.shape[0]:
            return self
        return Table(select_rows(self.rows, kept), self.encoding, self.cells and self.cells[kept])

    def split(self, train: Indices, queries: Indices) -> tuple[Data, Data, Encoding | None]:
        """Return both sides of a fold, in an encoding that has seen only the training rows."""
        if self.cells is not None and self.encoding is not None:
            encoding = Encoding.fit(self.cells[train], self.encoding.roles)
            if len(encoding.owners):
                return (
                    encoding.encode(self.cells[train]),
                    encoding.encode(self.cells[queries]),
                    encoding,
                )
        return self.rows[train], self.rows[queries], self.encoding


def _warn_of_ids(X: pd.DataFrame) -> None:
    """Name the ids of a table of numbers, which stay in so that `components_` fits its columns."""
    named = (X.iloc[:, place] for place, name in enumerate(X) if is_named_id(name, len(X)))
    if ids := [column.name for column in named if role_of(column) == "id"]:
        message = (
            f"The column(s) {ids} of X look like ids. Every column of a table that has only "
            "numbers is a feature, so drop them, or they may give the labels away."
        )
        warnings.warn(message, UserWarning, stacklevel=5)
