"""The columns of a large .npy file, which stays on the disk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexdml._base.stored import StoredRows, loaded, sample_of
from convexdml.tables._readers.table import Table


@dataclass(frozen=True, eq=False)
class MappedColumns:
    """Some columns of a memory map, with `fill` in the place of what is not finite."""

    array: Any
    columns: NDArray[np.intp]
    fill: NDArray[np.float64] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.array), len(self.columns)

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    def __getitem__(self, key: Any) -> Any:
        block = self.array[key]
        if not np.array_equal(self.columns, np.arange(block.shape[1])):
            block = block.take(self.columns, axis=1)
        if self.fill is None:
            return block
        fill = np.asarray(self.fill, dtype=np.result_type(block, np.float32))
        return np.where(np.isfinite(block), block, fill)


def mapped_features(table: Table, names: list[str]) -> StoredRows:
    """Return the named columns of a memory map without reading them."""
    places = table.cells.columns.get_indexer(pd.Index(names))
    return StoredRows(MappedColumns(table.mapped, places))


def sample_in_memory(X: Any) -> tuple[Any, NDArray[np.intp]]:
    """Return all rows, or a sample of those of a large memory map, and their positions."""
    chosen = sample_of(X)
    return X[chosen] if len(chosen) < X.shape[0] else loaded(X), chosen
