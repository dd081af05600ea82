"""The comparisons that MDML and LMNN draw within one shard. This runs on the workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from convexdml import objectives
from convexdml._base.backend import Backend, Floats
from convexdml._base.stored import StoredRows
from convexdml._cluster import Cluster, Partition, ShardSizes
from convexdml._cluster.allocator import tune_worker_allocator
from convexdml._cluster.tasks import Future
from convexdml._supervision.copies import rows_without_copies
from convexdml._supervision.pair_sets import RowGroups
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml._terms.term import Term, renumbered
from convexdml.comparisons import Distances
from convexdml.estimators._scaling import mean_square, nearest_impostor_pairs


class ShardTerms(NamedTuple):
    """A shard's terms, and the mean squared distance and number of the pairs that set the unit."""

    terms: Sequence[Term | None]
    mean_square: float = 0.0
    n_unit_pairs: int = 0


@dataclass(frozen=True, eq=False)
class PairDrawing:
    """Draws MDML's pairs. `terms` are the templates for the similar and the dissimilar ones."""

    terms: Sequence[Term]
    n_pairs: int
    balanced: bool

    has_mean_terms = True
    shard_sizes = ShardSizes()
    scope = ""

    def on(
        self,
        cluster: Cluster,
        partitions: list[Future],
        n_rows: int,
        scales: Future,
        rng: np.random.Generator,
    ) -> list[Future]:
        """Give each shard a share of the pairs in proportion to how many it could draw."""
        supplies = np.array(cluster.gather(cluster.map(self._supply, partitions)), dtype=float)
        running = np.cumsum(supplies, axis=0)
        wanted = self.n_pairs if self.balanced else np.minimum(self.n_pairs, running[-1])
        ends = np.round(running * (wanted / np.maximum(running[-1], 1e-300)))
        counts = np.diff(ends, axis=0, prepend=0).astype(np.int64)
        seeds = rng.integers(2**63, size=len(counts)).tolist()
        return cluster.map(self._draw, partitions, scales, *counts.T.tolist(), seeds)

    def _supply(self, partition: Partition) -> tuple[float, float]:
        if self.balanced:
            return (float(_anchor_weights(partition).sum()),) * 2
        classes = RowGroups.from_codes(partition.classes)
        return classes.within().size, classes.across().size

    def _draw(
        self, partition: Partition, scales: Floats, n_near: int, n_far: int, seed: int
    ) -> ShardTerms:
        rng = np.random.default_rng(seed)
        if n_near == n_far == 0:
            return ShardTerms([None, None])
        if self.balanced:
            weights = _anchor_weights(partition)
            triplets = draw_triplets(
                Relation(partition.classes), weights / weights.sum(), n_near, rng
            )
            near, far = triplets[:, [0, 1]], triplets[:, [0, 2]]
        else:
            near, far = RowGroups.from_codes(partition.classes).draw_pairs(n_near, n_far, rng)
        terms = [
            replace(term, comparisons=Distances(pairs)) if len(pairs) else None
            for term, pairs in zip(self.terms, (near, far), strict=True)
        ]
        square = mean_square(StoredRows(partition.rows, scales), far) if len(far) else 0.0
        return ShardTerms(terms, square, len(far))


@dataclass(frozen=True, eq=False)
class TripletDrawing:
    """Declares `objectives.lmnn` on each shard, with the `options` for the total number of rows."""

    options: Callable[[int], dict[str, Any]]
    balanced: bool
    device: str

    has_mean_terms = False
    # In a small shard the neighbours are not near, and in a large one the search takes long.
    shard_sizes = ShardSizes(least=4000, most=50_000)
    scope = (
        " The gap covers the fixed set of {:,.0f} triplets that was drawn within the shards, "
        "and no other impostors."
    )

    def on(
        self,
        cluster: Cluster,
        partitions: list[Future],
        n_rows: int,
        scales: Future,
        rng: np.random.Generator,
    ) -> list[Future]:
        draw = partial(_find_triplets, self.options(n_rows), self.balanced, self.device)
        return cluster.map(draw, partitions, scales)


def _find_triplets(
    options: dict[str, Any], balanced: bool, device: str, partition: Partition, scales: Floats
) -> ShardTerms:
    if not _anchor_weights(partition).any():
        return ShardTerms([None, None])
    tune_worker_allocator()
    backend = Backend.choose(device, partition.rows)
    distinct = rows_without_copies(StoredRows(partition.rows), partition.classes)
    rows, y = np.asarray(StoredRows(partition.rows, scales, distinct)), partition.classes[distinct]
    weights = partition.balancing_weights[distinct] if balanced else None
    with backend.session():
        problem = objectives.lmnn(backend.upload(rows), y, sample_weight=weights, **options)
    pairs = nearest_impostor_pairs(problem, rows)
    terms = [renumbered(term, distinct) for term in problem.terms]
    return ShardTerms(terms, mean_square(rows, pairs), len(pairs))


def _anchor_weights(partition: Partition) -> Floats:
    """Return the balancing weight of each row that has both kinds of partner here, or zero."""
    return partition.balancing_weights * Relation(partition.classes).is_anchor
