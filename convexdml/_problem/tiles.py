"""A square of pairs cut into tiles, and numbers for a tile's pairs that are held only if needed."""

import math
from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple

from convexdml._base.backend import Array, Backend, blocks, namespace
from convexdml._base.linalg import scatter

# A tile of this order stays in the cache of a core, or of a card.
HOST_ORDER, DEVICE_ORDER = 384, 2048


class Tile(NamedTuple):
    """The pairs of some rows with some others. Off the diagonal it stands for its mirror too."""

    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    @property
    def multiplicity(self) -> float:
        return 1.0 if self.rows == self.columns else 2.0


def upper_tiles(n_rows: int, backend: Backend) -> list[Tile]:
    """Cover the upper triangle with tiles of about equal size."""
    n_parts = -(-n_rows // (DEVICE_ORDER if backend.is_cuda else HOST_ORDER))
    parts = blocks(n_rows, -(-n_rows // n_parts))
    return [Tile(*sides) for sides in combinations_with_replacement(parts, 2)]


class Listed(NamedTuple):
    """The numbers of the pairs at some ascending `positions`, and last the one that the rest share.

    Under a hinge the listed pairs are the active ones, which are few. All others have no loss
    and a slope of zero, so one of them can stand for all.
    """

    positions: Array
    is_similar: Array
    values: Array

    @classmethod
    def of(cls, positions: Array, is_similar: Array, values: Array) -> "Listed":
        """Take what the listed pairs have, and give the rest a value of zero."""
        xp = namespace(values)
        rest = (xp.zeros(1, dtype=part.dtype, device=part.device) for part in (is_similar, values))
        return cls(positions, *map(xp.concat, zip((is_similar, values), rest, strict=True)))


class TileValues:
    """One number for each pair of a tile, as a formula that is worked out when it is read.

    So a pass holds the numbers of one tile at a time. Multipliers are the exception, since each
    estimate of them depends on all earlier ones. They are kept, and their formula is let go.
    """

    def __init__(self, formula: Callable[[], Array | Listed], *, is_kept: bool = False) -> None:
        self._formula, self._is_kept = formula, is_kept

    def read(self) -> Array | Listed:
        """Return the listed numbers, or else all of them, row after row."""
        values = self._formula()
        if self._is_kept:
            self._formula = lambda: values
        return values

    def keep(self) -> Array | Listed:
        self._is_kept = True
        return self.read()


def in_full(tile: Tile, numbers: Array | Listed) -> Array:
    """Return a number for each pair, row after row."""
    if not isinstance(numbers, Listed):
        return numbers
    xp, values = namespace(numbers.values), numbers.values
    rest = xp.asarray(xp.broadcast_to(values[-1], (math.prod(tile.shape),)), copy=True)
    return scatter(rest, numbers.positions, values[:-1])
