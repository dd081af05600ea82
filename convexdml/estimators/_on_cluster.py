"""Fitting on a Dask collection: each shard draws its own comparisons from its own rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any, ClassVar, NamedTuple

import numpy as np

from convexdml._base.backend import Floats
from convexdml._base.moments import Moments
from convexdml._base.stored import StoredRows
from convexdml._cluster import Cluster, ClusterProblem, Partition, ShardSizes, deal
from convexdml._program.shard import Shard
from convexdml._program.term import Term
from convexdml.estimators._base import parameters
from convexdml.estimators._convex import RegularizedEstimator
from convexdml.estimators._fitting import LabelEstimator
from convexdml.estimators._scaling import standardizes, standardizing_scales, unit_for
from convexdml.estimators._targets import marks_unlabeled
from convexdml.regularizers import SpectralRegularizer
from convexdml.solvers import Factored


class Drawn(NamedTuple):
    """A shard's terms, and the mean square and the number of the pairs that set the unit."""

    terms: Sequence[Term | None]
    mean_square: float = 0.0
    n_unit_pairs: int = 0


class Dealt(NamedTuple):
    """Futures of the partitions, their number of rows, and each feature's factor."""

    cluster: Cluster
    partitions: list[Any]
    n_rows: int
    scales: Floats


@parameters
class ClusterEstimator(LabelEstimator, RegularizedEstimator):
    """Deals the rows out, lets a subclass draw on each shard, and solves over them all."""

    # Each term is a mean over its comparisons, or else a sum to which the regulariser is scaled.
    _has_mean_terms: ClassVar[bool]
    _shard_sizes: ClassVar[ShardSizes] = ShardSizes()

    def _fit_cluster(self, X: Any, y: Any, rng: np.random.Generator) -> None:
        n_features = self._check_collection(X, reset=True).shape[1]
        self._check_n_components(n_features)
        self._check_cluster_options()
        is_standardized = standardizes(self.scale)
        cluster = Cluster.current()
        is_unlabeled = partial(marks_unlabeled, marker=self.unlabeled)
        partitions, n_rows = deal(cluster, X, y, is_unlabeled, rng, self._shard_sizes)
        scales = np.ones(n_features)
        if is_standardized:
            moments = cluster.fold(add, cluster.map(_moments, partitions))
            scales = standardizing_scales(moments.mean, moments.scatter / moments.count)
        drawn = self._draw_on_cluster(Dealt(cluster, partitions, n_rows, scales), rng)
        *sizes, squares, n_unit_pairs = cluster.fold(add, cluster.map(_tally, drawn))
        if not all(sizes):
            raise ValueError("No shard has both similar and dissimilar rows. Use larger chunks.")
        if self.scale is not None:
            scales = scales * unit_for(squares / n_unit_pairs, self._rest_value())
        factors = [1 / size if self._has_mean_terms else 1.0 for size in sizes]
        recipe = cluster.share((scales, factors, self.device, not self._has_mean_terms))
        problem = ClusterProblem(
            cluster,
            cluster.map(_shard, partitions, drawn, recipe),
            self._make_regularizer(1.0 if self._has_mean_terms else sizes[0]),
            self._cluster_scope(int(sizes[-1])),
        )
        del partitions, drawn
        self._solve(problem, scales, rng)

    def _check_cluster_options(self) -> None:
        """Raise what can be known before the rows are moved."""
        if not isinstance(self.solver, Factored) and self.solver not in ("auto", Factored.name):
            raise ValueError(f"On a cluster the solver is 'factored', not {self.solver!r}.")
        regularizer = self._make_regularizer()
        if regularizer is not None and not isinstance(regularizer, SpectralRegularizer):
            raise ValueError(
                f"On a cluster the regulariser must be a spectral one, such as 'cvnd' or 'trace', "
                f"not {type(regularizer).__name__}."
            )

    def _draw_on_cluster(self, dealt: Dealt, rng: np.random.Generator) -> list[Any]:
        """Return a future of `Drawn` for each partition."""
        raise NotImplementedError

    def _cluster_scope(self, n_comparisons: int) -> str:
        return ""


def _moments(partition: Partition) -> Moments:
    return Moments.of(StoredRows(partition.rows), full=False)


def _tally(drawn: Drawn) -> Floats:
    sizes = [len(term.comparisons) if term else 0 for term in drawn.terms]
    return np.array([*sizes, drawn.mean_square * drawn.n_unit_pairs, drawn.n_unit_pairs], float)


def _shard(
    partition: Partition, drawn: Drawn, recipe: tuple[Floats, list[float], str, bool]
) -> Shard:
    scales, factors, device, shares_rows = recipe
    pairs = zip(drawn.terms, factors, strict=True)
    terms = [term and replace(term, weight=term.weight * factor) for term, factor in pairs]
    return Shard(StoredRows(partition.rows, scales), terms, device, shares_rows)
