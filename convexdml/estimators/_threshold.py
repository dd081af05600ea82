"""Choosing the distance up to which a pair is called similar."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from convexdml._base.backend import Floats, Indices
from convexdml._base.validation import check_choice, check_number


def check_calibration(options: Any) -> None:
    """Raise unless `options` are valid keywords of `best_threshold`."""
    if not isinstance(options, Mapping) or not set(options) <= {"strategy", "min_rate", "beta"}:
        raise ValueError(
            f"calibration_params must be a dict of strategy, min_rate and beta, not {options!r}."
        )
    best_threshold(np.arange(2.0), np.array([1, -1]), **options)


def best_threshold(
    distances: Floats,
    signs: Indices,
    strategy: str = "accuracy",
    min_rate: float | None = None,
    beta: float = 1.0,
) -> float:
    """Return the best threshold. Pairs at equal distance always fall on the same side of it."""
    check_choice(strategy, "strategy", ("accuracy", "f_beta", "max_tpr", "max_tnr"))
    n_similar, n_dissimilar = np.sum(signs > 0), np.sum(signs < 0)
    if not n_similar or not n_dissimilar:
        raise ValueError("Calibrating needs both a similar (+1) and a dissimilar (-1) pair.")
    false_rate, true_rate, scores = roc_curve(signs, -distances, drop_intermediate=False)
    hits, false_alarms = np.rint(true_rate * n_similar), np.rint(false_rate * n_dissimilar)
    if strategy == "accuracy":
        merit = hits - false_alarms
    elif strategy == "f_beta":
        weight = check_number(beta, "beta", minimum=0) ** 2
        merit = hits / np.maximum(weight * n_similar + hits + false_alarms, 1)
        if weight == 0:
            # Many thresholds can be equally precise, and the widest finds the most pairs.
            merit = hits * (merit == merit.max())
    else:
        min_rate = check_number(min_rate, "min_rate", minimum=0, maximum=1)
        rates = true_rate, (n_dissimilar - false_alarms) / n_dissimilar
        wanted, required = rates if strategy == "max_tpr" else rates[::-1]
        merit = np.where(required >= min_rate, wanted, -1.0)
    # The candidates accept no pair, the nearest pairs, and so on. Each lies midway in its range.
    levels = -scores[1:]
    room = levels[-1] or 1.0
    edges = np.concatenate([[levels[0] - room], levels, [levels[-1] + room]])
    best = int(np.argmax(merit))
    midway = (edges[best] + edges[best + 1]) / 2
    return float(midway if midway < edges[best + 1] else edges[best])
