"""Shards on workers: a pass sends its arguments out, and only a sum comes back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import numpy as np

from convexdml._base.backend import Floats, is_dask
from convexdml._cluster.allocator import tune_worker_allocator
from convexdml._cluster.tasks import Cluster, Future
from convexdml._program.program import TermStats
from convexdml._program.shard import Kind, Pass, PerBlock, Shard, Shards, add


class _Kept(NamedTuple):
    """The values at `place` in each shard's result of a pass."""

    results: list[Future]
    place: int


class _Slot(NamedTuple):
    """Takes the place of a `_Kept` in the arguments that are sent to the workers."""

    place: int


@dataclass(frozen=True, eq=False)
class ClusterShards(Shards):
    """Futures of `Shard` objects, whose terms are the parts of one problem's terms."""

    cluster: Cluster
    shards: list[Future]

    @cached_property
    def term_stats(self) -> Sequence[TermStats]:
        return [
            TermStats(
                sum(part.size for part in parts),
                all(part.is_linear for part in parts),
                sum(part.total_weight for part in parts),
                max(part.largest_offset for part in parts),
            )
            for parts in self._parts_of_terms
        ]

    @cached_property
    def n_vectors(self) -> int:
        return sum(self.ask(attrgetter("n_vectors")))

    def ask(self, function: Any, *columns: Any) -> list[Any]:
        """Return what `function` makes of each shard and its part of the columns."""
        return self.cluster.gather(self.cluster.map(function, self.shards, *columns))

    def run(self, function: Pass, *arguments: Any, kind: Kind = "others") -> tuple[Any, ...]:
        cluster = self.cluster
        kept = [argument.results for argument in arguments if isinstance(argument, _Kept)]
        travelling = [_Slot(a.place) if isinstance(a, _Kept) else a for a in arguments]
        call = cluster.share((function, travelling, kind))
        results = cluster.map(_run_pass, self.shards, call, *kept)
        # Only the sums are merged, so that each shard's multipliers stay on its worker.
        total, n_kept = cluster.fold(_merge, cluster.map(_summary, results))
        return total, *(_Kept(results, place) for place in range(1, n_kept + 1))

    def to_multipliers(self, slopes: _Kept) -> tuple[Any, ...]:
        import dask.array

        results = self.cluster.map(_to_multipliers, self.shards, slopes.results, slopes.place)
        arrays = []
        for place, parts in enumerate(self._parts_of_terms):
            pieces = zip(self.cluster.map(getitem, results, place), parts, strict=True)
            chunks = [dask.array.from_delayed(f, (p.size,), float) for f, p in pieces if p.size]
            arrays.append(dask.array.concatenate(chunks))
        return tuple(arrays)

    def to_slopes(self, multipliers: Sequence[Any]) -> _Kept:
        columns: list[Any] = []
        for whole, term, parts in zip(
            multipliers, self.term_stats, self._parts_of_terms, strict=True
        ):
            sizes = tuple(part.size for part in parts)
            if term.is_linear:
                columns.append(None)
            elif is_dask(whole):
                rechunked = whole.rechunk((tuple(filter(None, sizes)),))
                filled = iter(self.cluster.compute(rechunked))
                columns.append([next(filled) if size else None for size in sizes])
            else:
                pieces = np.split(np.asarray(whole), np.cumsum(sizes)[:-1])
                columns.append([self.cluster.share(piece) for piece in pieces])
        return _Kept(self.cluster.map(_to_slopes, self.shards, *columns), 0)

    @cached_property
    def _parts_of_terms(self) -> list[tuple[TermStats, ...]]:
        return list(zip(*self.ask(attrgetter("term_stats")), strict=True))


def _run_pass(shard: Shard, call: tuple[Pass, list[Any], Kind], *earlier: Any) -> tuple[Any, ...]:
    tune_worker_allocator()
    function, arguments, kind = call
    results = iter(earlier)
    own = [_kept_at(next(results), a.place) if isinstance(a, _Slot) else a for a in arguments]
    return shard.run(function, *own, kind=kind)


def _kept_at(result: tuple[Any, ...], place: int) -> Any:
    # A shard with no block of a kind keeps nothing.
    return result[place] if place < len(result) else PerBlock()


def _summary(result: tuple[Any, ...]) -> tuple[Any, int]:
    return result[0], len(result) - 1


def _merge(first: tuple[Any, int], second: tuple[Any, int]) -> tuple[Any, int]:
    return add(first[0], second[0]), max(first[1], second[1])


def _to_multipliers(shard: Shard, result: tuple[Any, ...], place: int) -> tuple[Floats, ...]:
    return shard.to_multipliers(_kept_at(result, place))


def _to_slopes(shard: Shard, *multipliers: Floats | None) -> tuple[PerBlock]:
    return (shard.to_slopes(multipliers),)
