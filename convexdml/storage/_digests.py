"""Finding a problem's rows again in the training data, without storing them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from convexdml._base.backend import Data, blocks, is_sparse
from convexdml._base.stored import select_rows

# In units of the last place. A value that moves by less than half of this keeps its cell.
_CLEARANCE = 32
_NUMBERS_AT_A_TIME = 2**18


@dataclass(frozen=True, eq=False)
class RowDigests:
    """A short hash of each row, and a SHA-256 of them all in order.

    Scaling in another order, or parsing a text file again, changes a number's last bits. So what
    is hashed is its cell, ``(bits + shift) // step``, in a grid whose lines are clear of the data.
    """

    step: int
    shift: int
    digests: NDArray[np.uint64]
    sha256: str

    def __post_init__(self) -> None:
        is_grid = type(self.step) is type(self.shift) is int and 0 <= self.shift < self.step < 2**52
        if not is_grid or self.digests.ndim != 1 or self.digests.dtype != np.uint64:
            raise ValueError("the digests of the rows are invalid")

    @classmethod
    def of(cls, rows: Data) -> Self:
        step, shift = _clear_grid(rows)
        return cls(step, shift, *_hash(rows, step, shift))

    def select(self, rows: Data) -> Data:
        """Return the hashed rows, in their order, from among the float64 `rows`."""
        places = defaultdict(list)
        found = _hash(rows, self.step, self.shift)[0]
        for place in np.flatnonzero(np.isin(found, self.digests))[::-1].tolist():
            places[int(found[place])].append(place)
        wanted = self.digests.tolist()
        if n_missing := sum(digest not in places for digest in wanted):
            raise ValueError(
                f"X is not the training data: it lacks {n_missing:,} of the {len(wanted):,} rows "
                "that the model was fitted on. Pass the rows that fit was given, unscaled."
            )
        # Rows that share a digest are taken in turn, since they may differ within a cell.
        taken = [places[d].pop() if len(places[d]) > 1 else places[d][0] for d in wanted]
        chosen = select_rows(rows, np.array(taken))
        if _hash(chosen, self.step, self.shift)[1] != self.sha256:
            raise ValueError("X is not the training data: its hash is not the stored one.")
        return chosen


def _sparse_blocks(rows: Data) -> Iterator[Any]:
    """Yield the nonzero entries alone, so that dense and sparse data hash alike."""
    length = rows.nnz // rows.shape[0] if is_sparse(rows) else rows.shape[1]
    for block in blocks(rows.shape[0], _NUMBERS_AT_A_TIME // (length + 1) + 1):
        entries = scipy.sparse.csr_array(rows[block], dtype=np.float64, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        yield entries


def _clear_grid(rows: Data) -> tuple[int, int]:
    """Return the step and the shift of a fine grid with no value near a line."""
    # With eight values to a slot on average, one slot in 3,000 stays empty.
    n_slots = 2 ** int(rows.size // 8).bit_length()
    while True:
        is_taken = np.zeros(n_slots, dtype=bool)
        for entries in _sparse_blocks(rows):
            is_taken[entries.data.view(np.uint64) // _CLEARANCE % n_slots] = True
        if not is_taken.all():
            step = _CLEARANCE * n_slots
            return step, step - _CLEARANCE * int(is_taken.argmin()) - _CLEARANCE // 2
        n_slots *= 2


def _hash(rows: Data, step: int, shift: int) -> tuple[NDArray[np.uint64], str]:
    whole, digests = hashlib.sha256(), bytearray()
    for entries in _sparse_blocks(rows):
        cells = np.empty((entries.nnz, 2), dtype="<u8")
        cells[:, 0], cells[:, 1] = entries.indices, (entries.data.view(np.uint64) + shift) // step
        for start, stop in pairwise(entries.indptr.tolist()):
            digest = hashlib.sha256(cells[start:stop].tobytes()).digest()
            whole.update(digest)
            digests += digest[:8]
    return np.frombuffer(digests, dtype="<u8").astype(np.uint64), whole.hexdigest()
