"""Comparisons that one process goes through block by block, reading their rows as it goes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from convexdml._base.backend import Array, Backend, Floats, Indices, blocks, cast, to_host
from convexdml._base.stored import StoredRows, rows_at_a_time
from convexdml._base.threads import map_blocks
from convexdml._kernels import gather_vectors
from convexdml._program.bound_term import BoundTerm, multipliers_of, slopes_of
from convexdml._program.program import Slopes, TermStats
from convexdml._terms.term import Term, part_of
from convexdml.comparisons._base import Listed, RowGather

Kind: TypeAlias = Literal["linear", "others", "all"]
Pass: TypeAlias = Callable[..., tuple[Any, ...]]
"""A function of a block and more. It returns a summand, and then what is to stay with the block."""


class PerBlock(tuple[Any, ...]):
    """One value for each block of a shard's terms that are not linear."""


class Shards(ABC):
    """All comparisons of a problem, in blocks, in this process or on a cluster."""

    @property
    @abstractmethod
    def term_stats(self) -> Sequence[TermStats]:
        """The size, weight and margin of each declared term."""

    @property
    @abstractmethod
    def n_vectors(self) -> int:
        """How many vectors a pass over the terms that are not linear forms."""

    @abstractmethod
    def run(self, function: Pass, *arguments: Any, kind: Kind = "others") -> tuple[Any, ...]:
        """Return the sum over the blocks, on the host, and then a handle on each kept value.

        A handle among the arguments gives each block its own value back.
        """

    @abstractmethod
    def to_multipliers(self, slopes: Slopes) -> tuple[Any, ...]:
        """Return the multipliers of each declared term."""

    @abstractmethod
    def to_slopes(self, multipliers: Sequence[Any]) -> Slopes:
        """Return the slopes that go with the multipliers of each declared term."""

    @property
    def can_select(self) -> bool:
        """Whether `select` is on offer."""
        return False

    def select(self, is_kept: Slopes) -> "Shards":
        """Return the same blocks, each with only some of its comparisons."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ComparisonBlock:
    """A range of one term's comparisons, as a term of its own on the vectors of `reading`."""

    rows: StoredRows
    backend: Backend
    place: int
    positions: slice | Indices
    reading: RowGather
    term: Term
    is_compiled: bool
    _bound: dict[str, BoundTerm] = field(default_factory=dict)

    def bound(self, dtype: str) -> BoundTerm:
        if not self._bound:
            self._bound["float64"] = BoundTerm.bind(
                self.term, self.backend, len(self.reading.first)
            )
        if dtype not in self._bound:
            self._bound[dtype] = self._bound["float64"].astype(dtype)
        return self._bound[dtype]

    def vectors(self, dtype: str) -> Array:
        read = gather_vectors if self.is_compiled else StoredRows.vectors
        return self.backend.upload(read(self.rows, self.reading.first, self.reading.second, dtype))


