"""Draw similar and dissimilar pairs from labels, without listing all pairs.

Each set of pairs is numbered, so that a draw is a set of ranks mapped back to rows.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexdml._base.backend import fetch
from convexdml._supervision.labels import check_indicator, encode_labels, is_multilabel

__all__ = ["sample_pairs"]

_Indices = NDArray[np.int64]

# Up to this many distinct label sets, every two of them are compared.
_MAX_LABEL_SETS = 2048
# Beyond it, dissimilar pairs are sought among a bounded number of candidates.
_MIN_CANDIDATE_BUDGET = 2**23
_CANDIDATES_PER_PAIR = 32
_CANDIDATE_BATCH = 2**16


def sample_pairs(
    y: Any,
    n_similar: int,
    n_dissimilar: int,
    *,
    balanced: bool = False,
    random_state: int | np.random.Generator | np.random.RandomState | None = None,
) -> tuple[_Indices, _Indices]:
    """Draw same-class and cross-class pairs of rows, uniformly and without repeats.

    For n class labels and m pairs, memory is O(n + m).

    Parameters
    ----------
    y : array-like of shape (n,), or 0/1 array-like or sparse matrix of shape (n, n_labels)
        Class labels, or a multi-label indicator. With an indicator, two rows are similar if
        they share a label, so a row with no label is dissimilar to every other.
    n_similar, n_dissimilar : int
        How many pairs to draw. Where fewer exist, all of them are returned.
    balanced : bool, default=False
        Over-sample small classes: pick the class, or the two classes, uniformly and then the
        rows. Pairs may repeat, so the counts are always met. A class of one row gives no
        similar pair. Needs one label a row.
    random_state : int, Generator, RandomState or None, default=None
        The source of randomness.

    Returns
    -------
    similar, dissimilar : int64 ndarray of shape (m, 2)
        Row indices i < j, sorted by i and then j.

    Raises
    ------
    ValueError
        If a label is missing, there is only one class, or no two rows share a class.

    Warns
    -----
    UserWarning
        If an indicator has over 2,048 distinct rows and dissimilar pairs are so rare that
        a search of max(2**23, 32 * n_dissimilar) candidates finds too few.
    """
    for name, count in (("n_similar", n_similar), ("n_dissimilar", n_dissimilar)):
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 0:
            raise ValueError(f"{name} must be a non-negative integer; got {count!r}.")
    rng = _as_generator(random_state)
    y = fetch(y)
    if not is_multilabel(y):
        draw = _draw_balanced if balanced else _draw_uniform
        similar, dissimilar = draw(_check_classes(y), int(n_similar), int(n_dissimilar), rng)
    elif balanced:
        raise ValueError("balanced=True needs one label a row, but y is a multi-label indicator.")
    else:
        indicator = check_indicator(y)
        similar, dissimilar = _draw_multilabel(indicator, int(n_similar), int(n_dissimilar), rng)
    return _sort_pairs(similar), _sort_pairs(dissimilar)


@dataclass(frozen=True)
class _PairSet:
    """A numbered set of pairs. ``unrank`` maps k ranks below ``size`` to rows of shape (k, 2)."""

    size: int
    unrank: Callable[[_Indices], _Indices]

    def draw(self, count: int, rng: np.random.Generator) -> _Indices:
        return self.unrank(_distinct_ranks(self.size, count, rng))


class _Groups:
    """Rows listed group after group: group g is ``rows[starts[g]:starts[g] + sizes[g]]``."""

    def __init__(self, rows: _Indices, sizes: _Indices) -> None:
        self.rows = rows.astype(np.int64, copy=False)
        self.sizes = sizes.astype(np.int64, copy=False)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.pair_counts = self.sizes * (self.sizes - 1) // 2

    @classmethod
    def from_codes(cls, codes: _Indices) -> "_Groups":
        sizes = np.bincount(codes)
        # NumPy sorts narrow integers by radix.
        narrow = codes.astype(np.min_scalar_type(len(sizes)))
        return cls(np.argsort(narrow, kind="stable"), sizes)

    def pairs_at(self, first: _Indices, second: _Indices) -> _Indices:
        return np.column_stack([self.rows[first], self.rows[second]])

    def within(self) -> _PairSet:
        """Return the pairs whose rows lie in one group."""
        return self.linking(np.arange(len(self.sizes)), np.arange(len(self.sizes)))

    def across(self) -> _PairSet:
        """Return the pairs whose rows lie in different groups."""
        ends = self.starts + self.sizes
        n_later = len(self.rows) - ends
        counts = self.sizes * n_later

        def unrank(ranks: _Indices) -> _Indices:
            group, offset = _locate(counts, ranks)
            first, second = np.divmod(offset, n_later[group])
            return self.pairs_at(self.starts[group] + first, ends[group] + second)

        return _PairSet(int(counts.sum()), unrank)

    def linking(self, left: _Indices, right: _Indices) -> _PairSet:
        """Return the pairs with one row in group ``left[k]`` and one in ``right[k]``, any k."""
        same = left == right
        counts = np.where(same, self.pair_counts[left], self.sizes[left] * self.sizes[right])

        def unrank(ranks: _Indices) -> _Indices:
            link, offset = _locate(counts, ranks)
            size = self.sizes[right[link]]
            lap, second = np.divmod(offset, size)
            # Seat a group round a table: lap k pairs each row with the one k + 1 seats on.
            # This numbers the unordered pairs with no square root to round.
            first = np.where(same[link], (second + lap + 1) % size, lap)
            return self.pairs_at(self.starts[left[link]] + first, self.starts[right[link]] + second)

        return _PairSet(int(counts.sum()), unrank)


def _check_classes(y: Any) -> _Groups:
    classes, codes = encode_labels(y)
    if len(classes) == 1:
        raise ValueError(f"y has only one class ({classes[0]}), so there is no dissimilar pair.")
    if len(classes) == len(codes):
        raise ValueError("There is no similar pair: every row of y is in a class of its own.")
    return _Groups.from_codes(codes)


def _draw_uniform(
    classes: _Groups, n_similar: int, n_dissimilar: int, rng: np.random.Generator
) -> tuple[_Indices, _Indices]:
    return classes.within().draw(n_similar, rng), classes.across().draw(n_dissimilar, rng)


def _draw_balanced(
    classes: _Groups, n_similar: int, n_dissimilar: int, rng: np.random.Generator
) -> tuple[_Indices, _Indices]:
    starts, sizes = classes.starts, classes.sizes
    chosen = rng.choice(np.flatnonzero(sizes > 1), n_similar)
    similar = starts[chosen] + _two_distinct(sizes[chosen], rng)
    chosen = _two_distinct(np.full(n_dissimilar, len(sizes)), rng)
    dissimilar = starts[chosen] + rng.integers(sizes[chosen])
    return classes.rows[similar.T], classes.rows[dissimilar.T]


def _draw_multilabel(
    indicator: sparse.csr_array, n_similar: int, n_dissimilar: int, rng: np.random.Generator
) -> tuple[_Indices, _Indices]:
    if indicator.sum(axis=0).max() < 2:
        raise ValueError("There is no similar pair: no two rows of y share a label.")
    by_label_set = _group_equal_rows(indicator)
    if by_label_set is None:
        similar = _search_similar(indicator, n_similar, rng)
        return similar, _search_dissimilar(indicator, n_dissimilar, rng)
    label_sets = indicator[by_label_set.rows[by_label_set.starts]]
    overlap = (label_sets @ label_sets.T).toarray()
    disjoint = by_label_set.linking(*np.nonzero(np.triu(~overlap)))
    if disjoint.size == 0:
        raise _no_disjoint_rows()
    similar = by_label_set.linking(*np.nonzero(np.triu(overlap))).draw(n_similar, rng)
    return similar, disjoint.draw(n_dissimilar, rng)


def _group_equal_rows(indicator: sparse.csr_array) -> _Groups | None:
    """Group the rows by their set of labels, or give None if there are too many sets."""
    labels, seen = indicator.indices.tobytes(), dict[bytes, int]()
    bounds = (indicator.indptr.astype(np.int64) * indicator.indices.itemsize).tolist()
    codes = np.empty(indicator.shape[0], dtype=np.int64)
    for row in range(len(codes)):
        codes[row] = seen.setdefault(labels[bounds[row] : bounds[row + 1]], len(seen))
        if len(seen) > _MAX_LABEL_SETS:
            return None
    return _Groups.from_codes(codes)


def _search_similar(indicator: sparse.csr_array, count: int, rng: np.random.Generator) -> _Indices:
    columns = indicator.tocsc()
    by_label = _Groups(columns.indices, np.diff(columns.indptr))
    candidates = by_label.within()

    # A pair is listed under every label that it shares. Counting it under the first alone keeps
    # the draw uniform, and accepts at least one candidate in max(labels a row).
    def is_first_listing(ranks: _Indices) -> NDArray[np.bool_]:
        shared = _shared_labels(indicator, candidates.unrank(ranks))
        first_shared = np.minimum.reduceat(shared.indices, shared.indptr[:-1])
        return np.asarray(first_shared == _locate(by_label.pair_counts, ranks)[0])

    return _draw_accepted(candidates, is_first_listing, count, candidates.size, rng)


def _search_dissimilar(
    indicator: sparse.csr_array, count: int, rng: np.random.Generator
) -> _Indices:
    # Rows with the same commonest label are similar: leaving them out spares most rejections.
    commonest = indicator.multiply(indicator.sum(axis=0)).tocsr().argmax(axis=1).ravel()
    unlabelled = np.flatnonzero(np.diff(indicator.indptr) == 0)
    commonest[unlabelled] = indicator.shape[1] + np.arange(len(unlabelled))
    candidates = _Groups.from_codes(commonest).across()

    def is_disjoint(ranks: _Indices) -> NDArray[np.bool_]:
        return np.asarray(np.diff(_shared_labels(indicator, candidates.unrank(ranks)).indptr) == 0)

    budget = min(candidates.size, max(_MIN_CANDIDATE_BUDGET, _CANDIDATES_PER_PAIR * count))
    pairs = _draw_accepted(candidates, is_disjoint, count, budget, rng)
    if count > 0 and len(pairs) == 0:
        raise _no_disjoint_rows()
    if len(pairs) < count and budget < candidates.size:
        warnings.warn(
            f"Rows that share no label are rare: {budget:,} candidates gave {len(pairs):,} of "
            f"the {count:,} dissimilar pairs asked for.",
            stacklevel=4,
        )
    return pairs


def _draw_accepted(
    candidates: _PairSet,
    accepts: Callable[[_Indices], NDArray[np.bool_]],
    count: int,
    budget: int,
    rng: np.random.Generator,
) -> _Indices:
    """Test ever larger samples of candidates until ``count`` pass or the budget is reached."""
    accepted = np.empty(0, dtype=np.int64)
    n_tested = 0
    while len(accepted) < count and n_tested < budget:
        n_needed = count * (n_tested + 1) // (len(accepted) + 1)
        n_tested = min(budget, 2 * max(n_tested, n_needed))
        ranks = _distinct_ranks(candidates.size, n_tested, rng)
        batches = np.split(ranks, range(_CANDIDATE_BATCH, n_tested, _CANDIDATE_BATCH))
        accepted = np.concatenate([batch[accepts(batch)] for batch in batches])
    return candidates.unrank(accepted[_distinct_ranks(len(accepted), count, rng)])


def _shared_labels(indicator: sparse.csr_array, pairs: _Indices) -> sparse.csr_array:
    return indicator[pairs[:, 0]].multiply(indicator[pairs[:, 1]])


def _no_disjoint_rows() -> ValueError:
    return ValueError("Found no dissimilar pair: the rows of y share labels as if in one class.")


def _distinct_ranks(total: int, count: int, rng: np.random.Generator) -> _Indices:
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


def _locate(counts: _Indices, ranks: _Indices) -> tuple[_Indices, _Indices]:
    """Find each rank's block and offset, among consecutive blocks of the given lengths."""
    ends = np.cumsum(counts)
    block = np.searchsorted(ends, ranks, side="right")
    return block, ranks - (ends[block] - counts[block])


def _two_distinct(limits: _Indices, rng: np.random.Generator) -> _Indices:
    """Draw two different integers below each limit, as shape (2, len(limits))."""
    first = rng.integers(limits)
    return np.stack([first, (first + rng.integers(1, limits)) % limits])


def _sort_pairs(pairs: _Indices) -> _Indices:
    low, high = np.minimum(*pairs.T), np.maximum(*pairs.T)
    base = high.max(initial=0) + 1
    return np.column_stack(np.divmod(np.sort(low * base + high), base))


def _as_generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**32, size=4, dtype=np.uint32))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "random_state must be None, a non-negative integer, a Generator or a RandomState; "
            f"got {random_state!r}."
        ) from error
