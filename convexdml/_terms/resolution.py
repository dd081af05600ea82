"""How close to zero a sum of losses has to come before float64 cannot tell the difference."""

import math
from collections.abc import Sequence

import numpy as np

from convexdml._base.linalg import EPSILON
from convexdml._terms.term import Term, coefficient_values

ROUNDING = 16 * EPSILON
"""The relative error of a sum of a few rounded numbers."""


def loss_resolution(terms: Sequence[Term]) -> float:
    """Return the rounding of the lightest term, for comparisons of a typical margin's size.

    The least weight and the narrowest term count, so that no heavy or wide one raises the result.
    """
    if not terms:
        return 0.0
    coefficients = [coefficient_values(term) for term in terms]
    margins = []
    for term, (_, scale, offset) in zip(terms, coefficients, strict=True):
        # Only a comparison that M = 0 misses asks for a margin.
        asks = (term.loss.value(offset) > 0) & (offset != 0) & (scale != 0)
        margins += [float(np.median(abs(offset[asks] / scale[asks])))] if asks.any() else []
    unit = min(margins or [_least_positive(1.0, abs(scale)) for _, scale, _ in coefficients])
    sizes = []
    for term, (weight, scale, _) in zip(terms, coefficients, strict=True):
        with np.errstate(all="ignore"):
            losses = np.maximum(*(term.loss.value(sign * scale * unit) for sign in (1, -1)))
        weighted = weight * np.where(np.isfinite(losses), losses, 1.0)
        sizes.append(_least_positive(weighted, 1.0) * term.comparisons.total_share())
    return 4 * ROUNDING * min(sizes) if min(sizes) < math.inf else 0.0


def _least_positive(numerators: np.ndarray | float, denominators: np.ndarray | float) -> float:
    with np.errstate(all="ignore"):
        ratios = np.divide(numerators, denominators)
    return float(np.min(ratios, where=ratios > 0, initial=math.inf))
