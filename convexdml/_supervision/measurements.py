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
_ROUND_STEPS = (1000, 500, 100, 50, 10, 5)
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
    if len(values) <= _FEW_ROUND_VALUES or (
        np.ptp(sizes) <= 1 and sizes.min() > 1 and values[-1] < 1e4
    ):
        return False
    # Prices and the like are rounded, to a multiple of some step or to just below one.
    shares = {step: np.mean(np.diff(values) % step == 0) for step in _ROUND_STEPS}
    step = next((step for step, share in shares.items() if share > 0.6), 1)
    if len(values) <= _FEW_VALUES or step >= 500:
        return step >= 500
    # Counts and ages have a hill for a histogram. Classes that are numbered by size have their
    # peak at one end.
    is_hill = (
        sizes.max() >= _PEAK_OVER_TAIL * sizes[[0, -1]].min() and sizes.max() > sizes[[0, -1]].max()
    )
    heights, singles, gap = np.log(sizes), np.mean(sizes == 1), np.median(np.diff(values))
    if is_hill and np.corrcoef(heights[:-1], heights[1:])[0, 1] > _SMOOTH:
        return True
    # Codes of classes fill their range, and a class seldom has one row.
    if np.ptp(values) > _SPARSE_RANGE * step * len(values) and singles >= _SHARE_OF_SINGLES:
        # Serial numbers lie far apart, where a measurement would repeat only if it were rounded.
        return bool(gap <= 10 * step or singles > 0.8 or np.mean(values % 10 == 0) > 0.3)
    is_counted = values[0] <= step and np.ptp(values) < 1.1 * step * len(values)
    if step > 1 and not is_counted:
        raise ValueError(f"The labels may be classes or a measurement: {_span(values)}. {_CHOICE}")
    return False


def _span(values: Floats) -> str:
    return f"{len(values):,} different numbers from {values.min():g} to {values.max():g}"
