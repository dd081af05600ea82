"""Time, memory, and the units that times are given in."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import psutil

from convexdml import Result

_Value = TypeVar("_Value")


class Figure(NamedTuple):
    """A measurement beside its target."""

    name: str
    measured: str
    target: str
    is_met: bool


def timed(job: Callable[[], _Value], repeats: int = 1) -> tuple[float, _Value]:
    """Return the median seconds that `job` takes, and its last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        value = job()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), value


def timed_beside(
    job: Callable[[], _Value], unit: Callable[[], float], repeats: int
) -> tuple[float, float, _Value]:
    """Return the median seconds of `job`, the median of `unit`, and the job's last result.

    The unit is taken before and after each run, so that both see the machine in the same state.
    """
    seconds, units = [], [unit()]
    for _ in range(repeats):
        taken, value = timed(job)
        seconds.append(taken)
        units.append(unit())
    return statistics.median(seconds), statistics.median(units), value


def certified(result: Result) -> Result:
    """Return the result, unless it is not optimal: the time of such a run means nothing."""
    if result.status != "optimal":
        raise RuntimeError(result.message)
    return result


def in_own_process(job: Callable[..., _Value], *arguments: Any) -> _Value:
    """Run a job in a new process, so that the peak of memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def eigh_unit() -> float:
    """Return the seconds of one float64 eigendecomposition of order 1,000."""
    noise = np.random.default_rng(0).normal(size=(1000, 1000))
    matrix = noise + noise.T
    return timed(lambda: np.linalg.eigh(matrix), repeats=5)[0]


def peak_gigabytes() -> float:
    """Return the most memory that this process has held, the data included."""
    if sys.platform == "win32":
        return float(psutil.Process().memory_info().peak_wset) / 1e9
    if sys.platform == "linux":
        # The figure of getrusage would include the peak of the process that started this one.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    # Windows has no such module.
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
