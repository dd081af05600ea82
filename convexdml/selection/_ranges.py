"""A 90% range around the neighbours' mean, calibrated on held-out rows (cross-conformal).

Errors on the rows that a metric has learned from are too small, so the folds' are used. Each is
measured against the spread of its own neighbours, so that a range is wide where they disagree.
"""

import math
from typing import Any

import numpy as np

from convexdml._base.backend import Floats
from convexdml.evaluation._outcomes import NEIGHBORS_OF_A_NUMBER

# Ranges are calibrated for up to this many neighbours, and more take the range of that many.
MOST_NEIGHBORS = 30
_TAIL = 0.05


def calibrate(numbers: Floats, wanted: Floats) -> dict[str, Any] | None:
    """Return the tails of the errors for each count of neighbours, unless the rows are too few.

    `numbers` has a row for each held-out query: those of its neighbours, nearest first.
    """
    rank = math.floor(_TAIL * (len(wanted) + 1))
    if rank == 0:
        return None
    # Neighbours can agree by chance, so every spread is raised by the mean one.
    floor = float(_spreads(numbers).mean() or wanted.std() or 1.0)
    means = numbers.cumsum(axis=1) / np.arange(1, numbers.shape[1] + 1)
    errors = np.sort((wanted[:, None] - means) / (_spreads(numbers) + floor)[:, None], axis=0)
    return {"floor": floor, "low": errors[rank - 1].clip(max=0), "high": errors[-rank].clip(min=0)}


def prediction_ranges(calibration: dict[str, Any], numbers: Floats, k: int) -> list[Floats]:
    """Return the low and the high ends around the means of the first k of `numbers`."""
    means, units = numbers[:, :k].mean(axis=1), _spreads(numbers) + calibration["floor"]
    return [means + calibration[end][:k][-1] * units for end in ("low", "high")]


def _spreads(numbers: Floats) -> Floats:
    return np.asarray(numbers[:, :NEIGHBORS_OF_A_NUMBER].std(axis=1))
