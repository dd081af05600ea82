"""The comparisons that MDML and LMNN draw within one shard. This runs on the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexdml import objectives
from convexdml._backend import Backend, Floats
from convexdml._cluster import Hand
from convexdml._memory import reuse_temporaries_on_worker
from convexdml._relation import Relation
from convexdml._stored import StoredRows
from convexdml._term import Term
from convexdml._triplet_sampling import draw_triplets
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
        supplies = np.array(cluster.gather(cluster.map(self._supply, dealt.hands)), dtype=float)
        running = np.cumsum(supplies, axis=0)
        wanted = self.n_pairs if self.balanced else np.minimum(self.n_pairs, running[-1])
        ends = np.round(running * (wanted / np.maximum(running[-1], 1e-300)))
        counts = np.diff(ends, axis=0, prepend=0).astype(np.int64)
        seeds = rng.integers(2**63, size=len(counts)).tolist()
        scales = cluster.share(dealt.scales)
        return cluster.map(self._draw, dealt.hands, scales, *counts.T.tolist(), seeds)

    def _supply(self, hand: Hand) -> tuple[float, float]:
        if self.balanced:
            return (float(_anchor_weights(hand).sum()),) * 2
        classes = _Groups.from_codes(hand.classes)
        return classes.within().size, classes.across().size

    def _draw(self, hand: Hand, scales: Floats, n_near: int, n_far: int, seed: int) -> Drawn:
        rng = np.random.default_rng(seed)
        if n_near == n_far == 0:
            return Drawn([None, None])
        if self.balanced:
            weights = _anchor_weights(hand)
            triplets = draw_triplets(Relation(hand.classes), weights / weights.sum(), n_near, rng)
            near, far = triplets[:, [0, 1]], triplets[:, [0, 2]]
        else:
            near, far = _draw_uniform(_Groups.from_codes(hand.classes), n_near, n_far, rng)
        terms = [
            replace(term, comparisons=Distances(pairs)) if len(pairs) else None
            for term, pairs in zip(self.terms, (near, far), strict=True)
        ]
        square = mean_square(StoredRows(hand.rows, scales), far) if len(far) else 0.0
        return Drawn(terms, square, len(far))


@dataclass(frozen=True, eq=False)
class TripletDrawing:
    """Declares `objectives.lmnn` on a shard's rows, with these `options`."""

    options: dict[str, Any]
    balanced: bool
    device: str

    def on(self, dealt: Dealt) -> list[Any]:
        return dealt.cluster.map(self._draw, dealt.hands, dealt.cluster.share(dealt.scales))

    def _draw(self, hand: Hand, scales: Floats) -> Drawn:
        if not _anchor_weights(hand).any():
            return Drawn([None, None])
        reuse_temporaries_on_worker()
        backend = Backend.choose(self.device, hand.rows)
        distinct = rows_without_copies(StoredRows(hand.rows), hand.classes)
        rows = np.asarray(StoredRows(hand.rows, scales, distinct))
        weights = hand.balancing_weights[distinct] if self.balanced else None
        with backend.session():
            problem = objectives.lmnn(
                backend.upload(rows), hand.classes[distinct], sample_weight=weights, **self.options
            )
        pairs = nearest_impostor_pairs(problem, rows)
        terms = [term._renumbered(distinct) for term in problem.terms]
        return Drawn(terms, mean_square(rows, pairs), len(pairs))


def _anchor_weights(hand: Hand) -> Floats:
    """Return the balancing weight of each row that has both kinds of partner here, or zero."""
    relation = Relation(hand.classes)
    return hand.balancing_weights * (relation.n_related * relation.n_unrelated > 0)
