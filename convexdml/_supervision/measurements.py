"""Telling a measurement, such as a price or an age, from numbers that name classes."""

import warnings
from numbers import Real
from typing import Any

import numpy as np

from convexdml._base.backend import Floats, Indices

# A few whole numbers, such as grades, are as good as classes.
_FEW_VALUES = 20
_SHARE_OF_SINGLES = 0.2
_SPARSE_RANGE = 4 / 3
_PEAK_OVER_TAIL = 10
_SMOOTH = 0.7


def warn_of_measurement(y: Any, classes: Any, sizes: Indices, *, stacklevel: int) -> None:
    """Warn if the `classes` of y, which have `sizes` rows, look like the target of a regression."""
    is_declared = str(getattr(y, "dtype", "")) == "category"
    if is_declared or not all(isinstance(label, Real) for label in classes):
        return
    values = np.asarray(classes, dtype=np.float64)
    if _is_measurement(np.sort(values), sizes[np.argsort(values)]):
        warnings.warn(
            f"The labels look like the target of a regression: {len(values):,} different numbers "
            f"from {values.min():g} to {values.max():g}. Each is taken as a class, so near values "
            "count as dissimilar. To predict a number, use MetricLearnerCV(scoring='r2'), which "
            "is the command's --target. If these are classes, give them as text.",
            UserWarning,
            stacklevel=stacklevel + 1,
        )


def _is_measurement(values: Floats, sizes: Indices) -> bool:
    if len(values) > 2 and np.any(values != np.round(values)):
        return True
    if len(values) <= _FEW_VALUES:
        return False
    # Codes of classes fill their range, and a class seldom has one row.
    if np.ptp(values) > _SPARSE_RANGE * len(values) and np.mean(sizes == 1) >= _SHARE_OF_SINGLES:
        return True
    # Counts and ages fill their range too, but their histogram is a hill. Classes that are
    # numbered by size have their peak at one end.
    heights = np.log(sizes)
    is_hill = sizes.max() >= _PEAK_OVER_TAIL * sizes.min() and sizes.max() > sizes[[0, -1]].max()
    return bool(is_hill and np.corrcoef(heights[:-1], heights[1:])[0, 1] > _SMOOTH)
