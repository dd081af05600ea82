"""Telling a measurement, such as a price or an age, from numbers that name classes."""

from numbers import Real
from typing import Any

import numpy as np

from convexdml._base.backend import Floats, Indices

# A few whole numbers, such as grades, are as good as classes.
_FEW_VALUES, _FEW_ROUND_VALUES = 20, 10
_SHARE_OF_SINGLES = 0.2
_SPARSE_RANGE = 4 / 3
_PEAK_OVER_TAIL = 8
_SMOOTH = 0.5
_ROUND_STEPS, _LARGE_STEP = (5000, 1000, 500, 100, 50, 10, 5), 500
_CHOICE = (
    "To predict a number, use MetricLearnerCV(scoring='r2'), which is the command's --target. "
    "If these are classes, give them as text or as a 'category', or add --classes."
)


def refuse_measurement(y: Any, classes: Any, sizes: Indices) -> None:
    """Raise if the `classes` of y, which have `sizes` rows, look like a regression's target."""
    is_declared = str(getattr(y, "dtype", "")).lower().startswith("categor")
    if not is_declared and all(isinstance(label, Real) for label in classes):
        values = np.asarray(classes, dtype=np.float64)
        if is_measurement(np.repeat(values, sizes)):
            raise ValueError(
                f"The labels look like the target of a regression: {_span(values)}. {_CHOICE}"
            )


def is_measurement(numbers: Floats) -> bool:
    """Tell whether finite labels measure something. Raise if they may as well be classes."""
    values, sizes = np.unique(numbers, return_counts=True)
    if len(values) > 2 and np.any(values != np.round(values)):
        return True
    if len(values) <= _FEW_ROUND_VALUES:
        return False
    # Prices and the like are rounded, to a multiple of some step or to just below one.
    step = next((s for s in _ROUND_STEPS if np.mean(np.diff(values) % s == 0) > 0.6), 1)
    is_even = np.ptp(sizes) <= 1 < sizes.min()
    is_counted = values[0] <= step and np.ptp(values) < 1.1 * step * len(values)
    if step < _LARGE_STEP and (is_even or len(values) <= _FEW_VALUES):
        return False
    if step >= _LARGE_STEP and not (is_even or is_counted):
        return True
    if not is_even and (_is_hill(sizes) or _is_scattered(values, sizes, step)):
        return True
    if step >= _LARGE_STEP or (step > 1 and not is_counted):
        raise ValueError(f"The labels may be classes or a measurement: {_span(values)}. {_CHOICE}")
    return False


def _is_hill(sizes: Indices) -> bool:
    """Tell whether sizes peak inside the range. Classes numbered by size peak at one end."""
    ends, heights = sizes[[0, -1]], np.log(sizes)
    if sizes.max() <= ends.max():
        return False
    smoothness = np.corrcoef(heights[:-1], heights[1:])[0, 1]
    first, *inner, last = map(np.median, np.array_split(sizes, 5))
    if max(inner) >= 3 * max(first, last) and sizes.max() <= 4 * max(inner):
        return bool(smoothness > _SMOOTH / 2)
    return bool(sizes.max() >= _PEAK_OVER_TAIL * ends.min() and smoothness > _SMOOTH)


def _is_scattered(values: Floats, sizes: Indices, step: int) -> bool:
    """Tell whether values leave holes in their range, and repeat no more than by chance."""
    singles = np.mean(sizes == 1)
    if np.ptp(values) <= _SPARSE_RANGE * step * len(values) or singles < _SHARE_OF_SINGLES:
        return False
    # A measurement has as many pairs of equal values as of adjacent ones, unless it is rounded.
    counts = np.minimum(sizes, 5)
    equal, adjacent = counts @ (counts - 1), (counts[:-1] * counts[1:]) @ (np.diff(values) <= step)
    is_rounded = step > 1 or np.mean(values % 10 == 0) > 0.3
    return bool(singles > 0.8 or is_rounded or equal < 1.4 * adjacent + 20)


def _span(values: Floats) -> str:
    return f"{len(values):,} different numbers from {values.min():g} to {values.max():g}"
