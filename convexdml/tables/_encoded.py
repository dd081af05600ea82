"""A table on its way to a fit: its rows as numbers, and what they came from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from convexdml._base.backend import Data, Indices
from convexdml._base.stored import select_rows
from convexdml.tables._dates import as_dates
from convexdml.tables._encoder import Cells, TableEncoder
from convexdml.tables._roles import CATEGORY, DATE, NUMBER


@dataclass(frozen=True, eq=False)
class Encoded:
    """The rows as numbers. A matrix has no `cells`, but lists the rows whose gaps were `filled`."""

    rows: Data
    encoder: TableEncoder | None = None
    cells: Cells | None = None
    filled: Any = ()

    @classmethod
    def fit(cls, encoder: TableEncoder, X: Any) -> Self:
        """Fit the encoder, and read the table only once."""
        cells = encoder._fit_cells(X)
        return cls(encoder._encode(cells), encoder, cells)

    @classmethod
    def of(cls, encoder: TableEncoder, X: Any) -> Self:
        """Read a table with a fitted encoder."""
        cells = encoder._cells(X)
        return cls(encoder._encode(cells), encoder, cells)

    def __getitem__(self, kept: Indices) -> "Encoded":
        if len(kept) == self.rows.shape[0]:
            return self
        return Encoded(select_rows(self.rows, kept), self.encoder, self.cells and self.cells[kept])

    def has_gap(self) -> Any:
        """Tell of each row whether it had a gap."""
        if self.cells is None:
            return np.isin(np.arange(self.rows.shape[0]), self.filled)
        gaps = np.isnan(self.cells.numbers).any(axis=1)
        return np.any([gaps, *(words.is_gap() for words in self.cells.words)], axis=0)

    def refitted(self) -> "Encoded":
        """Return the rows with medians and levels from these rows alone."""
        if self.cells is None or self.encoder is None:
            return self
        encoder = self.encoder._refitted(self.cells)
        is_usable = len(encoder.owners) > 0
        return Encoded(encoder._encode(self.cells), encoder, self.cells) if is_usable else self

    def split(self, train: Indices, queries: Indices) -> tuple[Data, Data, TableEncoder | None]:
        """Return both sides of a fold, in an encoding that has seen only the training rows."""
        if self.cells is None or not (self.cells.words or np.isnan(self.cells.numbers).any()):
            return self.rows[train], self.rows[queries], self.encoder
        seen = self[train].refitted()
        assert seen.encoder is not None
        return seen.rows, seen.encoder._encode(self.cells[queries]), seen.encoder

    def typed(self) -> pd.DataFrame:
        """Return the features with dtypes, so that the encoder reads them again with no parsing."""
        encoder, cells = self.encoder, self.cells
        assert encoder is not None
        assert cells is not None
        names = np.array(encoder.names_, dtype=object)
        frame = pd.DataFrame(cells.numbers, columns=names[encoder._places(NUMBER, DATE)])
        others: Any = {n: as_dates(frame.pop(n).to_numpy()) for n in names[encoder._places(DATE)]}
        for name, words in zip(names[encoder._places(CATEGORY)], cells.words, strict=True):
            others[name] = pd.Categorical.from_codes(words.codes, pd.Index(words.spellings))
        return pd.concat([frame, pd.DataFrame(others, frame.index)], axis=1)[encoder.features_]
