"""LRSML's smoothed hinge on a tile of pairs, as compiled loops. They check no bounds.

A pair's hinge is *active* if ``penalty * argument + anchor`` is positive. `anchors` has the
ascending positions in the tile and the values of those that may not be zero. `classes` has those
of the tile's rows and of its columns. The loops turn the similarities into the arguments.
"""

from typing import TypeAlias

import numpy as np

from convexdml._base.backend import Array
from convexdml._kernels.jit import inner_kernel, kernel

_Two: TypeAlias = tuple[Array, Array]


@kernel
def pull_through_hinges(
    similarities: Array,
    classes: _Two,
    anchors: _Two,
    dissimilar_max: float,
    penalty: float,
    weights: _Two,
    embeddings: _Two,
    pulled: _Two,
) -> float:
    """Return the weighted sum of the smoothed hinges.

    Each pair adds its gradient in the similarity, times its other row, to both sides of `pulled`.
    """
    (left, right), (left_pulled, right_pulled) = embeddings, pulled
    shifted, active = np.empty_like(similarities[0]), np.empty(len(right), dtype=np.uint32)
    total, one = 0.0, similarities.dtype.type(1)
    for i in range(len(left)):
        count = _scan(i, similarities, classes, anchors, dissimilar_max, penalty, shifted, active)
        for j in active[:count]:
            slope = one if shifted[j] > one else shifted[j]
            pull = slope * weights[0][i] * weights[1][j]
            total += pull * (shifted[j] - slope / 2)
            pull = -pull if classes[0][i] == classes[1][j] else pull
            for column in range(left.shape[1]):
                left_pulled[i, column] += pull * right[j, column]
            for column in range(left.shape[1]):
                right_pulled[j, column] += pull * left[i, column]
    return total / penalty


@kernel
def list_hinges(
    similarities: Array, classes: _Two, anchors: _Two, dissimilar_max: float, penalty: float
) -> tuple[Array, Array, Array]:
    """Return the position of each active hinge, whether its pair is similar, and its slope."""
    (height, width), size = similarities.shape, similarities.size
    shifted, active = np.empty_like(similarities[0]), np.empty(width, dtype=np.uint32)
    positions, is_similar = np.empty(size, dtype=np.int32), np.empty(size, dtype=np.bool_)
    slopes, n = np.empty(size, dtype=similarities.dtype), 0
    for i in range(height):
        count = _scan(i, similarities, classes, anchors, dissimilar_max, penalty, shifted, active)
        for j in active[:count]:
            positions[n], is_similar[n] = i * width + j, classes[0][i] == classes[1][j]
            slopes[n] = 1 if shifted[j] > 1 else shifted[j]
            n += 1
    return positions[:n].copy(), is_similar[:n].copy(), slopes[:n].copy()


@inner_kernel
def _scan(
    i: int,
    similarities: Array,
    classes: _Two,
    anchors: _Two,
    dissimilar_max: float,
    penalty: float,
    shifted: Array,
    active: Array,
) -> int:
    """Fill `shifted` for row i, list its `active` columns, and return their number."""
    row, own_class, others, real = similarities[i], classes[0][i], classes[1], shifted.dtype.type
    (positions, values), width = anchors, len(row)
    for j in range(width):
        row[j] = real(1) - row[j] if others[j] == own_class else row[j] - real(dissimilar_max)
        shifted[j] = real(penalty) * row[j]
    k = np.searchsorted(positions, i * width)
    while k < len(positions) and positions[k] < (i + 1) * width:
        shifted[positions[k] - i * width] += values[k]
        k += 1
    # Few hinges are active, and no processor can predict which. So this loop has no branch.
    count = np.uint64(0)
    for j in range(width):
        active[count] = j
        count += np.uint64(not shifted[j] <= 0)
    return int(count)
