"""A problem of which the client holds only handles."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import add, attrgetter
from typing import Any

import numpy as np

from convexdml._base.backend import Backend
from convexdml._base.fingerprint import Fingerprint
from convexdml._base.memory import require_memory
from convexdml._base.moments import Moments
from convexdml._cluster.shards import ClusterShards
from convexdml._cluster.tasks import Cluster, Future
from convexdml._problem.problem import Problem, place
from convexdml._program.placement import Placement, ShardedPlacement, regularizer_of
from convexdml._program.shard import Shard
from convexdml._terms.resolution import loss_resolution
from convexdml._terms.term import Term, loss_at_zero, renumbered
from convexdml.comparisons._base import Listed
from convexdml.regularizers import Regularizer


class ClusterProblem(Problem):
    """X is the shards' scaled rows, one shard after the other, as a lazy Dask array.

    Reading `terms` brings the comparisons here, as indices into X.
    """

    shards: ClusterShards
    scope: str

    def __init__(
        self, cluster: Cluster, shards: list[Future], regularizer: Regularizer | None, scope: str
    ) -> None:
        import dask.array

        held = ClusterShards(cluster, shards)
        parts = [
            dask.array.from_delayed(dask.delayed(_rows)(shard), shape, float)
            for shard, shape in zip(shards, held.ask(attrgetter("rows.shape")), strict=True)
        ]
        declared = {"X": dask.array.concatenate(parts), "regularizer": regularizer, "prior": None}
        for name, value in (declared | {"shards": held, "scope": scope}).items():
            object.__setattr__(self, name, value)

    @cached_property
    def terms(self) -> Sequence[Term]:
        n_comparisons = sum(term.size for term in self.shards.term_stats)
        require_memory(12 * n_comparisons, "Fetching the comparisons", "They fit on the cluster.")
        by_shard = self.shards.ask(_shifted_terms, np.cumsum([0, *self.X.chunks[0][:-1]]).tolist())
        return tuple(_joined(list(filter(None, parts))) for parts in zip(*by_shard, strict=True))

    @property
    def is_connected(self) -> bool:
        """Whether the client that holds the shards is still open."""
        return bool(self.shards.cluster.client.status == "running")

    def moments(self) -> Moments:
        """Return the mean and the whole scatter matrix of the scaled rows."""
        cluster = self.shards.cluster
        moments: Moments = cluster.fold(add, cluster.map(_moments, self.shards.shards))
        return moments

    def __repr__(self) -> str:
        n_comparisons = sum(term.size for term in self.shards.term_stats)
        return (
            f"Problem(X of shape {self.X.shape}, {n_comparisons:,} comparisons in "
            f"{self.X.numblocks[0]} shard(s) on a cluster, {self.regularizer})"
        )

    # The formula would have to fetch the comparisons.
    __str__ = __repr__

    def _repr_latex_(self) -> None:  # type: ignore[override]
        return None

    def _place(self, backend: Backend, in_parts: bool) -> Placement:
        if in_parts:
            return _ClusterPlacement(self, Backend(), self.shards)
        return place(self._in_memory(all_rows=True), backend, in_parts=False)

    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.shards.ask(_fingerprint), regularizer_of(self))

    def _in_memory(self, all_rows: bool) -> Problem:
        require_memory(3 * self.X.size, "Fetching the rows", "The factored solver needs none here.")
        rows = np.concatenate(self.shards.ask(_rows))
        return Problem(rows, self.terms, regularizer=self.regularizer)


class _ClusterPlacement(ShardedPlacement):
    problem: ClusterProblem

    @property
    def scope(self) -> str:
        return self.problem.scope

    @cached_property
    def loss_at_zero(self) -> float:
        return float(sum(self.problem.shards.ask(_loss_at_zero)))

    @cached_property
    def loss_resolution(self) -> float:
        return float(min(self.problem.shards.ask(_loss_resolution)))

    def require_memory(self, solver_floats: float) -> None:
        self.sizes.require_floats(32 * self.n_features**2)


def _shifted_terms(shard: Shard, start: int) -> list[Term | None]:
    positions = start + np.arange(len(shard.rows))
    return [term and renumbered(term, positions) for term in shard.terms]


def _joined(parts: list[Term]) -> Term:
    listed = [part.comparisons for part in parts if isinstance(part.comparisons, Listed)]
    comparisons = type(listed[0])(np.concatenate([part.row_indices for part in listed]))
    weights = np.concatenate([np.broadcast_to(p.weight, len(p.comparisons)) for p in parts])
    weight = weights if np.ptp(weights) else weights[0]
    return replace(parts[0], comparisons=comparisons, weight=weight)


def _rows(shard: Shard) -> Any:
    return np.asarray(shard.rows)


def _moments(shard: Shard) -> Moments:
    return Moments.of(shard.rows, full=True)


def _loss_at_zero(shard: Shard) -> float:
    return sum(loss_at_zero(term) for term in shard.terms if term)


def _loss_resolution(shard: Shard) -> float:
    return loss_resolution([term for term in shard.terms if term])


def _fingerprint(shard: Shard) -> Fingerprint:
    return Fingerprint.of(shard.rows, shard.terms)
