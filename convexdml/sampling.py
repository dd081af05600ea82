"""Draw similar and dissimilar pairs from labels, without listing all pairs."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexdml._base.backend import Indices, fetch
from convexdml._base.validation import check_count, check_random_state
from convexdml._supervision.labels import check_indicator, encode_labels, is_multilabel
from convexdml._supervision.pair_sets import PairSet, RowGroups, distinct_ranks, locate

__all__ = ["sample_pairs"]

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
) -> tuple[Indices, Indices]:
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
    n_similar = check_count(n_similar, "n_similar", minimum=0)
    n_dissimilar = check_count(n_dissimilar, "n_dissimilar", minimum=0)
    rng = check_random_state(random_state)
    y = fetch(y)
    if not is_multilabel(y):
        draw = _draw_balanced if balanced else RowGroups.draw_pairs
        similar, dissimilar = draw(_check_classes(y), n_similar, n_dissimilar, rng)
    elif balanced:
        raise ValueError("balanced=True needs one label a row, but y is a multi-label indicator.")
    else:
        indicator = check_indicator(y)
        similar, dissimilar = _draw_multilabel(indicator, n_similar, n_dissimilar, rng)
    return _sort_pairs(similar), _sort_pairs(dissimilar)


def _check_classes(y: Any) -> RowGroups:
    classes, codes = encode_labels(y)
    if len(classes) == 1:
        raise ValueError(f"y has only one class ({classes[0]}), so there is no dissimilar pair.")
    if len(classes) == len(codes):
        raise ValueError("There is no similar pair: every row of y is in a class of its own.")
    return RowGroups.from_codes(codes)


def _draw_balanced(
    classes: RowGroups, n_similar: int, n_dissimilar: int, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    starts, sizes = classes.starts, classes.sizes
    chosen = rng.choice(np.flatnonzero(sizes > 1), n_similar)
    similar = starts[chosen] + _two_distinct(sizes[chosen], rng)
    chosen = _two_distinct(np.full(n_dissimilar, len(sizes)), rng)
    dissimilar = starts[chosen] + rng.integers(sizes[chosen])
    return classes.rows[similar.T], classes.rows[dissimilar.T]


def _draw_multilabel(
    indicator: sparse.csr_array, n_similar: int, n_dissimilar: int, rng: np.random.Generator
) -> tuple[Indices, Indices]:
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


def _group_equal_rows(indicator: sparse.csr_array) -> RowGroups | None:
    """Group the rows by their set of labels, or give None if there are too many sets."""
    labels, seen = indicator.indices.tobytes(), dict[bytes, int]()
    bounds = (indicator.indptr.astype(np.int64) * indicator.indices.itemsize).tolist()
    codes = np.empty(indicator.shape[0], dtype=np.int64)
    for row in range(len(codes)):
        codes[row] = seen.setdefault(labels[bounds[row] : bounds[row + 1]], len(seen))
        if len(seen) > _MAX_LABEL_SETS:
            return None
    return RowGroups.from_codes(codes)


def _search_similar(indicator: sparse.csr_array, count: int, rng: np.random.Generator) -> Indices:
    columns = indicator.tocsc()
    by_label = RowGroups(columns.indices, np.diff(columns.indptr))
    candidates = by_label.within()

    # A pair is listed under every label that it shares. Counting it under the first alone keeps
    # the draw uniform, and accepts at least one candidate in max(labels a row).
    def is_first_listing(ranks: Indices) -> NDArray[np.bool_]:
        shared = _shared_labels(indicator, candidates.unrank(ranks))
        first_shared = np.minimum.reduceat(shared.indices, shared.indptr[:-1])
        return np.asarray(first_shared == locate(by_label.pair_counts, ranks)[0])

    return _draw_accepted(candidates, is_first_listing, count, candidates.size, rng)


def _search_dissimilar(
    indicator: sparse.csr_array, count: int, rng: np.random.Generator
) -> Indices:
    # Rows with the same commonest label are similar: leaving them out spares most rejections.
    commonest = indicator.multiply(indicator.sum(axis=0)).tocsr().argmax(axis=1).ravel()
    unlabelled = np.flatnonzero(np.diff(indicator.indptr) == 0)
    commonest[unlabelled] = indicator.shape[1] + np.arange(len(unlabelled))
    candidates = RowGroups.from_codes(commonest).across()

    def is_disjoint(ranks: Indices) -> NDArray[np.bool_]:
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
    candidates: PairSet,
    accepts: Callable[[Indices], NDArray[np.bool_]],
    count: int,
    budget: int,
    rng: np.random.Generator,
) -> Indices:
    """Test ever larger samples of candidates until ``count`` pass or the budget is reached."""
    accepted = np.empty(0, dtype=np.int64)
    n_tested = 0
    while len(accepted) < count and n_tested < budget:
        n_needed = count * (n_tested + 1) // (len(accepted) + 1)
        n_tested = min(budget, 2 * max(n_tested, n_needed))
        ranks = distinct_ranks(candidates.size, n_tested, rng)
        batches = np.split(ranks, range(_CANDIDATE_BATCH, n_tested, _CANDIDATE_BATCH))
        accepted = np.concatenate([batch[accepts(batch)] for batch in batches])
    return candidates.unrank(accepted[distinct_ranks(len(accepted), count, rng)])


def _shared_labels(indicator: sparse.csr_array, pairs: Indices) -> sparse.csr_array:
    return indicator[pairs[:, 0]].multiply(indicator[pairs[:, 1]])


def _no_disjoint_rows() -> ValueError:
    return ValueError("Found no dissimilar pair: the rows of y share labels as if in one class.")


def _two_distinct(limits: Indices, rng: np.random.Generator) -> Indices:
    """Draw two different integers below each limit, as shape (2, len(limits))."""
    first = rng.integers(limits)
    return np.stack([first, (first + rng.integers(1, limits)) % limits])


def _sort_pairs(pairs: Indices) -> Indices:
    low, high = np.minimum(*pairs.T), np.maximum(*pairs.T)
    base = high.max(initial=0) + 1
    return np.column_stack(np.divmod(np.sort(low * base + high), base))
