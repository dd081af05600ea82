"""Telling features of mixed units from pixels, counts and embeddings, which share one.

Standardising is right for the first kind. For the others the features' sizes carry meaning: it
would blow up a corner pixel, a rare word or the last principal component.
"""

import numpy as np

from convexdml._base.backend import Data, Floats, is_sparse, to_dense

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 8, 2048, 2**22
# Deviations within this ratio count as alike.
_ALIKE = 2.5
# A table of measurements seldom has this many columns.
WIDE = 64
# An encoder's few outlying dimensions stay within this ratio of the others.
_OUTLYING = 20
# Sorted by size, counts of common and rare things have no step as large as this.
_STEP = 8
# In a narrow table of counts, a typical column's deviation is at most this many of their steps.
_MOST_GRAINS = 20
# Counts of terms have more columns than this, and fill less than this share of the cells.
_WORDS, _FILLED_IN_TEXT = 1000, 0.05


def has_mixed_units(X: Data) -> bool:
    """Return whether the features seem to be measured in different units, from a sample of rows."""
    if X.shape[0] < _LEAST_ROWS:
        return False
    rows, deviations = _varying_sample(X)
    if len(deviations) == 0 or deviations.max() <= _ALIKE * deviations.min():
        return False
    kinds = (_are_principal_components, _are_centred_coordinates, _are_amounts, _are_embedded)
    return not any(is_kind(rows, deviations) for is_kind in kinds)


def may_gain_by_standardizing(X: Data) -> bool:
    """Return whether standardising is worth a trial on held-out data: a lower bar than a guess."""
    rows, deviations = _varying_sample(X)
    is_like_text = X.shape[1] > _WORDS and np.count_nonzero(rows) < _FILLED_IN_TEXT * rows.size
    if len(deviations) == 0 or is_like_text:
        return has_mixed_units(X)
    largest, middle, small = np.quantile(deviations, [1, 0.5, 0.02])
    return bool(max(largest / middle, middle / small) > _ALIKE**0.5)


def _varying_sample(X: Data) -> tuple[Floats, Floats]:
    """Return some rows without the columns that are constant in them, and those deviations."""
    # Multiples of the golden ratio spread evenly over any pattern in the order of the rows.
    n_sampled = min(_MOST_ROWS, max(_MOST_CELLS // X.shape[1], 64))
    places = np.arange(n_sampled) * ((1 + np.sqrt(5)) / 2) % 1 * X.shape[0]
    sample = X[np.unique(places.astype(int)) if X.shape[0] > n_sampled else np.arange(X.shape[0])]
    if is_sparse(sample):
        # Only the longest columns of very wide rows are needed to find a step in their sizes.
        lengths = np.ravel(abs(sample).sum(axis=0))
        sample = sample[:, np.sort(np.argsort(-lengths)[: _MOST_CELLS // n_sampled // 16])]
    rows = np.asarray(to_dense(sample), dtype=np.float64)
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    return rows, rows.std(axis=0)


def _are_principal_components(rows: Floats, deviations: Floats) -> bool:
    """They are about centred, and come largest first."""
    is_centred = np.median(np.abs(rows.mean(axis=0)) / deviations) < 0.2
    ratios = deviations[1:] / deviations[:-1]
    return bool(is_centred and len(ratios) >= 4 and ratios.max() < 1.5 and ratios[0] > 1 / _STEP)


def _are_centred_coordinates(rows: Floats, deviations: Floats) -> bool:
    """Each takes both signs, which raw measurements seldom do, and their sizes are of one order."""
    is_centred = np.median(np.abs(rows.mean(axis=0)) / deviations) < 0.5
    has_both_signs = (rows.min(axis=0) < 0).all() and (rows.max(axis=0) > 0).all()
    return bool(is_centred and has_both_signs and deviations.max() < 10 * deviations.min())


def _are_amounts(rows: Floats, deviations: Floats) -> bool:
    """Pixels and counts start from one floor, and no column stands far above the next."""
    share_on_floor = np.mean(rows.min(axis=0) == rows.min())
    larger = np.sort(deviations)[(len(deviations) - 1) // 2 :]
    if share_on_floor < 0.8 or (larger[1:] >= _STEP * larger[:-1]).any():
        return False
    if len(deviations) >= WIDE / 2:
        return True
    grain = np.diff(np.unique(rows)).min()
    return bool(np.median(deviations) < _MOST_GRAINS * grain)


def _are_embedded(rows: Floats, deviations: Floats) -> bool:
    """There are many, and all but a few are alike. Some encoders leave a few dimensions unused."""
    least, low, middle, high, most = np.quantile(deviations, [0.02, 0.1, 0.5, 0.9, 1])
    is_tame = most < _OUTLYING * middle and middle < _OUTLYING * least
    return bool(len(deviations) >= WIDE and high < _ALIKE * low and is_tame)
