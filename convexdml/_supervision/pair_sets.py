"""Numbered sets of pairs of rows, so that a draw is a set of ranks and no pair is listed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexdml._base.backend import Indices


@dataclass(frozen=True)
class PairSet:
    """A numbered set of pairs. ``unrank`` maps k ranks below ``size`` to rows of shape (k, 2)."""

    size: int
    unrank: Callable[[Indices], Indices]

    def draw(self, count: int, rng: np.random.Generator) -> Indices:
        return self.unrank(distinct_ranks(self.size, count, rng))


class RowGroups:
    """Rows listed group after group: group g is ``rows[starts[g]:starts[g] + sizes[g]]``."""

    def __init__(self, rows: Indices, sizes: Indices) -> None:
        self.rows = rows.astype(np.int64, copy=False)
        self.sizes = sizes.astype(np.int64, copy=False)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.pair_counts = self.sizes * (self.sizes - 1) // 2

    @classmethod
    def from_codes(cls, codes: Indices) -> "RowGroups":
        sizes = np.bincount(codes)
        # NumPy sorts narrow integers by radix.
        narrow = codes.astype(np.min_scalar_type(len(sizes)))
        return cls(np.argsort(narrow, kind="stable"), sizes)

    def pairs_at(self, first: Indices, second: Indices) -> Indices:
        return np.column_stack([self.rows[first], self.rows[second]])

    def draw_pairs(
        self, n_within: int, n_across: int, rng: np.random.Generator
    ) -> tuple[Indices, Indices]:
        """Draw pairs within groups and pairs across groups, uniformly and without repeats."""
        return self.within().draw(n_within, rng), self.across().draw(n_across, rng)

    def within(self) -> PairSet:
        """Return the pairs whose rows lie in one group."""
        return self.linking(np.arange(len(self.sizes)), np.arange(len(self.sizes)))

    def across(self) -> PairSet:
        """Return the pairs whose rows lie in different groups."""
        ends = self.starts + self.sizes
        n_later = len(self.rows) - ends
        counts = self.sizes * n_later

        def unrank(ranks: Indices) -> Indices:
            group, offset = locate(counts, ranks)
            first, second = np.divmod(offset, n_later[group])
            return self.pairs_at(self.starts[group] + first, ends[group] + second)

        return PairSet(int(counts.sum()), unrank)

    def linking(self, left: Indices, right: Indices) -> PairSet:
        """Return the pairs with one row in group ``left[k]`` and one in ``right[k]``, any k."""
        same = left == right
        counts = np.where(same, self.pair_counts[left], self.sizes[left] * self.sizes[right])

        def unrank(ranks: Indices) -> Indices:
            link, offset = locate(counts, ranks)
            size = self.sizes[right[link]]
            lap, second = np.divmod(offset, size)
            # Within a group, lap k pairs each row with the one k + 1 places on, cyclically.
            # This numbers the unordered pairs with no square root to round.
            first = np.where(same[link], (second + lap + 1) % size, lap)
            return self.pairs_at(self.starts[left[link]] + first, self.starts[right[link]] + second)

        return PairSet(int(counts.sum()), unrank)


def distinct_ranks(total: int, count: int, rng: np.random.Generator) -> Indices:
    """Draw min(count, total) distinct integers below ``total``, sorted, in O(count) memory."""
    if count >= total:
        return np.arange(total, dtype=np.int64)
    if 4 * count >= total:
        return np.sort(rng.permutation(total)[:count])
    ranks = np.empty(0, dtype=np.int64)
    while len(ranks) < count:
        fresh = np.sort(rng.integers(total, size=count - len(ranks)))
        # A stable sort merges two sorted runs in linear time.
        ranks = np.sort(np.concatenate([ranks, fresh]), kind="stable")
        ranks = ranks[np.diff(ranks, prepend=-1) > 0]
    return ranks


def locate(counts: Indices, ranks: Indices) -> tuple[Indices, Indices]:
    """Find each rank's block and offset, among consecutive blocks of the given lengths."""
    ends = np.cumsum(counts)
    block = np.searchsorted(ends, ranks, side="right")
    return block, ranks - (ends[block] - counts[block])