@dataclass(frozen=True, eq=False)
class Shard(Shards):
    """Terms on stored rows. A term is None if this shard has none of its comparisons.

    `shares_rows` says that each row is in many comparisons, and that all rows fit in memory. A
    pass then maps each row once. Otherwise it forms and maps the pairs' differences.
    `is_kept` narrows the blocks of the terms that are not linear.
    """

    rows: StoredRows
    terms: Sequence[Term | None]
    device: str | Backend = "cpu"
    shares_rows: bool = False
    is_kept: PerBlock | None = None

    @cached_property
    def term_stats(self) -> Sequence[TermStats]:
        whole = [
            TermStats.of(term) if term else TermStats(0, True, 0.0, 0.0) for term in self.terms
        ]
        if self.is_kept is None:
            return whole
        places, sizes = zip(
            *((b.place, len(b.term.comparisons)) for b in self._blocks), strict=True
        )
        totals = np.bincount(places, sizes, len(whole))
        return [term._replace(size=int(size)) for term, size in zip(whole, totals, strict=True)]

    @property
    def can_select(self) -> bool:
        return True

    def select(self, is_kept: PerBlock) -> "Shard":
        return replace(self, is_kept=is_kept)

    @property
    def n_vectors(self) -> int:
        return sum(len(block.reading.first) for block in self._of_kind("others"))

    def run(self, function: Pass, *arguments: Any, kind: Kind = "others") -> tuple[Any, ...]:
        total, kept, chosen = None, [], list(enumerate(self._of_kind(kind)))
        with self._backend.session():
            shared = [self._backend.upload(a) if type(a) is np.ndarray else a for a in arguments]

            def job(item: tuple[int, ComparisonBlock]) -> tuple[Any, ...]:
                place, block = item
                own = (a[place] if isinstance(a, PerBlock) else a for a in shared)
                # Overflow in a trial step is ordinary, in any thread and on any worker.
                with np.errstate(all="ignore"):
                    return function(block, *own)

            results = map_blocks(job, chosen) if self._backend.is_host else map(job, chosen)
            for summand, *values in results:
                with np.errstate(all="ignore"):
                    total = add(total, summand)
                kept.append(values)
            return _on_host(total), *map(PerBlock, zip(*kept, strict=True))

    def to_multipliers(self, slopes: Slopes) -> tuple[Floats, ...]:
        multipliers, rest = [np.empty(term.size) for term in self.term_stats], iter(slopes)
        with self._backend.session():
            for block in self._blocks:
                part = None if block.term.loss.is_linear else next(rest)
                multipliers[block.place][block.positions] = multipliers_of(block.term, part)
        return tuple(multipliers)

    def to_slopes(self, multipliers: Sequence[Any]) -> PerBlock:
        with self._backend.session():
            return PerBlock(
                self._backend.upload(slopes_of(b.term, multipliers[b.place][b.positions]))
                for b in self._of_kind("others")
            )

    def __getstate__(self) -> dict[str, Any]:
        # A worker that spills or moves a shard leaves behind what can be made again.
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def __sizeof__(self) -> int:
        # A scheduler sends the work to where the bytes are.
        return self.rows.size * 4 + 32 * sum(term.size for term in self.term_stats)

    @cached_property
    def _backend(self) -> Backend:
        return Backend.choose(self.device, self.rows.source)

    @cached_property
    def _blocks(self) -> list[ComparisonBlock]:
        masks = None if self.is_kept is None else iter(self.is_kept)
        terms = [(place, term) for place, term in enumerate(self.terms) if term]
        return [block for place, term in terms for block in self._cut(place, term, masks)]

    def _of_kind(self, kind: Kind) -> list[ComparisonBlock]:
        return [
            b for b in self._blocks if kind == "all" or b.term.loss.is_linear == (kind == "linear")
        ]

    def _cut(
        self, place: int, term: Term, masks: Iterator[Array] | None
    ) -> Iterable[ComparisonBlock]:
        comparisons = term.comparisons
        assert isinstance(comparisons, Listed)
        is_whole = self.shares_rows and not term.loss.is_linear
        read = comparisons.gather_rows if is_whole else comparisons.gather
        n_features = self.rows.shape[1]
        # A device wants few launches, and no cache limits it.
        size = rows_at_a_time(n_features) * (1 if self._backend.is_host else 16)
        is_compiled = len(comparisons) * n_features >= self._backend.least_compiled
        for span in blocks(len(comparisons), len(comparisons) if is_whole else size):
            positions: slice | Indices = span
            if masks is not None and not term.loss.is_linear:
                positions = span.start + np.flatnonzero(to_host(next(masks)))
            reading = read(positions)
            part = part_of(term, positions, reading.comparisons)
            yield ComparisonBlock(
                self.rows, self._backend, place, positions, reading, part, is_compiled
            )


def add(total: Any, summand: Any) -> Any:
    """Add numbers and arrays in float64, and tuples part by part. Join lists. None is nothing."""
    if summand is None:
        return total
    if isinstance(summand, tuple):
        return tuple(map(add, total or [None] * len(summand), summand))
    if hasattr(summand, "dtype"):
        summand = cast(summand, "float64")
    return summand if total is None else total + summand


def _on_host(total: Any) -> Any:
    if isinstance(total, tuple | list):
        parts = [_on_host(part) for part in total]
        return parts if isinstance(total, list) else tuple(parts)
    return to_host(total)
