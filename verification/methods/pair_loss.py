"""MDML's loss on a batch of pairs, which PDML and MDML-Drop share."""

import numpy as np

from convexdml._base.backend import Floats, Indices


def differences(X: Floats, *pairs: Indices) -> Floats:
    """Return ``x_i - x_j``, of shape (m, d), for (m, 2) lists of pairs, one after another."""
    first, second = np.concatenate(pairs).T
    gaps: Floats = X[first] - X[second]
    return gaps


def pair_loss(distances: Floats, margin: float) -> tuple[float, Floats]:
    """Return the loss and its slope in each of the (2 m,) squared distances.

    The first half are similar pairs and the second half dissimilar ones::

        mean of the similar distances  +  mean of max(margin - dissimilar distance, 0)
    """
    near, far = np.split(distances, 2)
    slopes = np.concatenate([np.ones(len(near)), -1.0 * (far < margin)]) / len(near)
    return float(near.mean() + np.maximum(margin - far, 0).mean()), slopes


def unit_scale(gaps: Floats) -> float:
    """Return the factor that gives (m, d) differences a mean squared norm of one."""
    mean = float(np.vecdot(gaps, gaps).mean())
    if mean == 0:
        raise ValueError("Rows of different classes are all equal, so there is nothing to learn.")
    return float(mean**-0.5)
