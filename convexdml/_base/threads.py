"""Threads for the CPU's pair kernels, which BLAS does not run."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

_Part = TypeVar("_Part")
_Value = TypeVar("_Value")

# Below this many numbers, threads cost more than they save. Memory, not cores, limits the gain.
_WORTH_THREADS = 2**22
_MOST_THREADS = 8


def run_blocks(job: Callable[[slice], None], parts: Iterable[slice], n_numbers: int) -> None:
    """Call `job` on each part, on as many threads as BLAS is allowed.

    The parts are the same for any number of threads, and so is the result.
    """
    n_threads = _count_threads() if n_numbers >= _WORTH_THREADS else 1
    if n_threads == 1:
        for part in parts:
            job(part)
        return
    queue, errors = iter(list(parts)), np.geterr()

    def work(_: int) -> None:
        with np.errstate(**errors):
            for part in queue:
                job(part)

    with one_blas_thread(), ThreadPoolExecutor(n_threads) as pool:
        try:
            list(pool.map(work, range(n_threads)))
        finally:
            # After Ctrl-C, the threads must not work through what is left.
            deque(queue, maxlen=0)


def map_blocks(job: Callable[[_Part], _Value], parts: Sequence[_Part]) -> Iterator[_Value]:
    """Yield `job` of each part in order, from as many threads as BLAS is allowed."""
    n_threads = min(_count_threads(), len(parts))
    if n_threads <= 1:
        yield from map(job, parts)
        return
    with one_blas_thread(), ThreadPoolExecutor(n_threads) as pool:
        yield from pool.map(job, parts)


class _BlasLimit:
    """Holds BLAS to one thread for as long as any of our callers needs that.

    The limit belongs to the process. If overlapping callers each restored what they had found,
    the last to leave could restore the limit of another, and it would stay for good.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._n_users == 0:
                self._limit = _blas().limit(limits=1)
            self._n_users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_users -= 1
            if self._n_users == 0:
                self._limit.restore_original_limits()

    def reset_in_child(self) -> None:
        """Forget the threads that a fork left behind."""
        if self._n_users:
            self._limit.restore_original_limits()
        self._lock, self._n_users = threading.Lock(), 0


_BLAS_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BLAS_LIMIT.reset_in_child)


def one_blas_thread() -> AbstractContextManager[None]:
    """Return a context for work in which BLAS's threads would only get in the way."""
    return _BLAS_LIMIT


def _count_threads() -> int:
    allowed = [library["num_threads"] or 1 for library in _blas().info()]
    return int(min([*(allowed or [1]), _MOST_THREADS]))


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
