"""What is solved and what is scored, for pairs and for triplets."""

from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np

from convexdml import objectives
from convexdml._base.backend import Data, Floats, Indices, blocks
from convexdml._metric import Metric
from convexdml._problem.problem import Problem
from convexdml._terms.term import Term
from convexdml.comparisons import Distances
from convexdml.estimators._metric_gallery import MetricGallery
from convexdml.evaluation._outcomes import roc_influences
from convexdml.losses import Linear, Logistic
from convexdml.regularizers import CVND, Regularizer
from convexdml.selection._search import Score

# These are for dissimilar pairs at a mean squared distance of 1, and were chosen on training rows.
_SHARPNESS, _THRESHOLD, _PULL = 8.0, 0.5, 0.1
_MOST_POOL, _TRIPLETS_TO_PROBE = 5000, 256
# Drawn at random, a far row would have half of the others before it, or more.
_MINED_BELOW = 0.25


class Task(Protocol):
    """Tuples of row numbers, whose first and last rows should be far apart if the sign says so."""

    @property
    def tuples(self) -> Indices: ...
    @property
    def signs(self) -> Indices: ...
    @property
    def far_pairs(self) -> Indices: ...
    @property
    def regularizer(self) -> Regularizer: ...

    def problem(self, rows: Data, tuples: Indices, signs: Indices, weight: float) -> Problem:
        """Declare the problem on some of the tuples."""

    def measure(self, rows: Data, metric: Metric, tuples: Indices) -> Floats:
        """Return a number for each tuple, which is comparable between folds."""

    def score(self, measures: Floats, positions: Indices) -> Score:
        """Score the measures of the tuples at these positions."""


@dataclass(frozen=True, eq=False)
class PairTask:
    """The mean logistic loss of each kind of pair, a pull on the similar ones, and CVND."""

    tuples: Indices
    signs: Indices
    regularizer: ClassVar[Regularizer] = CVND(1.0)

    @property
    def far_pairs(self) -> Indices:
        return self.tuples[self.signs < 0]

    def problem(self, rows: Data, tuples: Indices, signs: Indices, weight: float) -> Problem:
        near, far = Distances(tuples[signs > 0]), Distances(tuples[signs < 0])
        offset = _SHARPNESS * _THRESHOLD
        terms = [
            Term(near, Linear(), weight=_PULL / len(near)),
            Term(
                near,
                Logistic(),
                weight=1 / (_SHARPNESS * len(near)),
                scale=_SHARPNESS,
                offset=-offset,
            ),
            Term(
                far,
                Logistic(),
                weight=1 / (_SHARPNESS * len(far)),
                scale=-_SHARPNESS,
                offset=offset,
            ),
        ]
        return Problem(rows, terms, regularizer=replace(self.regularizer, weight=weight))

    def measure(self, rows: Data, metric: Metric, tuples: Indices) -> Floats:
        return _distances(rows, metric, tuples) / typical_distance(rows, metric)

    def score(self, measures: Floats, positions: Indices) -> Score:
        influences = roc_influences(-measures, self.signs[positions] > 0)
        return Score(float(influences.mean()), influences, measures)


@dataclass(frozen=True, eq=False)
class TripletTask:
    """`objectives.triplet_hinge`, scored by the triplets' order or, with a `pool`, by retrieval."""

    tuples: Indices
    pull_weight: float
    regularizer: Regularizer
    pool: Indices | None = None

    @property
    def signs(self) -> Indices:
        return np.ones(len(self.tuples), dtype=np.int64)

    @property
    def far_pairs(self) -> Indices:
        return self.tuples[:, [0, 2]]

    def watching_for_mining(self, rows: Data, rng: np.random.Generator) -> Self:
        """Return the task, to be scored by retrieval if the far rows were picked for being near.

        Such hard negatives are the plain metric's own errors. Any other metric orders more of
        them right, even one that puts many other rows before the near one.
        """
        pool = rng.permutation(np.unique(self.tuples[:, 1:]))[:_MOST_POOL]
        probes = self.far_pairs[rng.integers(len(self.tuples), size=_TRIPLETS_TO_PROBE)]
        plain = Metric(np.zeros((rows.shape[1], 0)), [], 1.0)
        is_mined = np.median(ranks(rows, plain, probes, pool)) < _MINED_BELOW * len(pool)
        return replace(self, pool=pool) if is_mined else self

    def problem(self, rows: Data, tuples: Indices, signs: Indices, weight: float) -> Problem:
        regularizer = replace(self.regularizer, weight=weight)
        return objectives.triplet_hinge(
            rows, tuples, pull_weight=self.pull_weight, regularizer=regularizer
        )

    def measure(self, rows: Data, metric: Metric, tuples: Indices) -> Floats:
        if self.pool is not None:
            return 1 / np.log2(2 + ranks(rows, metric, tuples[:, :2], self.pool))
        near, far = (_distances(rows, metric, tuples[:, [0, end]]) for end in (1, 2))
        return np.asarray((1 + np.sign(far - near)) / 2)

    def score(self, measures: Floats, positions: Indices) -> Score:
        """Return the mean over anchors, since the triplets of one anchor are not independent."""
        anchors = np.unique(self.tuples[positions, 0], return_inverse=True)[1]
        means = np.bincount(anchors, weights=measures) / np.bincount(anchors)
        return Score(float(means.mean()), means, measures)


def typical_distance(rows: Data, metric: Metric) -> float:
    """Return the mean distance of some random pairs, which are the same for every metric."""
    pairs = np.random.default_rng(0).integers(rows.shape[0], size=(1000, 2))
    return float(_distances(rows, metric, pairs).mean()) or 1.0


def _distances(rows: Data, metric: Metric, pairs: Indices) -> Floats:
    parts = (pairs[block].T for block in blocks(len(pairs), 1024))
    return np.concatenate([metric.distance(rows[first], rows[second]) for first, second in parts])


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
