"""Scores of held-out tuples, with the standard error of a difference between two metrics."""

import math
from typing import NamedTuple

import numpy as np
import scipy.stats

from convexdml._base.backend import Data, Floats, Indices, blocks
from convexdml._metric import Metric
from convexdml.estimators._metric_gallery import MetricGallery

# The best of several weights is flattered, so one standard error would be too lenient.
_CONFIDENCE = float(scipy.stats.norm.cdf(1.5))


class Score(NamedTuple):
    """One value for each independent unit, in one or two samples that have the same mean."""

    samples: tuple[Floats, ...]

    @property
    def mean(self) -> float:
        return float(self.samples[0].mean())

    def beats(self, other: "Score") -> bool:
        """Return whether the paired gain exceeds 1.5 standard errors, or more with few units."""
        gains = [ours - theirs for ours, theirs in zip(self.samples, other.samples, strict=True)]
        fewest = min(map(len, gains))
        if fewest < 2:
            return False
        error = math.sqrt(sum(gain.var(ddof=1) / len(gain) for gain in gains))
        return bool(self.mean - other.mean > scipy.stats.t.ppf(_CONFIDENCE, fewest - 1) * error)


def roc_area(distances: Floats, signs: Indices) -> Score:
    """Return the area under the ROC curve, in the form of DeLong et al. (1988)."""
    near, far = distances[signs > 0], distances[signs < 0]
    return Score((1 - _share_below(near, far), _share_below(far, near)))


def mean_by_anchor(values: Floats, anchors: Indices) -> Score:
    """Return the mean over anchors, since the triplets of one anchor are not independent."""
    groups = np.unique(anchors, return_inverse=True)[1]
    return Score((np.bincount(groups, weights=values) / np.bincount(groups),))


def ranks(rows: Data, metric: Metric, pairs: Indices, pool: Indices) -> Floats:
    """Return how many other rows of `pool` are nearer to a pair's first row than its second is.

    A tie counts half.
    """
    pairs, repeats = np.unique(pairs, axis=0, return_inverse=True)
    counts, candidates = np.empty(len(pairs)), MetricGallery(metric, rows[pool])
    for block in blocks(len(pairs), 256):
        first, second = pairs[block].T
        apart = rows[first] - rows[second]
        own = metric.similarity(apart, apart)
        nearer = (1 + np.sign(own[:, None] - candidates.distances(rows[first]))) / 2
        is_other = (pool != first[:, None]) & (pool != second[:, None])
        counts[block] = np.sum(nearer * is_other, axis=1)
    return counts[repeats.ravel()]


def _share_below(values: Floats, others: Floats) -> Floats:
    others = np.sort(others)
    below = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return below / (2 * len(others))
