"""Running functions on the caller's cluster.

Every value there is the result of a task, and none is scattered. The scheduler can therefore make
again whatever a dead worker held, from the input up to the latest multipliers.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

from convexdml._base.backend import blocks

Future: TypeAlias = Any

_FAN_IN = 16


@contextmanager
def _without_advice() -> Iterator[None]:
    """Hide Dask's advice to scatter, since scattered data is lost when its worker dies."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph|Computing mixed collections")
        yield


@dataclass(frozen=True, eq=False)
class _Sealed:
    """Hides a value from Dask, which would search it for futures and rebuild its containers."""

    value: Any


@dataclass(frozen=True, eq=False)
class Cluster:
    """A `distributed.Client` that somebody else started."""

    client: Any

    @classmethod
    def current(cls) -> "Cluster":
        try:
            from distributed import get_client
        except ImportError:
            raise ImportError(
                "Fitting on a Dask collection needs distributed. Install it, or the extra 'dask'."
            ) from None
        try:
            return cls(get_client())
        except ValueError:
            raise ValueError(
                "Fitting on a Dask collection needs a running distributed.Client, and convexdml "
                "starts none by itself. Create one first, or pass X.compute()."
            ) from None

    def share(self, value: Any) -> Future:
        """Send a value out once, for `map`. The workers then fetch it from each other."""
        with _without_advice():
            return self.client.submit(_unseal, _Sealed(value), pure=False)

    def compute(self, collection: Any) -> list[Future]:
        """Return the blocks of a Dask collection that is cut between rows only."""
        parts = collection.to_delayed()
        with _without_advice():
            return list(self.client.compute(list(getattr(parts, "flat", parts))))

    def persist(self, collections: list[Any]) -> list[Any]:
        """Start computing the collections, with what they have in common done once."""
        with _without_advice():
            return list(self.client.persist(collections))

    def map(self, function: Callable[..., Any], *columns: Any) -> list[Future]:
        """Call `function` on each row of the columns. One that is no list is the same for all."""
        count = next(len(column) for column in columns if isinstance(column, list))
        lists = (column if isinstance(column, list) else [column] * count for column in columns)
        return list(self.client.map(function, *lists, pure=False))

    def spread(self, function: Callable[..., Any], groups: Sequence[Any]) -> list[Future]:
        """Call `function` on each group, taking the workers' threads in turn while they live."""
        threads = sorted(
            (place, worker) for worker, n in self.client.nthreads().items() for place in range(n)
        )
        homes: list[Any] = [[worker] for _, worker in threads] or [None]
        return [
            self.client.submit(
                function,
                group,
                pure=False,
                workers=(home := homes[place % len(homes)]),
                allow_other_workers=home is not None,
            )
            for place, group in enumerate(groups)
        ]

    def gather(self, futures: list[Future]) -> list[Any]:
        """Wait for the results, and bring them here."""
        return list(self.client.gather(futures))

    def fold(self, merge: Callable[[Any, Any], Any], futures: list[Future]) -> Any:
        """Merge the results in a fixed order, on the workers until few are left."""
        while len(futures) > _FAN_IN:
            groups = [futures[group] for group in blocks(len(futures), _FAN_IN)]
            futures = self.map(reduce, merge, groups)
        return reduce(merge, self.gather(futures))


def _unseal(sealed: _Sealed) -> Any:
    return sealed.value
