"""Declaring a problem on a Dask collection: each shard draws comparisons from its own rows."""

from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from convexdml._base.backend import Floats
from convexdml._base.moments import Moments
from convexdml._base.stored import StoredRows
from convexdml._cluster import Cluster, ClusterProblem, Partition, deal
from convexdml._program.shard import Shard
from convexdml.estimators._inputs import check_n_components, read_collection
from convexdml.estimators._scaling import standardizes, standardizing_scales, unit_factor
from convexdml.estimators._shard_drawing import PairDrawing, ShardTerms, TripletDrawing
from convexdml.estimators._targets import marks_unlabeled
from convexdml.regularizers import Regularizer, SpectralRegularizer
from convexdml.solvers import Factored


def declare_on_cluster(
    estimator: Any,
    X: Any,
    y: Any,
    drawing: PairDrawing | TripletDrawing,
    regularizer: Regularizer | None,
    rng: np.random.Generator,
) -> tuple[ClusterProblem, Floats]:
    """Deal the rows out to shards and draw on each. Return the problem and the features' factors.

    The regulariser's weight is for a mean loss.
    """
    n_features = read_collection(estimator, X, reset=True).shape[1]
    check_n_components(estimator.n_components, n_features)
    _check_supported(estimator.solver, regularizer)
    cluster = Cluster.current()
    is_unlabeled = partial(marks_unlabeled, marker=estimator.unlabeled)
    partitions, n_rows = deal(cluster, X, y, is_unlabeled, rng, drawing.shard_sizes)
    scales = np.ones(n_features)
    if cluster.gather(cluster.map(_standardizes, estimator.scale, partitions[:1]))[0]:
        moments = cluster.fold(add, cluster.map(_moments, partitions))
        scales = standardizing_scales(moments.mean, moments.scatter / moments.count)
    drawn = drawing.on(cluster, partitions, n_rows, cluster.share(scales), rng)
    *sizes, squares, n_unit_pairs = cluster.fold(add, cluster.map(_tally, drawn))
    if not all(sizes):
        raise ValueError("No shard has both similar and dissimilar rows. Use larger chunks.")
    if estimator.scale is not None:
        rest_value = 0.0 if regularizer is None else regularizer.rest_value
        scales = scales * unit_factor(squares / n_unit_pairs, rest_value)
    if regularizer is not None and not drawing.has_mean_terms:
        regularizer = replace(regularizer, weight=regularizer.weight * sizes[0])
    factors = [1 / size if drawing.has_mean_terms else 1.0 for size in sizes]
    recipe = cluster.share((scales, factors, estimator.device, not drawing.has_mean_terms))
    shards = cluster.map(_shard, partitions, drawn, recipe)
    return ClusterProblem(cluster, shards, regularizer, drawing.scope.format(sizes[-1])), scales


def _check_supported(solver: Any, regularizer: Regularizer | None) -> None:
    if not isinstance(solver, Factored) and solver not in ("auto", Factored.name):
        raise ValueError(f"On a cluster the solver is 'factored', not {solver!r}.")
    if regularizer is not None and not isinstance(regularizer, SpectralRegularizer):
        raise ValueError(
            f"On a cluster the regulariser must be a spectral one, such as 'cvnd' or 'trace', "
            f"not {type(regularizer).__name__}."
        )


def _standardizes(scale: str | None, partition: Partition) -> bool:
    return standardizes(partition.rows, scale)


def _moments(partition: Partition) -> Moments:
    return Moments.of(StoredRows(partition.rows), full=False)


def _tally(drawn: ShardTerms) -> Floats:
    sizes = [len(term.comparisons) if term else 0 for term in drawn.terms]
    return np.array([*sizes, drawn.mean_square * drawn.n_unit_pairs, drawn.n_unit_pairs], float)


def _shard(
    partition: Partition, drawn: ShardTerms, recipe: tuple[Floats, list[float], str, bool]
) -> Shard:
    scales, factors, device, shares_rows = recipe
    pairs = zip(drawn.terms, factors, strict=True)
    terms = [term and replace(term, weight=term.weight * factor) for term, factor in pairs]
    return Shard(StoredRows(partition.rows, scales), terms, device, shares_rows)
