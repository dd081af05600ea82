"""The exponentials of a softmax as one compiled float32 loop, which checks no bounds.

Numba vectorises neither ``exp`` nor a maximum of floats, so both work on the numbers' bits.
"""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from convexdml._base.backend import Array
from convexdml._kernels.jit import kernel

_LOG2_E = np.float32(np.log2(np.e))
# Adding this leaves the nearest integer in a float's last bits.
_ROUNDER = np.float32(1.5 * 2**23)
_ROUNDER_BITS = _ROUNDER.view(np.int32)
# On [-1/2, 1/2], this polynomial is 2^x to within float32's rounding.
_POWER_OF_TWO = Chebyshev.interpolate(np.exp2, 6, [-0.5, 0.5]).convert(kind=Polynomial)
_C0, _C1, _C2, _C3, _C4, _C5, _C6 = _POWER_OF_TWO.coef.astype(np.float32)


@kernel
def exponentiate_rows(
    scores: Array,
    biases: Array,
    anchors: Array,
    candidates: Array,
    least_exponent: np.float32,
    peaks: Array,
    totals: Array,
) -> None:
    """Do as `odds.exponentiate` in place, for candidates that all anchors share."""
    for i in range(len(scores)):
        row, anchor, highest = scores[i], anchors[i], np.int32(-(2**31))
        for j in range(len(row)):
            score = np.float32(row[j] - biases[j])
            score = np.float32(-np.inf if candidates[j] == anchor else score)
            row[j] = score
            # With all but the sign of a negative float flipped, floats are in the integers' order.
            bits = score.view(np.int32)
            highest = max(highest, np.int32(bits ^ (bits >> 31) & 0x7FFFFFFF))
        peak = np.int32(highest ^ (highest >> 31) & 0x7FFFFFFF).view(np.float32)
        total = np.float32(0)
        for j in range(len(row)):
            exponent = row[j] - peak
            # A NaN fails the comparison, and so reaches the total.
            power = _LOG2_E * (least_exponent if exponent < least_exponent else exponent)
            whole = np.int32(np.float32(power + _ROUNDER).view(np.int32) - _ROUNDER_BITS)
            x = power - np.float32(whole)
            rest = (((((_C6 * x + _C5) * x + _C4) * x + _C3) * x + _C2) * x + _C1) * x + _C0
            row[j] = rest * np.int32((whole + 127) << 23).view(np.float32)
            total += row[j]
        peaks[i], totals[i] = peak, total
