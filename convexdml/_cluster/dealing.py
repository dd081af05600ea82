"""Dealing labelled rows out to shards, so that their order in the input does not matter.

A class is cut into parts of about `_CLASSMATES` rows, and at most one for each shard. So a large
class is spread evenly over all shards, and a small one stays together and keeps its pairs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Array, Backend, Floats, Indices, namespace, take_rows, to_host
from convexdml._base.validation import check_data
from convexdml._cluster.collections import read_together
from convexdml._cluster.tasks import Cluster, Future
from convexdml._supervision.labels import encode_kept
from convexdml._supervision.measurements import refuse_measurement

_CLASSMATES = 32
_LEAST_CLASSMATES = 4
_LEAST_ROWS = 256
_FEW_SHARDS = 4


@dataclass(frozen=True, eq=False)
class Partition:
    """The rows of one shard, and their classes.

    Under `balancing_weights`, whose mean over all shards is one, all classes are equally large.
    """

    rows: Array
    classes: Indices
    balancing_weights: Floats

    def __sizeof__(self) -> int:
        return len(self.classes) * (4 * int(self.rows.shape[1]) + 16)


class ShardSizes(NamedTuple):
    """The mean number of rows that a shard should have."""

    least: int = _LEAST_ROWS
    most: float = np.inf

    def n_shards(self, n_rows: int, n_blocks: int) -> int:
        """Return the number of shards. Little data still gets a few, if it came in blocks."""
        allowed = max(n_rows // self.least, min(n_rows // _LEAST_ROWS, _FEW_SHARDS))
        return max(min(n_blocks, allowed), int(np.ceil(n_rows / self.most)), 1)


class _Plan(NamedTuple):
    """For each class, its label, its first shard, its number of shards and its rows' weight."""

    labels: Any
    first_shards: Indices
    n_parts: Indices
    weights: Floats
    n_shards: int
    seed: int


def deal(
    cluster: Cluster,
    X: Any,
    y: Any,
    is_unlabeled: Callable[[Any], Any],
    rng: np.random.Generator,
    sizes: ShardSizes,
) -> tuple[list[Future], int]:
    """Return the partitions and the number of rows in them all.

    There is a partition for each block of X, as far as `sizes` allows. They follow
    from the data and the seed alone, and not from the cluster.
    """
    X, aligned = read_together(cluster, X, y)
    labels = cluster.compute(aligned)
    ends = np.cumsum([0, *X.chunks[0]]).tolist()
    filled = [place for place, size in enumerate(X.chunks[0]) if size]
    if not filled:
        raise ValueError("X has no rows.")
    labels, starts = ([column[place] for place in filled] for column in (labels, ends))
    counts = cluster.fold(_merge_counts, cluster.map(_count_classes, labels, starts, is_unlabeled))
    refuse_measurement(y, counts.index, counts.to_numpy())
    plan = _make_plan(counts, len(filled), sizes, rng)
    blocks = cluster.compute(X)
    blocks = [blocks[place] for place in filled]
    cuts = cluster.map(_cut, blocks, labels, starts, cluster.share(plan))
    pieces = [cluster.map(getitem, cuts, shard) for shard in range(plan.n_shards)]
    return cluster.spread(_join, pieces), int(counts.sum())


def _count_classes(labels: Any, start: int, is_unlabeled: Callable[[Any], Any]) -> Any:
    import pandas as pd

    labels = to_host(labels)
    kept = ~is_unlabeled(labels)
    if not kept.any():
        return pd.Series([], dtype=np.int64)
    try:
        classes, codes = encode_kept(labels, kept)
    except ValueError as error:
        raise ValueError(f"In y[{start}:{start + len(labels)}]: {error}") from None
    return pd.Series(np.bincount(codes), pd.Index(classes, tupleize_cols=False))


def _merge_counts(first: Any, second: Any) -> Any:
    import pandas as pd

    if first.empty or second.empty:
        return second if first.empty else first
    return pd.concat([first, second]).groupby(level=0, sort=False).sum()


def _make_plan(classes: Any, n_blocks: int, sizes: ShardSizes, rng: np.random.Generator) -> _Plan:
    counts = classes.to_numpy()
    if len(counts) == 0:
        raise ValueError("Every row has the label that marks it as unlabeled.")
    if len(counts) == 1:
        raise ValueError(
            f"y has only one class ({classes.index[0]}), so there is no dissimilar pair."
        )
    if counts.max() == 1:
        raise ValueError("No two rows share a class, so there is no similar pair.")
    n_rows = int(counts.sum())
    n_shards = sizes.n_shards(n_rows, n_blocks)
    # Beside one dominant class the parts are smaller, so that every shard gets a second class.
    part_size = np.clip((n_rows - counts.max()) // n_shards, _LEAST_CLASSMATES, _CLASSMATES)
    n_parts = np.minimum(-(-counts // part_size), n_shards)
    # Each class starts where the one before it ended, which keeps the shards about equal.
    order, first_shards = rng.permutation(len(counts)), np.empty_like(n_parts)
    first_shards[order] = np.cumsum(n_parts[order]) - n_parts[order]
    weights = n_rows / (len(counts) * counts)
    return _Plan(classes.index, first_shards, n_parts, weights, n_shards, int(rng.integers(2**63)))


def _cut(block: Any, labels: Any, start: int, plan: _Plan) -> list[Partition]:
    """Return the piece of a block that goes to each shard."""
    backend = Backend.of(block)
    rows = check_data(block, f"X[{start}:{start + block.shape[0]}]")
    classes = plan.labels.get_indexer(to_host(labels))
    labeled = np.flatnonzero(classes >= 0)
    parts = np.random.default_rng([plan.seed, start]).integers(plan.n_parts[classes[labeled]])
    shards = (plan.first_shards[classes[labeled]] + parts) % plan.n_shards
    ends = np.cumsum(np.bincount(shards, minlength=plan.n_shards))
    with backend.session():
        return [
            Partition(
                take_rows(rows, backend.upload(some)),
                classes[some],
                plan.weights[classes[some]],
            )
            for some in np.split(labeled[np.argsort(shards, kind="stable")], ends[:-1])
        ]


def _join(pieces: list[Partition]) -> Partition:
    first = pieces[0].rows
    with Backend.of(first).session():
        rows = namespace(first).concat([piece.rows for piece in pieces])
    classes, weights = (
        np.concatenate([getattr(piece, name) for piece in pieces])
        for name in ("classes", "balancing_weights")
    )
    return Partition(rows, np.unique(classes, return_inverse=True)[1], weights)
