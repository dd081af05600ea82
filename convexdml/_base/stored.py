"""Rows that stay where they are, such as in a memory map, and are read a block at a time."""

import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from convexdml._base.backend import (
    Array,
    Backend,
    Data,
    Floats,
    Indices,
    blocks,
    cast,
    is_on_host,
    take_rows,
    to_host,
)
from convexdml._base.memory import require_memory

LARGEST_LOADED = 2**22
"""A memory map of up to this many numbers is treated like any other array."""

_LEAST_SAMPLE = 16_000
_NUMBERS_AT_A_TIME = 2**18
_LEAST_ROWS = 1024
_LEAST_MAPPED_ROWS = 2048


@dataclass(frozen=True, eq=False, repr=False)
class StoredRows:
    """The finite matrix ``source[positions] * scales``, which is never formed.

    Indexing reads the rows asked for, and `numpy.asarray` reads all.
    """

    source: Any
    scales: Floats | None = None
    positions: Indices | None = None

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, n_features = self.source.shape
        return n_rows if self.positions is None else len(self.positions), n_features

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        is_single = self.scales is None and self._precision == "float32"
        return np.dtype(np.float32 if is_single else np.float64)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if not isinstance(rows, slice):
            rows = np.asarray(rows)
            if rows.ndim == 0:
                return self[rows[None], columns][0]
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return to_host(self._scale(cast(self._read(rows), self.dtype.name)))[:, columns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy or self.scales is not None or self.positions is not None:
            require_memory(self.size, f"Loading {len(self):,} rows", "Use fewer rows.")
        return np.array(self[:], dtype=dtype, copy=copy or None)

    def __mul__(self, factor: float | Floats) -> Self:
        scales = np.ones(self.shape[1]) if self.scales is None else self.scales
        return replace(self, scales=scales * factor)

    __rmul__ = __mul__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        # Scaling stays lazy. Other arithmetic must fail, and not load the rows in silence.
        if ufunc is not np.multiply or method != "__call__":
            return NotImplemented
        return self * operands[operands[0] is self]

    def __repr__(self) -> str:
        return f"<{len(self):,} stored rows of {self.shape[1]:,} features>"

    def astype(self, dtype: type[np.float64], copy: bool = False) -> Self:
        """Return the same rows, to be read in float64."""
        return self * 1.0

    def blocks(self) -> Iterator[slice]:
        """Cut the rows into ranges that are small enough to read."""
        return blocks(len(self), rows_at_a_time(self.shape[1]))

    def vectors(self, first: Indices, second: Indices | None, dtype: str) -> Array:
        """Return the rows `first`, less the rows `second`, on the source's device."""
        # Subtracting comes before any rounding, so that a common offset costs no digits.
        exact = "float64" if dtype == "float64" else self._precision
        vectors = cast(self._read(first), exact)
        if second is not None:
            vectors -= cast(self._read(second), exact)
        return cast(self._scale(vectors, in_place=True), dtype)

    @property
    def _precision(self) -> str:
        return "float32" if str(self.source.dtype).endswith("float32") else "float64"

    def _read(self, rows: slice | Indices) -> Array:
        rows = rows if self.positions is None else self.positions[rows]
        if isinstance(rows, slice):
            return self.source[rows, :]
        if is_on_host(self.source):
            # numpy.take would copy a source that is not contiguous.
            return self.source[rows]
        return take_rows(self.source, Backend.of(self.source).upload(np.ascontiguousarray(rows)))

    def _scale(self, rows: Array, *, in_place: bool = False) -> Array:
        if self.scales is None:
            return rows
        backend = Backend.of(rows)
        scales = backend.xp.astype(backend.upload(self.scales), rows.dtype)
        if not in_place:
            return rows * scales
        rows *= scales
        return rows


def rows_at_a_time(n_features: int) -> int:
    """Return how many rows make a block."""
    return max(_NUMBERS_AT_A_TIME // n_features, _LEAST_ROWS)


def blocks_to_map(X: Data) -> Iterator[slice]:
    """Cut any rows into ranges, long enough that each pays for a pass over a wide basis."""
    return blocks(X.shape[0], max(rows_at_a_time(X.shape[1]), _LEAST_MAPPED_ROWS))


def parts_of(X: Data) -> Iterable[Data]:
    """Return stored rows a block at a time, and any others as one part."""
    return (X[block] for block in X.blocks()) if isinstance(X, StoredRows) else [X]


def is_worth_storing(X: Any) -> bool:
    """Return whether X is a memory map that is better read in blocks than loaded.

    The basis of wide data is as large as the data, so there would be nothing to gain.
    """
    if not isinstance(X, np.ndarray) or X.ndim != 2 or X.dtype.kind not in "biuf":
        return False
    owner: Any = X
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return isinstance(owner, mmap.mmap) and X.size > LARGEST_LOADED and len(X) >= X.shape[1]


def as_stored(X: Any) -> StoredRows | None:
    """Return X as stored rows if it is such, or a memory map that is worth storing."""
    if isinstance(X, StoredRows):
        return X
    return StoredRows(np.asarray(X)) if is_worth_storing(X) and not np.ma.is_masked(X) else None


def select_rows(X: Data, rows: Indices) -> Data:
    """Return ``X[rows]``, which for stored rows reads nothing yet."""
    if not isinstance(X, StoredRows):
        return X[rows]
    chosen = replace(X, positions=rows if X.positions is None else X.positions[rows])
    return chosen if len(rows) >= X.shape[1] else chosen[:]


def sample_size(X: Data) -> int:
    """Return how many rows to take for work that needs them in memory: all, unless stored."""
    most = max(LARGEST_LOADED // X.shape[1], _LEAST_SAMPLE) if isinstance(X, StoredRows) else np.inf
    return int(min(most, X.shape[0]))


def sample_of(X: Data) -> Indices:
    """Return the positions of a fixed random sample of `sample_size` rows."""
    return np.sort(np.random.default_rng(0).choice(X.shape[0], sample_size(X), replace=False))


def loaded(X: Data) -> Data:
    """Return X as an array or a sparse matrix."""
    return np.asarray(X) if isinstance(X, StoredRows) else X
