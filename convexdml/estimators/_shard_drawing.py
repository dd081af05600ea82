"""The comparisons that MDML and LMNN draw within one shard. This runs on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexdml import objectives
from convexdml._base.backend import Backend, Floats
from convexdml._base.memory import reuse_temporaries_on_worker
from convexdml._base.stored import StoredRows
from convexdml._cluster import Partition
from convexdml._program.term import Term, renumbered
from convexdml._supervision.relation import Relation
from convexdml._supervision.triplet_sampling import draw_triplets
from convexdml.comparisons import Distances
from convexdml.estimators._on_cluster import Dealt, Drawn
from convexdml.estimators._scaling import mean_square, nearest_impostor_pairs
from convexdml.estimators._targets import rows_without_copies
from convexdml.sampling import _draw_uniform, _Groups


@dataclass(frozen=True, eq=False)
class PairDrawing:
    """Puts pairs into `terms`, which are those of one similar and one dissimilar pair."""

    terms: Sequence[Term]
    n_pairs: int
    balanced: bool

    def on(self, dealt: Dealt, rng: np.random.Generator) -> list[Any]:
        """Give each shard a share of the pairs in proportion to what it has to offer."""
        cluster = dealt.cluster
        supplies = np.array(
            cluster.gather(cluster.map(self._supply, dealt.partitions)), dtype=float
        )
        running = np.cumsum(supplies, axis=0)
        wanted = self.n_pairs if self.balanced else np.minimum(self.n_pairs, running[-1])
        ends = np.round(running * (wanted / np.maximum(running[-1], 1e-300)))
        counts = np.diff(ends, axis=0, prepend=0).astype(np.int64)
        seeds = rng.integers(2**63, size=len(counts)).tolist()
        scales = cluster.share(dealt.scales)
        return cluster.map(self._draw, dealt.partitions, scales, *counts.T.tolist(), seeds)

    def _supply(self, partition: Partition) -> tuple[float, float]:
        if self.balanced:
            return (float(_anchor_weights(partition).sum()),) * 2
        classes = _Groups.from_codes(partition.classes)
        return classes.within().size, classes.across().size

    def _draw(
        self, partition: Partition, scales: Floats, n_near: int, n_far: int, seed: int
    ) -> Drawn:
        rng = np.random.default_rng(seed)
        if n_near == n_far == 0:
            return Drawn([None, None])
        if self.balanced:
            weights = _anchor_weights(partition)
            triplets = draw_triplets(
                Relation(partition.classes), weights / weights.sum(), n_near, rng
            )
            near, far = triplets[:, [0, 1]], triplets[:, [0, 2]]
        else:
            near, far = _draw_uniform(_Groups.from_codes(partition.classes), n_near, n_far, rng)
        terms = [
            replace(term, comparisons=Distances(pairs)) if len(pairs) else None
            for term, pairs in zip(self.terms, (near, far), strict=True)
        ]
        square = mean_square(StoredRows(partition.rows, scales), far) if len(far) else 0.0
        return Drawn(terms, square, len(far))


@dataclass(frozen=True, eq=False)
class TripletDrawing:
    """Declares `objectives.lmnn` on a shard's rows, with these `options`."""

    options: dict[str, Any]
    balanced: bool
    device: str

    def on(self, dealt: Dealt) -> list[Any]:
        return dealt.cluster.map(self._draw, dealt.partitions, dealt.cluster.share(dealt.scales))

    def _draw(self, partition: Partition, scales: Floats) -> Drawn:
        if not _anchor_weights(partition).any():
            return Drawn([None, None])
        reuse_temporaries_on_worker()
        backend = Backend.choose(self.device, partition.rows)
        distinct = rows_without_copies(StoredRows(partition.rows), partition.classes)
        rows = np.asarray(StoredRows(partition.rows, scales, distinct))
        weights = partition.balancing_weights[distinct] if self.balanced else None
        with backend.session():
            problem = objectives.lmnn(
                backend.upload(rows),
                partition.classes[distinct],
                sample_weight=weights,
                **self.options,
            )
        pairs = nearest_impostor_pairs(problem, rows)
        terms = [renumbered(term, distinct) for term in problem.terms]
        return Drawn(terms, mean_square(rows, pairs), len(pairs))


def _anchor_weights(partition: Partition) -> Floats:
    """Return the balancing weight of each row that has both kinds of partner here, or zero."""
    relation = Relation(partition.classes)
    return partition.balancing_weights * (relation.n_related * relation.n_unrelated > 0)
